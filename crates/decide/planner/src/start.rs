//! Turns a pending workload into an admitted one.

use sublet_api::WaitReason;
use sublet_cluster::PoolId;
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::placement;
use crate::workloads::{Admitted, PendingId, Progress, Status, Workloads};

/// Starts a workload if there is room for it now. Otherwise the workload gets a reason.
pub(crate) fn try_to_start(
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
        if !(workload.may_borrow && matches!(reason, WaitReason::Guarantee { .. })) {
            workload.note(reason);
        }
        return false;
    }
    placement::add_alternatives(state, workload, mode);
    workload.progress = Progress::Started;
    let is_replacement = match mode {
        QuotaMode::Guaranteed { credit, .. } | QuotaMode::NonPreemptible { credit } => credit > Gpus::ZERO,
        QuotaMode::Borrowing => false,
    };
    workloads.started.push((id, is_replacement));
    // Its gang could not be evicted whole now.
    if let Some(gang) = workload.gang {
        workloads.admitted[gang].status = Status::Frozen;
    }
    let mut admitted = Admitted::new(state, decisions, &workload.pods, Status::Frozen);
    admitted.since = Some(state.now);
    workloads.add_admitted(admitted);
    true
}

/// Whether a workload could start now by borrowing, in any pool that is open to it.
pub(crate) fn could_borrow(state: &mut ClusterState, workloads: &mut Workloads, id: PendingId) -> bool {
    let workload = &workloads.pending[id];
    let pools = &workloads.queues[&workload.account].pools;
    placement::fits(state, &mut workloads.failures, workload, pools, QuotaMode::Borrowing)
}
