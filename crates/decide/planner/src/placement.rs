//! Finds allocations for all the pods of a workload, or for none.

use std::collections::BTreeMap;

use sublet_api::WaitReason;
use sublet_cluster::state::{Allocation, ClusterState, PlacementRequest, QuotaMode, Rejection, Trial};
use sublet_cluster::{NodeId, PodId, PoolId};
use sublet_gpu::Gpus;

use crate::workloads::{FailureCache, Pending};

/// The scheduler gets this many more nodes to choose from, for a constraint that only it can judge.
const ALTERNATIVES: usize = 3;
/// The ledger could not hold several hostnames for each pod of a larger gang.
const MAX_PODS_WITH_ALTERNATIVES: usize = 512;
const ZONE: &str = "topology.kubernetes.io/zone";

/// Where a workload may go.
pub(crate) struct Scope {
    pub(crate) pools: Vec<PoolId>,
    /// These are in order. `None` stands for all nodes of those pools.
    pub(crate) nodes: Option<Vec<NodeId>>,
}

impl Scope {
    pub(crate) fn of_pools(pools: &[PoolId]) -> Self {
        Self { pools: pools.to_vec(), nodes: None }
    }

    pub(crate) fn has(&self, state: &ClusterState, node: NodeId) -> bool {
        self.pools.contains(&state.nodes[node].pool)
            && self.nodes.as_ref().is_none_or(|all| all.binary_search(&node).is_ok())
    }
}

pub(crate) fn request(state: &ClusterState, workload: &Pending, pod: PodId, mode: QuotaMode) -> PlacementRequest {
    PlacementRequest::new(state, pod, workload.account, workload.mode_if_queued(mode))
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
        scopes.push((idle, Scope { pools: pools.to_vec(), nodes: Some(nodes) }));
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
    let mut trial = Trial::begin(state);
    for (position, &pod) in workload.pods.iter().enumerate() {
        let (request, demand) = (request(&trial, workload, pod, mode), trial.demand_id(pod));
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
    Some(request.check(state, &allocation).map(|()| allocation))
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
        let allocation = state.allocation_on(request.pod, None);
        return match request.check(state, &allocation) {
            Ok(()) => Ok(allocation),
            Err(rejection) => Err(Failure { reason: rejection.reason, ..failure }),
        };
    }
    for &pool in &scope.pools {
        let reason = match check_budgets(state, workload, request, pool) {
            None => continue,
            Some(Err(rejection)) => rejection.reason,
            Some(Ok(_)) if is_known_full(pool) => WaitReason::NoRoom,
            Some(Ok(_)) => match find_node(state, request, pool, scope.nodes.as_deref(), avoided) {
                Ok(node) => return Ok(state.allocation_on(request.pod, Some(node))),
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
) -> Result<NodeId, Option<WaitReason>> {
    state.prepare_to_score();
    let (demand, mut first_reason, mut has_second_best) = (state.demand(request.pod), None, false);
    let mut is_allowed = |node| match request.check_on(state, node) {
        Ok(()) => true,
        Err(reason) => {
            first_reason.get_or_insert(reason);
            false
        }
    };
    let mut best = state.nodes.best(demand, pool, within, |node| {
        if !is_allowed(node) {
            return false;
        }
        let is_second_best = avoided.contains(&state.nodes[node].node.name) || request.is_second_best(state, node);
        has_second_best |= is_second_best;
        !is_second_best
    });
    if best.is_none() && has_second_best {
        best = state.nodes.best(demand, pool, within, is_allowed);
    }
    best.ok_or(first_reason)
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
            && request.check_on(state, node).is_ok()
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
