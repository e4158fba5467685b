use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, Toleration};
use sublet_api::{EvictionReason, WaitReason, WorkloadClass};
use sublet_cluster::views::Shortage;
use sublet_cluster::{GpuWarning, Pin, Pod, ResourceClaim, Terms, Time};
use sublet_gpu::dra::OwnRequest;
use sublet_gpu::{Gpus, Quantity, Resources};

use crate::ledger::{Ledger, Relabel};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan<'a> {
    /// This has to be stored before any order is carried out, and to be given to the next pass.
    pub ledger: Ledger,
    /// These are all that the ledger still calls for. An order comes again until the pods show it done.
    pub orders: Vec<Order<'a>>,
    /// These are the same for nodes.
    pub relabels: Vec<Relabel>,
    /// Each comes again until its node shows it.
    pub cordons: Vec<Cordon>,
    /// Each comes again until its pod is evicted.
    pub maintenance_notices: Vec<MaintenanceNotice<'a>>,
    /// These are all that autoscalers are asked for. Any other request is to be withdrawn.
    pub node_requests: Vec<NodeRequest>,
    /// Released pods are to have the room of the placeholders on these nodes.
    pub nodes_to_clear: BTreeSet<String>,
    /// The agents have found these about pods. Each comes again for as long as it holds.
    pub warnings: Vec<(&'a Pod, &'a GpuWarning)>,
    /// Each tenant's pods that go on waiting are in the order of its line.
    pub waiting: BTreeMap<&'a str, Vec<(&'a Pod, Arc<WaitReason>)>>,
    pub usage: BTreeMap<&'a str, Usage>,
    /// Time alone may change the plan at this time.
    pub wake: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order<'a> {
    Release {
        pod: &'a Pod,
        /// `None` leaves the choice of a node to the scheduler.
        pin: Option<Pin>,
        at: Time,
        /// The pod passes its tenant's guarantee to replace another pod.
        replacement: bool,
        /// A pod without GPUs has none.
        terms: Option<Terms>,
        /// Its guarantee cannot be kept otherwise than on a node with this class.
        beside: Option<WorkloadClass>,
        /// These come before the write to the pod.
        claims: ClaimWrites<'a>,
        /// These annotations keep autoscalers from moving the pod.
        marks: Vec<(&'static str, &'static str)>,
    },
    /// Make these writes for a pod that is past the gate and not bound, or that waits and has a claim of ours.
    Claim { pod: &'a Pod, claims: ClaimWrites<'a> },
    /// Have the scheduler keep room for a waiting pod on this node, or no longer. Pods without GPUs would take it.
    Nominate { pod: &'a Pod, node: Option<String> },
    /// Write these terms on a pod whose own are missing or out of date.
    Record { pod: &'a Pod, terms: Terms },
    /// Write those annotations on a running pod, as when it has become guaranteed.
    Mark { pod: &'a Pod, marks: Vec<(&'static str, &'static str)> },
    Evict {
        /// Each pod comes with its grace period in seconds.
        pods: Vec<(&'a Pod, u32)>,
        cause: EvictionReason,
        message: String,
        /// Disruption budgets no longer count: time is up, or a part of the gang has gone.
        force: bool,
    },
    /// Delete the pod again with this grace period in seconds, since it was deleted with more than its tenant may have.
    ShortenGrace { pod: &'a Pod, grace: u32 },
    /// Write on a waiting pod that it stands in line by this time.
    KeepTurn { pod: &'a Pod, turn: Time },
    /// Say that a pod on a dead node has failed, since its Job makes no other before that.
    DeclareLost { pod: &'a Pod },
    /// Write `mark` on the pod, so that no late write of a decision that was given up can land.
    Abandon { pod: &'a Pod, mark: Time },
}

/// A node is to be cordoned for a maintenance window, or to have that cordon lifted.
#[derive(Clone, Debug, PartialEq)]
pub struct Cordon {
    pub node: String,
    pub is_on: bool,
}

/// A pod will be evicted at this time, unless it has ended by then.
#[derive(Clone, Debug, PartialEq)]
pub struct MaintenanceNotice<'a> {
    pub pod: &'a Pod,
    pub at: Time,
    pub message: String,
}

/// The nodes that one waiting workload needs.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeRequest {
    /// It stays the same for as long as the same kind of node is wanted for the same work.
    pub name: String,
    /// This is the namespace and the name of its first pod.
    pub work: String,
    pub sets: Vec<PlaceholderSet>,
}

/// Placeholders for the like pods of a workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlaceholderSet {
    /// So many have to wait for a node.
    pub missing: u32,
    /// These are as many, and those that idle GPUs have room for. An autoscaler finds those by itself.
    pub count: u32,
    pub request: Resources,
    /// On DRA nodes each needs a claim with these requests.
    pub claim: Vec<OwnRequest>,
    /// A node has to meet one of these, unless there is none.
    pub terms: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
    /// All placeholders for one `workload` need one value of this node label.
    pub together: Option<String>,
    /// No two placeholders for one `workload` may have the same value of any of these node labels.
    pub apart_by: Vec<String>,
    /// This is the same for a service's replicas, though each has a request of its own.
    pub workload: String,
}

/// The objects beside a pod that its GPUs need.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimWrites<'a> {
    /// Delete this claim of ours first, at the very version.
    pub stale: Option<&'a ResourceClaim>,
    /// Make our claim, with these requests.
    pub own: Option<Vec<OwnRequest>>,
    /// Let the scheduler allocate these claims of the pod's author. Each comes with its name.
    pub allow: Vec<(&'a str, &'a ResourceClaim)>,
    /// The pod's ConfigMap is to have this cap, or not to exist. With `None` it is left alone.
    pub memory_cap: Option<Option<Quantity>>,
}

impl<'a> Order<'a> {
    /// The pods that it writes to.
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        let (one, several) = match self {
            Self::Release { pod, .. }
            | Self::Claim { pod, .. }
            | Self::Nominate { pod, .. }
            | Self::Record { pod, .. }
            | Self::Mark { pod, .. }
            | Self::ShortenGrace { pod, .. }
            | Self::KeepTurn { pod, .. }
            | Self::DeclareLost { pod }
            | Self::Abandon { pod, .. } => (Some(*pod), &[][..]),
            Self::Evict { pods, .. } => (None, pods.as_slice()),
        };
        one.into_iter().chain(several.iter().map(|(pod, _)| *pod))
    }
}

/// What a tenant holds with its sub-tenants. It includes this plan's releases.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub guaranteed: u32,
    pub held: Gpus,
    pub borrowed: Gpus,
    pub lent: Gpus,
    pub over_limit: Gpus,
    /// So much more is kept for pods that its owners are about to make.
    pub kept: Gpus,
    /// Its own waiting pods ask for this much.
    pub waiting: Gpus,
    /// Some of that would be within its guarantee, and lacks only room.
    pub is_owed: bool,
    /// These are the pools in which it has a guarantee, GPUs or waiting work.
    pub pools: Vec<PoolUsage>,
}

/// A tenant in one pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolUsage {
    pub name: String,
    pub guaranteed: u32,
    pub held: Gpus,
    pub borrowed: Gpus,
    pub lent: Gpus,
    pub largest_block: Option<u32>,
    pub shortage: Option<Shortage>,
    /// These are the pool's free GPUs, and the most on one node. They are given only while the tenant's work waits, since
    /// they change all the time.
    pub free: Option<(Gpus, Gpus)>,
}
