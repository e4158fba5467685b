//! Gives the pending workloads their turns. In its turn a workload starts, or else evicts, or else has room held.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{AccountId, PoolId, Time};
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::fair_share::{GuaranteeTurn, LendingOrder, RecentBorrowing};
use crate::held_room::head_of_line::{self, Ask};
use crate::held_room::nominations::try_to_nominate;
use crate::held_room::reservations::{Reservations, has_waited_long};
use crate::preemption::yields_to;
use crate::start::{could_borrow, try_to_start};
use crate::timer::Timer;
use crate::workloads::{PendingId, Progress, Workloads};
use crate::{placement, quota};

/// One round of turns.
pub(crate) struct Admission<'p, 'a> {
    state: &'p mut ClusterState,
    workloads: &'p mut Workloads,
    decisions: &'p mut Decisions<'a>,
    timer: &'p Timer,
    reservations: Reservations<'p>,
}

impl<'p, 'a> Admission<'p, 'a> {
    pub(crate) fn new(
        state: &'p mut ClusterState,
        workloads: &'p mut Workloads,
        decisions: &'p mut Decisions<'a>,
        timer: &'p Timer,
    ) -> Self {
        Self { state, workloads, decisions, timer, reservations: Reservations::new(timer) }
    }

    pub(crate) fn serve_guarantees(mut self) {
        let accounts = self.workloads.queues.keys();
        let mut turns: BinaryHeap<_> = accounts.filter_map(|&account| self.guarantee_turn(account)).collect();
        while let Some(Reverse(GuaranteeTurn { account, .. })) = turns.pop() {
            self.serve_queue(account, Self::turn_within_guarantee);
            turns.extend(self.guarantee_turn(account));
        }
    }

    fn guarantee_turn(&self, account: AccountId) -> Option<Reverse<GuaranteeTurn>> {
        let next = &self.workloads.pending[self.workloads.queues[&account].next_in_line()?];
        Some(Reverse(GuaranteeTurn::new(
            self.state,
            account,
            next.since,
            has_waited_long(self.state, self.timer, next),
        )))
    }

    /// Lends what is left, one pool at a time.
    pub(crate) fn lend(mut self) {
        let recent = RecentBorrowing::new(self.state, &self.decisions.stored.history);
        for pool in self.state.nodes.pools_in_order() {
            let mut borrowers = BTreeMap::new();
            for (&account, queue) in self.workloads.queues.iter_mut().filter(|(_, queue)| queue.pools.contains(&pool)) {
                queue.begin_round();
                borrowers.insert(account, self.workloads.pending[queue.line[0]].since);
            }
            let mut order = LendingOrder::new(self.state, &recent, pool, &borrowers);
            while let Some(account) = order.pop() {
                self.serve_queue(account, |this, id, position| this.turn_to_borrow(id, position, pool));
                order.put_back(self.state, account, self.next_waits_since(account));
            }
        }
    }

    fn next_waits_since(&self, account: AccountId) -> Option<Time> {
        Some(self.workloads.pending[self.workloads.queues[&account].next_in_line()?].since)
    }

    /// Gives turns to a tenant's workloads until one takes room. One that must wait does not hold up the rest.
    fn serve_queue(&mut self, account: AccountId, turn: impl Fn(&mut Self, PendingId, usize)) {
        while let Some((id, position)) = self.next_to_try(account) {
            if !self.workloads.check_gang(self.state, id) {
                continue;
            }
            turn(self, id, position);
            let workload = &self.workloads.pending[id];
            if workload.progress != Progress::InLine {
                return;
            }
            if let Some(class) = workload.equivalence.filter(|_| !workload.is_of_a_service) {
                self.workloads.queue_of_mut(id).failed.insert(class, id);
            }
        }
    }

    /// Skips the workloads whose equals have failed, and gives them the same reason.
    fn next_to_try(&mut self, account: AccountId) -> Option<(PendingId, usize)> {
        let Workloads { pending, queues, .. } = &mut *self.workloads;
        let queue = queues.get_mut(&account)?;
        loop {
            let (id, position) = (queue.next_in_line()?, queue.next);
            queue.next += 1;
            if pending[id].progress != Progress::InLine {
                continue;
            }
            // A service's pod may have a right that its equals lack.
            let class = pending[id].equivalence.filter(|_| !pending[id].is_of_a_service);
            match class.and_then(|class| queue.failed.get(&class)) {
                Some(&first) => pending[id].reason = pending[first].reason.clone(),
                None => return Some((id, position)),
            }
        }
    }

    fn turn_within_guarantee(&mut self, id: PendingId, position: usize) {
        let workload = &self.workloads.pending[id];
        let (account, may_borrow) = (workload.account, workload.may_borrow);
        if !workload.uses_gpus {
            // It would take CPUs from work that is ahead of it, and whose turn to borrow is still to come.
            if !self.workloads.queue_of(id).has_a_borrower {
                self.turn_without_gpus(id, position);
            }
            return;
        }
        let mut pools = self.workloads.queue_of(id).pools.clone();
        // Work that may not borrow learns here which pools could run it at all.
        pools.retain(|&pool| !may_borrow || self.state.accounts.balance(account, pool).guaranteed > Gpus::ZERO);
        pools.retain(|&pool| head_of_line::lets_pass(self.state, self.workloads, id, position, Ask::Guaranteed(pool)));
        let choices = self.pool_choices(id, &pools);
        for pools in &choices {
            if self.own_modes(id, pools).into_iter().any(|mode| self.start(id, pools, mode)) {
                return;
            }
        }
        for pools in &choices {
            let modes = self.own_modes(id, pools);
            let workload = &self.workloads.pending[id];
            let entitled = modes.iter().copied().find(|&mode| quota::is_within(self.state, workload, pools, mode));
            let may_evict = entitled.is_some() || !may_borrow || self.has_to_preempt(id);
            if may_evict && try_to_nominate(self.state, self.workloads, self.decisions, id, pools, modes) {
                return;
            }
            if entitled
                .is_some_and(|mode| self.reservations.try_to_reserve(self.state, self.workloads, id, pools, mode))
            {
                return;
            }
        }
        let queue = self.workloads.queue_of_mut(id);
        queue.has_a_borrower |= may_borrow && !queue.pools.is_empty();
        head_of_line::raise(self.state, self.workloads, self.timer, id, position);
    }

    /// The modes that rest on the guarantee of the workload's own account.
    fn own_modes(&self, id: PendingId, pools: &[PoolId]) -> Vec<QuotaMode> {
        let own = self.workloads.pending[id].account;
        let mut modes = quota::modes(self.state, self.workloads, self.decisions, id, pools);
        modes.retain(|mode| match mode {
            QuotaMode::Guaranteed { account, .. } => *account == own,
            QuotaMode::NonPreemptible { .. } => true,
            QuotaMode::Borrowing => false,
        });
        if modes.is_empty() {
            modes.push(QuotaMode::guaranteed_by(own));
        }
        modes
    }

    /// Its own tenant's lower classes are not evicted for work that can just as well borrow.
    fn has_to_preempt(&mut self, id: PendingId) -> bool {
        let workload = &self.workloads.pending[id];
        let has_lower_class =
            self.workloads.admitted_in(workload.account).any(|it| yields_to(self.state, it, workload));
        has_lower_class && !could_borrow(self.state, self.workloads, id)
    }

    fn turn_without_gpus(&mut self, id: PendingId, position: usize) {
        if head_of_line::lets_pass(self.state, self.workloads, id, position, Ask::NoGpus) {
            self.start(id, &[], QuotaMode::Borrowing);
        }
    }

    fn turn_to_borrow(&mut self, id: PendingId, position: usize, pool: PoolId) {
        let (workload, open) = (&self.workloads.pending[id], self.workloads.queue_of(id).pools.clone());
        let is_last_pool = open.last() == Some(&pool);
        if !workload.uses_gpus {
            if is_last_pool {
                self.turn_without_gpus(id, position);
            }
            return;
        }
        if !workload.may_borrow
            || !head_of_line::lets_pass(self.state, self.workloads, id, position, Ask::Borrowed(pool))
        {
            return;
        }
        let mut choices = vec![vec![pool]];
        if is_last_pool {
            choices.extend(self.pool_choices(id, &open).into_iter().filter(|pools| pools.len() > 1));
        }
        if choices.iter().any(|pools| self.start(id, pools, QuotaMode::Borrowing)) {
            return;
        }
        // Nothing is evicted or kept idle for work that another pool is about to take.
        for &later in open.iter().skip_while(|other| **other != pool).skip(1) {
            let Workloads { pending, failures, .. } = &mut *self.workloads;
            if placement::fits(self.state, failures, &pending[id], &[later], QuotaMode::Borrowing) {
                return;
            }
        }
        for pools in &choices {
            let modes = quota::modes(self.state, self.workloads, self.decisions, id, pools);
            if try_to_nominate(self.state, self.workloads, self.decisions, id, pools, modes)
                || self.reservations.try_to_reserve(self.state, self.workloads, id, pools, QuotaMode::Borrowing)
            {
                return;
            }
        }
    }

    fn start(&mut self, id: PendingId, pools: &[PoolId], mode: QuotaMode) -> bool {
        try_to_start(self.state, self.workloads, self.decisions, id, pools, mode)
    }

    /// A gang spans pools only where no single one will do.
    fn pool_choices(&self, id: PendingId, pools: &[PoolId]) -> Vec<Vec<PoolId>> {
        let mut choices: Vec<_> = pools.iter().map(|&pool| vec![pool]).collect();
        if pools.len() > 1 && self.workloads.pending[id].pods.len() > 1 {
            choices.push(pools.to_vec());
        }
        choices
    }
}
