//! What each tenant holds, against its guarantees and limits. A pod is charged to its tenant and to every ancestor.
//! A parent's own pods have an account beside its children's, with what those leave of its guarantee.

mod balance;
mod limits;

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::{GpuAccount, TenantSpec, Wall, WhenSpent};
use sublet_gpu::{Gpus, Quantity};
use typed_index_collections::TiVec;

pub use self::balance::Balance;
pub use self::limits::{QuotaMode, Rejection};
use super::allocation::{Allocation, Charge};
use super::deleted_tenants::deleted_tenants;
use crate::calendar::Reservation;
use crate::ids::{AccountId, NodeId, PoolId};
use crate::objects::Person;
use crate::snapshot::Snapshot;
use crate::time::Time;

#[derive(Clone, Default)]
pub struct Account {
    pub tenant: String,
    /// The root has no spec, and neither has the account of a parent's own pods.
    pub spec: Option<Arc<TenantSpec>>,
    pub children: Vec<AccountId>,
    /// The path has the account itself, and then its ancestors up to the root.
    pub path: Vec<AccountId>,
    pub total: Gpus,
    pub pools: BTreeMap<PoolId, Balance>,
    /// This is set on the account of a deleted tenant's own pods.
    pub deleted_at: Option<Time>,
    /// The tenant enforces its GPU wall.
    pub enforces_gpus: bool,
    /// The budget of this account, which is its own or an ancestor's, is spent. The strictest one counts.
    pub spent: Option<(WhenSpent, AccountId)>,
    /// This is kept for a tenant's own pods, and under a `maxPerUser`.
    pub by_person: BTreeMap<Person, Gpus>,
    /// This is kept only under a `maxPerNode`.
    by_node: BTreeMap<NodeId, Gpus>,
    compute: [Quantity; 2],
}

impl Account {
    /// When a deleted tenant's guarantee ends.
    pub fn protected_until(&self) -> Option<Time> {
        Some(self.deleted_at?.after(GpuAccount::PROTECTED_SECONDS))
    }

    pub fn parent(&self) -> Option<AccountId> {
        self.path.get(1).copied()
    }

    pub fn held_by(&self, person: Person) -> Gpus {
        self.by_person.get(&person).copied().unwrap_or_default()
    }

    pub fn weight(&self) -> u32 {
        self.spec.as_ref().and_then(|spec| spec.gpus.weight).unwrap_or(1)
    }
}

#[derive(Clone)]
pub struct Accounts {
    /// A parent comes before its children.
    all: TiVec<AccountId, Account>,
    by_namespace: HashMap<String, AccountId>,
    pool_names: TiVec<PoolId, String>,
}

impl Index<AccountId> for Accounts {
    type Output = Account;

    #[inline]
    fn index(&self, id: AccountId) -> &Account {
        &self.all[id]
    }
}

impl Accounts {
    pub(super) fn new(snapshot: &Snapshot, now: Time) -> Self {
        let all = snapshot.calendar.reservations.iter();
        let in_force: Vec<_> = all.filter(|it| (it.prepares_from(snapshot)..it.period.end).contains(&now)).collect();
        let mut accounts = Self::with_reservations(snapshot, now, in_force.iter().copied());
        if !in_force.is_empty() {
            let stated = Self::with_reservations(snapshot, now, snapshot.calendar.reservations_at(now));
            let standing = Self::with_reservations(snapshot, now, []);
            for (id, account) in accounts.all.iter_mut_enumerated() {
                for (&pool, balance) in &mut account.pools {
                    balance.stated = stated.balance(id, pool).guaranteed;
                    balance.standing = standing.balance(id, pool).guaranteed;
                }
            }
        }
        accounts
    }

    /// The ids are the same whichever reservations are given.
    pub(crate) fn with_reservations<'r>(
        snapshot: &Snapshot,
        now: Time,
        reservations: impl IntoIterator<Item = &'r Reservation>,
    ) -> Self {
        let mut families: BTreeMap<Option<&str>, Vec<(&str, Arc<TenantSpec>)>> = BTreeMap::new();
        for (name, spec) in &snapshot.tenants {
            // A cycle cannot be in force, except for the moment between two writes.
            let parent = spec.parent.as_deref().filter(|parent| !snapshot.lineage(parent).contains(&name.as_str()));
            families.entry(parent).or_default().push((name, spec.clone()));
        }
        let deleted = deleted_tenants(snapshot, now);
        for (&name, tenant) in &deleted {
            families.entry(tenant.parent).or_default().push((name, Arc::new(tenant.spec.clone())));
        }

        let root = Account { path: vec![AccountId::ROOT], ..Account::default() };
        let pool_names = snapshot.pools.names().map(String::from).collect();
        let mut accounts = Self { all: vec![root].into(), by_namespace: HashMap::new(), pool_names };
        let mut unvisited = std::collections::VecDeque::from([(AccountId::ROOT, None)]);
        while let Some((id, tenant)) = unvisited.pop_front() {
            for (name, spec) in families.remove(&tenant).unwrap_or_default() {
                unvisited.push_back((accounts.add(id, name, Some(spec)), Some(name)));
            }
            let Some(tenant) = tenant else { continue };
            let own = if accounts[id].children.is_empty() { id } else { accounts.add(id, tenant, None) };
            for namespace in snapshot.tenants.get(tenant).into_iter().flat_map(|spec| spec.namespaces.iter().flatten())
            {
                accounts.by_namespace.insert(namespace.clone(), own);
            }
            if let Some(deleted) = deleted.get(tenant) {
                accounts.by_namespace.extend(deleted.namespaces.iter().map(|&namespace| (namespace.into(), own)));
                accounts.all[own].deleted_at = deleted.since;
            }
        }
        accounts.open_balances(snapshot, reservations);
        accounts.note_spent_budgets(snapshot);
        accounts
    }

    fn add(&mut self, parent: AccountId, tenant: &str, spec: Option<Arc<TenantSpec>>) -> AccountId {
        let id = self.all.next_key();
        let path = [id].into_iter().chain(self.all[parent].path.iter().copied()).collect();
        let enforces_gpus =
            spec.as_ref().map_or(self.all[parent].enforces_gpus, |spec| spec.rules.enforces(Wall::Gpus));
        self.all[parent].children.push(id);
        self.all.push(Account { tenant: tenant.into(), spec, path, enforces_gpus, ..Account::default() });
        id
    }

    fn note_spent_budgets(&mut self, snapshot: &Snapshot) {
        for id in self.all.keys() {
            let account = &self[id];
            let used = snapshot.hours_used.get(&account.tenant).copied().unwrap_or(0.0);
            let budget = account.spec.as_ref().map(|spec| &spec.gpus);
            let own =
                budget.filter(|it| account.enforces_gpus && it.hours_per_month.is_some_and(|hours| used >= hours));
            let own = own.map(|budget| (budget.when_spent.unwrap_or_default(), id));
            let spent = own.max(account.parent().and_then(|parent| self[parent].spent));
            self.all[id].spent = spent;
            for balance in self.all[id].pools.values_mut() {
                balance.is_spent = spent.is_some();
            }
        }
    }

    fn open_balances<'r>(&mut self, snapshot: &Snapshot, reservations: impl IntoIterator<Item = &'r Reservation>) {
        let mut changes = BTreeMap::<String, BTreeMap<&str, i64>>::new();
        let reservations = Vec::from_iter(reservations);
        for reservation in &reservations {
            for (tenant, gpus) in reservation.changes(snapshot) {
                *changes.entry(tenant.into()).or_default().entry(&reservation.pool).or_default() += gpus;
            }
        }
        let pool_ids: HashMap<&str, PoolId> = snapshot.pools.names().zip(self.pool_names.keys()).collect();
        // Children come first, since what they keep adds up.
        for id in self.all.keys().rev() {
            let (Some(spec), Some(parent)) = (self[id].spec.clone(), self[id].parent()) else { continue };
            let mut balances = self[id].pools.clone();
            let mut guarantees: BTreeMap<&str, u32> = spec.gpus.guarantees().collect();
            for (&pool, &gpus) in changes.get(&self[id].tenant).into_iter().flatten() {
                let guaranteed = guarantees.entry(pool).or_default();
                *guaranteed = (i64::from(*guaranteed) + gpus).clamp(0, u32::MAX.into()) as u32;
            }
            for (name, guaranteed) in guarantees {
                if snapshot.pools.is_open_to(name, &self.lineage(id)) {
                    let balance = balances.entry(pool_ids[name]).or_default();
                    balance.guaranteed = Gpus::cards(guaranteed);
                    balance.kept = Gpus::cards(spec.gpus.kept_in(name).min(guaranteed));
                } else if snapshot.pools.spec(name).is_some_and(|pool| !pool.evict_running_work) {
                    balances.entry(pool_ids[name]).or_default().lapsing = Gpus::cards(guaranteed);
                }
            }
            for (&pool, balance) in &balances {
                self.all[parent].pools.entry(pool).or_default().unlent_below += balance.unlent();
                if let Some((&own, others)) = self[id].children.split_last() {
                    let given = others.iter().map(|&child| self.balance(child, pool).guaranteed).sum();
                    self.all[own].pools.entry(pool).or_default().guaranteed = balance.guaranteed.saturating_sub(given);
                }
            }
            self.all[id].pools = balances;
        }
        for balance in self.all.iter_mut().flat_map(|account| account.pools.values_mut()) {
            (balance.stated, balance.standing) = (balance.guaranteed, balance.guaranteed);
        }
        for reservation in reservations.into_iter().filter(|it| !it.own_changes(snapshot).is_empty()) {
            let Some(own) = self.of_tenant(&reservation.tenant).map(|id| self.of_own_pods(id)) else { continue };
            if let Some(balance) = pool_ids.get(&*reservation.pool).and_then(|pool| self.all[own].pools.get_mut(pool)) {
                balance.reserved += Gpus::cards(reservation.gpus);
            }
        }
    }

    /// The account of a tenant's own pods. A parent's is its last child.
    pub fn of_own_pods(&self, id: AccountId) -> AccountId {
        self[id].children.last().copied().unwrap_or(id)
    }

    /// `proportion_of` takes a pool and a guarantee there.
    pub(super) fn set_proportions(&mut self, proportion_of: impl Fn(PoolId, Gpus) -> Gpus) {
        for (&pool, balance) in self.all.iter_mut().flat_map(|account| &mut account.pools) {
            balance.proportion = proportion_of(pool, balance.guaranteed);
        }
    }

    /// A parent comes before its children, and the root is the first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (AccountId, &Account)> {
        self.all.iter_enumerated()
    }

    pub fn of_tenant(&self, tenant: &str) -> Option<AccountId> {
        self.all.position(|account| account.spec.is_some() && account.tenant == tenant)
    }

    pub fn of_namespace(&self, namespace: &str) -> Option<AccountId> {
        self.by_namespace.get(namespace).copied()
    }

    /// The name of the account's tenant, and then those of its ancestors.
    pub fn lineage(&self, id: AccountId) -> Vec<&str> {
        self.specs(id).map(|(id, _)| self[id].tenant.as_str()).collect()
    }

    /// The spec of the account's tenant, and then those of its ancestors. Each comes with its account.
    pub fn specs(&self, id: AccountId) -> impl Iterator<Item = (AccountId, &TenantSpec)> {
        self[id].path.iter().filter_map(|&id| Some((id, self[id].spec.as_deref()?)))
    }

    /// The spec of the account's tenant.
    pub fn spec(&self, id: AccountId) -> Option<&TenantSpec> {
        self.specs(id).next().map(|(_, spec)| spec)
    }

    /// Whether the account or an ancestor has any limit or quota.
    pub fn has_limits(&self, id: AccountId) -> bool {
        self.specs(id).any(|(_, spec)| {
            let (gpus, quota) = (&spec.gpus, &spec.rules.quota);
            gpus.limit.or(gpus.max_per_node).or(gpus.max_per_user).is_some()
                || !gpus.pools.is_empty()
                || quota.cpu.or(quota.memory).is_some()
        })
    }

    pub fn caps_people(&self, id: AccountId) -> bool {
        self.specs(id).any(|(_, spec)| spec.gpus.max_per_user.is_some())
    }

    pub fn is_under(&self, id: AccountId, ancestor: AccountId) -> bool {
        self[id].path.contains(&ancestor)
    }

    #[inline]
    pub fn balance(&self, id: AccountId, pool: PoolId) -> Balance {
        self[id].pools.get(&pool).copied().unwrap_or_default()
    }

    pub(super) fn charge(
        &mut self,
        own: AccountId,
        person: Person,
        allocation: &Allocation,
        compute: [Quantity; 2],
        charge: Charge,
    ) {
        let book = |sum: &mut Gpus| match charge {
            Charge::Add => *sum += allocation.gpus,
            Charge::Remove => *sum = sum.saturating_sub(allocation.gpus),
        };
        // A parent has to replace its child's former `unlent` by the new one.
        let (mut unlent_before, mut unlent_after) = (Gpus::ZERO, Gpus::ZERO);
        let mut next = Some(own);
        while let Some(id) = next {
            let account = &mut self.all[id];
            next = account.parent();
            for (sum, amount) in account.compute.iter_mut().zip(compute) {
                *sum = if charge == Charge::Add { *sum + amount } else { sum.saturating_sub(amount) };
            }
            if !allocation.has_gpus() {
                continue;
            }
            book(&mut account.total);
            if id == own || account.spec.as_ref().is_some_and(|spec| spec.gpus.max_per_user.is_some()) {
                book(account.by_person.entry(person).or_default());
            }
            if account.spec.as_ref().is_some_and(|spec| spec.gpus.max_per_node.is_some()) {
                for node in allocation.nodes() {
                    book(account.by_node.entry(node).or_default());
                }
            }
            let balance = account.pools.entry(allocation.pool).or_default();
            let former = balance.unlent();
            balance.unlent_below = (balance.unlent_below + unlent_after).saturating_sub(unlent_before);
            book(&mut balance.used);
            if allocation.capacity.is_guaranteed() {
                book(&mut balance.in_guarantee);
            }
            if allocation.is_non_preemptible {
                book(&mut balance.non_preemptible);
            }
            (unlent_before, unlent_after) = (former, balance.unlent());
        }
    }

    /// What would have to stay idle in a pool if an account took this much more of it.
    pub(super) fn unlent_after(&self, own: AccountId, pool: PoolId, gpus: Gpus) -> Gpus {
        let (mut before, mut after) = (Gpus::ZERO, Gpus::ZERO);
        for &id in &self[own].path {
            let old = self.balance(id, pool);
            let unlent_below = (old.unlent_below + after).saturating_sub(before);
            (before, after) = (old.unlent(), Balance { used: old.used + gpus, unlent_below, ..old }.unlent());
        }
        after
    }
}
