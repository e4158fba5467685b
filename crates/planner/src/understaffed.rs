//! The Jobs that have fewer pods than they want.

use std::collections::{BTreeSet, HashMap};

use sublet_api::Mode;

use crate::{Snapshot, State};

/// The namespace and name of each, in the tenants whose pods can be evicted.
pub fn understaffed_jobs<'a>(snapshot: &Snapshot<'a>) -> Vec<&'a (String, String)> {
    let enforced = snapshot.tenants.values().filter(|tenant| tenant.rules.mode != Some(Mode::Audit));
    let namespaces: BTreeSet<_> = enforced.flat_map(|tenant| tenant.namespaces.iter().flatten()).collect();
    let mut pods = HashMap::<&str, u64>::new();
    for pod in snapshot.pods.iter().filter(|pod| !matches!(pod.state, State::Succeeded(_))) {
        pod.owner.iter().for_each(|owner| *pods.entry(&owner.uid).or_default() += 1);
    }
    let active = snapshot.surroundings.jobs.iter().filter(|(key, job)| job.makes_pods && namespaces.contains(&key.0));
    active.filter(|(_, job)| pods.get(&*job.uid).copied().unwrap_or(0) < job.wanted).map(|(key, _)| key).collect()
}
