//! The difference between what should exist and what does. Pure.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sublet_api::virtual_cluster;
use sublet_tenancy::{Id, Stage};

use crate::desired::Desired;
use crate::live::{Fingerprint, fingerprint};
use crate::snapshot::Snapshot;

/// The name under which changes that are no tenant's are listed.
pub(crate) const SHARED: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Apply(Fingerprint),
    Prune,
    /// Takes our labels off a namespace that no Tenant lists any more.
    Release,
}

impl Action {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Apply(_) => "apply",
            Self::Prune => "prune",
            Self::Release => "release",
        }
    }
}

/// By tenant, each in the order in which it is to be done.
pub(crate) fn changes<'a>(desired: &'a Desired, snapshot: &'a Snapshot) -> BTreeMap<&'a str, Vec<(&'a Id, Action)>> {
    let mut changes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let of_tenants = desired.tenants.iter().flat_map(|(tenant, rendered)| {
        rendered.fingerprints.iter().map(move |(id, fingerprint)| (tenant.as_str(), id, *fingerprint))
    });
    let shared = desired.pool_roles.iter().map(|role| (SHARED, &role.id, fingerprint(role, None)));
    let mut wanted = HashSet::new();
    for (tenant, id, fingerprint) in of_tenants.chain(shared) {
        wanted.insert(id);
        if snapshot.objects.get(id).is_none_or(|live| live.fingerprint != fingerprint) {
            changes.entry(tenant).or_default().push((id, Action::Apply(fingerprint)));
        }
    }

    let listed: BTreeSet<_> = snapshot.tenants.iter().flat_map(|(name, t)| t.spec.namespaces_of(name)).collect();
    let mut unwanted: Vec<_> = snapshot.objects.iter().filter(|(id, _)| !wanted.contains(id)).collect();
    // Access goes first, and the namespace last.
    unwanted.sort_by_key(|(id, _)| std::cmp::Reverse(id.stage()));
    for (id, live) in unwanted {
        let namespace = id.home();
        let holder = snapshot.cluster.labelled.get(namespace).filter(|holder| desired.tenants.contains_key(*holder));
        // Walls stand where the Tenant is gone, and while the namespace is on its way to another.
        let walls_go = holder
            .is_some_and(|holder| desired.tree.namespaces(holder).contains(namespace) || !listed.contains(namespace));
        // A virtual cluster's namespace is dropped only once it is being deleted, which clears it.
        if virtual_cluster::is_host_namespace(namespace) && snapshot.cluster.terminating.contains(namespace) {
            continue;
        }
        let is_ours = ["", virtual_cluster::NAMESPACE].contains(&namespace.as_str())
            || snapshot.cluster.labelled.contains_key(namespace);
        let action = match id.stage() {
            Stage::Access if is_ours => Action::Prune,
            Stage::Copy
                if holder.is_some_and(|holder| has_lost_an_ancestor(desired, holder, namespace))
                    && live
                        .copied_from
                        .as_ref()
                        .is_some_and(|source| is_left_behind(id, source, desired, snapshot)) =>
            {
                continue;
            }
            Stage::Wall | Stage::Copy if walls_go => Action::Prune,
            Stage::Namespace if walls_go => Action::Release,
            _ => continue,
        };
        let tenant = holder.or(live.tenant.as_ref()).map_or(SHARED, String::as_str);
        changes.entry(tenant).or_default().push((id, action));
    }
    // Walls that were rendered with defaults could cut a tenant off, or let it out.
    if desired.environment.settings.unknown().is_some() {
        changes.values_mut().for_each(|changes| changes.retain(|(id, _)| id.stage() == Stage::Access));
    }
    changes
}

/// Whether a copy's source is still marked, in a namespace whose Tenant is gone.
fn is_left_behind(copy: &Id, namespace: &String, desired: &Desired, snapshot: &Snapshot) -> bool {
    let mut sources = snapshot.cluster.sources.get(namespace).into_iter().flatten();
    sources.any(|source| source.kind == copy.kind && source.name == copy.name)
        && snapshot.cluster.labelled.get(namespace).is_some_and(|holder| !desired.tenants.contains_key(holder))
}

/// Its copies are then part of its last good state: their sources are out of sight, not unmarked.
fn has_lost_an_ancestor(desired: &Desired, tenant: &str, namespace: &String) -> bool {
    let top = desired.tree.lineage(tenant).pop().and_then(|top| desired.tree.in_force(top));
    top.is_some_and(|top| top.parent.is_some()) && desired.tree.namespaces(tenant).contains(namespace)
}
