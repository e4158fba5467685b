//! The accounts and the blocks as they will be when a reservation starts. Work that may still run then is guaranteed
//! only where that is safe both now and then. So whatever starts meanwhile cannot leave the reservation short.

use std::collections::BTreeSet;

use sublet_gpu::Gpus;

use super::accounts::Accounts;
use super::allocation::{Allocation, Charge};
use super::blocks::{Amount, Blocks, Reach};
use super::cluster_state::ClusterState;
use crate::ids::{AccountId, NodeId, PodId, PoolId};
use crate::objects::Capacity;
use crate::time::Time;

/// Only work that cannot be evicted, and may last until then, is charged here.
#[derive(Clone)]
pub struct Outlook {
    pub at: Time,
    /// Work that is gone by this time is in nobody's way.
    from: Time,
    /// No reservation starts then, and only a window does.
    is_of_a_window: bool,
    pub accounts: Accounts,
    pub blocks: Blocks,
    /// These have tied more than will be left of their guarantees, and will lose their ties.
    untied: BTreeSet<(AccountId, PoolId)>,
}

impl ClusterState {
    /// This is for a state that has its pods in place.
    pub(super) fn look_ahead(&mut self, in_place: &[PodId]) {
        let (snapshot, now) = (self.snapshot.clone(), self.now);
        let calendar = &snapshot.calendar;
        let periods = calendar.reservations.iter().map(|reservation| reservation.period.clone());
        let times: BTreeSet<_> = periods.flat_map(|period| calendar.tight_times(period)).collect();
        for at in times.into_iter().filter(|at| now < *at) {
            let starting = calendar.reservations.iter().filter(|it| it.period.start == at);
            let is_of_a_window = starting.clone().next().is_none();
            let from = starting.map(|it| it.prepares_from(&snapshot)).fold(at, Time::min);
            let accounts = Accounts::with_reservations(&snapshot, now, calendar.reservations_at(at));
            let blocks = Blocks::new(&self.nodes, &accounts, |node| calendar.is_usable_at(node, now, at));
            let mut outlook = Outlook { at, from, is_of_a_window, accounts, blocks, untied: BTreeSet::new() };
            let charge_all = |outlook: &mut Outlook, charge| {
                for (pod, allocation) in in_place.iter().filter_map(|&pod| Some((pod, self.allocation(pod)?))) {
                    outlook.charge(self, pod, allocation, charge);
                }
            };
            charge_all(&mut outlook, Charge::Add);
            let all = self.accounts.iter().flat_map(|(id, account)| account.pools.keys().map(move |&pool| (id, pool)));
            let untied: BTreeSet<_> = all.filter(|&(id, pool)| outlook.blocks.is_overdrawn(id, pool)).collect();
            if !untied.is_empty() {
                charge_all(&mut outlook, Charge::Remove);
                outlook.untied = untied;
                charge_all(&mut outlook, Charge::Add);
            }
            self.outlooks.push(outlook);
        }
    }

    pub(super) fn charge_outlooks(&mut self, pod: PodId, allocation: &Allocation, charge: Charge) {
        let mut outlooks = std::mem::take(&mut self.outlooks);
        for outlook in &mut outlooks {
            outlook.charge(self, pod, allocation, charge);
        }
        self.outlooks = outlooks;
    }

    /// The blocks as they would be without some pods.
    pub(crate) fn blocks_without(&self, is_left_out: impl Fn(PodId) -> bool) -> Blocks {
        let mut blocks = self.blocks.clone();
        for (pod, _) in self.snapshot.pods_with_ids() {
            if let Some(allocation) = self.allocation(pod).filter(|_| is_left_out(pod))
                && let Some(node) = allocation.node
            {
                let amount = Amount::new(allocation.gpus, self.demand(pod).compute);
                blocks.charge(self.account_of(pod), node, allocation.capacity, amount, Charge::Remove);
            }
        }
        blocks
    }

    /// Whether a pod is guaranteed while a reservation raises its tenant's guarantee.
    pub fn is_reserved(&self, pod: PodId) -> bool {
        self.account_of(pod).zip(self.allocation(pod)).is_some_and(|(account, allocation)| {
            allocation.capacity.is_guaranteed() && self.accounts.balance(account, allocation.pool).is_reserved()
        })
    }

    /// Whether an account has tied more than it is guaranteed, and should not. It may have tied a block of a reservation to
    /// come, for work that lasts into that. Such a tie stays as long as it costs nobody a block.
    pub fn has_tied_too_much(&self, account: AccountId, pool: PoolId) -> bool {
        let will_be_covered = |outlook: &Outlook| {
            outlook.accounts.balance(account, pool).guaranteed > self.accounts.balance(account, pool).guaranteed
                && !outlook.untied.contains(&(account, pool))
        };
        self.blocks.is_overdrawn(account, pool)
            && (self.blocks.shortfall(pool) > 0 || !self.outlooks.iter().any(will_be_covered))
    }

    /// Whether an account has a waiting pod that its guarantee in a pool has room for, by number.
    pub(crate) fn waits_within_guarantee(&self, account: AccountId, pool: PoolId) -> bool {
        let balance = self.accounts.balance(account, pool);
        let fits = |gpus: Gpus| gpus > Gpus::ZERO && balance.in_guarantee + gpus <= balance.guaranteed;
        let mut waiting = self.pods_of(Some(account)).iter().filter(|&&pod| self.summary(pod).waits);
        waiting.any(|&pod| self.least_gpus(pod, pool).is_some_and(fits))
    }

    /// The first time at which so much more guaranteed work of a pod's would be beyond a guarantee that is lowered.
    pub fn outlasts_guarantee(&self, pod: PodId, pool: PoolId, gpus: Gpus, credit: Gpus) -> Option<Time> {
        let account = self.account_of(pod)?;
        let is_beyond = |outlook: &&Outlook| {
            let then = outlook.accounts.balance(account, pool);
            then.guaranteed < self.accounts.balance(account, pool).guaranteed
                && then.in_guarantee + gpus > then.guaranteed + credit
                && outlook.concerns(self, pod, pool)
        };
        self.outlooks.iter().find(is_beyond).map(|outlook| outlook.at)
    }

    /// Whether a place outside a pod's blocks costs any block while another tenant has a reservation, now or later. It would
    /// be the reservation that goes without, so not even real-time work may have such a place.
    pub(super) fn harms_a_reservation(&self, pod: PodId, allocation: &Allocation, node: NodeId) -> bool {
        let Some(account) = self.account_of(pod) else { return false };
        let (amount, pool) = (Amount::new(allocation.gpus, self.demand(pod).compute), self.nodes[node].pool);
        let later = self.outlooks.iter().filter(|it| it.binds(self, pod, node));
        let mut all = [&self.blocks].into_iter().chain(later.map(|outlook| &outlook.blocks));
        all.any(|blocks| blocks.is_reserved_by_another(account, pool) && !blocks.allows(account, node, amount, 0))
    }

    /// The capacity of a pod whose tie is safe now, and in each of these outlooks that it may last until.
    pub(super) fn guaranteed_through(
        &self,
        pod: PodId,
        allocation: &Allocation,
        reach: Reach,
        outlooks: &[Outlook],
    ) -> Option<Capacity> {
        let Some(node) = allocation.node else { return Some(Capacity::Guaranteed(0)) };
        let touched = if reach == Reach::Anywhere { 0 } else { self.cards_touched(pod, allocation, node)? };
        let amount = Amount::new(allocation.gpus, self.demand(pod).compute);
        let (account, pool) = (self.account_of(pod)?, self.nodes[node].pool);
        let present = self.blocks.tie_for(account, node, amount, touched, reach)?;
        if outlooks.is_empty() || reach == Reach::Anywhere {
            return Some(Capacity::Guaranteed(present));
        }
        let later = || outlooks.iter().filter(|it| it.binds(self, pod, node));
        let is_safe = |&tied: &u32| {
            self.blocks.allows(account, node, amount, tied)
                && later().all(|it| it.blocks.allows(account, node, amount, it.tie(account, pool, tied)))
        };
        let others = later().filter_map(|it| it.blocks.tie_for(account, node, amount, touched, reach));
        [present].into_iter().chain(others).find(is_safe).map(Capacity::Guaranteed)
    }
}

impl Outlook {
    /// Whether a pod's place has to be safe here. Where a window makes the pool too small, a reservation is short then in
    /// any case, and is not to be lost for the time before that too.
    fn binds(&self, state: &ClusterState, pod: PodId, node: NodeId) -> bool {
        let pool = state.nodes[node].pool;
        self.blocks.has_cards(node)
            && !(self.is_of_a_window && self.blocks.missing_cards(pool) > 0)
            && self.concerns(state, pod, pool)
    }

    /// Work that is guaranteed under a reservation that will be over is left out, since it is judged anew at that end.
    fn concerns(&self, state: &ClusterState, pod: PodId, pool: PoolId) -> bool {
        let will_be_chosen_anew = |account| {
            let summary = state.summary(pod);
            self.accounts.balance(account, pool).reserved < state.accounts.balance(account, pool).reserved
                && (summary.is_reserved || !summary.capacity.is_some_and(Capacity::is_guaranteed))
        };
        state.gone_by(pod).is_none_or(|time| self.from < time)
            && !(state.demand(pod).uses_gpus() && state.account_of(pod).is_some_and(will_be_chosen_anew))
    }

    fn tie(&self, account: AccountId, pool: PoolId, tied: u32) -> u32 {
        if self.untied.contains(&(account, pool)) { 0 } else { tied }
    }

    fn charge(&mut self, state: &ClusterState, pod: PodId, allocation: &Allocation, charge: Charge) {
        if allocation.capacity == Capacity::Borrowed || !self.concerns(state, pod, allocation.pool) {
            return;
        }
        let (account, compute, mut capacity) = (state.account_of(pod), state.demand(pod).compute, allocation.capacity);
        if let Some(account) = account {
            self.accounts.charge(account, state.summary(pod).person, allocation, compute, charge);
            if let Capacity::Guaranteed(tied) = &mut capacity {
                *tied = self.tie(account, allocation.pool, *tied);
            }
        }
        // Work on a node that will be under maintenance has to find its blocks elsewhere.
        if let Some(node) = allocation.node.filter(|&node| self.blocks.has_cards(node)) {
            self.blocks.charge(account, node, capacity, Amount::new(allocation.gpus, compute), charge);
        }
    }
}
