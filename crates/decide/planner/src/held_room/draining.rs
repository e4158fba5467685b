//! Holds the nodes that will be free soonest for work that has waited long. Borrowers take those nodes last.

use std::ops::Add;

use sublet_api::WaitReason;
use sublet_cluster::PoolId;
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_gpu::Gpus;

use super::{Hold, Needed, has_passed, has_waited_long};
use crate::preemption::{Allowances, Candidates, Cost, find_victims};
use crate::search_budget::{Purpose, SearchBudget};
use crate::timer::Timer;
use crate::workloads::{Admitted, AdmittedId, Pending, PendingId, Status, Workloads};

/// How long the work on some nodes will still take. The fields are compared in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Remaining {
    /// This is for the workload that ends last, in milliseconds.
    time: u64,
    gpus: Gpus,
}

impl Add for Remaining {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { time: self.time.max(other.time), gpus: self.gpus + other.gpus }
    }
}

impl Cost for Remaining {}

impl Remaining {
    /// Work that declares no end is taken to run as long again as it has. So the longer work keeps a hold from making
    /// progress, the sooner the hold moves.
    fn of(state: &ClusterState, other: &Admitted, owner: &Pending) -> Option<Self> {
        if goes_at_once(state, other, owner) {
            let gpus = if other.status == Status::Running { other.gpus } else { Gpus::ZERO };
            return Some(Self { time: 0, gpus });
        }
        let age = state.now.since(other.since.unwrap_or(state.summary(other.pods[0]).created));
        let time = other.latest_end(state).map_or(age, |end| end.since(state.now));
        other.will_end(state).then_some(Self { time, gpus: other.gpus })
    }
}

fn goes_at_once(state: &ClusterState, other: &Admitted, owner: &Pending) -> bool {
    let is_lent = !other.is_guaranteed(state) && other.is_preemptible(state) && has_passed(state, other, owner);
    other.is_leaving() || is_lent && !state.snapshot.settings.queue.pause_evictions
}

/// Holds the room that is being freed in a pool, if that is enough for the workload.
pub(crate) fn hold_what_is_freed(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    id: PendingId,
    pool: PoolId,
    leaving: &[AdmittedId],
) {
    let costs = leaving.iter().map(|&other| (Remaining::default(), other)).collect();
    let candidates = Candidates::new(state, &workloads.admitted, costs, Allowances::default());
    if let Some(found) = find_victims(state, &workloads.pending[id], &[pool], QuotaMode::Borrowing, &candidates, None) {
        state.assume_all(found.allocations);
        workloads.hold_room_for(id, Needed::AtOnce, WaitReason::Draining);
    }
}

/// Says whether it holds room for the workload.
pub(crate) fn try_to_hold(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    (timer, searches): (&Timer, &mut SearchBudget),
    id: PendingId,
    pools: &[PoolId],
    mode: QuotaMode,
) -> bool {
    let workload = &workloads.pending[id];
    if pools.iter().all(|&pool| state.nodes.pools[pool].idle == Gpus::ZERO)
        || !workload.reason().is_some_and(WaitReason::is_for_room)
        || workloads.queue_of(id).holds.iter().any(Hold::drains)
        || !has_waited_long(state, timer, workload)
        || !searches.spend(state, timer, Purpose::Hold, workload)
    {
        return false;
    }
    let mut ending = Vec::new();
    for (other_id, other) in workloads.admitted.iter_enumerated() {
        // A hold that counts as guaranteed must not lie in another tenant's blocks.
        let is_foreign = mode.is_guaranteed() && other.account != Some(workload.account) && other.is_guaranteed(state);
        if Some(other_id) != workload.gang
            && !is_foreign
            && let Some(remaining) = Remaining::of(state, other, workload)
        {
            ending.push((remaining, other_id));
        }
    }
    let candidates = Candidates::new(state, &workloads.admitted, ending, Allowances::default());
    let Some(found) = find_victims(state, workload, pools, mode, &candidates, None) else { return false };
    let awaited =
        found.victims.iter().map(|&it| &workloads.admitted[it]).filter(|it| !goes_at_once(state, it, workload));
    let latest_end = awaited
        .flat_map(|other| other.pods_with_gpus(state))
        .try_fold(state.now, |latest, pod| Some(latest.max(state.gone_by(pod)?)));
    // Whatever was lent room that is about to be free would be evicted as it starts.
    let is_imminent =
        !found.victims.is_empty() && found.victims.iter().all(|&other| workloads.admitted[other].is_leaving());
    state.assume_all(found.allocations);
    workloads.hold_room_for(
        id,
        if is_imminent { Needed::AtOnce } else { Needed::Later(latest_end) },
        WaitReason::Draining,
    );
    true
}
