//! What each tenant holds, against its guarantees and limits. A pod is charged to its tenant and every
//! ancestor. A parent's own pods have an account beside its children's, with what those leave of its
//! guarantee.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use sublet_api::{Compute, GpuAccount, TenantSpec, Wall};
use sublet_gpu::{Gpus, Quantity};

use super::deleted::deleted_tenants;
use super::{Rooms, Seat, Shape};
use crate::{Snapshot, Time, Wait};

/// By what right work starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// Within the guarantee of its own account or an ancestor's, plus what the pods that it replaces hold.
    Within {
        account: usize,
        credit: Gpus,
    },
    /// Real-time work: the same, but the tenant's other work may become borrowers to make way.
    Firm {
        credit: Gpus,
    },
    Borrowing,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Balance {
    pub(crate) guaranteed: Gpus,
    pub(crate) used: Gpus,
    /// The part of `used` that may not be borrowed.
    pub(crate) firm: Gpus,
    pub(crate) recently_borrowed: Gpus,
    /// The part of `guaranteed` that is never lent.
    pub(crate) kept: Gpus,
    /// A guarantee in a pool that has since been dedicated to others. It covers only what still runs there.
    lapsing: Gpus,
    /// The sum of `unlent` over its children.
    unlent_below: Gpus,
}

impl Balance {
    /// How much running work is safe from reclaims.
    pub(crate) fn protected(&self) -> Gpus {
        self.guaranteed + self.lapsing
    }

    pub(crate) fn borrowed(&self) -> Gpus {
        self.used.saturating_sub(self.guaranteed)
    }

    /// Idle GPUs that have to stay so, for it or its descendants.
    pub(crate) fn unlent(&self) -> Gpus {
        self.unlent_below.max(self.kept.saturating_sub(self.used))
    }
}

#[derive(Default)]
pub(crate) struct Account<'a> {
    pub(crate) tenant: &'a str,
    /// `None` for the root, and for a parent's own pods.
    pub(crate) spec: Option<Cow<'a, TenantSpec>>,
    pub(crate) children: Vec<usize>,
    /// Itself and its ancestors, up to the root.
    pub(crate) path: Vec<usize>,
    pub(crate) total: Gpus,
    pub(crate) pools: BTreeMap<usize, Balance>,
    /// For the account of a deleted tenant's own pods.
    pub(crate) deleted_at: Option<Time>,
    /// Kept only under a `maxPerNode`.
    by_room: BTreeMap<usize, Gpus>,
    compute: [Quantity; 2],
}

impl Account<'_> {
    /// For a deleted tenant, when its guarantee ends.
    pub(crate) fn protected_until(&self) -> Option<Time> {
        Some(self.deleted_at?.after(GpuAccount::PROTECTED_SECONDS))
    }

    pub(crate) fn weight(&self) -> u32 {
        self.spec.as_ref().and_then(|spec| spec.gpus.weight).unwrap_or(1)
    }

    /// Its name in the history.
    pub(crate) fn key(&self, pool: &str) -> String {
        format!("{pool}/{}{}", self.tenant, if self.spec.is_some() { "" } else { "/own" })
    }
}

/// An account that has too little left, and in which pool if that matters.
pub(crate) struct Shortfall {
    pub(crate) account: usize,
    pub(crate) pool: Option<usize>,
    pub(crate) wait: Wait,
}

pub(crate) struct Accounts<'a> {
    /// A parent comes before its children.
    pub(crate) all: Vec<Account<'a>>,
    /// The account of the pods in each namespace.
    leaves: HashMap<&'a str, usize>,
    pool_names: Vec<&'a str>,
}

impl<'a> Accounts<'a> {
    pub(crate) const ROOT: usize = 0;

    pub(crate) fn new(snapshot: &'a Snapshot<'a>, rooms: &Rooms<'a>) -> Self {
        let tenants = &snapshot.tenants;
        let mut families: BTreeMap<Option<&str>, Vec<(&str, Cow<TenantSpec>)>> = BTreeMap::new();
        for (&name, &spec) in tenants {
            // A cycle cannot be in force, except for the moment between two writes.
            let is_in_cycle =
                sublet_api::lineage(spec.parent.as_deref().unwrap_or(""), |name| tenants.get(name).copied())
                    .contains(&name);
            let parent = spec.parent.as_deref().filter(|_| !is_in_cycle);
            families.entry(parent).or_default().push((name, Cow::Borrowed(spec)));
        }
        let deleted = deleted_tenants(snapshot);
        for (&name, tenant) in &deleted {
            families.entry(tenant.parent).or_default().push((name, Cow::Owned(tenant.spec.clone())));
        }

        let root = Account { path: vec![Self::ROOT], ..Account::default() };
        let pool_names = rooms.pools.iter().map(|pool| pool.name).collect();
        let mut accounts = Self { all: vec![root], leaves: HashMap::new(), pool_names };
        let mut next = Self::ROOT;
        while let Some(account) = accounts.all.get(next) {
            let (tenant, is_tenant) = (account.tenant, account.spec.is_some());
            if is_tenant || next == Self::ROOT {
                let children = families.remove(&is_tenant.then_some(tenant)).unwrap_or_default();
                children.into_iter().for_each(|(name, spec)| _ = accounts.add(next, name, Some(spec)));
            }
            if is_tenant {
                let leaf = if accounts.all[next].children.is_empty() { next } else { accounts.add(next, tenant, None) };
                let namespaces = tenants.get(tenant).into_iter().flat_map(|spec| spec.namespaces.iter().flatten());
                accounts.leaves.extend(namespaces.map(|namespace| (namespace.as_str(), leaf)));
                if let Some(deleted) = deleted.get(tenant) {
                    accounts.leaves.extend(deleted.namespaces.iter().map(|&namespace| (namespace, leaf)));
                    accounts.all[leaf].deleted_at = deleted.since;
                }
            }
            next += 1;
        }
        accounts.open_balances(snapshot);
        accounts
    }

    fn add(&mut self, parent: usize, tenant: &'a str, spec: Option<Cow<'a, TenantSpec>>) -> usize {
        let index = self.all.len();
        let path = [index].into_iter().chain(self.all[parent].path.iter().copied()).collect();
        self.all[parent].children.push(index);
        self.all.push(Account { tenant, spec, path, ..Account::default() });
        index
    }

    fn open_balances(&mut self, snapshot: &Snapshot) {
        let pools: HashMap<&str, usize> = self.pool_names.iter().copied().zip(0..).collect();
        // Children first, since what they keep adds up.
        for index in (1..self.all.len()).rev() {
            let lineage = self.lineage(index);
            let Account { spec: Some(spec), pools: balances, children, path, .. } = &mut self.all[index] else {
                continue;
            };
            for (name, guaranteed) in spec.gpus.guarantees() {
                if snapshot.pools.is_open_to(name, &lineage) {
                    let balance = balances.entry(pools[name]).or_default();
                    balance.guaranteed = Gpus::cards(guaranteed);
                    balance.kept = Gpus::cards(spec.gpus.kept_in(name));
                } else if snapshot.pools.spec(name).is_some_and(|pool| !pool.evict_running_work) {
                    balances.entry(pools[name]).or_default().lapsing = Gpus::cards(guaranteed);
                }
            }
            let (balances, children, parent) = (balances.clone(), children.clone(), path[1]);
            for (pool, balance) in balances {
                self.all[parent].pools.entry(pool).or_default().unlent_below += balance.unlent();
                if let Some((&own, others)) = children.split_last() {
                    let given = others.iter().map(|&child| self.balance(child, pool).guaranteed).sum();
                    self.all[own].pools.entry(pool).or_default().guaranteed = balance.guaranteed.saturating_sub(given);
                }
            }
        }
        let by_name: HashMap<_, _> =
            self.all.iter().zip(0..).map(|(a, index)| ((a.tenant, a.spec.is_none()), index)).collect();
        for (key, average) in snapshot.ledger.history.averages(snapshot.now, snapshot.settings.queue.half_life()) {
            let mut parts = key.split('/');
            let (pool, tenant) = (parts.next().and_then(|pool| pools.get(pool)), parts.next().unwrap_or_default());
            if let Some((&pool, &account)) = pool.zip(by_name.get(&(tenant, parts.next().is_some()))) {
                let account: &mut Account = &mut self.all[account];
                account.pools.entry(pool).or_default().recently_borrowed = Gpus::from_thousandths(average);
            }
        }
    }

    pub(crate) fn leaf_of(&self, namespace: &str) -> Option<usize> {
        self.leaves.get(namespace).copied()
    }

    /// The names of its tenant and that one's ancestors.
    pub(crate) fn lineage(&self, account: usize) -> Vec<&'a str> {
        self.specs(account).map(|(account, _)| self.all[account].tenant).collect()
    }

    /// Those of its tenant and that one's ancestors, each with its account.
    pub(crate) fn specs(&self, account: usize) -> impl Iterator<Item = (usize, &TenantSpec)> {
        self.all[account].path.iter().filter_map(|&index| Some((index, self.all[index].spec.as_deref()?)))
    }

    pub(crate) fn enforces_gpus(&self, leaf: usize) -> bool {
        self.specs(leaf).next().is_some_and(|(_, spec)| spec.rules.enforces(Wall::Gpus))
    }

    pub(crate) fn is_under(&self, account: usize, ancestor: usize) -> bool {
        self.all[account].path.contains(&ancestor)
    }

    pub(crate) fn balance(&self, account: usize, pool: usize) -> Balance {
        self.all[account].pools.get(&pool).copied().unwrap_or_default()
    }

    /// Adds a pod, or takes it off again.
    pub(crate) fn book(&mut self, leaf: usize, seat: &Seat, shape: &Shape, adds: bool) {
        let book = |sum: &mut Gpus| *sum = if adds { *sum + seat.gpus } else { sum.saturating_sub(seat.gpus) };
        let mut unlent = (Gpus::ZERO, Gpus::ZERO);
        for step in 0..self.all[leaf].path.len() {
            let index = self.all[leaf].path[step];
            let account = &mut self.all[index];
            for (sum, amount) in account.compute.iter_mut().zip(shape.compute) {
                *sum = if adds { *sum + amount } else { sum.saturating_sub(amount) };
            }
            if seat.gpus == Gpus::ZERO {
                continue;
            }
            book(&mut account.total);
            if account.spec.as_ref().is_some_and(|spec| spec.gpus.max_per_node.is_some()) {
                seat.rooms().for_each(|room| book(account.by_room.entry(room).or_default()));
            }
            let balance = account.pools.entry(seat.pool).or_default();
            let before = balance.unlent();
            balance.unlent_below = (balance.unlent_below + unlent.1).saturating_sub(unlent.0);
            book(&mut balance.used);
            if seat.is_firm {
                book(&mut balance.firm);
            }
            unlent = (before, balance.unlent());
        }
    }

    /// What would have to stay idle in a pool if the leaf took this much more of it.
    pub(crate) fn unlent_after(&self, leaf: usize, pool: usize, gpus: Gpus) -> Gpus {
        let step = |(before, after): (Gpus, Gpus), &account: &usize| {
            let old = self.balance(account, pool);
            let unlent_below = (old.unlent_below + after).saturating_sub(before);
            (old.unlent(), Balance { used: old.used + gpus, unlent_below, ..old }.unlent())
        };
        self.all[leaf].path.iter().fold((Gpus::ZERO, Gpus::ZERO), step).1
    }

    pub(crate) fn check_limits(
        &self,
        leaf: usize,
        pool: usize,
        gpus: Gpus,
        compute: [Quantity; 2],
    ) -> Result<(), Shortfall> {
        for (index, spec) in self.specs(leaf) {
            let account = &self.all[index];
            let short = |pool, wait| Err(Shortfall { account: index, pool, wait });
            let tenant = || account.tenant.to_owned();
            for (i, resource) in Compute::RESOURCES.into_iter().enumerate() {
                let is_passed = |limit: &Quantity| !compute[i].is_zero() && account.compute[i] + compute[i] > *limit;
                let limit = [spec.rules.quota.cpu, spec.rules.quota.memory][i].filter(is_passed);
                if let Some(limit) = limit.filter(|_| spec.rules.enforces(Wall::Compute)) {
                    return short(None, Wait::Quota { tenant: tenant(), resource, limit });
                }
            }
            let passed = |held: Gpus, limit: Option<u32>| {
                limit.filter(|limit| {
                    gpus > Gpus::ZERO && held + gpus > Gpus::cards(*limit) && spec.rules.enforces(Wall::Gpus)
                })
            };
            if let Some(limit) = passed(account.total, spec.gpus.limit) {
                return short(None, Wait::GpuLimit { tenant: tenant(), limit });
            }
            let name = self.pool_names[pool];
            if let Some(limit) =
                passed(self.balance(index, pool).used, spec.gpus.pools.get(name).and_then(|pool| pool.limit))
            {
                return short(Some(pool), Wait::PoolLimit { tenant: tenant(), pool: name.into(), limit });
            }
        }
        Ok(())
    }

    pub(crate) fn check_standing(
        &self,
        leaf: usize,
        pool: usize,
        gpus: Gpus,
        standing: Standing,
    ) -> Result<(), Shortfall> {
        let (account, held, credit) = match standing {
            Standing::Within { account, credit } => (account, self.balance(account, pool).used, credit),
            Standing::Firm { credit } => (leaf, self.balance(leaf, pool).firm, credit),
            Standing::Borrowing => return Ok(()),
        };
        if gpus == Gpus::ZERO || held + gpus <= self.balance(account, pool).guaranteed + credit {
            return Ok(());
        }
        Err(Shortfall { account, pool: Some(pool), wait: Wait::Guarantee { tenant: self.all[leaf].tenant.into() } })
    }

    /// With no room, the scheduler could put that much on one node.
    pub(crate) fn check_node(&self, leaf: usize, room: Option<usize>, gpus: Gpus) -> Result<(), Wait> {
        for (index, spec) in self.specs(leaf) {
            let Some(limit) = spec.gpus.max_per_node.filter(|_| spec.rules.enforces(Wall::Gpus)) else { continue };
            let held = room.and_then(|room| self.all[index].by_room.get(&room).copied()).unwrap_or_default();
            if held + gpus > Gpus::cards(limit) {
                return Err(Wait::NodeCap { tenant: self.all[index].tenant.into(), limit });
            }
        }
        Ok(())
    }
}
