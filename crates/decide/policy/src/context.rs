use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use sublet_api::TenantSpec;
use sublet_api::names::OWN_PREFIX;
use sublet_workload::ClaimedDevices;

use crate::{ClusterInfo, Occupancy, TenantCalendar};

/// What other objects say about the one that is judged.
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    /// Its chain of controllers, nearest first.
    pub owners: Arc<[Value]>,
    /// How many of the tenant's pods wait in the queue, as its status last said.
    pub waiting_pods: u32,
    pub calendar: TenantCalendar,
    pub requester: Requester,
    /// For a new workload: the tenant and each ancestor that refuses work when it is full.
    pub occupancy: Vec<Occupancy>,
    /// The DRA claims and claim templates that exist, by kind and name.
    pub claims: BTreeMap<(String, String), ClaimedDevices>,
    /// Then a claim that is not in `claims` does not exist, and a pod has been mutated already.
    pub from_cluster: bool,
    /// This is the UID of the review. A pod has no name of its own yet, so what is made for it is named after this.
    pub review: String,
    /// Pods that both kinds of node would serve equally well take turns, by this number.
    pub turn: Option<u64>,
    /// The volume that a PersistentVolumeClaim names, if that exists.
    pub volume: Option<Volume>,
}

impl Lookups {
    /// The name of the ResourceClaim and of the ConfigMap that the queue may make for the pod.
    pub(crate) fn own_name(&self) -> String {
        format!("{OWN_PREFIX}{}", self.review)
    }

    /// One of the `labels` or `annotations` of the nearest owner that has it.
    pub(crate) fn inherited(&self, map: &str, key: &str) -> Option<&str> {
        self.owners.iter().find_map(|owner| owner["metadata"][map][key].as_str())
    }
}

/// What is known of the user who makes the request, besides the name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Requester {
    /// A service account that members can act as.
    TenantsAccount,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// The tenant that has used it, or that it is reserved for.
    pub tenant: Option<String>,
}

/// All that is known about an object besides the object itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub cluster_info: &'a ClusterInfo,
    pub tenant: &'a str,
    /// The tenant's spec in force.
    pub spec: &'a TenantSpec,
    /// The tenant, then its ancestors.
    pub lineage: &'a [&'a str],
    /// The namespace has outlived its Tenant, and `spec` holds only what the namespace remembers.
    pub orphaned: bool,
    pub namespace: &'a str,
    /// Who makes the request.
    pub user: &'a str,
    pub lookups: &'a Lookups,
}

impl Context<'_> {
    /// The service account of this namespace that makes the request, if one does.
    pub(crate) fn requesting_account(&self) -> Option<&str> {
        self.user.strip_prefix("system:serviceaccount:")?.strip_prefix(self.namespace)?.strip_prefix(':')
    }

    pub(crate) fn waives(&self, code: &str, account: Option<&str>) -> bool {
        self.cluster_info.settings.exemptions.iter().any(|exemption| exemption.covers(code, self.namespace, account))
    }
}
