//! A rename is a new Tenant that takes over from an old one. For a while both exist, and the old one must not hold on
//! to what the new one needs.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::GpuBudget;

use super::Trial;
use super::hosted::Owners;
use super::successions::{Succession, successions};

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
