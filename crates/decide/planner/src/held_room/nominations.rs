//! A nomination holds room for a workload until its victims have stopped. It is checked anew in each pass, and its
//! evictions are given up as soon as they are no longer needed or allowed. Where the ledger cannot name all victims at
//! once, it names them in waves.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::{EvictionReason, WaitReason};
use sublet_cluster::state::{Allocation, ClusterState, QuotaMode, Reach, Trial};
use sublet_cluster::{Capacity, PodId, PoolId, Time};

use super::{Needed, draining_for};
use crate::calendar::{maintenance, reservations};
use crate::decisions::{Decisions, EvictionId};
use crate::evictions::{self, Victims};
use crate::ledger::{Eviction, Grant, encoded_len};
use crate::preemption::{self, Choice, Preemption};
use crate::rights::{Right, Yielders};
use crate::start::{admit, try_to_start_in};
use crate::workloads::{Admitted, AdmittedId, PendingId, Progress, Status, Workloads};
use crate::{pauses, rights};

/// Each is checked in every pass. Work beyond them gets its turn as these end.
const MAX_NOMINATIONS: usize = 64;

/// A nomination of the stored ledger whose workload still waits.
struct Stored {
    id: PendingId,
    /// Its allocations are in these pools.
    pools: Vec<PoolId>,
    /// It takes this much of the ledger.
    bytes: usize,
}

/// Looks for victims, and nominates the workload if it finds some. Says whether it did.
pub(crate) fn try_to_nominate(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    preemption: Preemption,
) -> bool {
    let (id, budget) = (preemption.id, decisions.ledger.budget().for_nominations());
    if decisions.ledger.held_room.len() >= MAX_NOMINATIONS || decisions.bytes >= budget {
        return false;
    }
    let Some(mut choice) = preemption::cheapest(state, workloads, decisions, preemption) else { return false };
    // Nothing is evicted to spare room that would be lent anyway.
    let holders = Vec::from_iter(draining_for(workloads));
    if !holders.is_empty() {
        let mut trial = Trial::begin(state);
        for holder in holders {
            trial.forget_all(&workloads.pending[holder].pods);
        }
        workloads.failures.clear();
        let Some(cheaper) = preemption::cheapest(&mut trial, workloads, decisions, preemption) else { return false };
        choice = cheaper;
    }
    let pool = choice.found.allocations[0].1.pool;
    let (workload, free_at) = (&workloads.pending[id], free_at(state, workloads, &choice.found.victims));
    if reservations::ends_too_soon(state, workload, pool, free_at)
        || maintenance::closes_too_soon(state, workload, &choice.found.allocations, free_at)
    {
        return false;
    }
    let has_room = decisions.bytes + encoded_len(&record(state, &choice.found.allocations)) + Grant::BYTES <= budget;
    if has_room {
        nominate(state, workloads, decisions, id, choice);
    }
    has_room
}

/// When these victims would have gone.
fn free_at(state: &ClusterState, workloads: &Workloads, victims: &[AdmittedId]) -> Time {
    let gone_by = |victim: &Admitted| {
        let grace = victim.pods_to_go().map(|pod| state.grace_seconds(pod)).max().unwrap_or(0);
        victim.end_of_min_run(state).max(state.now).after(grace)
    };
    let staying = victims.iter().map(|&id| &workloads.admitted[id]).filter(|victim| !victim.is_leaving());
    staying.map(gone_by).fold(state.now, Time::max)
}

/// Starts each nominated workload whose room has become free. Each other keeps its nomination, with the victims that it
/// still needs and may still evict.
pub(crate) fn renew(state: &mut ClusterState, workloads: &mut Workloads, decisions: &mut Decisions) {
    let nominations = assume_stored(state, workloads, decisions);
    let nominees: BTreeSet<_> = nominations.iter().map(|it| workloads.pending[it.id].nominee(state)).collect();
    abandon(workloads, decisions, |_, eviction| eviction.nominee.as_ref().is_some_and(|it| !nominees.contains(it)));
    for Stored { id, pools, bytes } in nominations {
        decisions.bytes -= bytes;
        let allocations = state.forget_all(&workloads.pending[id].pods);
        workloads.failures.clear();
        let choice = start_or_keep(state, workloads, decisions, id, &pools, &allocations);
        let victims = choice.iter().flat_map(|choice| &choice.found.victims);
        let needed: BTreeSet<_> = victims.map(|&victim| workloads.admitted[victim].status).collect();
        let nominee = Some(workloads.pending[id].nominee(state));
        abandon(workloads, decisions, |id, eviction| {
            eviction.nominee == nominee && !needed.contains(&Status::Evicting(id))
        });
        if let Some(choice) = choice {
            nominate(state, workloads, decisions, id, choice);
        } else if workloads.pending[id].progress == Progress::InLine {
            workloads.pending[id].reason = None;
            pauses::note_lost_nomination(state, decisions, &mut workloads.pending[id]);
        } else if workloads.pending[id].progress != Progress::Started {
            keep_without_victims(state, workloads, decisions, id);
        }
    }
    workloads.failures.clear();
}

/// Starts a nominated workload, or else returns the victims that it still needs. With neither, it has lost its nomination.
fn start_or_keep(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    id: PendingId,
    pools: &[PoolId],
    seats: &[(PodId, Allocation)],
) -> Option<Choice> {
    if !workloads.check_gang(state, id) {
        return None;
    }
    // Its victims would go in vain if it took a node now that it shunned when it chose them.
    maintenance::shun_if_possible(state, workloads, id);
    let workload = &workloads.pending[id];
    let nominee = workload.nominee(state);
    let modes = match decisions.stored.grants.get(&nominee) {
        Some(&grant) => vec![rights::mode_of(state, workloads, decisions, workload, pools, grant)?],
        None if workload.may_borrow => rights::to_borrow(state, workloads, decisions, id, pools).modes,
        None => vec![QuotaMode::guaranteed(Reach::Anywhere)],
    };
    // Guaranteed work keeps to its right, unless that costs its own tenant's work.
    let takes_own_work = |it: &Eviction| it.nominee.as_ref() == Some(&nominee) && it.cause == EvictionReason::Preempted;
    let would_borrow = workload.borrows_now()
        && (!modes.iter().any(|mode| mode.is_guaranteed()) || decisions.ledger.evictions.iter().any(takes_own_work));
    if !would_borrow
        && reservations::leaves_idle_room(state, workloads, id, pools)
        && let Some(choice) = with_the_same_victims(state, workloads, decisions, id, *modes.first()?, seats)
    {
        return Some(choice);
    }
    let mut starts = modes.iter().copied().chain(would_borrow.then_some(QuotaMode::Borrowing));
    if starts.any(|mode| try_to_start_in(state, workloads, decisions, id, pools, mode)) {
        return None;
    }
    let right = Right { modes, at_cost_of: Yielders::OwnWork };
    let preemption = Preemption { id, pools, right: &right, among_borrowers: true, nominated: Some(seats) };
    if let Some(choice) = preemption::cheapest(state, workloads, decisions, preemption) {
        return Some(choice);
    }
    let choice = preemption::on_its_seats(state, workloads, decisions, id, *right.modes.first()?, seats)?;
    let (workload, mode) = (&workloads.pending[id], choice.mode);
    let is_early = |&pool: &PoolId| {
        let gpus = workload.least_gpus(state, pool).unwrap_or_default();
        mode.is_guaranteed() && reservations::awaited_start(state, workload, (pool, mode), gpus).is_some()
    };
    if choice.found.victims.is_empty() && !pools.iter().any(is_early) {
        state.assume_all(choice.found.allocations);
        admit(state, workloads, decisions, id, choice.mode);
        return None;
    }
    Some(choice)
}

/// A nominee whose room is free ahead of its reservation stays in the ledger. The other nominees would take that room
/// otherwise, and it would be nominated again.
fn keep_without_victims(state: &ClusterState, workloads: &Workloads, decisions: &mut Decisions, id: PendingId) {
    let (workload, nominee) = (&workloads.pending[id], workloads.pending[id].nominee(state));
    let seats: Option<Vec<_>> = workload.pods.iter().map(|&pod| Some((pod, state.allocation(pod)?.clone()))).collect();
    if let Some((seats, &grant)) = seats.zip(decisions.stored.grants.get(&nominee)) {
        store(state, decisions, &seats, nominee, grant);
    }
}

/// A nominee's seats with all the victims that it has named, even if it could do without some. Returns `None` if it has
/// no such victims, or has lost those seats.
fn with_the_same_victims(
    state: &mut ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    id: PendingId,
    mode: QuotaMode,
    seats: &[(PodId, Allocation)],
) -> Option<Choice> {
    let mut choice = preemption::on_its_seats(state, workloads, decisions, id, mode, seats)?;
    let nominee = Some(workloads.pending[id].nominee(state));
    for (victim, workload) in workloads.admitted.iter_enumerated() {
        if matches!(workload.status, Status::Evicting(eviction) if decisions.eviction(eviction).nominee == nominee)
            && !choice.found.victims.contains(&victim)
        {
            choice.found.victims.push(victim);
        }
    }
    (!choice.found.victims.is_empty()).then_some(choice)
}

/// Gives each stored nomination's workload its allocations.
fn assume_stored(state: &mut ClusterState, workloads: &Workloads, decisions: &Decisions) -> Vec<Stored> {
    let (records, mut nominations) = (&decisions.stored.held_room, Vec::new());
    let named: BTreeSet<_> = records.iter().flat_map(BTreeMap::keys).filter_map(|uid| decisions.pod(uid)).collect();
    if named.is_empty() {
        return nominations;
    }
    let nominees: Vec<_> = workloads.pending.iter_enumerated().filter(|(_, it)| named.contains(&it.pods[0])).collect();
    for nodes in records {
        let allocation = |&pod: &PodId| -> Option<(PodId, Allocation)> {
            let node = state.nodes.named(nodes.get(&state.pod(pod).uid)?);
            Some((pod, state.allocation_on(pod, node)))
        };
        let mut alike =
            nominees.iter().filter(|(_, it)| it.progress == Progress::InLine && it.pods.len() == nodes.len());
        let found = alike.find_map(|(id, it)| Some((*id, it.pods.iter().map(allocation).collect::<Option<Vec<_>>>()?)));
        let Some((id, allocations)) = found else { continue };
        let mut pools = workloads.queue_of(id).pools.clone();
        pools
            .retain(|&pool| allocations.iter().any(|(_, allocation)| allocation.pool == pool && allocation.has_gpus()));
        let nominee = workloads.pending[id].nominee(state);
        for (pod, mut allocation) in allocations {
            // Until its own turn, it keeps the blocks that it would have.
            match decisions.stored.grants.get(&nominee).filter(|_| state.demand(pod).uses_gpus()) {
                Some(&Grant::Guaranteed { reach, .. }) => {
                    let capacity = allocation.node.and_then(|node| state.guaranteed_on(pod, node, reach));
                    allocation.capacity = capacity.unwrap_or(Capacity::Guaranteed(0));
                }
                Some(_) => allocation.capacity = Capacity::Borrowed,
                None => {}
            }
            state.assume(pod, allocation);
        }
        nominations.push(Stored {
            id,
            pools,
            bytes: encoded_len(nodes) + decisions.stored.grants.get(&nominee).map_or(0, |_| Grant::BYTES),
        });
    }
    nominations
}

fn abandon(workloads: &mut Workloads, decisions: &mut Decisions, which: impl Fn(EvictionId, &Eviction) -> bool) {
    let mut abandoned = BTreeSet::new();
    for id in decisions.eviction_ids() {
        if which(id, decisions.eviction(id)) && decisions.abandon_eviction(id) {
            abandoned.insert(Status::Evicting(id));
        }
    }
    if !abandoned.is_empty() {
        for workload in workloads.admitted.iter_mut().filter(|workload| abandoned.contains(&workload.status)) {
            workload.status = Status::Frozen;
        }
    }
}

/// The name of each pod's node by the pod's UID, as the ledger has it.
fn record(state: &ClusterState, seats: &[(PodId, Allocation)]) -> BTreeMap<String, String> {
    let name =
        |allocation: &Allocation| allocation.node.map(|node| state.nodes[node].node.name.clone()).unwrap_or_default();
    seats.iter().map(|(pod, allocation)| (state.pod(*pod).uid.clone(), name(allocation))).collect()
}

fn store(
    state: &ClusterState,
    decisions: &mut Decisions,
    seats: &[(PodId, Allocation)],
    nominee: String,
    grant: Grant,
) {
    let record = record(state, seats);
    decisions.bytes += encoded_len(&record) + 1 + Grant::BYTES;
    decisions.ledger.held_room.push(record);
    for &(pod, _) in seats {
        decisions.register(pod);
    }
    decisions.ledger.grants.insert(nominee, grant);
}

/// Holds the room, and marks the victims.
fn nominate(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    id: PendingId,
    Choice { mode, found }: Choice,
) {
    let nominee = workloads.pending[id].nominee(state);
    let grant = rights::grant_of(state, &workloads.pending[id], mode);
    store(state, decisions, &found.allocations, nominee.clone(), grant);
    // `note_evictions` has the time of the first eviction for this pod.
    let first = state.pod(workloads.pending[id].pods[0]);
    let has_evicted =
        decisions.ledger.reclaim_pauses.get(&first.backoff_key()).is_some_and(|it| it.at >= first.created);
    let evicts = found.victims.iter().any(|&victim| workloads.admitted[victim].status != Status::Terminating);
    let reason = if evicts || has_evicted { WaitReason::Reclaiming } else { WaitReason::Stopping };
    let nominee = Some(nominee);
    let victims = Victims { of: id, pool: found.allocations[0].1.pool, mode, ids: found.victims, nominee };
    evictions::preempt(state, workloads, decisions, victims);
    state.assume_all(found.allocations);
    workloads.hold_room_for(id, Needed::AtOnce, reason);
}
