use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_api::{Pools, SettingsSpec, TenantSpec};

use crate::ids::PodId;
use crate::objects::{Listers, Node, Pod};
use crate::time::Time;

/// The cluster's objects at one moment. It shares them with the caches that it was taken from.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub settings: Arc<SettingsSpec>,
    /// Each tenant has the spec that is in force.
    pub tenants: BTreeMap<String, Arc<TenantSpec>>,
    /// Since when each tenant whose pods still run has had no Tenant. One that is missing here was deleted just now.
    pub deleted_since: BTreeMap<String, Time>,
    pub pools: Arc<Pools>,
    pub nodes: Vec<Arc<Node>>,
    /// These are all pods, whoever made them, in the order of their namespaces and names. That breaks ties in line.
    pub pods: Vec<Arc<Pod>>,
    pub listers: Listers,
}

impl Snapshot {
    #[inline]
    pub fn pod(&self, id: PodId) -> &Pod {
        &self.pods[usize::from(id)]
    }

    pub fn pods_with_ids(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        self.pods.iter().enumerate().map(|(position, pod)| (position.into(), pod.as_ref()))
    }

    /// A tenant's name, and then those of its ancestors.
    pub fn lineage<'a>(&'a self, tenant: &'a str) -> Vec<&'a str> {
        sublet_api::lineage(tenant, |name| self.tenants.get(name).map(Arc::as_ref))
    }
}
