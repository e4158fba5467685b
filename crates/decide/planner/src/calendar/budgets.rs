//! `hoursPerMonth`: once those are spent, new work borrows or waits.

use sublet_api::{WaitReason, WhenSpent};
use sublet_cluster::state::ClusterState;
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::rollouts;
use crate::timer::Timer;
use crate::workloads::{Progress, Workloads};

/// This comes after the kept places are handed over, since a retry in its place is no new work.
pub(crate) fn hold_back(state: &ClusterState, workloads: &mut Workloads, decisions: &Decisions, timer: &Timer) {
    for account in Vec::from_iter(workloads.queues.keys().copied()) {
        let Some((when_spent, holder)) = state.accounts[account].spent else { continue };
        timer.wake_at(state.now.next_month());
        for id in workloads.queues[&account].line.clone() {
            let (workload, pools) = (&workloads.pending[id], &workloads.queues[&account].pools);
            let goes_on = workload.is_an_heir
                || workload.completes_the_gang
                || rollouts::credit(state, workloads, decisions, workload, pools) > Gpus::ZERO;
            if goes_on || !workload.uses_gpus || workload.progress != Progress::InLine {
                continue;
            }
            let workload = &mut workloads.pending[id];
            workload.only_borrows = true;
            if when_spent == WhenSpent::Wait || !workload.may_borrow {
                let (tenant, could_borrow) = (state.accounts[holder].tenant.clone(), when_spent == WhenSpent::Borrow);
                workload.stop(WaitReason::BudgetSpent { tenant, could_borrow });
            }
        }
    }
}
