//! Finds allocations for all the pods of a workload, or for none.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use sublet_api::WaitReason;
use sublet_cluster::state::{Allocation, ClusterState, DemandInfo, PlacementRequest, QuotaMode, Rejection, Trial};
use sublet_cluster::{ModelId, NodeId, PodId, PoolId};
use sublet_gpu::Gpus;

use crate::workloads::{FailureCache, Pending};

/// The scheduler gets this many more nodes to choose from, for a constraint that only it can judge.
const ALTERNATIVES: usize = 3;
/// The ledger could not hold several hostnames for each pod of a larger gang.
const MAX_PODS_WITH_ALTERNATIVES: usize = 512;
const ZONE: &str = "topology.kubernetes.io/zone";

/// Where a workload may go.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) pools: Vec<PoolId>,
    /// These are in order. `None` stands for all nodes of those pools.
    pub(crate) nodes: Option<Vec<NodeId>>,
    /// The workload's first pod gets a card of this model, and so do the pods that are like it.
    pub(crate) model: Option<ModelId>,
}

impl Scope {
    pub(crate) fn of_pools(pools: &[PoolId]) -> Self {
        Self { pools: pools.to_vec(), nodes: None, model: None }
    }

    /// This scope for each model of card that a gang could get. There are none if it has no choice to make.
    pub(crate) fn for_each_model(&self, state: &ClusterState, workload: &Pending) -> Vec<Self> {
        let first = state.demand(workload.pods[0]);
        if workload.pods.len() == 1 || !keeps_to_one_model(state, first) {
            return Vec::new();
        }
        let models: BTreeSet<_> = self.pools.iter().flat_map(|&pool| state.nodes.models_for(first, pool)).collect();
        let scopes = models.iter().map(|&model| Self { model: Some(model), ..self.clone() });
        if models.len() > 1 { scopes.collect() } else { Vec::new() }
    }

    pub(crate) fn request(
        &self,
        state: &ClusterState,
        workload: &Pending,
        pod: PodId,
        mode: QuotaMode,
    ) -> PlacementRequest {
        let mut request = request(state, workload, pod, mode);
        if pod == workload.pods[0] {
            request.model = request.model.or(self.model);
        }
        request
    }

    pub(crate) fn has(&self, state: &ClusterState, node: NodeId) -> bool {
        self.pools.contains(&state.nodes[node].pool)
            && self.nodes.as_ref().is_none_or(|all| all.binary_search(&node).is_ok())
    }
}

pub(crate) fn request(state: &ClusterState, workload: &Pending, pod: PodId, mode: QuotaMode) -> PlacementRequest {
    let mut request = PlacementRequest::new(state, pod, workload.account, workload.mode_if_queued(mode));
    let demand = state.demand(pod);
    if keeps_to_one_model(state, demand) {
        let node_of_like = |&other: &PodId| {
            let node = state.allocation(other)?.node?;
            (state.demand(other).has_the_devices_of(demand) && state.nodes.suits(demand, node)).then_some(node)
        };
        request.model =
            workload.peers.iter().chain(&workload.pods).find_map(node_of_like).map(|it| state.nodes.model(it));
    }
    request
}

/// Like pods of a gang run in step, and so at the pace of the slowest card.
fn keeps_to_one_model(state: &ClusterState, demand: &DemandInfo) -> bool {
    state.nodes.models.len() > 1 && demand.needs_a_node() && !demand.demand.mixes_models
}

/// Whether a workload could start now. It leaves the state as it was.
pub(crate) fn fits(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    pools: &[PoolId],
    mode: QuotaMode,
) -> bool {
    assume(&mut Trial::begin(state), failures, workload, pools, mode).is_ok()
}

/// Gives each pod of a workload an allocation. After a failure, the state is as it was.
pub(crate) fn assume(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    pools: &[PoolId],
    mode: QuotaMode,
) -> Result<(), WaitReason> {
    // This names the reason best, and spares the search where no topology domain can help.
    assume_in(state, failures, workload, &Scope::of_pools(pools), mode)?;
    let Some((label, is_required)) = workload.topology(state) else { return Ok(()) };
    let label = label.to_owned();

    let anywhere = state.forget_all(&workload.pods);
    let least = |pod| pools.iter().filter_map(|&pool| state.nodes.least_value(state.demand(pod), pool)).min();
    let need: Gpus = workload.pods.iter().copied().filter_map(least).sum();
    let mut domains = topology_domains(state, workload, pools);
    domains.retain(|(idle, _)| *idle >= need);
    domains.sort_by_key(|(idle, _)| *idle);
    for (_, domain) in &domains {
        if assume_in(state, failures, workload, domain, mode).is_ok() {
            return Ok(());
        }
    }
    if is_required {
        return Err(WaitReason::Topology(label));
    }
    state.assume_all(anywhere);
    Ok(())
}

/// The nodes with each value of a workload's topology label, with their idle GPUs. A gang that has begun stays where
/// it is.
pub(crate) fn topology_domains(state: &ClusterState, workload: &Pending, pools: &[PoolId]) -> Vec<(Gpus, Scope)> {
    let Some((label, _)) = workload.topology(state) else { return Vec::new() };
    let value_of = |node: NodeId| state.nodes[node].node.labels.get(label);
    let begun = workload.peers.iter().find_map(|&peer| value_of(state.allocation(peer)?.node?));
    let mut domains: BTreeMap<&str, Vec<NodeId>> = BTreeMap::new();
    for &node in pools.iter().flat_map(|&pool| &state.nodes.pools[pool].nodes) {
        if let Some(value) = value_of(node).filter(|value| begun.is_none_or(|begun| begun == *value)) {
            domains.entry(value).or_default().push(node);
        }
    }
    let mut scopes = Vec::new();
    for mut nodes in domains.into_values() {
        nodes.sort();
        let idle = nodes.iter().map(|&node| state.nodes[node].idle).sum();
        scopes.push((idle, Scope { pools: pools.to_vec(), nodes: Some(nodes), model: None }));
    }
    scopes
}

fn assume_in(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    scope: &Scope,
    mode: QuotaMode,
) -> Result<(), WaitReason> {
    let outcome = assume_pod_by_pod(state, failures, workload, scope, mode);
    // The best node for the first pod may have a model of which too few are free.
    if outcome.as_ref().is_err_and(WaitReason::is_for_room) {
        for scope in scope.for_each_model(state, workload) {
            if assume_pod_by_pod(state, failures, workload, &scope, mode).is_ok() {
                return Ok(());
            }
        }
    }
    outcome
}

fn assume_pod_by_pod(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    scope: &Scope,
    mode: QuotaMode,
) -> Result<(), WaitReason> {
    let mut trial = Trial::begin(state);
    for (position, &pod) in workload.pods.iter().enumerate() {
        let (request, demand) = (scope.request(&trial, workload, pod, mode), trial.demand_id(pod));
        let is_known_full = |pool| failures.no_room.contains(&(demand, pool));
        match find_allocation(&mut trial, workload, &request, scope, &workload.avoided_nodes, is_known_full) {
            Ok(allocation) => trial.assume(pod, allocation),
            Err(Failure { reason, full_pools }) => {
                // A later pod may lack only the room that the earlier ones have taken.
                if position == 0 && scope.nodes.is_none() {
                    failures.no_room.extend(full_pools.into_iter().map(|pool| (demand, pool)));
                }
                return Err(reason);
            }
        }
    }
    trial.commit();
    Ok(())
}

/// What the budgets say to a pod, wherever in a pool it would go. Returns `None` if it cannot run there at all.
pub(crate) fn check_budgets(
    state: &ClusterState,
    workload: &Pending,
    request: &PlacementRequest,
    pool: PoolId,
) -> Option<Result<Allocation, Rejection>> {
    let allocation = match workload.uses_gpus {
        true => state.least_allocation(request.pod, pool)?,
        false => state.allocation_on(request.pod, None),
    };
    Some(request.within_budgets(state, allocation))
}

pub(crate) struct Failure {
    reason: WaitReason,
    /// No node in these pools has room for the pod.
    full_pools: Vec<PoolId>,
}

/// The best free allocation for one pod. It takes an `avoided` node only if there is no other.
pub(crate) fn find_allocation(
    state: &mut ClusterState,
    workload: &Pending,
    request: &PlacementRequest,
    scope: &Scope,
    avoided: &[String],
    is_known_full: impl Fn(PoolId) -> bool,
) -> Result<Allocation, Failure> {
    let mut failure = Failure { reason: WaitReason::NoNode, full_pools: Vec::new() };
    if !workload.uses_gpus || !state.demand(request.pod).needs_a_node() {
        return request.allocate(state, None).map_err(|reason| Failure { reason, ..failure });
    }
    for &pool in &scope.pools {
        let reason = match check_budgets(state, workload, request, pool) {
            None => continue,
            Some(Err(rejection)) => rejection.reason,
            Some(Ok(_)) if is_known_full(pool) => WaitReason::NoRoom,
            Some(Ok(_)) => match find_node(state, request, pool, scope.nodes.as_deref(), avoided) {
                Ok(allocation) => return Ok(allocation),
                Err(Some(reason)) => reason,
                Err(None) => {
                    failure.full_pools.push(pool);
                    WaitReason::NoRoom
                }
            },
        };
        if reason.is_closer_than(&failure.reason) {
            failure.reason = reason;
        }
    }
    Err(failure)
}

/// The error is the first reason that a node with room gave, if any has room.
fn find_node(
    state: &mut ClusterState,
    request: &PlacementRequest,
    pool: PoolId,
    within: Option<&[NodeId]>,
    avoided: &[String],
) -> Result<Allocation, Option<WaitReason>> {
    state.prepare_to_score();
    let mut choice = NodeChoice { state, request, pool, within, first_reason: None };
    let mut has_second_best = false;
    let mut best = choice.best(|node| {
        let is_second_best = avoided.contains(&state.nodes[node].node.name) || request.is_second_best(state, node);
        has_second_best |= is_second_best;
        !is_second_best
    });
    if best.is_none() && has_second_best {
        // A block that is tied to a node where the pod has failed must not bring it back there for ever.
        let is_bound_to_fail =
            |node: NodeId| request.keeps_to_blocks() && avoided.contains(&state.nodes[node].node.name);
        best = choice.best(|node| !is_bound_to_fail(node));
        choice.first_reason.get_or_insert(WaitReason::NoRoom);
    }
    request.allocate(state, Some(best.ok_or(choice.first_reason)?)).map_err(Some)
}

struct NodeChoice<'p> {
    state: &'p ClusterState,
    request: &'p PlacementRequest,
    pool: PoolId,
    within: Option<&'p [NodeId]>,
    first_reason: Option<WaitReason>,
}

impl NodeChoice<'_> {
    /// Guaranteed work goes where it ties the fewest cards, and a new block to the node that it fills best.
    fn best(&mut self, mut is_welcome: impl FnMut(NodeId) -> bool) -> Option<NodeId> {
        let Self { state, request, pool, .. } = *self;
        let (demand, account) = (state.demand(request.pod), request.account());
        let mut rank = |node| match request.allocate(state, Some(node)) {
            Ok(allocation) => {
                let tied = request.newly_tied(state, node, allocation.capacity);
                is_welcome(node).then_some((tied, if tied > 0 { state.blocks.available(node) } else { 0 }))
            }
            Err(reason) => {
                self.first_reason.get_or_insert(reason);
                None
            }
        };
        if let Some(nodes) = self.within {
            return state.nodes.best_among(demand, pool, nodes.iter().copied(), rank).map(|(_, node)| node);
        }
        let rooms = state.blocks.open_rooms(account, pool).filter(|_| request.minds_blocks());
        let in_a_room = state.nodes.best_among(demand, pool, rooms, &mut rank);
        if let Some(((0, _), node)) = in_a_room {
            return Some(node);
        }
        let obstacle = OnceCell::new();
        let is_worth_a_look = |nodes: &BTreeSet<NodeId>| {
            let is_new = |node: &&NodeId| !request.minds_blocks() || !state.blocks.has_a_room(account, **node);
            let sample = nodes.iter().find(is_new).or(nodes.first());
            let is_possible = sample.is_some_and(|&node| request.cards_to_tie(state, node).is_some());
            if !is_possible {
                let has_the_model = sample.is_some_and(|&node| request.is_of_its_model(state, node));
                obstacle.get_or_init(|| if has_the_model { WaitReason::NoRoom } else { WaitReason::OneModel });
            }
            is_possible
        };
        let elsewhere = state.nodes.best(demand, pool, is_worth_a_look, &mut rank);
        self.first_reason = self.first_reason.take().or(obstacle.into_inner());
        in_a_room.into_iter().chain(elsewhere).min_by_key(|(rank, _)| *rank).map(|(_, node)| node)
    }
}

/// Lets the scheduler choose among a few nodes for each pod with a constraint that only the scheduler can judge.
pub(crate) fn add_alternatives(state: &mut ClusterState, workload: &Pending, mode: QuotaMode) {
    if !workload.uses_gpus || workload.topology(state).is_some() || workload.pods.len() > MAX_PODS_WITH_ALTERNATIVES {
        return;
    }
    for &pod in &workload.pods {
        let volumes = state.volume_affinity(pod);
        let is_opaque = state.demand(pod).demand.is_opaque || volumes.is_ok_and(|volumes| volumes.is_opaque);
        if is_opaque && let Some(mut allocation) = state.forget(pod) {
            choose_alternatives(state, &request(state, workload, pod, mode), &workload.avoided_nodes, &mut allocation);
            state.assume(pod, allocation);
        }
    }
}

fn choose_alternatives(
    state: &ClusterState,
    request: &PlacementRequest,
    avoided: &[String],
    allocation: &mut Allocation,
) {
    let nodes = &state.nodes;
    let Some(first) = allocation.node.filter(|&node| nodes.hostname(node).is_some()) else { return };
    let mut others = nodes.pools[allocation.pool].nodes.clone();
    others.retain(|&node| {
        node != first
            && nodes[node].is_like(&nodes[first])
            && nodes.hostname(node).is_some()
            && nodes.suits(state.demand(request.pod), node)
            // Whichever node the scheduler takes, the pod has the one capacity.
            && request.allocate(state, Some(node)).is_ok_and(|other| other.capacity == allocation.capacity)
    });
    // A volume may be possible in only some zones, so the choice should span as many as it can.
    let zone = |node: NodeId| nodes[node].node.labels.get(ZONE);
    while allocation.alternatives.len() < ALTERNATIVES {
        let rank = |node: &NodeId| {
            let is_covered = allocation.nodes().any(|chosen| zone(chosen) == zone(*node));
            (avoided.contains(&nodes[*node].node.name), is_covered, nodes[*node].idle)
        };
        let Some(best) = others.iter().copied().min_by_key(rank) else { return };
        others.retain(|node| *node != best);
        allocation.alternatives.push(best);
    }
}
