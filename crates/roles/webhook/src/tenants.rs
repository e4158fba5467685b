//! Which tenant holds a namespace.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use sublet_api::names::{annotation, label};
use sublet_api::{Booking, HourBudget, PodSecurity, Subject, Tenant, TenantSpec, Usage, Wall, WallMode};
use sublet_policy::Requester;
use sublet_runtime::{Cache, Watches};

#[derive(Default, PartialEq)]
pub(crate) struct Holder {
    pub(crate) tenant: String,
    pub(crate) spec: TenantSpec,
    pub(crate) orphaned: bool,
    pub(crate) waiting_pods: u32,
    pub(crate) reservations: Vec<Booking>,
    pub(crate) budgets: Vec<HourBudget>,
}

impl Holder {
    fn of(tenant: Tenant) -> Option<Arc<Self>> {
        let (name, status) = (tenant.name_any(), tenant.status?);
        let Usage { waiting_pods, reservations, budgets, .. } = status.usage;
        let spec = status.in_force?;
        Some(Arc::new(Self { tenant: name, spec, orphaned: false, waiting_pods, reservations, budgets }))
    }

    fn holds(&self, namespace: &str) -> bool {
        self.spec.namespaces.iter().flatten().any(|held| held == namespace)
    }
}

/// A tenant with its sub-tenants.
pub(crate) struct Family {
    pub(crate) tenant: String,
    pub(crate) limit: u32,
    pub(crate) namespaces: BTreeSet<String>,
}

pub(crate) struct Tenants {
    client: Client,
    /// The tenant that each namespace's label names.
    labels: Cache<String>,
    holders: Cache<Arc<Holder>>,
}

impl Tenants {
    pub(crate) async fn new(client: &Client, watches: &Watches) -> Self {
        let namespaces = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
        let labels = watches.cache(namespaces, Config::default().labels(label::TENANT), |namespace| {
            namespace.labels().get(label::TENANT).cloned()
        });
        let holders = watches.custom(client, Holder::of);
        tokio::join!(labels.synced(), holders.synced());
        Self { client: client.clone(), labels, holders }
    }

    pub(crate) async fn holding(&self, namespace: &str) -> kube::Result<Option<Arc<Holder>>> {
        let cached = self.labels.get(namespace).and_then(|tenant| self.holders.get(&tenant));
        match cached.filter(|holder| holder.holds(namespace) && self.labels.is_fresh() && self.holders.is_fresh()) {
            Some(holder) => Ok(Some(holder)),
            None => self.read_live(namespace).await,
        }
    }

    pub(crate) fn exists(&self, tenant: &str) -> bool {
        self.holders.get(tenant).is_some()
    }

    /// The names of a tenant and its ancestors.
    pub(crate) fn lineage(&self, holder: &Holder) -> Vec<String> {
        let holders = self.holders.read();
        let spec_of = |name: &str| match name == holder.tenant {
            true => Some(&holder.spec),
            false => Some(&holders.get(&(String::new(), name.to_owned()))?.spec),
        };
        sublet_api::lineage(&holder.tenant, spec_of).into_iter().map(String::from).collect()
    }

    /// Members can act as any service account in a tenant's namespace, and one that is listed is a member itself.
    pub(crate) fn requester(&self, holder: &Holder, user: &str) -> Requester {
        let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        let Some((namespace, name)) = account else { return Requester::Other };
        let is_listed = |tenant: &String| {
            let Some(holder) = self.holders.get(tenant) else { return false };
            holder.spec.members.iter().any(|it| it.subject() == Some(Subject::ServiceAccount { namespace, name }))
        };
        if holder.holds(namespace) || self.labels.get(namespace).is_some() || self.lineage(holder).iter().any(is_listed)
        {
            Requester::TenantsAccount
        } else {
            Requester::Other
        }
    }

    /// Each of a lineage that refuses work when it is full, the nearest first.
    pub(crate) fn refusing(&self, lineage: &[String]) -> Vec<Family> {
        let limit_of = |tenant: &String| Some((tenant.clone(), self.holders.get(tenant)?.spec.refuses_above()?));
        let limits: Vec<_> = lineage.iter().filter_map(limit_of).collect();
        let holders = self.holders.read();
        let spec_of = |name: &str| Some(&holders.get(&(String::new(), name.to_owned()))?.spec);
        let family = |(tenant, limit): (String, u32)| {
            let mut namespaces = BTreeSet::new();
            for holder in holders.values() {
                if sublet_api::lineage(&holder.tenant, spec_of).contains(&tenant.as_str()) {
                    namespaces.extend(holder.spec.namespaces.iter().flatten().cloned());
                }
            }
            Family { tenant, limit, namespaces }
        };
        limits.into_iter().map(family).collect()
    }

    /// A namespace can be used the moment that it is made, before any watch has told us.
    async fn read_live(&self, name: &str) -> kube::Result<Option<Arc<Holder>>> {
        let Some(namespace) = Api::<Namespace>::all(self.client.clone()).get_metadata_opt(name).await? else {
            return Ok(None);
        };
        let Some(tenant) = namespace.labels().get(label::TENANT).filter(|tenant| !tenant.is_empty()) else {
            return Ok(None);
        };
        let holder = Api::<Tenant>::all(self.client.clone()).get_opt(tenant).await?.and_then(Holder::of);
        if let Some(holder) = holder.filter(|holder| holder.holds(name)) {
            return Ok(Some(holder));
        }
        // The walls outlive the Tenant, and the namespace remembers how they stood.
        let enforced = namespace.annotations().get(annotation::WALLS);
        let mut spec = TenantSpec::default();
        spec.rules.pod_security =
            namespace.annotations().get(annotation::POD_SECURITY).and_then(|l| PodSecurity::from_name(l));
        for wall in Wall::ALL {
            let stands = enforced.is_none_or(|walls| walls.split(',').any(|name| name == wall.name()));
            *spec.rules.walls.slot(wall) = Some(if stands { WallMode::Enforce } else { WallMode::External });
        }
        Ok(Some(Arc::new(Holder { tenant: tenant.clone(), spec, orphaned: true, ..Holder::default() })))
    }
}
