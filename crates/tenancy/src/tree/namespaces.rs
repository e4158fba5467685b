//! No namespace has two owners, and no tenant owns one of the system's.

use std::collections::BTreeMap;

use super::{Faults, Tree, Trial};
use crate::Fault;

pub(super) fn faults<'a>(trial: &Trial<'a, '_>) -> Faults<'a> {
    let mut claims: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, spec) in trial.by_age() {
        for namespace in spec.namespaces_of(name) {
            claims.entry(namespace).or_default().push(name);
        }
    }
    let mut faults = Faults::new();
    for (namespace, claimants) in claims {
        for &name in claimants.iter().filter(|name| trial.is_hopeful(name)) {
            if let Some(fault) = fault(trial, &namespace, &claimants, name) {
                faults.entry(name).or_insert(fault);
            }
        }
    }
    faults
}

fn fault(trial: &Trial, namespace: &str, claimants: &[&str], name: &str) -> Option<Fault> {
    let label = trial.cluster.labelled.get(namespace).map(String::as_str);
    let holds =
        |name: &str| trial.last_good(name).is_some_and(|good| good.namespaces_of(name).iter().any(|n| n == namespace));
    // Whoever holds it keeps it. The label stands in for a status that a restore has lost.
    let owner = *claimants.iter().min_by_key(|name| (!holds(name), label != Some(name)))?;
    // A tenant that exists hands over what it no longer lists; one that is deleted cannot consent.
    let absent = label.filter(|label| !holds(name) && trial.chosen(label).is_none());

    let namespace = namespace.to_owned();
    if trial.cluster.environment.reserves(&namespace) {
        Some(Fault::NamespaceReserved(namespace))
    } else if owner != name {
        Some(Fault::NamespaceTaken { namespace, owner: owner.into() })
    } else if trial.tenants.contains_key(absent?) {
        Some(Fault::NamespaceTaken { namespace, owner: absent?.into() })
    } else {
        Some(Fault::NamespaceOrphaned { namespace, owner: absent?.into(), claimant: name.into() })
    }
}

/// Whether a namespace was refused in favour of a tenant that has not got it after all.
pub(super) fn is_void(fault: &Fault, tree: &Tree) -> bool {
    matches!(fault, Fault::NamespaceTaken { namespace, owner } if !tree.namespaces(owner).contains(namespace))
}
