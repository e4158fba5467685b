//! Finds allocations for all the pods of a workload, or for none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sublet_api::WaitReason;
use sublet_api::autoscaling::ZONE;
use sublet_cluster::state::{
    AffinityGroup, Allocation, ClusterState, DemandInfo, PlacementRequest, QuotaMode, Rejection, Trial,
};
use sublet_cluster::{DemandId, ModelId, NodeId, PodId, PoolId};
use sublet_gpu::Gpus;

use crate::node_choice::find_node;
use crate::workloads::{FailureCache, Pending};

/// The scheduler gets this many more nodes to choose from, for a constraint that only it can judge.
const ALTERNATIVES: usize = 3;
/// The ledger could not hold several hostnames for each pod of a larger gang.
const MAX_PODS_WITH_ALTERNATIVES: usize = 512;
/// So many ways to give a gang's kinds of pod their models are tried.
const MAX_MODEL_CHOICES: usize = 16;

/// Where a workload may go.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) pools: Vec<PoolId>,
    /// These are in order. `None` stands for all nodes of those pools.
    pub(crate) nodes: Option<Vec<NodeId>>,
    /// The pods with this demand get cards of this model.
    pub(crate) models: Vec<(DemandId, ModelId)>,
}

impl Scope {
    pub(crate) fn of_pools(pools: &[PoolId]) -> Self {
        Self { pools: pools.to_vec(), nodes: None, models: Vec::new() }
    }

    /// This scope for each way to give a gang's like pods one model of card. There are none if it has no choice to make.
    pub(crate) fn for_each_model(&self, state: &ClusterState, workload: &Pending) -> Vec<Self> {
        if workload.pods.len() == 1 {
            return Vec::new();
        }
        let (mut scopes, mut seen) = (vec![self.clone()], BTreeSet::new());
        for &pod in &workload.pods {
            let (id, demand) = (state.demand_id(pod), state.demand(pod));
            if !seen.insert(id) || !keeps_to_one_model(state, demand) {
                continue;
            }
            let models: BTreeSet<_> =
                self.pools.iter().flat_map(|&pool| state.nodes.models_for(demand, pool)).collect();
            if models.len() > 1 && (scopes.len() == 1 || scopes.len() * models.len() <= MAX_MODEL_CHOICES) {
                let with = |scope: &Self, model| Self {
                    models: [&scope.models[..], &[(id, model)]].concat(),
                    ..scope.clone()
                };
                scopes = scopes.iter().flat_map(|scope| models.iter().map(|&model| with(scope, model))).collect();
            }
        }
        if scopes.len() > 1 { scopes } else { Vec::new() }
    }

    pub(crate) fn request(
        &self,
        state: &ClusterState,
        workload: &Pending,
        pod: PodId,
        mode: QuotaMode,
    ) -> PlacementRequest {
        let mut request = request(state, workload, pod, mode);
        let chosen = self.models.iter().find(|(demand, _)| *demand == state.demand_id(pod));
        request.model = request.model.or(chosen.map(|(_, model)| *model));
        request
    }

    /// Its part under each value of a node label, with the idle GPUs there.
    pub(crate) fn split_by(&self, state: &ClusterState, label: &str) -> Vec<(Gpus, Self)> {
        let mut domains: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
        for &node in self.pools.iter().flat_map(|&pool| &state.nodes.pools[pool].nodes) {
            if let Some(value) = state.domain(node, label).filter(|_| self.has(state, node)) {
                domains.entry(value).or_default().push(node);
            }
        }
        let mut scopes = Vec::new();
        for mut nodes in domains.into_values() {
            nodes.sort();
            let idle = nodes.iter().map(|&node| state.nodes[node].idle).sum();
            scopes.push((idle, Self { pools: self.pools.clone(), nodes: Some(nodes), models: self.models.clone() }));
        }
        scopes
    }

    pub(crate) fn has(&self, state: &ClusterState, node: NodeId) -> bool {
        self.pools.contains(&state.nodes[node].pool)
            && self.nodes.as_ref().is_none_or(|all| all.binary_search(&node).is_ok())
    }
}

pub(crate) fn request(state: &ClusterState, workload: &Pending, pod: PodId, mode: QuotaMode) -> PlacementRequest {
    let mut request = PlacementRequest::new(state, pod, workload.account, workload.mode_if_queued(mode));
    request.is_an_heir = workload.is_an_heir;
    request.only_borrows = workload.only_borrows;
    request.shuns_maintenance = workload.shuns_maintenance;
    let demand = state.demand(pod);
    if keeps_to_one_model(state, demand) {
        let node_of_like = |&other: &PodId| {
            let node = state.allocation(other)?.node?;
            (state.demand(other).has_the_devices_of(demand) && state.nodes.suits(demand, node)).then_some(node)
        };
        request.model =
            workload.peers.iter().chain(&workload.pods).find_map(node_of_like).map(|it| state.nodes.model(it));
    }
    for segment in workload.segments.iter().filter(|segment| segment.pods.contains(&pod)) {
        request.beside.push((segment.label.clone(), segment.anchor(state)));
    }
    request
}

/// Like pods of a gang run in step, and so at the pace of the slowest card.
fn keeps_to_one_model(state: &ClusterState, demand: &DemandInfo) -> bool {
    state.nodes.models.len() > 1 && demand.uses_gpus() && !demand.demand.mixes_models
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
    let Some((label, true)) = workload.topology(state) else { return Ok(()) };
    let label = label.to_owned();

    state.forget_all(&workload.pods);
    let need = least_need(state, &workload.pods, pools);
    let mut domains = topology_domains(state, workload, pools);
    domains.retain(|(idle, _)| *idle >= need);
    domains.sort_by_key(|(idle, _)| *idle);
    for (_, domain) in &domains {
        if assume_in(state, failures, workload, domain, mode).is_ok() {
            return Ok(());
        }
    }
    Err(WaitReason::Topology(label))
}

/// The waiting pods that have to be in one domain together, by their affinity or as a segment. No pod is in two groups.
pub(crate) fn groups(state: &ClusterState, workload: &Pending) -> Vec<AffinityGroup> {
    let mut groups = state.affinity_groups(&workload.pods);
    if workload.segments.is_empty() {
        return groups;
    }
    let mut left: BTreeSet<_> = workload.pods.iter().copied().collect();
    left.retain(|pod| groups.iter().all(|group| !group.pods.contains(pod)));
    for segment in &workload.segments {
        let pods = Vec::from_iter(segment.pods.iter().copied().filter(|pod| left.remove(pod)));
        if !pods.is_empty() {
            groups.push(AffinityGroup { label: segment.label.clone(), pods });
        }
    }
    groups
}

/// The nodes with each value of a workload's topology label, with their idle GPUs. A gang that has begun stays where
/// it is.
pub(crate) fn topology_domains(state: &ClusterState, workload: &Pending, pools: &[PoolId]) -> Vec<(Gpus, Scope)> {
    let Some((label, _)) = workload.topology(state) else { return Vec::new() };
    let value_of = |node: NodeId| state.domain(node, label);
    let begun = workload.placed_gpu_peers(state).find_map(|(_, node)| value_of(node));
    let mut domains = Scope::of_pools(pools).split_by(state, label);
    domains.retain(|(_, domain)| begun.is_none() || domain.nodes.iter().flatten().all(|&node| value_of(node) == begun));
    domains
}

/// The least that these pods can count in any of the pools.
pub(crate) fn least_need(state: &ClusterState, pods: &[PodId], pools: &[PoolId]) -> Gpus {
    let least = |&pod: &PodId| pools.iter().filter_map(|&pool| state.nodes.least_value(state.demand(pod), pool)).min();
    pods.iter().filter_map(least).sum()
}

pub(crate) fn assume_in(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    scope: &Scope,
    mode: QuotaMode,
) -> Result<(), WaitReason> {
    let outcome = assume_whole(state, failures, workload, scope, mode);
    // The best node for the first pod may have a model of which too few are free.
    if outcome.as_ref().is_err_and(WaitReason::is_for_room) {
        for scope in scope.for_each_model(state, workload) {
            if assume_whole(state, failures, workload, &scope, mode).is_ok() {
                return Ok(());
            }
        }
    }
    outcome
}

/// The best node for one pod may leave another of its gang none, so their rules are solved together.
fn assume_whole(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    scope: &Scope,
    mode: QuotaMode,
) -> Result<(), WaitReason> {
    let groups = groups(state, workload);
    if !groups.is_empty() && assume_by_groups(state, workload, &groups, scope, mode).is_some() {
        return Ok(());
    }
    let mut trial = Trial::begin(state);
    let mut outcome = assume_pod_by_pod(&mut trial, failures, workload, &workload.pods, scope, mode);
    if outcome.is_ok() && !groups.is_empty() && workload.pods.iter().any(|&pod| trial.summary(pod).is_a_stand_in) {
        // A stand-in has no rule of its own that would have kept it beside its leader.
        return Err(WaitReason::Topology(groups[0].label.clone()));
    }
    if outcome == Err(WaitReason::Placement) && !groups.is_empty() {
        // Its operator has written those rules, so the advice to loosen them would not help.
        let idle: Gpus = scope.pools.iter().map(|&pool| trial.nodes.pools[pool].idle).sum();
        let is_full = idle < least_need(&trial, &workload.pods, &scope.pools);
        return Err(if is_full { WaitReason::NoRoom } else { WaitReason::Topology(groups[0].label.clone()) });
    }
    if outcome.is_err() && groups.is_empty() {
        for pods in other_orders(&trial, &workload.pods) {
            if assume_pod_by_pod(&mut trial, &mut FailureCache::default(), workload, &pods, scope, mode).is_ok() {
                outcome = Ok(());
                break;
            }
        }
    }
    trial.commit();
    outcome
}

/// A gang's pods come with the most GPUs first. Where they differ, those may be harder to place that have rules, or
/// that need the most CPU or memory.
pub(crate) fn other_orders(state: &ClusterState, pods: &[PodId]) -> Vec<Vec<PodId>> {
    let mut orders = Vec::new();
    if pods.iter().all(|&pod| state.demand_id(pod) == state.demand_id(pods[0])) {
        return orders;
    }
    let [mut by_rules, mut by_cpu, mut by_memory] = [(); 3].map(|()| pods.to_vec());
    by_rules.sort_by_key(|&pod| !state.demand(pod).is_choosy() && !state.demand(pod).has_pod_affinity());
    by_cpu.sort_by_key(|&pod| Reverse(state.demand(pod).uses_gpus().then(|| state.demand(pod).compute[0])));
    by_memory.sort_by_key(|&pod| Reverse(state.demand(pod).uses_gpus().then(|| state.demand(pod).compute[1])));
    // Before a window, the first pods take the nodes that stay open, and it may be the last that need those.
    let reversed = (!state.snapshot.calendar.windows.is_empty()).then(|| pods.iter().rev().copied().collect());
    for order in [by_rules, by_cpu, by_memory].into_iter().chain(reversed) {
        if order != pods && !orders.contains(&order) {
            orders.push(order);
        }
    }
    orders
}

/// Each group gets the fullest domain that holds all of it.
fn assume_by_groups(
    state: &mut ClusterState,
    workload: &Pending,
    groups: &[AffinityGroup],
    scope: &Scope,
    mode: QuotaMode,
) -> Option<()> {
    let (mut trial, failures) = (Trial::begin(state), &mut FailureCache::default());
    for group in groups {
        let (need, mut domains) = (least_need(&trial, &group.pods, &scope.pools), scope.split_by(&trial, &group.label));
        domains.retain(|(idle, _)| *idle >= need);
        domains.sort_by_key(|(idle, _)| *idle);
        domains
            .iter()
            .find(|(_, it)| assume_pod_by_pod(&mut trial, failures, workload, &group.pods, it, mode).is_ok())?;
    }
    let rest: Vec<_> = workload.pods.iter().copied().filter(|&pod| trial.allocation(pod).is_none()).collect();
    assume_pod_by_pod(&mut trial, failures, workload, &rest, scope, mode).ok()?;
    trial.commit();
    Some(())
}

fn assume_pod_by_pod(
    state: &mut ClusterState,
    failures: &mut FailureCache,
    workload: &Pending,
    pods: &[PodId],
    scope: &Scope,
    mode: QuotaMode,
) -> Result<(), WaitReason> {
    let mut trial = Trial::begin(state);
    for (position, &pod) in pods.iter().enumerate() {
        let (mut request, demand) = (scope.request(&trial, workload, pod, mode), trial.demand_id(pod));
        request.followers = pods.len() - position - 1;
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
    if !workload.uses_gpus || !state.demand(request.pod).uses_gpus() {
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

/// Lets the scheduler choose among a few nodes for each pod with a constraint that only the scheduler can judge.
pub(crate) fn add_alternatives(state: &mut ClusterState, workload: &Pending, mode: QuotaMode) {
    if !workload.uses_gpus
        || workload.topology(state).is_some()
        || workload.pods.len() > MAX_PODS_WITH_ALTERNATIVES
        || !groups(state, workload).is_empty()
    {
        return;
    }
    for &pod in &workload.pods {
        let volumes = state.volume_affinity(pod);
        let is_opaque = state.demand(pod).is_opaque() || volumes.is_ok_and(|volumes| volumes.is_opaque);
        // Devices are chosen on one node. If that was wrong, they are chosen again.
        let has_devices = state.allocation(pod).is_some_and(|it| it.devices.as_ref().is_some_and(|it| !it.is_empty()));
        if is_opaque
            && !has_devices
            && !state.summary(pod).is_a_stand_in
            && let Some(mut allocation) = state.forget(pod)
        {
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
