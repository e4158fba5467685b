//! Whose turn it is. Work within a guarantee goes first. What is left is lent, one pool at a time, by
//! weighted fair share down the tree of tenants.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use sublet_gpu::Gpus;

use super::Pass;
use super::holds::HOLD_SEARCHES;
use super::units::{Fate, Progress};
use crate::state::{Accounts, Standing};
use crate::{Time, Wait};

/// A fraction, compared exactly.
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

/// Among siblings the lowest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    /// A family below its guarantee lends to its own members first.
    is_at_guarantee: bool,
    has_no_weight: bool,
    borrowed_by_weight: Ratio,
    waits_since: Time,
    account: usize,
}

impl Pass<'_> {
    /// The tenant that has the least of its guarantee goes first, unless another's work has waited long.
    pub(super) fn serve_guarantees(&mut self) {
        self.memo.hold_searches = HOLD_SEARCHES;
        let leaves: Vec<_> = self.lines.keys().copied().collect();
        let key = |pass: &mut Self, leaf: usize| {
            let (next, account) = (pass.next_in_line(leaf)?, &pass.cluster.accounts.all[leaf]);
            let guaranteed: Gpus = account.pools.values().map(|balance| balance.guaranteed).sum();
            let part = Ratio(account.total.parts(), guaranteed.parts());
            Some(Reverse((!pass.is_old(next), part, pass.works[next].since, leaf)))
        };
        let mut turns: BinaryHeap<_> = leaves.into_iter().filter_map(|leaf| key(self, leaf)).collect();
        while let Some(Reverse((.., leaf))) = turns.pop() {
            self.serve_line(leaf, Self::turn_within_guarantee);
            turns.extend(key(self, leaf));
        }
    }

    pub(super) fn lend(&mut self) {
        self.memo.hold_searches = HOLD_SEARCHES;
        let mut borrowers = vec![Vec::new(); self.cluster.rooms.pools.len()];
        for (&leaf, line) in &self.lines {
            line.pools.iter().for_each(|&pool| borrowers[pool].push(leaf));
        }
        for pool in self.cluster.rooms.pools_in_order() {
            self.lend_pool(pool, std::mem::take(&mut borrowers[pool]));
        }
    }

    fn lend_pool(&mut self, pool: usize, leaves: Vec<usize>) {
        // For each account, its children that have work left.
        let mut turns: BTreeMap<usize, BinaryHeap<Reverse<Share>>> = Default::default();
        let mut accounts = BTreeSet::new();
        for leaf in leaves {
            self.lines.entry(leaf).and_modify(|line| (line.next, line.failed) = Default::default());
            accounts.extend(self.cluster.accounts.all[leaf].path.iter().copied());
        }
        let enter = |pass: &Self, turns: &mut BTreeMap<_, BinaryHeap<Reverse<Share>>>, index: usize| {
            let (account, balance) = (&pass.cluster.accounts.all[index], pass.cluster.accounts.balance(index, pool));
            let own = pass.next_in_line(index).map(|work| pass.works[work].since);
            let Some(waits_since) = own.or_else(|| Some(turns.get(&index)?.peek()?.0.waits_since)) else { return };
            let Some(&parent) = account.path.get(1) else { return };
            turns.entry(parent).or_default().push(Reverse(Share {
                is_at_guarantee: balance.used >= balance.guaranteed,
                has_no_weight: account.weight() == 0,
                borrowed_by_weight: Ratio(
                    (balance.borrowed() + balance.recently_borrowed).parts(),
                    account.weight().into(),
                ),
                waits_since,
                account: index,
            }));
        };
        accounts.into_iter().rev().for_each(|account| enter(self, &mut turns, account));
        loop {
            let mut leaf = Accounts::ROOT;
            while let Some(Reverse(share)) = turns.get_mut(&leaf).and_then(BinaryHeap::pop) {
                leaf = share.account;
            }
            if leaf == Accounts::ROOT {
                return;
            }
            self.serve_line(leaf, |pass, work, place| pass.turn_to_borrow(work, place, pool));
            self.cluster.accounts.all[leaf].path.iter().for_each(|&account| enter(self, &mut turns, account));
        }
    }

    fn next_in_line(&self, leaf: usize) -> Option<usize> {
        self.lines.get(&leaf).and_then(|line| line.works.get(line.next)).copied()
    }

    /// Gives turns to a line's work until one takes room. Work that must wait does not hold up the rest.
    fn serve_line(&mut self, leaf: usize, turn: impl Fn(&mut Self, usize, usize)) {
        while let Some(line) = self.lines.get_mut(&leaf)
            && let Some(&work) = line.works.get(line.next)
        {
            let (place, twin) = (line.next, self.works[work].twin);
            line.next += 1;
            if self.works[work].progress != Progress::InLine {
                continue;
            }
            // A service's pod may have a right that its twin lacks.
            let twin = twin.filter(|_| !self.works[work].is_of_a_service);
            if let Some(&first) = twin.and_then(|twin| line.failed.get(&twin)) {
                self.works[work].wait = self.works[first].wait.clone();
                continue;
            }
            if !self.may_have_a_turn(work) {
                continue;
            }
            turn(self, work, place);
            if self.works[work].progress != Progress::InLine {
                return;
            }
            self.lines.entry(leaf).and_modify(|line| line.failed.extend(twin.map(|twin| (twin, work))));
        }
    }

    /// A member starts only with its gang, and not while that is being evicted.
    pub(super) fn may_have_a_turn(&mut self, index: usize) -> bool {
        let work = &self.works[index];
        let follows = work.after.is_some_and(|first| self.works[first].progress != Progress::Started);
        let is_blocked = follows || work.run.is_some_and(|run| matches!(self.runs[run].fate, Fate::Doomed(_)));
        let gang = if is_blocked { self.cluster.pods[work.pods[0]].membership.as_ref() } else { None };
        match gang {
            Some(gang) => self.works[index].wait = Some(Wait::GangFirst(gang.title())),
            None => _ = self.works[index].wait.take_if(|wait| matches!(wait, Wait::GangFirst(_))),
        }
        !is_blocked
    }

    fn turn_within_guarantee(&mut self, work: usize, place: usize) {
        if !self.works[work].uses_gpus {
            // It would take CPUs from work that is ahead of it, and whose turn to borrow is still to come.
            if !self.lines[&self.works[work].leaf].has_borrower {
                self.turn_without_gpus(work, place);
            }
            return;
        }
        let (leaf, may_borrow) = (self.works[work].leaf, self.works[work].may_borrow);
        let mut pools = self.lines[&leaf].pools.clone();
        // Work that may not borrow learns here which pools could run it at all.
        pools.retain(|&pool| !may_borrow || self.cluster.accounts.balance(leaf, pool).guaranteed > Gpus::ZERO);
        pools.retain(|&pool| !self.is_barred(work, place, Some(pool), false));
        let within = Standing::Within { account: leaf, credit: Gpus::ZERO };
        let own_rights = |pass: &Self, pools: &[usize]| {
            let mut standings = pass.standings(work, pools);
            standings.retain(|s| {
                matches!(s, Standing::Firm { .. }) || matches!(s, Standing::Within { account, .. } if *account == leaf)
            });
            standings.extend(standings.is_empty().then_some(within));
            standings
        };
        let choices = self.choices(work, &pools);
        for pools in &choices {
            if own_rights(self, pools).into_iter().any(|standing| self.start(work, pools, standing)) {
                return;
            }
        }
        for pools in &choices {
            let standings = own_rights(self, pools);
            let entitled = standings.iter().copied().find(|&standing| self.is_within(work, pools, standing));
            // Its own tenant's lower classes are not evicted for work that can just as well borrow.
            let has_to_evict = |pass: &mut Self| {
                let has_lower_class =
                    pass.runs_of.get(&leaf).into_iter().flatten().any(|&run| pass.gives_way(&pass.runs[run], work));
                has_lower_class && !pass.could_start(work, &pass.lines[&leaf].pools.clone(), Standing::Borrowing)
            };
            if (entitled.is_some() || !may_borrow || has_to_evict(self))
                && let Some(found) = self.cheapest(work, pools, standings, None)
            {
                return self.claim(work, found);
            }
            if let Some(found) = entitled.and_then(|standing| self.find_room_to_hold(work, pools, standing)) {
                return self.hold(work, found);
            }
        }
        self.lines.entry(leaf).and_modify(|line| line.has_borrower |= may_borrow && !line.pools.is_empty());
        self.raise_barriers(work, place);
    }

    fn turn_without_gpus(&mut self, work: usize, place: usize) {
        _ = !self.is_barred(work, place, None, false) && self.start(work, &[], Standing::Borrowing);
    }

    fn turn_to_borrow(&mut self, work: usize, place: usize, pool: usize) {
        if !self.works[work].uses_gpus {
            if self.lines[&self.works[work].leaf].pools.last() == Some(&pool) {
                self.turn_without_gpus(work, place);
            }
            return;
        }
        if !self.works[work].may_borrow || self.is_barred(work, place, Some(pool), true) {
            return;
        }
        let open = self.lines[&self.works[work].leaf].pools.clone();
        let later: Vec<_> = open.iter().copied().skip_while(|other| *other != pool).skip(1).collect();
        let mut choices = vec![vec![pool]];
        if later.is_empty() {
            choices.extend(self.choices(work, &open).into_iter().filter(|pools| pools.len() > 1));
        }
        if choices.iter().any(|pools| self.start(work, pools, Standing::Borrowing)) {
            return;
        }
        // Nothing is evicted or kept idle for work that another pool is about to take.
        if later.iter().any(|&other| self.could_start(work, &[other], Standing::Borrowing)) {
            return;
        }
        for pools in &choices {
            if let Some(found) = self.cheapest(work, pools, self.standings(work, pools), None) {
                return self.claim(work, found);
            }
            if let Some(found) = self.find_room_to_hold(work, pools, Standing::Borrowing) {
                return self.hold(work, found);
            }
        }
    }

    /// A gang spans pools only where no single one will do.
    fn choices(&self, work: usize, pools: &[usize]) -> Vec<Vec<usize>> {
        let may_span = pools.len() > 1 && self.works[work].pods.len() > 1;
        pools.iter().map(|&pool| vec![pool]).chain(may_span.then(|| pools.to_vec())).collect()
    }
}
