//! What a pod holds, and what it would hold on a node.

use std::sync::Arc;

use sublet_gpu::dra::Pick;
use sublet_gpu::{Gpus, Source};

use super::cluster_state::{ClusterState, STUCK_SECONDS};
use crate::ids::{NodeId, PodId, PoolId};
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
    /// This is `None` unless the pod takes devices that DRA drivers publish on its node.
    pub devices: Option<Arc<DeviceAllocation>>,
    pub capacity: Capacity,
    /// The pod can never become a borrower.
    pub is_non_preemptible: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct DeviceAllocation {
    /// The first is the queue's own claim, and the others are the demand's.
    pub(super) claims: Vec<Vec<Pick>>,
    /// It takes so much more of the node, on devices that are unknown or not free yet.
    pub(super) owed: Gpus,
    pub(super) gpus: Gpus,
    /// The scheduler has allocated all of them.
    pub is_confirmed: bool,
}

impl DeviceAllocation {
    pub fn is_empty(&self) -> bool {
        self.picks().next().is_none()
    }

    pub(crate) fn picks(&self) -> impl Iterator<Item = Pick> {
        self.claims.iter().flatten().copied()
    }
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

impl ClusterState {
    /// The allocation that a pod would have on a node, or on none.
    pub fn allocation_on(&self, id: PodId, node: Option<NodeId>) -> Allocation {
        self.allocation_with(id, node, node.and_then(|node| self.devices_on(id, node, None)))
    }

    pub(super) fn allocation_with(
        &self,
        id: PodId,
        node: Option<NodeId>,
        devices: Option<DeviceAllocation>,
    ) -> Allocation {
        let (pod, demand) = (self.summary(id), self.demand(id));
        let recorded = || self.pod(id).claimed().map(|claimed| claimed.gpus);
        let (pool, gpus) = match node {
            Some(node) => {
                let present = self.nodes[node].pool;
                let gpus = match &devices {
                    Some(devices) if self.nodes[node].dra_gpus().is_some() => devices.gpus,
                    _ if demand.source == Source::Dra
                        && let Some(gpus) = recorded() =>
                    {
                        gpus
                    }
                    _ => self.nodes.value_on(demand, node),
                };
                (self.former_pool(id, present).unwrap_or(present), gpus)
            }
            // If its node was deleted, it goes on counting where it was released.
            None if pod.released.is_some() || pod.is_bound => (
                self.recorded_pool(id).unwrap_or(PoolId::DEFAULT),
                recorded().unwrap_or_else(|| demand.value_by_name()),
            ),
            None => (PoolId::DEFAULT, demand.value_by_name()),
        };
        let predates_us = pod.released.is_none() && !pod.waits;
        let is_non_preemptible = !demand.demand.may_borrow && !pod.is_unqueued || predates_us;
        let is_stuck = pod.ends.is_some_and(|end| end.after(STUCK_SECONDS) <= self.now);
        let capacity = match (self.account_of(id).map(|account| self.accounts[account].enforces_gpus), pod.capacity) {
            (None, _) => Capacity::Fixed,
            (Some(true), _) if !demand.uses_gpus() && pod.yields_cpu && !is_stuck => Capacity::Borrowed,
            _ if !demand.uses_gpus() => Capacity::Fixed,
            (_, Some(Capacity::Guaranteed(tied))) => Capacity::Guaranteed(tied),
            _ if is_stuck => Capacity::Fixed,
            (Some(false), _) => Capacity::Guaranteed(0),
            (_, None) if is_non_preemptible => Capacity::Guaranteed(0),
            _ => Capacity::Borrowed,
        };
        Allocation {
            node,
            alternatives: Vec::new(),
            pool,
            gpus,
            devices: devices.map(Arc::new),
            capacity,
            is_non_preemptible,
        }
    }

    /// The smallest allocation that a pod could get in a pool, with no node yet. Returns `None` if no node there could
    /// ever run it.
    pub fn least_allocation(&self, pod: PodId, pool: PoolId) -> Option<Allocation> {
        let mut allocation = self.allocation_on(pod, None);
        if self.demand(pod).uses_gpus() {
            allocation.pool = pool;
            allocation.gpus = self.nodes.least_value(self.demand(pod), pool)?;
        }
        Some(allocation)
    }

    /// What that allocation counts.
    #[inline]
    pub fn least_gpus(&self, pod: PodId, pool: PoolId) -> Option<Gpus> {
        let demand = self.demand(pod);
        if demand.uses_gpus() { self.nodes.least_value(demand, pool) } else { Some(Gpus::ZERO) }
    }
}
