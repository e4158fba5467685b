//! Whose each virtual cluster is, and its host namespaces. Their labels are the record: one stays with its virtual
//! cluster for as long as it exists, whatever the syncer asks for, so no lost request can take the walls from around a
//! tenant's data. A virtual cluster keeps the name that it was made under, since those of its namespaces hold it.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::virtual_cluster::{control_plane, host_namespace, is_host_namespace};
use sublet_api::{Holder, TenantMember, TenantSpec};

use super::successions::{Succession, successions};
use super::{Faults, Trial};
use crate::{Cluster, Fault};

/// A tenant that is to take one over waits for it, or it would make one of its own.
pub(super) fn faults<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let mut faults = Faults::new();
    for (name, tenant) in trial.hopeful().filter(|(_, tenant)| tenant.spec.has_virtual_cluster()) {
        let is_in_use = |other: &&String| {
            *other != name
                && trial.last_good(other).is_some_and(TenantSpec::has_virtual_cluster)
                && !trial.listed(other).is_empty()
        };
        if !trial.last_good(name).is_some_and(TenantSpec::has_virtual_cluster)
            && let Some(other) = tenant.spec.takes_over_from.iter().find(is_in_use)
        {
            faults.insert(name, Fault::VirtualClusterTaken(other.clone()));
        }
        if !trial.last_good(name).is_some_and(TenantSpec::has_virtual_cluster)
            && let Some(other) = likely_predecessor(trial, name, &tenant.spec)
        {
            faults.insert(name, Fault::VirtualClusterLeft(other.into()));
        }
    }
    faults
}

/// A rename that also changes some members would otherwise start an empty virtual cluster, and strand the old one.
fn likely_predecessor<'a>(trial: &Trial<'a>, name: &'a str, spec: &TenantSpec) -> Option<&'a str> {
    let has_a_virtual_cluster = |tenant: &str| {
        trial.cluster.labelled.iter().any(|(namespace, holder)| holder == tenant && is_host_namespace(namespace))
    };
    let is_likely = |holder: &&Holder| {
        let mut own = spec.members.iter().filter_map(TenantMember::subject);
        holder.tenant != name
            && !spec.takes_over_from.contains(&holder.tenant)
            && trial.listed(&holder.tenant).is_empty()
            && own.any(|member| holder.members.contains(&Holder::mark(member)))
            && !trial.is_team_of(name, holder)
            && has_a_virtual_cluster(&holder.tenant)
    };
    let mut holders = spec.namespaces_of(name).into_iter().filter_map(|namespace| trial.cluster.holder(&namespace));
    holders.find(is_likely).map(|holder| holder.tenant.as_str())
}

#[derive(Default)]
pub(super) struct Owners<'a> {
    /// The name of each tenant's virtual cluster. A deleted tenant keeps its own.
    names: BTreeMap<&'a str, String>,
    /// The tenants that have handed theirs over, each with the heir.
    heirs: BTreeMap<&'a str, &'a str>,
    /// By virtual cluster.
    namespaces: BTreeMap<&'a str, Vec<&'a String>>,
}

impl<'a> Owners<'a> {
    pub(super) fn new(trial: &Trial<'a>) -> Self {
        let (mut this, cluster) = (Self::default(), trial.cluster);
        let mut owners = BTreeMap::new();
        for (namespace, label) in cluster.labelled.iter().filter(|(namespace, _)| is_host_namespace(namespace)) {
            let holder = cluster.holder(namespace);
            let name = holder.map_or(label, |holder| holder.virtual_cluster.as_ref().unwrap_or(&holder.tenant));
            this.namespaces.entry(name).or_default().push(namespace);
            owners.entry(name.as_str()).or_insert(label.as_str());
        }
        // A tenant's status is written before the labels, so it knows better while only some of them have changed.
        for &tenant in trial.tenants.keys() {
            let Some(good) = trial.last_good(tenant).filter(|good| good.has_virtual_cluster()) else { continue };
            let name = good.virtual_cluster_of(tenant);
            let has_left = |owner: &&str| {
                let has_another = |good: &TenantSpec| good.virtual_cluster_of(owner) != name;
                !trial.tenants.contains_key(owner) || trial.last_good(owner).is_some_and(has_another)
            };
            let is_unclaimed = owners.get(name).is_none_or(|owner| name != tenant && has_left(owner));
            if is_unclaimed || this.is_partly_labelled(name, tenant, cluster) {
                owners.insert(name, tenant);
            }
        }
        this.names.extend(owners.into_iter().map(|(name, owner)| (owner, name.to_owned())));

        for Succession { heir, from, is_trusted } in successions(trial) {
            if !trial.chosen(heir).is_some_and(TenantSpec::has_virtual_cluster) {
                continue;
            }
            let its_last = trial.last_good(heir).and_then(|good| good.derived.virtual_cluster.as_ref());
            let has_begun = its_last.is_some() && its_last == this.names.get(from);
            if (is_trusted || has_begun)
                && !this.names.contains_key(heir)
                && let Some(name) = this.names.remove(from)
            {
                this.names.insert(heir, name);
                if trial.listed(from).is_empty() {
                    this.heirs.insert(from, heir);
                }
            }
            let holders = this.names.get(heir).map(|name| this.holders(name, cluster)).unwrap_or_default();
            let came_from_it = holders.iter().any(|holder| holder.former.iter().any(|name| name == from));
            if came_from_it && !this.names.contains_key(from) && trial.listed(from).is_empty() {
                this.heirs.insert(from, heir);
            }
        }
        for (tenant, spec) in trial.by_age() {
            if spec.has_virtual_cluster() && !this.names.contains_key(tenant) && !this.heirs.contains_key(tenant) {
                let name = this.free_name(tenant, trial);
                this.names.insert(tenant, name);
            }
        }
        this
    }

    pub(super) fn has_handed_over(&self, tenant: &str) -> bool {
        self.heirs.contains_key(tenant)
    }

    fn holders<'c>(&self, name: &str, cluster: &'c Cluster) -> Vec<&'c Holder> {
        self.namespaces.get(name).into_iter().flatten().filter_map(|namespace| cluster.holder(namespace)).collect()
    }

    /// Whether a namespace of a virtual cluster has gone to this tenant from one that others are still labelled with.
    fn is_partly_labelled(&self, name: &str, tenant: &str, cluster: &Cluster) -> bool {
        let all = self.holders(name, cluster);
        all.iter()
            .filter(|new| new.tenant == tenant)
            .any(|new| all.iter().any(|old| new.former.last() == Some(&old.tenant)))
    }

    /// The tenant's own, unless a renamed tenant's virtual cluster still has that.
    fn free_name(&self, tenant: &str, trial: &Trial) -> String {
        let is_taken = |name: &str| {
            self.names.values().any(|taken| taken == name) || name != tenant && trial.tenants.contains_key(name)
        };
        let (mut name, mut number) = (tenant.to_owned(), 1);
        while is_taken(&name) {
            number += 1;
            name = format!("{tenant}-{number}");
        }
        name
    }

    /// Returns a phrase if the tenant has handed its virtual cluster over.
    pub(super) fn assign(&self, tenant: &str, spec: &mut TenantSpec) -> Option<String> {
        spec.derived.virtual_cluster = self.names.get(tenant).filter(|name| *name != tenant).cloned();
        let heir = self.heirs.get(tenant).filter(|_| spec.has_virtual_cluster())?;
        spec.isolation = None;
        Some(format!("it has no virtual cluster, since tenant {heir} has taken over from it"))
    }

    pub(super) fn namespaces(
        &self,
        tenant: &str,
        spec: &TenantSpec,
        last_good: Option<&TenantSpec>,
        cluster: &Cluster,
    ) -> BTreeSet<String> {
        let Some(name) = self.names.get(tenant) else { return BTreeSet::new() };
        let mut held: BTreeSet<_> =
            self.namespaces.get(name.as_str()).into_iter().flatten().map(|&it| it.clone()).collect();

        let report = cluster.reports.get(&control_plane(name)).filter(|_| spec.has_virtual_cluster());
        let asked = report.into_iter().flat_map(|it| &it.namespaces).take(1000).map(|it| host_namespace(name, it));
        // None is ever adopted: whoever made it would keep their rights in it.
        let mut new: Vec<_> =
            asked.filter(|name| !cluster.labelled.contains_key(name) && !cluster.unlabelled.contains(name)).collect();
        // One that was granted a moment ago may be on its way already.
        new.sort_by_key(|name| !last_good.is_some_and(|good| good.namespaces.iter().flatten().any(|old| old == name)));
        let room = spec.virtual_cluster.namespace_cap().saturating_sub(held.len());
        held.extend(new.into_iter().take(room));
        held.retain(|name| !cluster.terminating.contains(name));
        held
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_api::Tenant;
    use sublet_api::virtual_cluster::Report;

    use super::*;
    use crate::Tree;

    #[test]
    fn what_exists_stays_and_counts_against_the_cap() {
        let host = |namespace| host_namespace("alpha", namespace);
        let namespaces = ["given", "going", "squatted", "b", "a"].map(String::from).into();
        let cluster = Cluster {
            labelled: [("kept", "alpha"), ("going", "alpha"), ("given", "beta")]
                .map(|(n, t)| (host(n), t.into()))
                .into(),
            terminating: [host("going")].into(),
            unlabelled: [host("squatted")].into(),
            reports: [("vc-alpha".into(), Report { namespaces, ..Report::default() })].into(),
            ..Cluster::default()
        };
        let held = |spec| {
            let tree = Tree::resolve([&Tenant::new("alpha", serde_json::from_value(spec).unwrap())], &cluster);
            BTreeSet::from_iter(tree.namespaces("alpha").to_vec())
        };
        let capped = json!({"namespaces": [], "isolation": "virtualCluster", "virtualCluster": {"maxNamespaces": 3}});
        assert_eq!(held(capped), [host("kept"), host("b")].into());
        assert_eq!(held(json!({"namespaces": []})), [host("kept")].into());
    }
}
