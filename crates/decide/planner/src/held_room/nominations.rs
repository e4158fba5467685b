//! A nomination holds room for a workload until its victims have stopped. It is checked anew in each pass, and its
//! evictions are given up as soon as they are no longer needed or allowed. Where the ledger cannot name all victims at
//! once, it names them in waves.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::WaitReason;
use sublet_cluster::state::{Allocation, ClusterState, QuotaMode, Trial};
use sublet_cluster::{PodId, PoolId};

use crate::decisions::{Decisions, EvictionId};
use crate::evictions::{self, Victims};
use crate::ledger::{Eviction, encoded_len};
use crate::preemption::{self, Found, Preemption, VictimCost};
use crate::quota;
use crate::start::try_to_start;
use crate::workloads::{PendingId, Progress, Status, Workloads};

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
    id: PendingId,
    pools: &[PoolId],
    modes: Vec<QuotaMode>,
) -> bool {
    let budget = decisions.ledger.budget().for_nominations();
    if decisions.ledger.held_room.len() >= MAX_NOMINATIONS || decisions.bytes >= budget {
        return false;
    }
    match preemption::cheapest(state, workloads, decisions, Preemption { id, pools, modes, nominated: None }) {
        Some(found) if decisions.bytes + encoded_len(&record(state, &found)) <= budget => {
            nominate(state, workloads, decisions, id, found);
            true
        }
        _ => false,
    }
}

/// Starts the nominated workloads whose room has become free.
pub(crate) fn start_ready(state: &mut ClusterState, workloads: &mut Workloads, decisions: &mut Decisions) {
    let nominations = assume_stored(state, workloads, decisions);
    for Stored { id, pools, bytes } in &nominations {
        let mut trial = Trial::begin(state);
        trial.forget_all(&workloads.pending[*id].pods);
        workloads.failures.clear();
        if !workloads.check_gang(&trial, *id) {
            continue;
        }
        let modes = quota::modes(&trial, workloads, decisions, *id, pools);
        if modes.into_iter().any(|mode| try_to_start(&mut trial, workloads, decisions, *id, pools, mode)) {
            trial.commit();
            decisions.bytes -= bytes;
        }
    }
    for workload in nominations.iter().map(|nomination| &workloads.pending[nomination.id]) {
        if workload.progress != Progress::Started {
            state.forget_all(&workload.pods);
        }
    }
}

/// Keeps each other nomination, with the victims that it still needs and may still evict.
pub(crate) fn renew(state: &mut ClusterState, workloads: &mut Workloads, decisions: &mut Decisions) {
    let nominations = assume_stored(state, workloads, decisions);
    let nominees: BTreeSet<_> = nominations.iter().map(|it| workloads.pending[it.id].nominee(state)).collect();
    abandon(workloads, decisions, |_, eviction| eviction.nominee.as_ref().is_some_and(|it| !nominees.contains(it)));
    for Stored { id, pools, bytes } in nominations {
        decisions.bytes -= bytes;
        let allocations = state.forget_all(&workloads.pending[id].pods);
        let mut found = None;
        if workloads.check_gang(state, id) {
            let modes = quota::modes(state, workloads, decisions, id, &pools);
            let preemption = Preemption { id, pools: &pools, modes, nominated: Some(&allocations) };
            found = preemption::cheapest(state, workloads, decisions, preemption);
        }
        let victims = found.iter().flat_map(|found| &found.victims);
        let needed: BTreeSet<_> = victims.map(|&victim| workloads.admitted[victim].status).collect();
        let nominee = Some(workloads.pending[id].nominee(state));
        abandon(workloads, decisions, |id, eviction| {
            eviction.nominee == nominee && !needed.contains(&Status::Evicting(id))
        });
        match found {
            Some(found) => nominate(state, workloads, decisions, id, found),
            None => workloads.pending[id].reason = None,
        }
    }
    workloads.failures.clear();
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
        state.assume_all(allocations);
        nominations.push(Stored { id, pools, bytes: encoded_len(nodes) });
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
fn record(state: &ClusterState, found: &Found<VictimCost>) -> BTreeMap<String, String> {
    let name =
        |allocation: &Allocation| allocation.node.map(|node| state.nodes[node].node.name.clone()).unwrap_or_default();
    found.allocations.iter().map(|(pod, allocation)| (state.pod(*pod).uid.clone(), name(allocation))).collect()
}

/// Holds the room, and marks the victims.
fn nominate(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    id: PendingId,
    found: Found<VictimCost>,
) {
    let record = record(state, &found);
    decisions.bytes += encoded_len(&record) + 1;
    decisions.ledger.held_room.push(record);
    let nominee = Some(workloads.pending[id].nominee(state));
    let victims = Victims { of: id, pool: found.allocations[0].1.pool, ids: found.victims, nominee };
    evictions::preempt(state, workloads, decisions, victims);
    state.assume_all(found.allocations);
    workloads.hold_room_for(id, WaitReason::Reclaiming);
}
