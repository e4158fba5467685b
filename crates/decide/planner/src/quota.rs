//! The rights by which a workload can start.

use sublet_api::{EvictionReason, WorkloadClass};
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{AccountId, PodId, PoolId};
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::workloads::{Pending, PendingId, Status, Workloads};

/// Every mode in which a workload could start in these pools. The strongest comes first.
pub(crate) fn modes(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    id: PendingId,
    pools: &[PoolId],
) -> Vec<QuotaMode> {
    let (workload, mut modes) = (&workloads.pending[id], Vec::new());
    let has_a_guarantee =
        |account: AccountId| pools.iter().any(|&pool| state.accounts.balance(account, pool).guaranteed > Gpus::ZERO);
    if has_a_guarantee(workload.account) {
        let mut credits = vec![Gpus::ZERO, replacement_credit(state, workloads, decisions, workload, pools)];
        credits.dedup();
        for credit in credits {
            modes.push(QuotaMode::Guaranteed { account: workload.account, credit });
            if workload.class == Some(WorkloadClass::RealTime) {
                modes.push(QuotaMode::NonPreemptible { credit });
            }
        }
    }
    if workload.may_borrow {
        for &ancestor in &state.accounts[workload.account].path[1..] {
            if has_a_guarantee(ancestor) {
                modes.push(QuotaMode::guaranteed_by(ancestor));
            }
        }
        modes.push(QuotaMode::Borrowing);
    }
    modes
}

/// What the pods hold that a service's new pod replaces: all that are stopping, and one of an older revision.
fn replacement_credit(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    workload: &Pending,
    pools: &[PoolId],
) -> Gpus {
    if !workload.is_of_a_service {
        return Gpus::ZERO;
    }
    let new = state.pod(workload.pods[0]);
    let Some(service) = new.service().filter(|_| workload.pods.len() == 1) else { return Gpus::ZERO };
    if decisions.backoff(new).is_some_and(|it| it.cause == EvictionReason::ReplacementOverdue && state.now < it.until) {
        return Gpus::ZERO;
    }
    let (mut stopping, mut older) = (Gpus::ZERO, Gpus::ZERO);
    for other in workloads.admitted_in(workload.account) {
        let old = state.pod(other.pods[0]);
        let is_in_pool = state.allocation(other.pods[0]).is_some_and(|allocation| pools.contains(&allocation.pool));
        if old.service() != Some(service) || old.namespace != new.namespace || !is_in_pool {
            continue;
        }
        match other.status {
            Status::Terminating => stopping += other.gpus,
            Status::Running if old.owner != new.owner && old.created <= new.created => older = older.max(other.gpus),
            _ => {}
        }
    }
    stopping + older
}

/// Whether a workload would be within the guarantee that a mode names, with nothing evicted.
pub(crate) fn is_within(state: &ClusterState, workload: &Pending, pools: &[PoolId], mode: QuotaMode) -> bool {
    let fits = |pool, gpus| state.accounts.lacks_guarantee(workload.account, pool, gpus, mode).is_none();
    let least = |pod: PodId, pool| Some(state.least_allocation(pod, pool)?.gpus);
    if let [pool] = *pools {
        let sum: Option<Gpus> = workload.pods.iter().map(|&pod| least(pod, pool)).sum();
        return sum.is_some_and(|gpus| fits(pool, gpus));
    }
    // The search will show whether they all fit together.
    let fits_somewhere = |pod: PodId| pools.iter().any(|&pool| least(pod, pool).is_some_and(|gpus| fits(pool, gpus)));
    workload.pods.iter().copied().all(fits_somewhere)
}
