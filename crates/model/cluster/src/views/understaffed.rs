//! The Jobs that have fewer pods than they want.

use std::collections::{BTreeSet, HashMap};

use sublet_api::Mode;

use crate::objects::PodState;
use crate::snapshot::Snapshot;

/// Returns the namespace and the name of each. It looks only at the tenants whose pods can be evicted.
pub fn understaffed_jobs(snapshot: &Snapshot) -> Vec<(&str, &str)> {
    let enforced = snapshot.tenants.values().filter(|tenant| tenant.rules.mode != Some(Mode::Audit));
    let namespaces: BTreeSet<_> = enforced.flat_map(|tenant| tenant.namespaces.iter().flatten()).collect();
    let mut counts = HashMap::<&str, u64>::new();
    for pod in snapshot.pods.iter().filter(|pod| !matches!(pod.state, PodState::Succeeded(_))) {
        if let Some(owner) = &pod.owner {
            *counts.entry(&owner.uid).or_default() += 1;
        }
    }
    let mut found = Vec::new();
    for job in snapshot.listers.jobs.iter().filter(|job| job.value.makes_pods && namespaces.contains(&job.namespace)) {
        if counts.get(job.value.uid.as_str()).copied().unwrap_or(0) < job.value.wanted {
            found.push((job.namespace.as_str(), job.name.as_str()));
        }
    }
    found
}
