//! A hub's tenants on a member. The hub writes their specs, and its share belongs to the member's owner, so they get
//! nothing that was there before them, and a lowered share cuts them back where another parent would be refused.

use std::collections::BTreeMap;

use sublet_api::{GpuBudget, Pools, TenantSpec, names};

use super::{Faults, Trial};
use crate::Fault;

pub(super) fn faults<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let fault = |name: &'a str, spec: &TenantSpec| {
        let share = spec.within_share(name)?;
        if !is_in_share(trial, name, share) {
            return Some(Fault::OutsideShare(share.into()));
        }
        let mut own = trial.tenants.values().filter(|tenant| tenant.spec.share.is_none());
        if trial.last_good(name).is_none() && own.any(|tenant| tenant.spec.parent.as_deref() == Some(name)) {
            return Some(Fault::NameAwaited);
        }
        // What a deleted tenant of this name has left would become this one's.
        let left = trial.cluster.labelled.iter().filter(|(_, holder)| *holder == name).map(|(left, _)| left.clone());
        let mut all = spec.namespaces_of(name).into_iter().chain(left);
        all.find_map(|namespace| objection(trial, name, share, &namespace))
    };
    trial.hopeful().filter_map(|(name, tenant)| Some((name, fault(name, &tenant.spec)?))).collect()
}

fn is_in_share<'a>(trial: &Trial<'a>, name: &'a str, share: &str) -> bool {
    let has_it = |name: &&str| trial.chosen(name).is_some_and(|spec| spec.share.as_deref() == Some(share));
    trial.lineage(name).into_iter().take_while(has_it).any(|name| name == share)
}

/// A hub's tenant may have a namespace that does not exist yet, or one that was made for it or has been handed to it.
pub(super) fn objection<'a>(trial: &Trial<'a>, name: &'a str, share: &str, namespace: &str) -> Option<Fault> {
    let cluster = trial.cluster;
    let Some(owner) = cluster.labelled.get(namespace) else {
        let is_in_it = |account: &String| account.split('/').next() == Some(namespace);
        let is_awaited = cluster.environment.settings.exemptions.iter().any(|exemption| {
            exemption.namespaces.iter().any(|it| it == namespace) || exemption.service_accounts.iter().any(is_in_it)
        });
        return (is_awaited || cluster.unlabelled.contains(namespace))
            .then(|| Fault::NamespaceNotShared(namespace.into()));
    };
    if cluster.shared.get(namespace).is_none_or(|its| its != share) {
        return Some(Fault::NamespaceNotShared(namespace.into()));
    }
    if trial.holds(name, namespace) {
        return None;
    }
    let made_for = cluster.records.get(namespace).and_then(|record| record.hub.as_deref());
    if made_for.is_some() && made_for != trial.hub_of(share) {
        return Some(Fault::NamespaceOfEarlierHub(namespace.into()));
    }
    let is_anothers = owner != name && !trial.may_inherit(name, namespace, owner);
    is_anothers.then(|| Fault::NamespaceLeft { namespace: namespace.into(), owner: owner.clone() })
}

/// What is left of each parent's guarantee in each pool.
#[derive(Default)]
pub(super) struct Guarantees(BTreeMap<(String, String), u32>);

impl Guarantees {
    /// Returns a phrase for each cut. The oldest tenant has to come first.
    pub(super) fn confine<'a>(
        &mut self,
        trial: &Trial<'a>,
        name: &'a str,
        spec: &mut TenantSpec,
        parent: Option<(&str, &TenantSpec)>,
    ) -> Vec<String> {
        let Some(share) = spec.share.clone() else { return Vec::new() };
        if share == name {
            close_other_pools(&mut spec.gpus, &trial.cluster.environment.pools);
            return Vec::new();
        }
        let Some((parent, above)) = parent.filter(|_| is_in_share(trial, name, &share)) else {
            (spec.gpus, spec.members) = (GpuBudget { limit: Some(0), ..GpuBudget::default() }, Vec::new());
            return Vec::new();
        };
        let named = spec.gpus.pools.iter_mut().map(|(pool, budget)| (pool.as_str(), &mut budget.guaranteed));
        let mut cuts = Vec::new();
        for (pool, asked) in [(names::DEFAULT_POOL, &mut spec.gpus.guaranteed)].into_iter().chain(named) {
            let left = self.0.entry((parent.into(), pool.into())).or_insert(above.gpus.guaranteed_in(pool));
            if *asked > *left {
                cuts.push(format!("its guarantee in pool {pool} is {left}, not {asked}"));
                *asked = *left;
            }
            *left -= *asked;
        }
        cuts
    }
}

fn close_other_pools(gpus: &mut GpuBudget, pools: &Pools) {
    for pool in pools.names() {
        if !gpus.shares(pool) {
            gpus.pools.entry(pool.into()).or_default().limit = Some(0);
        }
    }
}
