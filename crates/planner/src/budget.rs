//! What each tenant holds, against its limits. A pod is charged to its tenant and every ancestor.

use std::borrow::Cow;
use std::collections::BTreeMap;

use sublet_api::{Compute, TenantSpec, Wall};
use sublet_gpu::{Gpus, Quantity};

use crate::{Pod, Wait};

/// GPUs on one node.
#[derive(Clone, Copy)]
pub(crate) struct Grant<'a> {
    pub(crate) gpus: Gpus,
    pub(crate) pool: &'a str,
    /// Empty while that is not known.
    pub(crate) node: &'a str,
}

struct Account<'a> {
    spec: Cow<'a, TenantSpec>,
    lineage: Vec<&'a str>,
    gpus: Gpus,
    by_pool: BTreeMap<&'a str, Gpus>,
    by_node: BTreeMap<&'a str, Gpus>,
    compute: BTreeMap<&'static str, Quantity>,
}

pub(crate) struct Accounts<'a>(BTreeMap<&'a str, Account<'a>>);

impl<'a> Accounts<'a> {
    pub(crate) fn new(tenants: &BTreeMap<&'a str, &'a TenantSpec>) -> Self {
        let mut specs: BTreeMap<_, _> = tenants.iter().map(|(&name, &spec)| (name, Cow::Borrowed(spec))).collect();
        let missing_parent = |spec: &'a TenantSpec| spec.parent.as_deref().filter(|name| !tenants.contains_key(name));
        for (&spec, parent) in tenants.values().filter_map(|spec| Some((spec, missing_parent(spec)?))) {
            widen(
                specs.entry(parent).or_insert_with(|| Cow::Owned(TenantSpec { parent: None, ..spec.clone() })).to_mut(),
                spec,
            );
        }
        let account = |name, spec| {
            let mut lineage = sublet_api::lineage(name, |name| tenants.get(name).copied());
            lineage.extend(lineage.last().and_then(|top| missing_parent(tenants[top])));
            let (by_pool, by_node, compute) = Default::default();
            Account { spec, lineage, gpus: Gpus::ZERO, by_pool, by_node, compute }
        };
        Self(specs.into_iter().map(|(name, spec)| (name, account(name, spec))).collect())
    }

    pub(crate) fn lineage(&self, tenant: &str) -> &[&'a str] {
        self.0.get(tenant).map_or(&[], |account| &account.lineage)
    }

    pub(crate) fn charge(&mut self, tenant: &str, pod: &Pod, grant: Grant<'a>) {
        for name in self.lineage(tenant).to_vec() {
            let Some(account) = self.0.get_mut(name) else { continue };
            account.gpus += grant.gpus;
            *account.by_pool.entry(grant.pool).or_default() += grant.gpus;
            *account.by_node.entry(grant.node).or_default() += grant.gpus;
            for resource in Compute::RESOURCES {
                *account.compute.entry(resource).or_default() += amount(&pod.request, resource);
            }
        }
    }

    pub(crate) fn check_compute(&self, tenant: &str, pod: &Pod) -> Result<(), Wait> {
        for (name, account) in self.enforcing(tenant, Wall::Compute) {
            for (resource, limit) in account.spec.rules.quota.compute().amounts() {
                let asked = amount(&pod.request, resource);
                if !asked.is_zero() && amount(&account.compute, resource) + asked > limit {
                    return Err(Wait::Quota { tenant: name.into(), resource, limit });
                }
            }
        }
        Ok(())
    }

    pub(crate) fn check_gpus(&self, tenant: &str, grant: Grant) -> Result<(), Wait> {
        let passed = |held: Gpus, limit: Option<u32>| limit.filter(|limit| held + grant.gpus > Gpus::cards(*limit));
        for (name, account) in self.enforcing(tenant, Wall::Gpus) {
            let budget = &account.spec.gpus;
            if let Some(limit) = passed(account.gpus, budget.limit) {
                return Err(Wait::GpuLimit { tenant: name.into(), limit });
            }
            let pool_limit = budget.pools.get(grant.pool).and_then(|pool| pool.limit);
            if let Some(limit) = passed(amount(&account.by_pool, grant.pool), pool_limit) {
                return Err(Wait::PoolLimit { tenant: name.into(), pool: grant.pool.into(), limit });
            }
            if let Some(limit) = passed(amount(&account.by_node, grant.node), budget.max_per_node)
                && !grant.node.is_empty()
            {
                return Err(Wait::NodeCap { tenant: name.into(), limit });
            }
        }
        Ok(())
    }

    /// Whether a grant would stay within the tenant's guarantee in that pool.
    pub(crate) fn guarantees(&self, tenant: &str, grant: Grant) -> bool {
        self.0.get(tenant).is_some_and(|account| {
            let guaranteed = Gpus::cards(account.spec.gpus.guaranteed_in(grant.pool));
            amount(&account.by_pool, grant.pool) + grant.gpus <= guaranteed
        })
    }

    /// Lower goes first: those below their guarantee, then those least above it.
    pub(crate) fn turn(&self, tenant: &str) -> (bool, Gpus) {
        self.0.get(tenant).map_or((true, Gpus::ZERO), |account| {
            let guaranteed = Gpus::cards(account.spec.gpus.guaranteed_in_all());
            (account.gpus >= guaranteed, account.gpus.saturating_sub(guaranteed))
        })
    }

    pub(crate) fn held(&self) -> BTreeMap<&'a str, Gpus> {
        self.0.iter().map(|(name, account)| (*name, account.gpus)).collect()
    }

    fn enforcing(&self, tenant: &str, wall: Wall) -> impl Iterator<Item = (&'a str, &Account<'a>)> {
        let accounts = self.lineage(tenant).iter().filter_map(|name| Some((*name, self.0.get(name)?)));
        accounts.filter(move |(_, account)| account.spec.rules.enforces(wall))
    }
}

/// A deleted parent goes on limiting its children together. Each has kept a limit no higher than the
/// parent's was, so the highest of theirs stands in for it.
fn widen(parent: &mut TenantSpec, child: &TenantSpec) {
    fn higher<T: Ord + Copy>(own: &mut Option<T>, other: Option<T>) {
        *own = own.zip(other).map(|(own, other)| own.max(other));
    }
    higher(&mut parent.gpus.limit, child.gpus.limit);
    higher(&mut parent.gpus.max_per_node, child.gpus.max_per_node);
    higher(&mut parent.rules.quota.cpu, child.rules.quota.cpu);
    higher(&mut parent.rules.quota.memory, child.rules.quota.memory);
    for (pool, budget) in &mut parent.gpus.pools {
        higher(&mut budget.limit, child.gpus.pools.get(pool).and_then(|budget| budget.limit));
    }
}

pub(crate) fn amount<K, T>(amounts: &BTreeMap<K, T>, key: &str) -> T
where
    K: std::borrow::Borrow<str> + Ord,
    T: Copy + Default,
{
    amounts.get(key).copied().unwrap_or_default()
}
