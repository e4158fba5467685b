//! Gives the pending workloads their turns. In its turn a workload starts, or else evicts, or else has room held.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use sublet_api::WaitReason;
use sublet_cluster::state::{ClusterState, QuotaMode, Trial};
use sublet_cluster::{AccountId, PoolId, Time};
use sublet_gpu::Gpus;

use crate::calendar::maintenance;
use crate::decisions::Decisions;
use crate::fair_share::{GuaranteeTurn, LendingOrder, RecentBorrowing, is_below_proportion, is_below_share};
use crate::held_room::head_of_line::{self, Ask};
use crate::held_room::nominations::try_to_nominate;
use crate::held_room::{backfill, draining, has_waited_long};
use crate::preemption::{Preemption, may_evict_borrowers};
use crate::rights::{self, Right, Yielders};
use crate::search_budget::{Purpose, SearchBudget};
use crate::start::{could_borrow, try_to_start, try_to_start_in};
use crate::timer::Timer;
use crate::workloads::{FailureCache, Pending, PendingId, Progress, Workloads};
use crate::{pauses, placement};

/// So many workloads at the head of a line can go before the turns.
const HOLDERS_A_TENANT: usize = 4;

/// One round of turns.
pub(crate) struct Admission<'p, 'a> {
    state: &'p mut ClusterState,
    workloads: &'p mut Workloads,
    decisions: &'p mut Decisions<'a>,
    timer: &'p Timer,
    searches: SearchBudget,
    /// These are within their guarantee by number, have found no room in these pools, and cannot borrow.
    stuck: Vec<(PendingId, Vec<PoolId>)>,
    /// These have spared their own tenant's work because they could borrow. Each has its position in its line.
    waivers: Vec<(PendingId, usize)>,
}

impl<'p, 'a> Admission<'p, 'a> {
    pub(crate) fn new(
        state: &'p mut ClusterState,
        workloads: &'p mut Workloads,
        decisions: &'p mut Decisions<'a>,
        timer: &'p Timer,
    ) -> Self {
        let searches = SearchBudget::new(state, workloads);
        Self { state, workloads, decisions, timer, searches, stuck: Vec::new(), waivers: Vec::new() }
    }

    pub(crate) fn serve_guarantees(mut self) {
        let accounts = self.workloads.queues.keys();
        let mut turns: BinaryHeap<_> = accounts.filter_map(|&account| self.guarantee_turn(account)).collect();
        while let Some(Reverse(GuaranteeTurn { account, .. })) = turns.pop() {
            self.serve_queue(account, Self::turn_within_guarantee);
            turns.extend(self.guarantee_turn(account));
        }
        // Later turns may have taken the room that they were to borrow.
        for (id, position) in std::mem::take(&mut self.waivers) {
            if self.workloads.pending[id].progress == Progress::InLine && !could_borrow(self.state, self.workloads, id)
            {
                self.turn_within_guarantee(id, position);
            }
        }
        // Nodes are held only against borrowers, so that no guaranteed work evicts anything to get round them.
        for (id, pools) in std::mem::take(&mut self.stuck) {
            if self.workloads.pending[id].progress == Progress::InLine {
                self.hold(id, &pools, QuotaMode::IN_BLOCKS);
            }
        }
    }

    /// Gives a workload whose guaranteed place was kept its turn before all others.
    pub(crate) fn serve_out_of_turn(mut self, id: PendingId) {
        self.turn_within_guarantee(id, 0);
        self.workloads.queue_of_mut(id).first_borrower = None;
    }

    /// Lets a workload whose place was kept borrow before all other borrowers.
    pub(crate) fn lend_out_of_turn(mut self, id: PendingId) {
        for pools in self.pool_choices(id, &self.workloads.queue_of(id).pools) {
            if self.start(id, &pools, QuotaMode::Borrowing) {
                return;
            }
        }
    }

    fn guarantee_turn(&self, account: AccountId) -> Option<Reverse<GuaranteeTurn>> {
        let next = &self.workloads.pending[self.workloads.queues[&account].next_in_line()?];
        Some(Reverse(GuaranteeTurn::new(self.state, account, next.since)))
    }

    /// Lends what is left. Nodes that are held for later are lent last.
    pub(crate) fn lend(mut self) {
        let recent = RecentBorrowing::new(self.state, &self.decisions.stored.history);
        for pool in self.state.nodes.pools_in_order() {
            self.serve_holders(pool);
            self.lend_in(pool, &recent, Self::turn_to_borrow);
        }
        if backfill::may_be_in_time(self.workloads) {
            backfill::lend_in_time(self.state, self.workloads);
            for pool in self.state.nodes.pools_in_order() {
                self.lend_in(pool, &recent, Self::turn_to_backfill);
            }
        }
        if !self.state.snapshot.settings.queue.pause_evictions && backfill::lend(self.state, self.workloads) {
            backfill::forget_refusals(self.workloads);
            for pool in self.state.nodes.pools_in_order() {
                self.lend_in(pool, &recent, Self::turn_to_backfill);
            }
        }
    }

    fn lend_in(&mut self, pool: PoolId, recent: &RecentBorrowing, turn: fn(&mut Self, PendingId, usize, PoolId)) {
        let mut borrowers = BTreeMap::new();
        for (&account, queue) in self.workloads.queues.iter_mut().filter(|(_, queue)| queue.pools.contains(&pool)) {
            queue.begin_round();
            borrowers.insert(account, self.workloads.pending[queue.line[0]].since);
        }
        let mut order = LendingOrder::new(self.state, recent, pool, &borrowers);
        while let Some(account) = order.pop() {
            self.serve_queue(account, |this, id, position| turn(this, id, position, pool));
            order.put_back(self.state, account, self.next_waits_since(account));
        }
    }

    /// Work that could evict what the others would start goes before their turns. It starts, or else keeps the room that
    /// is about to be free.
    fn serve_holders(&mut self, pool: PoolId) {
        let (state, pending) = (&*self.state, &self.workloads.pending);
        let has_idle_gpus = state.nodes.pools[pool].idle > Gpus::ZERO;
        let mut holders = Vec::new();
        for queue in self.workloads.queues.values().filter(|queue| has_idle_gpus && queue.pools.contains(&pool)) {
            let in_line =
                queue.line.iter().filter(|&&id| pending[id].progress == Progress::InLine).take(HOLDERS_A_TENANT);
            let is_large = |it: &Pending| it.least_gpus(state, pool) > Some(state.nodes.smallest_device(pool));
            let may_hold = |it: &Pending| {
                it.has_waived_a_right
                    || it.uses_gpus && it.borrows_now() && has_waited_long(state, self.timer, it) && is_large(it)
            };
            holders.extend(in_line.filter(|&&id| may_hold(&pending[id])).map(|&id| (pending[id].since, id)));
        }
        holders.sort_unstable();
        let leaving =
            self.workloads.admitted.iter_enumerated().filter(|(_, it)| !holders.is_empty() && it.is_leaving());
        let leaving: Vec<_> = leaving.map(|(id, _)| id).collect();
        for (_, id) in holders {
            let Pending { account, has_waived_a_right, .. } = self.workloads.pending[id];
            if (!leaving.is_empty() || could_borrow(self.state, self.workloads, id))
                && self.workloads.check_gang(self.state, id)
                && (has_waived_a_right || is_below_share(self.state, self.workloads, account, pool))
                && !self.start(id, &[pool], QuotaMode::Borrowing)
                && !leaving.is_empty()
                && self.searches.spend(self.state, self.timer, Purpose::Leavers, &self.workloads.pending[id])
            {
                draining::hold_what_is_freed(self.state, self.workloads, id, pool, &leaving);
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
        let Workloads { pending, queues, held_nodes, .. } = &mut *self.workloads;
        let queue = queues.get_mut(&account)?;
        let time_counts = !queue.holds.is_empty() || !held_nodes.is_empty() || !self.state.snapshot.calendar.is_empty();
        loop {
            let (id, position) = (queue.next_in_line()?, queue.next);
            queue.next += 1;
            if pending[id].progress != Progress::InLine {
                continue;
            }
            // A service's pod may have a right that its equals lack.
            let class = pending[id].equivalence.filter(|_| !pending[id].is_of_a_service);
            let limit = |id: PendingId| pending[id].time_limit.unwrap_or(u32::MAX);
            let failed = class.and_then(|class| queue.failed.get(&class));
            match failed.filter(|&&first| !time_counts || limit(first) <= limit(id)) {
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
            if self.workloads.queue_of(id).first_borrower.is_none() {
                self.turn_without_gpus(id, position);
            }
            return;
        }
        maintenance::shun_if_possible(self.state, self.workloads, id);
        let mut pools = self.workloads.queue_of(id).pools.clone();
        if self.workloads.pending[id].only_borrows {
            pools.clear();
        }
        // Work that may not borrow learns here which pools could run it at all.
        pools.retain(|&pool| {
            !may_borrow
                || rights::has_a_guarantee(self.state, account, &[pool])
                    && !self.workloads.must_stand_back(self.state, account, pool)
        });
        pools.retain(|&pool| head_of_line::lets_pass(self.state, self.workloads, id, position, Ask::Guaranteed(pool)));
        if self.would_be_preempted(id, &pools) {
            return;
        }
        let choices = self.pool_choices(id, &pools);
        let rights = if pools.is_empty() { Vec::new() } else { self.own_rights(id, &pools, &choices) };
        for right in &rights {
            if choices.iter().any(|pools| try_to_start(self.state, self.workloads, self.decisions, id, pools, right)) {
                return;
            }
            // Nothing is evicted for a borrowed place while another is idle.
            let may_evict =
                right.modes.iter().any(|mode| mode.is_guaranteed()) || !could_borrow(self.state, self.workloads, id);
            if may_evict && choices.iter().any(|pools| self.nominate(id, pools, right, false)) {
                return;
            }
        }
        if self.workloads.pending[id].has_waived_a_right {
            self.waivers.push((id, position));
        }
        for pools in choices {
            if rights::is_within(self.state, &self.workloads.pending[id], &pools, QuotaMode::IN_BLOCKS) {
                self.note_unmet_guarantee(id, pools);
            }
        }
        let queue = self.workloads.queue_of_mut(id);
        if may_borrow && !queue.pools.is_empty() {
            queue.first_borrower.get_or_insert(id);
        }
        head_of_line::raise(self.state, self.workloads, self.timer, id, position);
    }

    /// Whether a workload would take what its tenant's higher class is about to borrow, and so be evicted for that.
    fn would_be_preempted(&mut self, id: PendingId, pools: &[PoolId]) -> bool {
        let (queue, workload) = (self.workloads.queue_of(id), &self.workloads.pending[id]);
        let Some(ahead) = queue.first_borrower.map(|ahead| &self.workloads.pending[ahead]) else { return false };
        let fits = |state: &mut ClusterState| {
            placement::fits(state, &mut FailureCache::default(), ahead, &queue.pools, QuotaMode::Borrowing)
        };
        if ahead.class >= workload.class
            || !rights::is_within(self.state, workload, pools, QuotaMode::IN_BLOCKS)
            || !ahead.borrows_now()
            || !fits(self.state)
        {
            return false;
        }
        let mut trial = Trial::begin(self.state);
        placement::assume(&mut trial, &mut FailureCache::default(), workload, pools, QuotaMode::IN_BLOCKS).is_ok()
            && !fits(&mut trial)
    }

    /// The rights that rest on the guarantee of the workload's own account.
    fn own_rights(&mut self, id: PendingId, pools: &[PoolId], choices: &[Vec<PoolId>]) -> Vec<Right> {
        let mut rights = rights::to_be_guaranteed(self.state, self.workloads, self.decisions, id, pools);
        let workload = &self.workloads.pending[id];
        let mut modes = rights::covered_modes(self.state, self.workloads, self.decisions, workload, pools);
        modes.retain(|&mode| choices.iter().any(|pools| rights::is_within(self.state, workload, pools, mode)));
        if !modes.is_empty() {
            // A rollout's extra pod is needed only for a while, so it borrows before it costs its tenant's other work.
            let is_extra = modes.iter().all(|mode| mode.credit() > Gpus::ZERO);
            let first_harmful = rights.iter().position(|right| is_extra && right.at_cost_of != Yielders::Borrowers);
            rights.insert(first_harmful.unwrap_or(rights.len()), Right { modes, at_cost_of: Yielders::Borrowers });
        }
        rights
    }

    /// This is for work that is within its guarantee by number, and has found no room.
    fn note_unmet_guarantee(&mut self, id: PendingId, pools: Vec<PoolId>) {
        let workload = &self.workloads.pending[id];
        for &pool in pools.iter().filter(|_| workload.reason().is_some_and(WaitReason::is_for_room)) {
            if self.state.blocks.missing_cards(pool) > 0 && is_below_proportion(self.state, workload.account, pool) {
                self.workloads.contested.insert(pool);
            }
        }
        // Other work gets its hold with the borrowers, and evicts whoever takes its blocks meanwhile.
        let is_stuck = !workload.may_borrow || self.state.snapshot.settings.queue.pause_evictions;
        if is_stuck && !could_borrow(self.state, self.workloads, id) {
            self.stuck.push((id, pools));
        }
    }

    fn hold(&mut self, id: PendingId, pools: &[PoolId], mode: QuotaMode) -> bool {
        !self.workloads.pending[id].has_a_reclaim_pause
            && draining::try_to_hold(self.state, self.workloads, (self.timer, &mut self.searches), id, pools, mode)
    }

    fn nominate(&mut self, id: PendingId, pools: &[PoolId], right: &Right, among_borrowers: bool) -> bool {
        let workload = &mut self.workloads.pending[id];
        if let Err(reason) = pauses::check_reclaims(self.state, self.decisions, self.timer, workload) {
            workload.note(reason);
            return false;
        }
        let preemption = Preemption { id, pools, right, among_borrowers, nominated: None };
        try_to_nominate(self.state, self.workloads, self.decisions, preemption)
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
        let Some(choices) = self.try_to_borrow(id, position, pool) else { return };
        // Nothing is evicted or kept idle for work that another pool is about to take.
        for &later in open.iter().skip_while(|other| **other != pool).skip(1) {
            let Workloads { pending, failures, .. } = &mut *self.workloads;
            if placement::fits(self.state, failures, &pending[id], &[later], QuotaMode::Borrowing) {
                return;
            }
        }
        let workload = &self.workloads.pending[id];
        let among_borrowers = may_evict_borrowers(self.state, self.workloads, self.timer, workload, pool)
            && self.searches.spend(self.state, self.timer, Purpose::Lending, workload);
        for pools in &choices {
            let right = rights::to_borrow(self.state, self.workloads, self.decisions, id, pools);
            if self.nominate(id, pools, &right, among_borrowers) {
                self.searches.refund(self.state, Purpose::Lending, &self.workloads.pending[id]);
                return;
            }
            if self.hold(id, pools, QuotaMode::Borrowing) {
                return;
            }
        }
    }

    fn turn_to_backfill(&mut self, id: PendingId, position: usize, pool: PoolId) {
        if self.workloads.pending[id].uses_gpus {
            self.try_to_borrow(id, position, pool);
        }
    }

    /// Returns the choices of pools that it has found no room in. Returns `None` if it has started, or may not borrow.
    fn try_to_borrow(&mut self, id: PendingId, position: usize, pool: PoolId) -> Option<Vec<Vec<PoolId>>> {
        if !self.workloads.pending[id].borrows_now()
            || !head_of_line::lets_pass(self.state, self.workloads, id, position, Ask::Borrowed(pool))
        {
            return None;
        }
        maintenance::shun_if_possible(self.state, self.workloads, id);
        let (mut choices, open) = (vec![vec![pool]], &self.workloads.queue_of(id).pools);
        if open.last() == Some(&pool) {
            choices.extend(self.pool_choices(id, open).into_iter().filter(|pools| pools.len() > 1));
        }
        let has_started = choices.iter().any(|pools| self.start(id, pools, QuotaMode::Borrowing));
        (!has_started).then_some(choices)
    }

    fn start(&mut self, id: PendingId, pools: &[PoolId], mode: QuotaMode) -> bool {
        try_to_start_in(self.state, self.workloads, self.decisions, id, pools, mode)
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
