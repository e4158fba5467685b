//! Finds the GPU pods that have outlived their Tenant.

use std::collections::BTreeSet;
use std::fmt;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use sublet_api::names::{self, GATE, label};
use sublet_api::{GpuAccount, Settings, Tenant};
use sublet_runtime::{Raw, dynamic_api, for_each_listed};
use sublet_workload::{Template, text};

/// The orphans of one namespace.
#[derive(Clone, Debug, Serialize)]
pub struct Orphans {
    pub tenant: String,
    pub namespace: String,
    pub pods: Vec<String>,
}

impl Orphans {
    /// This needs an admin's rights.
    pub async fn find(client: &Client) -> kube::Result<Vec<Self>> {
        let (mut tenants, mut namespaces, mut found) = (BTreeSet::new(), Vec::new(), Vec::new());
        let api = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
        for_each_listed(&api, ListParams::default().labels(label::TENANT), |it| namespaces.push(it)).await?;
        let api = Api::<PartialObjectMeta<Tenant>>::all(client.clone());
        for_each_listed(&api, ListParams::default(), |tenant| _ = tenants.insert(tenant.name_any())).await?;
        let settings = Api::<Settings>::all(client.clone()).get_opt(names::SETTINGS).await?;
        let catalogue = settings.map(|settings| settings.spec.catalogue).unwrap_or_default();
        for namespace in namespaces {
            let Some(tenant) = namespace.labels().get(label::TENANT).filter(|it| !tenants.contains(*it)) else {
                continue;
            };
            let (namespace, mut pods) = (namespace.name_any(), Vec::new());
            let api = dynamic_api(client, &ApiResource::erase::<Pod>(&()), &namespace);
            let alive = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
            for_each_listed(&api, alive, |pod| {
                let pod = Raw::json(pod);
                let template = Template::of_pod(&pod);
                if template.may_use_gpus(&catalogue) && template.gates().all(|gate| gate != GATE) {
                    pods.push(text(&pod["metadata"]["name"]).to_owned());
                }
            })
            .await?;
            if !pods.is_empty() {
                found.push(Self { tenant: tenant.clone(), namespace, pods });
            }
        }
        Ok(found)
    }

    pub fn fix(&self) -> String {
        let (namespace, minutes) = (&self.namespace, GpuAccount::PROTECTED_SECONDS / 60);
        format!(
            "apply the Tenant again, or delete the work in {namespace}; from {minutes} minutes after the deletion, \
             any reclaim may take all of it"
        )
    }
}

impl fmt::Display for Orphans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_NAMED: usize = 8;
        let Self { tenant, namespace, pods } = self;
        let named = pods[..pods.len().min(MAX_NAMED)].join(", ");
        write!(f, "the deleted tenant {tenant} still holds GPUs in {namespace}, with {named}")?;
        if pods.len() > MAX_NAMED {
            write!(f, " and {} more pods", pods.len() - MAX_NAMED)?;
        }
        Ok(())
    }
}
