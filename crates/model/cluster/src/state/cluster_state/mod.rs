//! Puts pods in place and takes them out again. As in kube-scheduler, that is called to assume and to forget them.

mod load;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_api::{WaitReason, WorkloadClass};
use sublet_gpu::mig::Layout;
use sublet_gpu::{Gpus, Resources};
use typed_index_collections::TiVec;

pub use self::load::Decided;
use super::accounts::Accounts;
use super::allocation::{Allocation, Charge};
use super::blocks::{Amount, Blocks, Reach};
use super::demands::DemandInfo;
use super::nodes::Nodes;
use super::outlook::Outlook;
use crate::ids::{AccountId, DemandId, NodeId, PodId, PoolId};
use crate::objects::{Capacity, Node, Pin, Pod, PodState, PodSummary, VolumeAffinity};
use crate::snapshot::Snapshot;
use crate::time::Time;

/// A pod that is still there this long after its grace period is not counted on to leave.
pub const STUCK_SECONDS: u32 = 60;

#[derive(Clone)]
struct PodInfo {
    account: Option<AccountId>,
    demand: DemandId,
    allocation: Option<Allocation>,
    /// The journal has the pod's allocation from before the trial with this number.
    saved_in: u32,
}

/// What a trial has to put back.
#[derive(Clone)]
enum Undo {
    Pod { pod: PodId, allocation: Option<Allocation>, saved_in: u32 },
    Node { id: NodeId, node: Arc<Node> },
}

/// Where a trial began.
#[derive(Clone, Copy)]
pub(super) struct Savepoint {
    journal_length: usize,
    outer_trial: u32,
}

#[derive(Clone)]
pub struct ClusterState {
    pub snapshot: Arc<Snapshot>,
    pub now: Time,
    pub nodes: Nodes,
    pub accounts: Accounts,
    pub blocks: Blocks,
    /// The earliest comes first.
    pub outlooks: Vec<Outlook>,
    summaries: TiVec<PodId, PodSummary>,
    pods: TiVec<PodId, PodInfo>,
    demands: TiVec<DemandId, DemandInfo>,
    /// These pods have anti-affinity. They are listed by their account.
    pub(super) anti_affine_pods: BTreeMap<Option<AccountId>, Vec<PodId>>,
    pods_by_account: OnceCell<BTreeMap<Option<AccountId>, Vec<PodId>>>,
    /// Each account's pods that were released in a pool count this much.
    pub(super) released_in_pool: OnceCell<BTreeMap<(AccountId, PoolId), Gpus>>,

    journal: Vec<Undo>,
    /// This is the number of the innermost open trial, or 0.
    trial: u32,
    trials_begun: u32,
}

impl ClusterState {
    #[inline]
    pub fn pod(&self, id: PodId) -> &Pod {
        self.snapshot.pod(id)
    }

    #[inline]
    pub fn summary(&self, pod: PodId) -> &PodSummary {
        &self.summaries[pod]
    }

    /// From when on a pod holds nothing, since its grace period is over and its node is dead. Nobody may ever remove it.
    #[inline]
    pub fn lost_at(&self, pod: PodId) -> Option<Time> {
        let end = self.summary(pod).ends?;
        let PodState::Bound(node) = &self.pod(pod).state else { return None };
        self.nodes.object(node).is_none_or(|node| node.is_down).then_some(end)
    }

    /// Fails if one of the pod's claims has no volume, and will get none by the pod's start.
    pub fn volume_affinity(&self, pod: PodId) -> Result<VolumeAffinity, WaitReason> {
        if !self.summary(pod).has_volume_claims {
            return Ok(VolumeAffinity::default());
        }
        self.snapshot.listers.volume_affinity(self.pod(pod))
    }

    /// Returns `None` for a pod in a namespace of no tenant.
    #[inline]
    pub fn account_of(&self, pod: PodId) -> Option<AccountId> {
        self.pods[pod].account
    }

    #[inline]
    pub fn demand_id(&self, pod: PodId) -> DemandId {
        self.pods[pod].demand
    }

    #[inline]
    pub fn demand(&self, pod: PodId) -> &DemandInfo {
        &self.demands[self.pods[pod].demand]
    }

    #[inline]
    pub fn allocation(&self, pod: PodId) -> Option<&Allocation> {
        self.pods[pod].allocation.as_ref()
    }

    /// Leaves out the pods that have none.
    pub fn allocations(&self, pods: impl IntoIterator<Item = PodId>) -> impl Iterator<Item = &Allocation> {
        pods.into_iter().filter_map(|pod| self.allocation(pod))
    }

    pub fn has_anti_affinity_in(&self, account: AccountId) -> bool {
        self.anti_affine_pods.contains_key(&Some(account))
    }

    pub(super) fn pods_of(&self, account: Option<AccountId>) -> &[PodId] {
        let by_account = self.pods_by_account.get_or_init(|| {
            let mut by_account: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (id, info) in self.pods.iter_enumerated() {
                by_account.entry(info.account).or_default().push(id);
            }
            by_account
        });
        by_account.get(&account).map_or(&[], Vec::as_slice)
    }

    /// The pods on a node that hold or await its GPUs.
    pub fn gpu_pods_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.nodes[node].pods.iter().copied().filter(|&pod| self.demand(pod).uses_gpus())
    }

    /// What is left of a GPU node's resources.
    pub(crate) fn free_on(&self, node: &Node) -> Resources {
        let mut free = node.allocatable.clone();
        let Some(id) = self.nodes.named(&node.name) else { return free };
        for &pod in &self.nodes[id].pods {
            let is_here = match &self.pod(pod).state {
                PodState::Bound(name) => *name == node.name,
                PodState::Released(Some(pin)) => !matches!(pin, Pin::AnyOf(_)),
                _ => false,
            };
            for (name, amount) in self.pod(pod).demand.request.iter().filter(|_| is_here) {
                if let Some(left) = free.get_mut(name) {
                    *left = left.saturating_sub(*amount);
                }
            }
        }
        if let Some(present) = self.nodes[id].dra_gpus() {
            free.retain(|name, _| node.inventory.get(name).is_none());
            free.extend(present.devices.left(&present.usage));
        }
        free
    }

    /// The capacity that a pod would have as guaranteed work on a node, if it can be that. Only the blocks are asked.
    pub fn guaranteed_on(&self, pod: PodId, node: NodeId, reach: Reach) -> Option<Capacity> {
        let demand = self.demand(pod);
        let amount = Amount::new(self.nodes.value_on(demand, node), demand.compute);
        self.blocks.tie_for(self.account_of(pod)?, node, amount, 0, reach).map(Capacity::Guaranteed)
    }

    /// The same, where its very devices are known. It minds the reservations to come.
    pub fn guaranteed_with(&self, pod: PodId, allocation: &Allocation, reach: Reach) -> Option<Capacity> {
        self.guaranteed_through(pod, allocation, reach, &self.outlooks)
    }

    pub(super) fn guaranteed_for_now(&self, pod: PodId, allocation: &Allocation, reach: Reach) -> Option<Capacity> {
        self.guaranteed_through(pod, allocation, reach, &[])
    }

    /// Changes only by which right a pod holds its room.
    pub fn set_capacity(&mut self, pod: PodId, capacity: Capacity) {
        if let Some(allocation) = self.allocation(pod).filter(|allocation| allocation.capacity != capacity) {
            self.assume(pod, Allocation { capacity, ..allocation.clone() });
        }
    }

    /// The class on a node that a pod is meant to keep away from.
    pub fn rival_on(&self, pod: PodId, node: NodeId) -> Option<WorkloadClass> {
        let info = &self.nodes[node];
        info.rival_of(self.demand(pod).class_on_node()).filter(|_| self.nodes.pools[info.pool].keeps_classes_apart())
    }

    pub fn assume(&mut self, pod: PodId, allocation: Allocation) {
        self.save(pod);
        self.set_allocation(pod, Some(allocation));
    }

    pub fn forget(&mut self, pod: PodId) -> Option<Allocation> {
        self.save(pod);
        self.set_allocation(pod, None)
    }

    pub fn assume_all(&mut self, allocations: impl IntoIterator<Item = (PodId, Allocation)>) {
        for (pod, allocation) in allocations {
            self.assume(pod, allocation);
        }
    }

    /// Returns the allocations that the pods had.
    pub fn forget_all(&mut self, pods: &[PodId]) -> Vec<(PodId, Allocation)> {
        pods.iter().filter_map(|&pod| Some((pod, self.forget(pod)?))).collect()
    }

    /// Returns the former allocation.
    fn set_allocation(&mut self, pod: PodId, allocation: Option<Allocation>) -> Option<Allocation> {
        let former = self.pods[pod].allocation.take();
        if let Some(former) = &former {
            self.charge(pod, former, Charge::Remove);
        }
        if let Some(allocation) = &allocation {
            self.charge(pod, allocation, Charge::Add);
        }
        self.pods[pod].allocation = allocation;
        former
    }

    /// Every allocation is charged here: to its nodes, to the blocks and to its accounts.
    fn charge(&mut self, pod: PodId, allocation: &Allocation, charge: Charge) {
        let PodInfo { account, demand, .. } = self.pods[pod];
        let demand = &self.demands[demand];
        for node in allocation.nodes() {
            let devices = allocation.devices.as_deref().filter(|_| Some(node) == allocation.node);
            self.nodes.charge(node, pod, demand, devices, charge);
        }
        if let Some(node) = allocation.node.filter(|_| allocation.capacity != Capacity::Borrowed) {
            let amount = Amount::new(allocation.gpus, demand.compute);
            self.blocks.charge(account, node, allocation.capacity, amount, charge);
        }
        if let Some(account) = account {
            self.accounts.charge(account, self.summaries[pod].person, allocation, demand.compute, charge);
        }
        if !self.outlooks.is_empty() {
            self.charge_outlooks(pod, allocation, charge);
        }
    }

    /// No trial undoes this.
    pub fn set_open(&mut self, node: NodeId, is_open: bool) {
        self.nodes.set_open(node, is_open);
    }

    /// Gives a node the devices of a MIG layout, and says whether it can have that. Its pods with GPUs stay in their
    /// accounts, but are on no node.
    pub fn assume_layout(&mut self, id: NodeId, layout: &Layout) -> bool {
        let Some(node) = self.nodes[id].node.with_layout(layout, &self.snapshot.settings.catalogue) else {
            return false;
        };
        for (pod, allocation) in self.forget_all(&Vec::from_iter(self.gpu_pods_on(id))) {
            self.assume(pod, Allocation { node: None, alternatives: Vec::new(), ..allocation });
        }
        let former = self.replace_node(id, Arc::new(node));
        if self.trial > 0 {
            self.journal.push(Undo::Node { id, node: former });
        }
        true
    }

    fn replace_node(&mut self, id: NodeId, node: Arc<Node>) -> Arc<Node> {
        let pool = self.nodes[id].pool;
        for demand in &mut self.demands {
            demand.groups[pool].take();
        }
        self.nodes.replace(id, node)
    }

    /// This has to come before `Nodes::best`.
    pub fn prepare_to_score(&mut self) {
        self.nodes.sort_into_buckets(&self.blocks);
    }

    /// A pod's first change in a trial is enough to undo them all, which bounds the journal.
    fn save(&mut self, pod: PodId) {
        let info = &mut self.pods[pod];
        if self.trial > 0 && info.saved_in != self.trial {
            self.journal.push(Undo::Pod { pod, allocation: info.allocation.clone(), saved_in: info.saved_in });
            info.saved_in = self.trial;
        }
    }

    pub(super) fn begin(&mut self) -> Savepoint {
        let savepoint = Savepoint { journal_length: self.journal.len(), outer_trial: self.trial };
        self.trials_begun += 1;
        self.trial = self.trials_begun;
        savepoint
    }

    /// An outer trial can still undo the changes.
    pub(super) fn commit(&mut self, savepoint: Savepoint) {
        self.trial = savepoint.outer_trial;
        if self.trial == 0 {
            self.journal.clear();
        }
    }

    pub(super) fn roll_back(&mut self, savepoint: Savepoint) {
        while self.journal.len() > savepoint.journal_length {
            match self.journal.pop() {
                Some(Undo::Pod { pod, allocation, saved_in }) => {
                    self.pods[pod].saved_in = saved_in;
                    if self.pods[pod].allocation != allocation {
                        self.set_allocation(pod, allocation);
                    }
                }
                Some(Undo::Node { id, node }) => _ = self.replace_node(id, node),
                None => {}
            }
        }
        self.trial = savepoint.outer_trial;
    }
}
