//! Says whether a waiting pod may have an allocation.

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use sublet_api::{WaitReason, WorkloadClass};
use sublet_gpu::Gpus;
use sublet_workload::NodeSelection;

use super::accounts::{QuotaMode, Rejection};
use super::allocation::Allocation;
use super::blocks::Reach;
use super::cluster_state::ClusterState;
use super::gpu_health;
use super::pod_affinity::AllowedDomains;
use crate::ids::{AccountId, ModelId, NodeId, PodId};
use crate::objects::{Capacity, VolumeAffinity};
use crate::time::Time;

/// From a day before a window, work gives up a guaranteed place to keep off its nodes, and their pods are warned.
pub const NEAR_MAINTENANCE_SECONDS: u32 = 86_400;

/// All that a waiting pod asks of the cluster just now. It is out of date once another pod has moved.
pub struct PlacementRequest {
    pub pod: PodId,
    account: AccountId,
    /// This is `None` for work whose GPUs the queue does not hand out. Only limits apply to that.
    mode: Option<QuotaMode>,
    volumes: VolumeAffinity,
    domains: AllowedDomains,
    /// The pod has to get a card of this model.
    pub model: Option<ModelId>,
    /// The pod's node needs each of these labels. Where another node is given, it has to be in the same domain.
    pub beside: Vec<(String, Option<NodeId>)>,
    /// So many more pods of its gang are placed after it.
    pub followers: usize,
    /// It takes over a guaranteed place, so it is no new work.
    pub is_an_heir: bool,
    /// Its tenant's GPU-hours are spent.
    pub only_borrows: bool,
    /// It has room elsewhere, and so keeps off the nodes whose maintenance is near.
    pub shuns_maintenance: bool,
}

impl PlacementRequest {
    pub fn new(state: &ClusterState, pod: PodId, account: AccountId, mode: Option<QuotaMode>) -> Self {
        let volumes = state.volume_affinity(pod).unwrap_or_default();
        Self {
            pod,
            account,
            mode,
            volumes,
            domains: AllowedDomains::of(state, pod),
            model: None,
            beside: Vec::new(),
            followers: 0,
            is_an_heir: false,
            only_borrows: false,
            shuns_maintenance: false,
        }
    }

    pub fn account(&self) -> AccountId {
        self.account
    }

    /// A new node has to meet these for the rules about other pods.
    pub fn domain_requirements(&self) -> Vec<NodeSelectorRequirement> {
        self.domains.for_a_new_node()
    }

    /// A node has to match each of these for the pod's volumes.
    pub fn volume_selections(&self) -> impl Iterator<Item = &NodeSelection> {
        self.volumes.selections()
    }

    /// Whether the pod's place has to be safe for the tenants' blocks.
    pub fn minds_blocks(&self) -> bool {
        matches!(self.mode, Some(QuotaMode::Guaranteed { reach, .. }) if reach < Reach::Anywhere)
    }

    pub fn keeps_to_blocks(&self) -> bool {
        matches!(self.mode, Some(QuotaMode::Guaranteed { reach: Reach::Blocks, .. }))
    }

    /// Every allocation is made here or in `allocate`. This one has no node, and meets only the budgets.
    pub fn within_budgets(&self, state: &ClusterState, mut allocation: Allocation) -> Result<Allocation, Rejection> {
        self.check_budgets(state, &allocation)?;
        if let Some(mode) = self.mode.filter(|_| state.demand(self.pod).uses_gpus()) {
            allocation.capacity = if mode.is_guaranteed() { Capacity::Guaranteed(0) } else { Capacity::Borrowed };
        }
        Ok(allocation)
    }

    /// The same for a node that an autoscaler has yet to add.
    pub fn on_a_new_node(&self, state: &ClusterState, allocation: Allocation) -> Result<Allocation, WaitReason> {
        state.accounts.check_node_cap(self.account, None, allocation.gpus)?;
        self.within_budgets(state, allocation).map_err(|it| it.reason)
    }

    /// The allocation that the pod gets on a node that suits it, or on none.
    pub fn allocate(&self, state: &ClusterState, node: Option<NodeId>) -> Result<Allocation, WaitReason> {
        if node.is_some_and(|node| !state.nodes.fits(state.demand(self.pod), node)) {
            return Err(WaitReason::NoRoom);
        }
        let mut devices = None;
        if let Some(node) =
            node.filter(|&node| state.demand(self.pod).has_claims() && state.nodes[node].devices.is_some())
        {
            devices = Some(state.choose_devices(self.pod, node, self.mode.is_some_and(QuotaMode::is_guaranteed))?);
        }
        let allocation = state.allocation_with(self.pod, node, devices);
        let mut allocation = self.within_budgets(state, allocation).map_err(|it| it.reason)?;
        let Some(node) = node else { return Ok(allocation) };
        if let Some(QuotaMode::Guaranteed { reach, credit, .. }) = self.mode {
            let is_new = !self.is_an_heir && credit == Gpus::ZERO;
            if reach == Reach::Anywhere && is_new && state.harms_a_reservation(self.pod, &allocation, node) {
                return Err(WaitReason::NoRoom);
            }
            let mut capacity = state.guaranteed_with(self.pod, &allocation, reach);
            // Work that was guaranteed already stays so, even where that leaves a reservation short.
            if capacity.is_none() && self.is_an_heir {
                capacity = state.guaranteed_for_now(self.pod, &allocation, reach);
            }
            allocation.capacity = capacity.ok_or(WaitReason::NoRoom)?;
        }
        self.check_node(state, &allocation, node)?;
        Ok(allocation)
    }

    /// The cards that the pod would add to those that its tenant has tied to a node. Returns `None` if the node is of
    /// the wrong model, or the pod could not be guaranteed there even without any borrower.
    pub fn cards_to_tie(&self, state: &ClusterState, node: NodeId) -> Option<u32> {
        if !self.is_of_its_model(state, node) {
            return None;
        }
        let Some(QuotaMode::Guaranteed { reach, .. }) = self.mode else { return Some(0) };
        Some(self.newly_tied(state, node, state.guaranteed_on(self.pod, node, reach)?))
    }

    pub fn newly_tied(&self, state: &ClusterState, node: NodeId, capacity: Capacity) -> u32 {
        let Capacity::Guaranteed(tied) = capacity else { return 0 };
        tied.saturating_sub(state.blocks.cards_held(self.account, node))
    }

    pub fn is_of_its_model(&self, state: &ClusterState, node: NodeId) -> bool {
        self.model.is_none_or(|model| state.nodes.model(node) == model)
    }

    fn check_budgets(&self, state: &ClusterState, allocation: &Allocation) -> Result<(), Rejection> {
        let (demand, accounts) = (state.demand(self.pod), &state.accounts);
        let (pool, gpus) = (allocation.pool, allocation.gpus);
        accounts.check_limits(self.account, state.summary(self.pod).person, allocation, demand.compute)?;
        let Some(mode) = self.mode else { return Ok(()) };
        let is_barred = (self.only_borrows && mode != QuotaMode::Borrowing).then_some(self.account);
        if let Some(account) = is_barred.or_else(|| accounts.lacks_guarantee(self.account, pool, gpus, mode)) {
            let reason = WaitReason::Guarantee { tenant: accounts[self.account].tenant.clone() };
            return Err(Rejection { reason, account, pool: Some(pool) });
        }
        if mode.is_guaranteed()
            && allocation.has_gpus()
            && !self.is_an_heir
            && let Some(start) = state.outlasts_guarantee(self.pod, pool, gpus, mode.credit())
        {
            let reason = WaitReason::GuaranteeLowered { start: start.into() };
            return Err(Rejection { reason, account: self.account, pool: Some(pool) });
        }
        let idle = state.nodes.pools[pool].idle;
        if demand.uses_gpus()
            && self.borrows(state, allocation)
            && idle >= gpus
            && idle < gpus + accounts.unlent_after(self.account, pool, gpus)
        {
            return Err(Rejection { pool: Some(pool), ..not_lent(state, allocation).into() });
        }
        Ok(())
    }

    fn borrows(&self, state: &ClusterState, allocation: &Allocation) -> bool {
        match self.mode {
            None | Some(QuotaMode::Guaranteed { .. }) => false,
            Some(QuotaMode::Covered { account, .. }) => account != self.account,
            Some(QuotaMode::Borrowing) => {
                let own = state.accounts.balance(self.account, allocation.pool);
                own.used + allocation.gpus > own.guaranteed
            }
        }
    }

    fn check_node(&self, state: &ClusterState, allocation: &Allocation, node: NodeId) -> Result<(), WaitReason> {
        let (demand, info) = (state.demand(self.pod), &state.nodes[node]);
        let pool = &state.nodes.pools[info.pool];
        if self.borrows(state, allocation) && self.takes_headroom(state, node) {
            return Err(not_lent(state, allocation));
        }
        self.check_maintenance(state, node)?;
        if !self.is_of_its_model(state, node) {
            return Err(WaitReason::OneModel);
        }
        for (label, other) in &self.beside {
            if !state.share_a_domain(node, other.unwrap_or(node), label) {
                return Err(WaitReason::Topology(label.clone()));
            }
        }
        state.accounts.check_node_cap(self.account, Some(node), allocation.gpus)?;
        let may_mix = matches!(self.mode, Some(QuotaMode::Guaranteed { mixes_classes: true, .. }))
            && pool.policy.mix_real_time_and_training.is_none();
        if let Some(rival) = state.rival_on(self.pod, node).filter(|_| !may_mix) {
            return Err(WaitReason::Separation(rival.name()));
        }
        let taken_ports = || info.pods.iter().flat_map(|&other| &state.demand(other).demand.host_ports);
        let has_a_clash =
            demand.demand.host_ports.iter().any(|port| taken_ports().any(|taken| port.clashes_with(taken)));
        if has_a_clash || !self.volumes.allows(&info.node) || !self.domains.allow(&info.node) {
            return Err(WaitReason::Placement);
        }
        match info.needed_by {
            Some(time) if time <= state.now => Err(WaitReason::RoomHeld),
            Some(time) if state.gone_by(self.pod).is_none_or(|gone| time < gone) => {
                Err(WaitReason::RoomHeldUntil(time.into()))
            }
            _ => gpu_health::check(state, self.pod, node),
        }
    }

    pub fn check_maintenance(&self, state: &ClusterState, node: NodeId) -> Result<(), WaitReason> {
        match self.runs_into_maintenance(state, node) {
            Some(start) if !self.may_be_moved(state, node, start) => {
                Err(WaitReason::BeforeMaintenance { start: start.into() })
            }
            _ => Ok(()),
        }
    }

    /// The start of a node's next window, if the pod might still be there then.
    pub fn runs_into_maintenance(&self, state: &ClusterState, node: NodeId) -> Option<Time> {
        let start = state.nodes[node].maintenance.as_ref()?.start;
        state.gone_by(self.pod).is_none_or(|gone| start < gone).then_some(start)
    }

    /// Whether the pod may start on a node from which it would be evicted for a window.
    fn may_be_moved(&self, state: &ClusterState, node: NodeId, start: Time) -> bool {
        let min_run = state.nodes.pools[state.nodes[node].pool].policy.min_run();
        let is_near = start <= state.now.after(NEAR_MAINTENANCE_SECONDS);
        let goes_on = self.is_an_heir || self.mode.is_some_and(|mode| mode.credit() > Gpus::ZERO);
        // A service never ends in time, so a window in a month would otherwise keep it from starting for a month.
        let bears_it = state.demand(self.pod).demand.may_borrow || goes_on || state.is_a_replica(self.pod) && !is_near;
        bears_it && !(self.shuns_maintenance && is_near) && state.now.after(min_run) < state.first_call(self.pod, start)
    }

    /// Whether a node that passes the check should still be the last choice.
    pub fn is_second_best(&self, state: &ClusterState, node: NodeId) -> bool {
        self.takes_headroom(state, node)
            || self.runs_into_maintenance(state, node).is_some()
            || gpu_health::risks_a_used_card(state, self.pod, node)
            || self.strands_its_gang(state, node)
    }

    /// Whether the pod would tie a block in which borrowers have the room that the rest of its gang needs.
    fn strands_its_gang(&self, state: &ClusterState, node: NodeId) -> bool {
        if self.followers == 0 || !self.minds_blocks() {
            return false;
        }
        let needed = state.nodes.value_on(state.demand(self.pod), node).times(self.followers as u64 + 1);
        state.nodes[node].idle < needed.min(Gpus::cards(self.cards_to_tie(state, node).unwrap_or(0)))
    }

    /// Whether the pod would leave real-time work fewer idle GPUs than the pool keeps for that.
    fn takes_headroom(&self, state: &ClusterState, node: NodeId) -> bool {
        let (demand, info) = (state.demand(self.pod), &state.nodes[node]);
        let pool = &state.nodes.pools[info.pool];
        let are_apart = pool.keeps_classes_apart();
        let taken = match demand.class_on_node() {
            _ if pool.policy.real_time_headroom == 0 => return false,
            Some(WorkloadClass::RealTime) => return false,
            _ if are_apart && info.rival_of(Some(WorkloadClass::RealTime)).is_some() => return false,
            Some(WorkloadClass::Training) if are_apart => info.idle,
            _ => state.nodes.value_on(demand, node),
        };
        pool.idle_for_real_time < taken + Gpus::cards(pool.policy.real_time_headroom)
    }
}

fn not_lent(state: &ClusterState, allocation: &Allocation) -> WaitReason {
    WaitReason::NotLent { pool: state.nodes.pools[allocation.pool].name.clone() }
}
