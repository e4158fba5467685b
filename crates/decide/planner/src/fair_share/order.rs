//! Whose turn it is. Among guarantees, the tenant that has the least of its own goes first. Idle GPUs are lent by
//! weighted fair share, down the tree of tenants.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use hashbrown::HashMap;
use sublet_cluster::state::{Account, ClusterState};
use sublet_cluster::{AccountId, PoolId, Time};
use sublet_gpu::Gpus;

use crate::ledger::History;

/// A fraction that is compared exactly.
#[derive(Clone, Copy)]
struct Ratio(u64, u64);

impl Ord for Ratio {
    fn cmp(&self, other: &Self) -> Ordering {
        let cross = |a: &Self, b: &Self| u128::from(a.0) * u128::from(b.1.max(1));
        cross(self, other).cmp(&cross(other, self))
    }
}

impl PartialOrd for Ratio {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ratio {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ratio {}

/// The lowest has the next turn within its guarantee. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GuaranteeTurn {
    part_in_use: Ratio,
    waits_since: Time,
    pub(crate) account: AccountId,
}

impl GuaranteeTurn {
    /// `waits_since` is that of the account's next workload.
    pub(crate) fn new(state: &ClusterState, account: AccountId, waits_since: Time) -> Self {
        let Account { pools, total, .. } = &state.accounts[account];
        let guaranteed: Gpus = pools.values().map(|balance| balance.guaranteed).sum();
        Self { part_in_use: Ratio(total.parts(), guaranteed.parts()), waits_since, account }
    }
}

/// Among siblings, the lowest borrows next. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    /// A family below its guarantee goes first, since its members would reclaim what the others start.
    is_no_family_below_guarantee: bool,
    is_at_guarantee: bool,
    has_no_weight: bool,
    borrowed_by_weight: Ratio,
    waits_since: Time,
    account: AccountId,
}

/// What each account has borrowed lately.
pub(crate) struct RecentBorrowing(HashMap<String, Gpus>);

impl RecentBorrowing {
    pub(crate) fn new(state: &ClusterState, history: &History) -> Self {
        let averages = history.averages(state.now, state.snapshot.settings.queue.half_life());
        Self(averages.map(|(key, average)| (key.to_owned(), Gpus::from_thousandths(average))).collect())
    }

    fn of(&self, state: &ClusterState, account: AccountId, pool: PoolId) -> Gpus {
        if self.0.is_empty() {
            return Gpus::ZERO;
        }
        self.0.get(&history_key(state, account, pool)).copied().unwrap_or_default()
    }
}

fn history_key(state: &ClusterState, account: AccountId, pool: PoolId) -> String {
    let account = &state.accounts[account];
    format!("{}/{}{}", state.nodes.pools[pool].name, account.tenant, if account.spec.is_some() { "" } else { "/own" })
}

/// What each account borrows now, as the history records it.
pub(crate) fn borrowing_levels(state: &ClusterState) -> BTreeMap<String, u64> {
    let mut levels = BTreeMap::new();
    for (id, account) in state.accounts.iter().filter(|(id, _)| *id != AccountId::ROOT) {
        for (&pool, balance) in account.pools.iter().filter(|(_, balance)| balance.borrowed() > Gpus::ZERO) {
            levels.insert(history_key(state, id, pool), balance.borrowed().thousandths());
        }
    }
    levels
}

/// The order in which accounts borrow in one pool.
pub(crate) struct LendingOrder<'p> {
    pool: PoolId,
    recent: &'p RecentBorrowing,
    /// Each account has its children that have work left.
    children: BTreeMap<AccountId, BinaryHeap<Reverse<Share>>>,
}

impl<'p> LendingOrder<'p> {
    /// Each borrower comes with the time since which its next workload waits.
    pub(crate) fn new(
        state: &ClusterState,
        recent: &'p RecentBorrowing,
        pool: PoolId,
        borrowers: &BTreeMap<AccountId, Time>,
    ) -> Self {
        let mut this = Self { pool, recent, children: BTreeMap::new() };
        let accounts: BTreeSet<_> = borrowers.keys().flat_map(|&account| &state.accounts[account].path).collect();
        for &account in accounts.into_iter().rev() {
            this.enter(state, account, borrowers.get(&account).copied());
        }
        this
    }

    /// Takes the next borrower out of the order.
    pub(crate) fn pop(&mut self) -> Option<AccountId> {
        let mut account = AccountId::ROOT;
        while let Some(Reverse(share)) = self.children.get_mut(&account).and_then(BinaryHeap::pop) {
            account = share.account;
        }
        (account != AccountId::ROOT).then_some(account)
    }

    /// Puts a borrower and its ancestors back after a turn. `waits_since` is `None` if it has no work left.
    pub(crate) fn put_back(&mut self, state: &ClusterState, borrower: AccountId, waits_since: Option<Time>) {
        self.enter(state, borrower, waits_since);
        for &ancestor in &state.accounts[borrower].path[1..] {
            self.enter(state, ancestor, None);
        }
    }

    fn enter(&mut self, state: &ClusterState, id: AccountId, own_work: Option<Time>) {
        let (account, balance) = (&state.accounts[id], state.accounts.balance(id, self.pool));
        let waits_since = own_work.or_else(|| Some(self.children.get(&id)?.peek()?.0.waits_since));
        let Some((parent, waits_since)) = account.parent().zip(waits_since) else { return };
        let borrowed = balance.used.saturating_sub(balance.claim()) + self.recent.of(state, id, self.pool);
        let is_at_guarantee = balance.used >= balance.claim();
        self.children.entry(parent).or_default().push(Reverse(Share {
            is_no_family_below_guarantee: is_at_guarantee || account.children.is_empty(),
            is_at_guarantee,
            has_no_weight: account.weight() == 0,
            borrowed_by_weight: Ratio(borrowed.parts(), account.weight().into()),
            waits_since,
            account: id,
        }));
    }
}
