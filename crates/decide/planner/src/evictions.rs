//! Marks admitted workloads for eviction, as far as the ledger has room.

use sublet_api::{EvictionReason, WorkloadClass};
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{PoolId, Time};

use crate::calendar::reservations;
use crate::decisions::Decisions;
use crate::held_room::has_passed;
use crate::ledger::Eviction;
use crate::workloads::{Admitted, AdmittedId, Pending, PendingId, Status, Workloads};

/// Marks a workload to go now. Says whether it did.
pub(crate) fn evict(
    state: &ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    id: AdmittedId,
    cause: EvictionReason,
    message: &str,
) -> bool {
    match draft(state, decisions, &workloads.admitted[id], state.now, cause, message) {
        Some(eviction) if decisions.has_room_for(&eviction) => {
            mark(workloads, decisions, id, eviction);
            true
        }
        _ => false,
    }
}

/// The victims that one pending workload needs gone.
pub(crate) struct Victims {
    pub(crate) of: PendingId,
    pub(crate) pool: PoolId,
    pub(crate) mode: QuotaMode,
    pub(crate) ids: Vec<AdmittedId>,
    /// With this, the evictions depend on a nomination, which names the rest later if the ledger is full.
    pub(crate) nominee: Option<String>,
}

/// None of the victims goes before the last has had its minimum run time.
pub(crate) fn preempt(
    state: &ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    mut victims: Victims,
) {
    victims.ids.retain(|&id| workloads.admitted[id].status == Status::Running);
    let due = victims.ids.iter().map(|&id| workloads.admitted[id].end_of_min_run(state)).fold(state.now, Time::max);
    let preemptor = &workloads.pending[victims.of];
    let gpus = preemptor.least_gpus(state, victims.pool).unwrap_or_default();
    let start = reservations::awaited_start(state, preemptor, (victims.pool, victims.mode), gpus);
    for &id in &victims.ids {
        let victim = &workloads.admitted[id];
        let due = start.map_or(due, |start| due.max(reservations::eviction_time(state, victim, start)));
        let (cause, message) = explain(state, &workloads.pending[victims.of], &victims, victim);
        let Some(mut eviction) = draft(state, decisions, victim, due, cause, &message) else {
            if victim.is_a_stand_in(state) {
                workloads.admitted[id].status = Status::Terminating;
            }
            continue;
        };
        eviction.nominee.clone_from(&victims.nominee);
        if let Some(nominee) = victims.nominee.as_ref().filter(|_| !decisions.has_room_for(&eviction)) {
            decisions.ledger.unfinished_nominations.insert(nominee.clone());
            return;
        }
        mark(workloads, decisions, id, eviction);
    }
}

/// It names another tenant, but none of that tenant's work.
fn explain(state: &ClusterState, preemptor: &Pending, all: &Victims, victim: &Admitted) -> (EvictionReason, String) {
    if victim.account == Some(preemptor.account) {
        let first = state.pod(preemptor.pods[0]);
        let class = preemptor.class.map_or("", WorkloadClass::name);
        let because = if preemptor.class < victim.class {
            "has a higher class"
        } else if preemptor.is_an_heir {
            "takes over a guaranteed place"
        } else if has_passed(state, victim, preemptor) {
            "has waited longer"
        } else {
            "fits in the guarantee, which this work never can,"
        };
        let message =
            format!("Its tenant's {class} pod {}/{} {because} and needs the GPUs.", first.namespace, first.name);
        return (EvictionReason::Preempted, message);
    }
    let (tenant, pool) = (&state.accounts[preemptor.account].tenant, &state.nodes.pools[all.pool].name);
    let message = if victim.class.is_none() {
        format!("Tenant {tenant} needs this pod's CPU or memory for GPUs that it is guaranteed in pool {pool}.")
    } else if all.mode != QuotaMode::Borrowing {
        format!("Tenant {tenant} reclaimed GPUs that it is guaranteed in pool {pool}, and this work was borrowing.")
    } else if has_passed(state, victim, preemptor) {
        format!(
            "This work borrowed room in pool {pool} that was held for older work of tenant {tenant}'s. \
             Work whose time limit ends before held room is needed is not evicted for it."
        )
    } else {
        format!("Tenant {tenant} is below its fair share of pool {pool}, and this work was borrowing above its own.")
    };
    (EvictionReason::Reclaimed, message)
}

/// Returns `None` if all of the victim's pods are marked already. A stand-in needs no eviction, and just loses its place.
fn draft(
    state: &ClusterState,
    decisions: &mut Decisions,
    victim: &Admitted,
    mut due: Time,
    cause: EvictionReason,
    message: &str,
) -> Option<Eviction> {
    let mut pods: Vec<_> = victim.pods_to_go().filter(|pod| !decisions.evicting.contains_key(pod)).collect();
    decisions.displaced.extend(pods.extract_if(.., |pod| state.summary(*pod).is_a_stand_in));
    if pods.is_empty() {
        return None;
    }
    // The time is also the mark by which this eviction would be given up, so it must not be on a pod already.
    while pods.iter().any(|&pod| state.pod(pod).abandoned == Some(due)) {
        due.0 += 1;
    }
    let pods = pods.into_iter().map(|pod| decisions.register(pod)).collect();
    Some(Eviction { due, pods, cause, message: sublet_api::clip(message).into(), nominee: None, abandoned: false })
}

fn mark(workloads: &mut Workloads, decisions: &mut Decisions, id: AdmittedId, eviction: Eviction) {
    let eviction = decisions.add_eviction(eviction);
    for id in [id].into_iter().chain(workloads.admitted[id].workers.clone()) {
        let workload = &mut workloads.admitted[id];
        if workload.pods.iter().all(|pod| decisions.evicting.get(pod) == Some(&eviction)) {
            workload.status = Status::Evicting(eviction);
        }
    }
}
