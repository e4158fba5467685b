//! A rename is a new Tenant that takes over from an old one. For a while both exist, and the old one must not hold on
//! to what the new one needs.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::{GpuBudget, Holder};

use super::Trial;
use super::hosted::Owners;

/// A tenant, and one that it takes over from.
pub(super) struct Succession<'a> {
    pub(super) heir: &'a str,
    pub(super) from: &'a str,
    /// The other has given all up, and the heir has the same members or the admin's express word.
    pub(super) is_trusted: bool,
}

/// The oldest heir comes first.
pub(super) fn successions<'a>(trial: &Trial<'a>) -> Vec<Succession<'a>> {
    let mut found = Vec::new();
    for (heir, spec) in trial.by_age().into_iter().filter(|(name, _)| trial.is_hopeful(name)) {
        for from in &spec.takes_over_from {
            // Two that name each other would take turns for ever.
            let other = trial.tenants.get(from.as_str());
            if !other.is_some_and(|other| other.spec.takes_over_from.iter().any(|name| name == heir))
                || !trial.listed(heir).is_empty()
            {
                found.push(Succession { heir, from, is_trusted: trial.listed(from).is_empty() });
            }
        }
        for holder in spec.namespaces_of(heir).iter().filter_map(|namespace| trial.cluster.holder(namespace)) {
            if holder.tenant != heir {
                let is_trusted = trial.is_team_of(heir, holder) && has_let_go(trial, holder);
                found.push(Succession { heir, from: &holder.tenant, is_trusted });
            } else if let Some(from) = holder.former.last() {
                // The record now describes the heir, so it no longer tells whether the two had the same members.
                found.push(Succession { heir, from, is_trusted: false });
            }
        }
    }
    // A hub writes its tenants' specs, and has no say over the member's own.
    let share = |name| trial.tenants.get(name).map(|tenant| &tenant.spec.share);
    found.retain(|it| it.heir != it.from && share(it.from).is_none_or(|its| Some(its) == share(it.heir)));
    found
}

/// Whether a namespace's last tenant is deleted or lists none, or has been given to another team in other namespaces.
fn has_let_go<'a>(trial: &Trial<'a>, holder: &'a Holder) -> bool {
    let listed = trial.listed(&holder.tenant);
    let was_the_teams = |other: &Holder| other.tenant == holder.tenant && other.team == holder.team;
    listed.is_empty()
        || !trial.is_team_of(&holder.tenant, holder)
            && !listed.iter().filter_map(|namespace| trial.cluster.holder(namespace)).any(was_the_teams)
}

/// The sub-tenants whose guarantee has gone to an heir, each with that heir. They have nothing left that could use it.
pub(super) fn succeeded<'a>(trial: &Trial<'a>) -> BTreeMap<&'a str, &'a str> {
    let (mut succeeded, mut successions) = (BTreeMap::new(), successions(trial));
    successions.retain(|it| trial.listed(it.from).is_empty());
    if successions.is_empty() {
        return succeeded;
    }
    let parents: BTreeSet<_> = trial.by_age().into_iter().filter_map(|(_, spec)| spec.parent.as_deref()).collect();
    let virtual_clusters = Owners::new(trial);
    for Succession { heir, from, .. } in successions {
        let Some(old) = trial.chosen(from) else { continue };
        let keeps_a_virtual_cluster = old.has_virtual_cluster() && !virtual_clusters.has_handed_over(from);
        // A hub's tenant keeps the namespaces that it no longer lists, and their work.
        let mut labelled = trial.cluster.labelled.iter().filter(|(_, holder)| *holder == from);
        let keeps_work = old.share.is_some() && labelled.any(|(namespace, _)| !trial.listed(heir).contains(namespace));
        if old.parent.is_some() && !parents.contains(from) && !keeps_a_virtual_cluster && !keeps_work {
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
