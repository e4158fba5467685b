//! Turns a pending workload into an admitted one.

use sublet_api::WaitReason;
use sublet_cluster::PoolId;
use sublet_cluster::state::{ClusterState, QuotaMode, Trial};
use sublet_gpu::Gpus;

use crate::calendar::reservations;
use crate::decisions::Decisions;
use crate::held_room::{Needed, backfill};
use crate::rights::{Right, Yielders};
use crate::topology::{closeness, ranks};
use crate::workloads::{Admitted, PendingId, Progress, Status, Workloads};
use crate::{capacity, placement, preferences};

/// Beyond those that make room by number, so many workloads may become borrowers to free a block.
const MORE_DEMOTIONS: usize = 4;

/// Starts a workload if there is room for it now. Otherwise the workload gets a reason.
pub(crate) fn try_to_start(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    id: PendingId,
    pools: &[PoolId],
    right: &Right,
) -> bool {
    if right.at_cost_of != Yielders::Demoted {
        return right.modes.iter().any(|&mode| try_to_start_in(state, workloads, decisions, id, pools, mode));
    }
    let (mut trial, mut demoted) = (Trial::begin(state), Vec::new());
    for &pool in pools {
        demoted.extend(capacity::demote_for(&mut trial, workloads, &workloads.pending[id], pool));
    }
    for _ in 0..=MORE_DEMOTIONS {
        let starts = |&mode: &QuotaMode| try_to_start_in(&mut trial, workloads, decisions, id, pools, mode);
        if !demoted.is_empty() && right.modes.iter().any(starts) {
            decisions.capacity_has_changed(&trial, demoted);
            workloads.over_quota = None;
            trial.commit();
            return true;
        }
        demoted.extend(capacity::demote_next(&mut trial, workloads, &workloads.pending[id], pools));
    }
    false
}

/// Work whose reservation is about to start has its room held instead, which also ends its turn.
pub(crate) fn try_to_start_in(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &Decisions,
    id: PendingId,
    pools: &[PoolId],
    mode: QuotaMode,
) -> bool {
    let workload = &mut workloads.pending[id];
    if let Err(reason) = placement::assume(state, &mut workloads.failures, workload, pools, mode) {
        // Being beyond the guarantee is no obstacle to a borrower.
        if !(workload.may_borrow
            && matches!(reason, WaitReason::Guarantee { .. } | WaitReason::GuaranteeLowered { .. }))
        {
            workload.note(reason);
        }
        return false;
    }
    let is_nominated =
        !decisions.stored.grants.is_empty() && decisions.stored.grants.contains_key(&workload.nominee(state));
    let awaits = |&pool: &PoolId| reservations::awaited_start(state, workload, (pool, mode), Gpus::ZERO);
    if let Some(start) = pools.iter().filter(|_| mode.is_guaranteed()).find_map(awaits) {
        if workload.borrows_now() && !is_nominated {
            state.forget_all(&workload.pods);
            return false;
        }
        workloads.hold_room_for(id, Needed::AtOnce, WaitReason::Reserved { start: start.into() });
        return true;
    }
    closeness::tighten(state, workload, pools, mode);
    // Work that has had others evicted takes their room.
    if !is_nominated {
        preferences::follow(state, workloads, id, pools, mode);
    }
    placement::add_alternatives(state, &workloads.pending[id], mode);
    admit(state, workloads, decisions, id, mode);
    true
}

/// This is for a workload whose pods have their allocations.
pub(crate) fn admit(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &Decisions,
    id: PendingId,
    mode: QuotaMode,
) {
    let backfill = backfill::of(state, workloads, id).filter(|_| !mode.is_guaranteed());
    let workload = &mut workloads.pending[id];
    workload.backfill = backfill;
    ranks::sort(state, workload);
    workload.progress = Progress::Started;
    workloads.started.push((id, mode.credit() > Gpus::ZERO));
    // Its gang could not be evicted whole now.
    let gang = workload.gang;
    if let Some(gang) = gang {
        workloads.admitted[gang].status = Status::Frozen;
    }
    let mut admitted = Admitted::new(state, decisions, &workload.pods, Status::Frozen);
    admitted.since = Some(state.now);
    admitted.backfill = backfill;
    admitted.is_new = true;
    admitted.core = gang;
    workloads.add_admitted(admitted);
}

/// Whether a workload could start now by borrowing, in any pool that is open to it.
pub(crate) fn could_borrow(state: &mut ClusterState, workloads: &mut Workloads, id: PendingId) -> bool {
    workloads.pending[id].borrows_now() && has_room(state, workloads, id)
}

/// The same, whether or not it may borrow.
pub(crate) fn has_room(state: &mut ClusterState, workloads: &mut Workloads, id: PendingId) -> bool {
    let workload = &workloads.pending[id];
    let pools = &workloads.queues[&workload.account].pools;
    placement::fits(state, &mut workloads.failures, workload, pools, QuotaMode::Borrowing)
}
