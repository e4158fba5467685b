//! No namespace has two owners, and no tenant owns one of the system's.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::virtual_cluster::is_host_namespace;
use sublet_api::{Holder, PodSecurity, TenantSpec, Wall};

use super::{Faults, Tree, Trial, hosted, shares};
use crate::Fault;

impl<'a> Trial<'a> {
    pub(super) fn listed(&self, name: &str) -> Vec<String> {
        self.written(name, "namespaces").map(|spec| spec.namespaces_of(name)).unwrap_or_default()
    }

    /// Those that it lists. At fault it gets no new ones, and still lets go of the others.
    fn claimed(&self, name: &str) -> Vec<String> {
        let mut listed = self.listed(name);
        if !self.is_hopeful(name) {
            listed.retain(|namespace| self.holds(name, namespace));
        }
        listed
    }

    pub(super) fn holds(&self, name: &str, namespace: &str) -> bool {
        self.last_good(name).is_some_and(|good| good.namespaces_of(name).iter().any(|held| held == namespace))
    }

    /// Whether a tenant may have a namespace that `owner` is not there to give: on the admin's word, or as the same team.
    pub(super) fn may_inherit(&self, name: &'a str, namespace: &str, owner: &str) -> bool {
        let has_members = |holder: &&Holder| holder.team != Holder::team([]);
        self.chosen(name).is_some_and(|spec| spec.takes_over_from.iter().any(|other| other == owner))
            || self.cluster.holder(namespace).filter(has_members).is_some_and(|holder| self.is_team_of(name, holder))
    }
}

pub(super) fn faults<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let mut claims: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (name, _) in trial.by_age() {
        for namespace in trial.claimed(name) {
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

fn fault<'a>(trial: &Trial<'a>, namespace: &str, claimants: &[&str], name: &'a str) -> Option<Fault> {
    let label = trial.cluster.labelled.get(namespace).map(String::as_str);
    // Whoever holds it keeps it. The label stands in for a status that a restore has lost.
    let owner = *claimants.iter().min_by_key(|name| (!trial.holds(name, namespace), label != Some(name)))?;
    if trial.cluster.environment.reserves(namespace) {
        return Some(Fault::NamespaceReserved(namespace.into()));
    }
    if owner != name {
        return Some(Fault::NamespaceTaken { namespace: namespace.into(), owner: owner.into() });
    }
    // A tenant that exists hands over what it no longer lists. One that is deleted cannot consent.
    let absent = label.filter(|label| !trial.holds(name, namespace) && trial.chosen(label).is_none())?;
    if trial.tenants.contains_key(absent) {
        let lists_it = trial.listed(absent).iter().any(|listed| listed == namespace);
        return lists_it.then(|| Fault::NamespaceTaken { namespace: namespace.into(), owner: absent.into() });
    }
    let is_refused = !trial.may_inherit(name, namespace, absent);
    is_refused.then(|| Fault::NamespaceOrphaned { namespace: namespace.into(), owner: absent.into() })
}

/// Whether a namespace was refused in favour of a tenant that has not got it after all.
pub(super) fn is_void(fault: &Fault, tree: &Tree) -> bool {
    matches!(fault, Fault::NamespaceTaken { namespace, owner } if !tree.open_namespaces(owner).any(|it| it == namespace))
}

/// Who gets which namespace, once the faults are known.
pub(super) struct Allotment<'a> {
    claimed: BTreeSet<String>,
    listed: BTreeSet<String>,
    /// By the tenant that their label names.
    labelled: BTreeMap<&'a str, Vec<&'a String>>,
    virtual_clusters: hosted::Owners<'a>,
}

impl<'a> Allotment<'a> {
    pub(super) fn new(trial: &Trial<'a>) -> Self {
        let mut labelled = BTreeMap::<_, Vec<_>>::new();
        for (namespace, tenant) in &trial.cluster.labelled {
            if !is_host_namespace(namespace) && !trial.cluster.terminating.contains(namespace) {
                labelled.entry(tenant.as_str()).or_default().push(namespace);
            }
        }
        Self {
            claimed: trial.tenants.keys().flat_map(|name| trial.claimed(name)).collect(),
            listed: trial.tenants.keys().flat_map(|name| trial.listed(name)).collect(),
            labelled,
            virtual_clusters: hosted::Owners::new(trial),
        }
    }

    /// Fills in a tenant's namespaces and its virtual cluster. Returns a phrase if it has lost the latter.
    pub(super) fn assign(&self, trial: &Trial<'a>, name: &'a str, spec: &mut TenantSpec) -> Option<String> {
        let mut namespaces = BTreeSet::from_iter(trial.claimed(name));
        let share = spec.within_share(name);
        let mut closed = BTreeSet::new();
        for &namespace in self.labelled.get(name).into_iter().flatten().filter(|it| !self.claimed.contains(**it)) {
            // A hub could otherwise free a namespace of its walls, and keep the pods in it.
            let is_a_hubs = share.is_some() && trial.cluster.shared.contains_key(namespace);
            if is_a_hubs || !trial.is_hopeful(name) || self.listed.contains(namespace) {
                closed.insert(namespace.clone());
            }
        }
        namespaces.extend(closed.iter().cloned());
        namespaces.retain(|namespace| {
            !is_host_namespace(namespace)
                && share.is_none_or(|share| shares::objection(trial, name, share, namespace).is_none())
        });
        closed.retain(|namespace| namespaces.contains(namespace));
        spec.derived.closed_namespaces = closed;

        let loss = self.virtual_clusters.assign(name, spec);
        let hosted = self.virtual_clusters.namespaces(name, spec, trial.last_good(name), trial.cluster);
        spec.namespaces = Some(namespaces.into_iter().chain(hosted).collect());
        loss
    }
}

/// Fills in what follows from its namespaces' past. The spec has to be complete otherwise.
pub(super) fn recall(trial: &Trial, name: &str, spec: &mut TenantSpec) {
    let asks_for_a_level = spec.rules.pod_security.is_some() && !spec.derived.inherited.contains("podSecurity");
    let (mut restricted, mut former) = (BTreeSet::new(), BTreeSet::new());
    for namespace in spec.namespaces.iter().flatten() {
        let was_restricted = trial.cluster.own_walls(namespace).pod_security == PodSecurity::Restricted;
        if was_restricted && !asks_for_a_level && spec.rules.enforces(Wall::PodSecurity) {
            restricted.insert(namespace.clone());
        }
        if let Some(holder) = trial.cluster.holder(namespace).filter(|_| !spec.clusters.is_empty()) {
            former.extend(holder.former.iter().chain([&holder.tenant]).filter(|other| *other != name).cloned());
        }
    }
    spec.derived.restricted_namespaces = restricted;
    spec.derived.former_holders = former;
}
