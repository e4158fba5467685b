//! Work that has waited long for its own tenant's limits or guarantee blocks the work behind it in line, if it would
//! fit once that tenant's jobs end.

use sublet_api::WaitReason;
use sublet_cluster::PoolId;
use sublet_cluster::state::{ClusterState, QuotaMode, Trial};

use super::reservations::has_waited_long;
use crate::placement;
use crate::start::could_borrow;
use crate::timer::Timer;
use crate::workloads::{HeadOfLineBlock, Pending, PendingId, Workloads};

/// What a workload is about to ask for.
#[derive(Clone, Copy)]
pub(crate) enum Ask {
    Guaranteed(PoolId),
    Borrowed(PoolId),
    NoGpus,
}

/// This is for a workload at a position in line that has not started within its guarantee.
pub(crate) fn raise(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    timer: &Timer,
    id: PendingId,
    position: usize,
) {
    let (queue, workload) = (workloads.queue_of(id), &workloads.pending[id]);
    if !queue.blocks.is_empty() || position + 1 == queue.line.len() || !has_waited_long(state, timer, workload) {
        return;
    }
    let blocks = if workload.may_borrow && could_borrow(state, workloads, id) {
        // It is about to borrow, and younger work is not to take that room by the guarantee. That gets its turn with
        // the borrowers.
        vec![HeadOfLineBlock { position, pool: None, stops_borrowing: false, stops_cpu_pods: false }]
    } else {
        on_budgets(state, workloads, id, position)
    };
    workloads.queue_of_mut(id).blocks = blocks;
}

fn on_budgets(state: &mut ClusterState, workloads: &Workloads, id: PendingId, position: usize) -> Vec<HeadOfLineBlock> {
    let (workload, mut blocks) = (&workloads.pending[id], Vec::new());
    for &pool in &workloads.queue_of(id).pools {
        let (balance, mut modes) = (state.accounts.balance(workload.account, pool), Vec::new());
        if workload.may_borrow {
            modes.push(QuotaMode::Borrowing);
        }
        // With no guarantee left, there is nothing that others could take first.
        if balance.used < balance.guaranteed || !workload.may_borrow {
            modes.push(QuotaMode::guaranteed_by(workload.account));
        }
        for mode in modes {
            let Some(Err(reason)) = check_budgets(state, workload, pool, mode) else { continue };
            if !matches!(reason, WaitReason::NotLent { .. })
                && fits_once_jobs_end(state, workloads, workload, pool, mode)
            {
                blocks.push(HeadOfLineBlock {
                    position,
                    pool: matches!(reason, WaitReason::Guarantee { .. } | WaitReason::PoolLimit { .. }).then_some(pool),
                    stops_borrowing: mode == QuotaMode::Borrowing || !workload.may_borrow,
                    stops_cpu_pods: matches!(reason, WaitReason::Quota { .. }),
                });
            }
        }
    }
    blocks
}

fn fits_once_jobs_end(
    state: &mut ClusterState,
    workloads: &Workloads,
    workload: &Pending,
    pool: PoolId,
    mode: QuotaMode,
) -> bool {
    let mut trial = Trial::begin(state);
    for &id in workloads.admitted_ids_in(workload.account) {
        let other = &workloads.admitted[id];
        if Some(id) != workload.gang && other.will_end(&trial) {
            trial.forget_all(&other.pods);
        }
    }
    matches!(check_budgets(&mut trial, workload, pool, mode), Some(Ok(()) | Err(WaitReason::NotLent { .. })))
}

/// What the budgets alone say to a workload in a pool. Returns `None` if it cannot run there.
fn check_budgets(
    state: &mut ClusterState,
    workload: &Pending,
    pool: PoolId,
    mode: QuotaMode,
) -> Option<Result<(), WaitReason>> {
    let mut trial = Trial::begin(state);
    for &pod in &workload.pods {
        let request = placement::request(&trial, workload, pod, mode);
        match placement::check_budgets(&trial, workload, &request, pool)? {
            Ok(allocation) => trial.assume(pod, allocation),
            Err(rejection) => return Some(Err(rejection.reason)),
        }
    }
    Some(Ok(()))
}

/// Whether the workload at a position in line may ask for this. If not, it gets a reason.
pub(crate) fn lets_pass(
    state: &ClusterState,
    workloads: &mut Workloads,
    id: PendingId,
    position: usize,
    ask: Ask,
) -> bool {
    let (queue, borrows) = (workloads.queue_of(id), matches!(ask, Ask::Borrowed(_)));
    let stops_it = |block: &&HeadOfLineBlock| {
        let covers_it = match ask {
            Ask::Guaranteed(pool) | Ask::Borrowed(pool) => block.pool.is_none_or(|own| own == pool),
            Ask::NoGpus => block.stops_cpu_pods,
        };
        block.position < position && covers_it && (block.stops_borrowing || !borrows)
    };
    let Some(block) = queue.blocks.iter().find(stops_it) else { return true };
    if borrows || block.stops_borrowing || !workloads.pending[id].may_borrow {
        let ahead = state.pod(workloads.pending[queue.line[block.position]].pods[0]);
        workloads.pending[id].note(WaitReason::Behind(format!("{}/{}", ahead.namespace, ahead.name)));
    }
    false
}
