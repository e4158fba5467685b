//! The running pods that a change would put in breach of their tenant's rules. They go on running,
//! but their replacements would be refused.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sublet_api::Tenant;
use sublet_client::Lookup;
use sublet_policy::{ClusterInfo, Context, Hardware, KubernetesVersion, Lookups, TenantCalendar, Violation};
use sublet_runtime::{Raw, dynamic_api, for_each_listed};

use crate::desired::Desired;
use crate::snapshot::Snapshot;

#[derive(Debug)]
pub struct Breach {
    pub tenant: String,
    pub namespace: String,
    pub pod: String,
    pub violations: Vec<Violation>,
}

/// The tenants and the cluster, before a change or after it.
pub(crate) struct State<'a> {
    desired: &'a Desired,
    cluster_info: ClusterInfo,
}

impl<'a> State<'a> {
    pub(crate) fn new(desired: &'a Desired, snapshot: &Snapshot, kubernetes: KubernetesVersion) -> Self {
        let (settings, pools) = (desired.environment.settings.clone(), desired.environment.pools.clone());
        let hardware = Hardware::new(snapshot.nodes.iter().map(AsRef::as_ref), &pools, &settings.catalogue);
        Self { desired, cluster_info: ClusterInfo { settings, pools, hardware, members: None, kubernetes } }
    }

    /// Those that are enforced, then those that are only audited.
    fn violations(&self, tenant: &str, namespace: &String, pod: &Value, lookups: &Lookups) -> [Vec<Violation>; 2] {
        let tree = &self.desired.tree;
        let Some(spec) = tree.in_force(tenant).filter(|_| tree.namespaces(tenant).contains(namespace)) else {
            return Default::default();
        };
        let lineage = &tree.lineage(tenant);
        let context = Context {
            cluster_info: &self.cluster_info,
            tenant,
            spec,
            lineage,
            orphaned: false,
            namespace,
            user: "",
            lookups,
        };
        let verdict = sublet_policy::judge(pod, None, &context);
        [verdict.violations, verdict.audited]
    }
}

pub(crate) async fn find(client: &Client, before: &State<'_>, after: &State<'_>) -> kube::Result<Vec<Breach>> {
    let (lookup, mut breaches) = (Lookup::new(client), Vec::new());
    let same_site = (&before.cluster_info.settings, &before.cluster_info.pools)
        == (&after.cluster_info.settings, &after.cluster_info.pools);
    let (was, tree) = (&before.desired.tree, &after.desired.tree);
    let changed = tree.iter().filter(|(name, _)| !same_site || was.in_force(name) != tree.in_force(name));
    for (tenant, namespace) in changed.flat_map(|(name, _)| tree.namespaces(name).iter().map(move |n| (name, n))) {
        let alive = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let (api, mut pods) = (dynamic_api(client, &ApiResource::erase::<Pod>(&()), namespace), Vec::new());
        for_each_listed(&api, alive, |pod| pods.push(pod)).await?;
        let calendar = calendar_of(client, tenant).await?;
        for pod in pods {
            let (name, mut pod) = (pod.name_any(), Raw::json(pod));
            pod["kind"] = "Pod".into();
            // The scheduler wrote this, not the pod's author.
            pod["spec"]["nodeName"] = Value::Null;
            let mut lookups = lookup.gather(namespace, &pod, &after.cluster_info.settings.catalogue).await?;
            lookups.calendar = calendar.clone();
            let [old, old_audited] = before.violations(tenant, namespace, &pod, &lookups);
            let [mut new, mut audited] = after.violations(tenant, namespace, &pod, &lookups);
            let known: BTreeSet<_> = old.iter().map(|violation| violation.code).collect();
            audited.retain(|violation| old_audited.iter().all(|old| old.code != violation.code));
            new.append(&mut audited);
            new.retain(|violation| !known.contains(violation.code));
            if !new.is_empty() {
                breaches.push(Breach {
                    tenant: tenant.into(),
                    namespace: namespace.clone(),
                    pod: name,
                    violations: new,
                });
            }
        }
    }
    Ok(breaches)
}

/// The operator's cache leaves out what the queue writes.
async fn calendar_of(client: &Client, tenant: &str) -> kube::Result<TenantCalendar> {
    let status = Api::<Tenant>::all(client.clone()).get_opt(tenant).await?.and_then(|tenant| tenant.status);
    let reservations = status.unwrap_or_default().usage.reservations;
    Ok(TenantCalendar { now: Timestamp::now(), reservations, budgets: Vec::new() })
}
