//! Whether a workload may be evicted for another.

use sublet_api::WorkloadClass;
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{AccountId, PoolId, Time};
use sublet_gpu::Gpus;

use super::cost::VictimCost;
use crate::decisions::Decisions;
use crate::fair_share::{is_below_proportion, is_below_share};
use crate::held_room::{has_passed, has_waited_long};
use crate::timer::Timer;
use crate::workloads::{Admitted, AdmittedId, Pending, Status, Workloads};

/// Whether a workload has to yield to one of its own tenant's, by their classes.
fn yields_to(state: &ClusterState, victim: &Admitted, preemptor: &Pending) -> bool {
    preemptor.class.is_some_and(|class| Some(class) < victim.class)
        && victim.is_preemptible(state)
        && !victim.is_protected_notebook(state)
        // Refusing to borrow is the only protection that a bare pod has.
        && (preemptor.class == Some(WorkloadClass::RealTime)
            || state.summary(victim.pods[0]).is_made_again
            || victim.may_borrow(state))
}

/// Whether borrowed work is larger than its tenant's whole guarantee. On the tenant's own cluster it would be in nobody's
/// way, so it yields to work of its class that fits there.
fn is_oversized(state: &ClusterState, victim: &Admitted, preemptor: &Pending) -> bool {
    let exceeds = |pool| victim.gpus > state.accounts.balance(preemptor.account, pool).guaranteed;
    victim.gpus > Gpus::cards(1)
        && victim.class == preemptor.class
        && victim.pool(state).is_some_and(exceeds)
        && !victim.is_guaranteed(state)
        && victim.is_replaceable(state)
        && state.summary(victim.pods[0]).queue_key.priority >= state.summary(preemptor.pods[0]).queue_key.priority
}

/// Whether one of its own tenant's workloads may be evicted so that the preemptor starts as guaranteed work.
pub(crate) fn gives_way(state: &ClusterState, victim: &Admitted, preemptor: &Pending) -> bool {
    yields_to(state, victim, preemptor)
        || is_oversized(state, victim, preemptor)
        || blocks_an_heir(state, victim, preemptor)
}

/// Whether borrowed work stands in the way of a guaranteed place that has to move, as from a drained node.
fn blocks_an_heir(state: &ClusterState, victim: &Admitted, preemptor: &Pending) -> bool {
    preemptor.is_an_heir
        && victim.class == preemptor.class
        && !victim.is_guaranteed(state)
        && victim.is_preemptible(state)
        && victim.is_replaceable(state)
}

/// From this time on, borrowed work can be evicted to even out the shares.
fn rebalanced_from(state: &ClusterState, victim: &Admitted) -> Option<Time> {
    let seconds = state.snapshot.settings.queue.rebalance_after()?;
    Some(victim.since?.after(seconds)).filter(|_| victim.is_replaceable(state))
}

/// Whether a search among the borrowers could find any that a workload may evict to borrow in a pool itself.
pub(crate) fn may_evict_borrowers(
    state: &ClusterState,
    workloads: &Workloads,
    timer: &Timer,
    workload: &Pending,
    pool: PoolId,
) -> bool {
    if state.snapshot.settings.queue.pause_evictions {
        return false;
    }
    let has_waited_long = has_waited_long(state, timer, workload);
    if has_waited_long && workloads.admitted_in(workload.account).any(|it| is_backfill(state, it, workload)) {
        return true;
    }
    if !is_below_share(state, workloads, workload.account, pool) {
        return false;
    }
    let (has_old_borrowers, latest_start) = *workloads.borrowers_ages.get_or_init(|| {
        let borrowers =
            workloads.admitted.iter().filter(|it| it.class.is_some() && !it.is_leaving() && !it.is_guaranteed(state));
        let mut ages = (false, None);
        for borrower in borrowers {
            ages.0 |= rebalanced_from(state, borrower).is_some_and(|time| timer.poll(time).is_ready());
            ages.1 = ages.1.max(borrower.since);
        }
        ages
    });
    has_old_borrowers || has_waited_long && latest_start >= Some(workload.holds_from(state))
}

/// Whether work has been lent what is held for the preemptor.
fn is_backfill(state: &ClusterState, victim: &Admitted, preemptor: &Pending) -> bool {
    has_passed(state, victim, preemptor)
        && !victim.is_guaranteed(state)
        && !(victim.account == Some(preemptor.account) && victim.is_protected_notebook(state))
}

/// A workload that looks for victims.
pub(crate) struct Preemptor<'p> {
    pub(crate) workload: &'p Pending,
    pub(crate) mode: QuotaMode,
    pub(crate) may_take_own_work: bool,
    /// It borrows, and its tenant is below its fair share.
    pub(crate) may_take_from_borrowers: bool,
    /// This is its name in the ledger, if it has a nomination already.
    pub(crate) nominee: Option<&'p String>,
}

impl Preemptor<'_> {
    /// Returns `None` if it may not evict the victim.
    pub(crate) fn cost(
        &self,
        state: &ClusterState,
        decisions: &Decisions,
        id: AdmittedId,
        victim: &Admitted,
    ) -> Option<VictimCost> {
        match victim.status {
            Status::Terminating if victim.is_kept => {
                let is_outranked = victim.account == Some(self.workload.account) && self.may_preempt(state, victim);
                return is_outranked.then(VictimCost::default);
            }
            Status::Terminating => return Some(VictimCost::default()),
            Status::Evicting(eviction) => {
                // Only its own evictions can still be given up for its sake.
                let eviction = decisions.eviction(eviction);
                let is_its_own = self.nominee.is_some() && eviction.nominee.as_ref() == self.nominee;
                // A pod without GPUs would be swapped for its like, which may still be named, and then both would go.
                if !is_its_own || decisions.has_begun(eviction) || victim.class.is_none() {
                    return Some(VictimCost::default());
                }
            }
            Status::Running => {
                // A pod without GPUs does not ask the queue, and may have come since. So may a stand-in.
                let may_name_more = victim.class.is_none()
                    || victim.is_a_stand_in(state)
                    || self.nominee.is_none_or(|it| decisions.stored.unfinished_nominations.contains(it));
                if !may_name_more || state.snapshot.settings.queue.pause_evictions && !victim.is_a_stand_in(state) {
                    return None;
                }
            }
            Status::Frozen => return None,
        }
        let is_own = victim.account == Some(self.workload.account);
        let may_evict = if is_own { self.may_preempt(state, victim) } else { self.may_reclaim(state, victim) };
        if !may_evict
            || self.workload.gang == Some(id)
            || victim.elastic_pods.iter().any(|pod| decisions.frozen.contains(pod))
        {
            return None;
        }
        VictimCost::of(state, victim)
    }

    /// Whether the victim goes only to even out the shares, so that its tenant has to keep its own.
    pub(super) fn rebalances(&self, state: &ClusterState, victim: &Admitted) -> bool {
        self.mode == QuotaMode::Borrowing
            && victim.status == Status::Running
            && victim.account != Some(self.workload.account)
            && !has_passed(state, victim, self.workload)
    }

    fn may_preempt(&self, state: &ClusterState, victim: &Admitted) -> bool {
        let yields = match self.mode {
            QuotaMode::Guaranteed { .. } => gives_way,
            _ => yields_to,
        };
        self.may_take_own_work && yields(state, victim, self.workload)
            || victim.is_preemptible(state) && is_backfill(state, victim, self.workload)
    }

    /// Whether another tenant's work borrows what the preemptor has a better right to.
    fn may_reclaim(&self, state: &ClusterState, victim: &Admitted) -> bool {
        if victim.class.is_none() {
            return self.mode.is_guaranteed() && state.summary(victim.pods[0]).yields_cpu;
        }
        // Two rollouts would otherwise take turns for ever.
        let is_a_rival_rollout =
            self.mode.credit() > Gpus::ZERO && victim.pods_to_go().any(|pod| state.summary(pod).is_replacement);
        if !victim.is_preemptible(state) || victim.is_guaranteed(state) || is_a_rival_rollout {
            return false;
        }
        let is_uncovered_for = |account: AccountId| {
            victim.covered_by.is_none_or(|other| other != account && state.accounts.is_under(account, other))
        };
        match self.mode {
            // In a pool that is too small, a tenant that has its proportion leaves the others theirs.
            QuotaMode::Guaranteed { .. } => {
                let is_short = |&pool: &PoolId| state.blocks.missing_cards(pool) > 0;
                let has_its_part = |pool| !is_below_proportion(state, self.workload.account, pool);
                victim.covered_by != victim.account || !victim.pool(state).filter(is_short).is_some_and(has_its_part)
            }
            QuotaMode::Covered { account, .. } => {
                is_uncovered_for(account)
                    && !state.accounts.is_under(victim.account.unwrap_or(AccountId::ROOT), account)
            }
            QuotaMode::Borrowing => {
                let is_old = || rebalanced_from(state, victim).is_some_and(|time| time <= state.now);
                self.may_take_from_borrowers
                    && is_uncovered_for(self.workload.account)
                    && (has_passed(state, victim, self.workload) || is_old())
            }
        }
    }
}
