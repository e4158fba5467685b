use sublet_gpu::Gpus;

use crate::ids::{NodeId, PoolId};
use crate::objects::Capacity;

/// Where a pod is, and what it counts there. It is the same for the device plugin's GPUs and for those of DRA claims.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// This is `None` on a node without GPUs, and while the scheduler has the choice.
    pub node: Option<NodeId>,
    /// The scheduler may choose these nodes too. The pod is charged to each until it is bound.
    pub alternatives: Vec<NodeId>,
    pub pool: PoolId,
    pub gpus: Gpus,
    pub capacity: Capacity,
    /// The pod can never become a borrower.
    pub is_non_preemptible: bool,
}

impl Allocation {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.node.into_iter().chain(self.alternatives.iter().copied())
    }

    #[inline]
    pub fn has_gpus(&self) -> bool {
        self.gpus > Gpus::ZERO
    }
}

/// Whether an allocation is being added or taken off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Charge {
    Add,
    Remove,
}
