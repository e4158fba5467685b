//! A rename is a new Tenant that takes over from an old one. For a while both exist, and the old one must not hold on
//! to what the new one needs.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::GpuBudget;

use super::Trial;
use super::hosted::Owners;

/// A tenant, and one that it takes over from.
pub(super) struct Succession<'a> {
    pub(super) heir: &'a str,
    pub(super) from: &'a str,
    /// The heir has the same members, or the admin's express word.
    pub(super) is_trusted: bool,
}

/// Only where the other tenant is deleted, or lists no namespace. The oldest heir comes first.
pub(super) fn successions<'a>(trial: &Trial<'a>) -> Vec<Succession<'a>> {
    let mut found = Vec::new();
    for (heir, spec) in trial.by_age().into_iter().filter(|(name, _)| trial.is_hopeful(name)) {
        for from in &spec.takes_over_from {
            // Two that name each other would take turns for ever.
            let other = trial.tenants.get(from.as_str());
            if !other.is_some_and(|other| other.spec.takes_over_from.iter().any(|name| name == heir))
                || !trial.listed(heir).is_empty()
            {
                found.push(Succession { heir, from, is_trusted: true });
            }
        }
        for holder in spec.namespaces_of(heir).iter().filter_map(|namespace| trial.cluster.holder(namespace)) {
            if holder.tenant != heir {
                found.push(Succession { heir, from: &holder.tenant, is_trusted: trial.is_team_of(heir, holder) });
            } else if let Some(from) = holder.former.last() {
                // The record now describes the heir, so it no longer tells whether the two had the same members.
                found.push(Succession { heir, from, is_trusted: false });
            }
        }
    }
    // A hub writes its tenants' specs, and has no say over the member's own.
    let share = |name| trial.tenants.get(name).map(|tenant| &tenant.spec.share);
    found.retain(|it| {
        it.heir != it.from
            && trial.listed(it.from).is_empty()
            && share(it.from).is_none_or(|its| Some(its) == share(it.heir))
    });
    found
}

/// The sub-tenants whose guarantee has gone to an heir, each with that heir. They have nothing left that could use it.
pub(super) fn succeeded<'a>(trial: &Trial<'a>) -> BTreeMap<&'a str, &'a str> {
    let (mut succeeded, successions) = (BTreeMap::new(), successions(trial));
    if successions.is_empty() {
        return succeeded;
    }
    let parents: BTreeSet<_> = trial.by_age().into_iter().filter_map(|(_, spec)| spec.parent.as_deref()).collect();
    let virtual_clusters = Owners::new(trial);
    for Succession { heir, from, .. } in successions {
        let Some(old) = trial.chosen(from) else { continue };
        let keeps_a_virtual_cluster = old.has_virtual_cluster() && !virtual_clusters.has_handed_over(from);
        if old.parent.is_some() && !parents.contains(from) && !keeps_a_virtual_cluster {
            succeeded.insert(from, heir);
        }
    }
    succeeded
}

/// Returns a phrase if there was a guarantee.
pub(super) fn give_up_guarantee(gpus: &mut GpuBudget, heir: &str) -> Option<String> {
    let had_one = gpus.guaranteed_in_all() > 0;
    gpus.guaranteed = 0;
    for pool in gpus.pools.values_mut() {
        pool.guaranteed = 0;
    }
    had_one.then(|| format!("it has no guarantee, since tenant {heir} has taken over from it"))
}
