//! Decides which spec is in force for each tenant: the one written, or the last good one.
//!
//! All written specs are tried together, so that one apply can move a budget or a namespace between
//! tenants. Those to blame for a fault fall back to their last good spec, and the rest is tried
//! again, until nothing is wrong.

mod budget;
mod hosted;
mod inherit;
mod members;
mod namespaces;
mod narrow;
mod parents;
mod renames;
mod shares;
mod successions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::{Derived, Tenant, TenantSpec, Validate, Wall, fleet};

use crate::{Cluster, Fault};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolved {
    /// With its namespaces and all that it inherits filled in. `None` if no spec was ever good.
    pub in_force: Option<TenantSpec>,
    /// Why the written spec is not the one in force.
    pub fault: Option<Fault>,
    /// What it asks for that its parent does not have.
    pub narrowed: Vec<String>,
    /// What has gone to the tenant that has taken over from it.
    pub handed_over: Vec<String>,
    /// Ancestors in force that the written specs no longer give it.
    pub(crate) estranged: Vec<String>,
    /// For a hub's tenant: the identity of that hub.
    pub(crate) hub: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(BTreeMap<String, Resolved>);

impl Tree {
    pub fn resolve<'a>(tenants: impl IntoIterator<Item = &'a Tenant>, cluster: &'a Cluster) -> Self {
        let tenants = tenants.into_iter().filter_map(|t| Some((t.metadata.name.as_deref()?, t)));
        let mut trial = Trial { tenants: tenants.collect(), faults: BTreeMap::new(), cluster };
        let checks = [
            invalid,
            parents::cycles,
            parents::missing,
            shares::faults,
            namespaces::faults,
            hosted::faults,
            budget::faults,
        ];
        let mut pardoned = BTreeSet::new();
        loop {
            let mut faults = checks.iter().map(|check| check(&trial));
            if let Some(faults) = faults.find(|faults| !faults.is_empty()) {
                trial.faults.extend(faults);
                continue;
            }
            let tree = trial.fill_in();
            let faults = loose_walls(&trial, &tree);
            // A tenant that lost a namespace to one that then got no spec into force has another try.
            let before = trial.faults.len();
            trial.faults.retain(|name, fault| !(namespaces::is_void(fault, &tree) && pardoned.insert(*name)));
            if faults.is_empty() && trial.faults.len() == before {
                return tree;
            }
            trial.faults.extend(faults);
        }
    }

    pub fn get(&self, tenant: &str) -> Option<&Resolved> {
        self.0.get(tenant)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Resolved)> {
        self.0.iter().map(|(name, resolved)| (name.as_str(), resolved))
    }

    pub fn in_force(&self, tenant: &str) -> Option<&TenantSpec> {
        self.get(tenant)?.in_force.as_ref()
    }

    /// The tenant itself, then its ancestors.
    pub fn lineage<'a>(&'a self, tenant: &'a str) -> Vec<&'a str> {
        sublet_api::lineage(tenant, |name| self.in_force(name))
    }

    pub fn namespaces(&self, tenant: &str) -> &[String] {
        self.in_force(tenant).and_then(|spec| spec.namespaces.as_deref()).unwrap_or_default()
    }

    /// Those that it still lists.
    pub fn open_namespaces(&self, tenant: &str) -> impl Iterator<Item = &String> {
        let closed = self.in_force(tenant).map(|spec| &spec.derived.closed_namespaces);
        self.namespaces(tenant).iter().filter(move |namespace| closed.is_none_or(|closed| !closed.contains(*namespace)))
    }
}

/// Only ever blames a tenant whose written spec is still being tried, so each round makes progress.
type Faults<'a> = BTreeMap<&'a str, Fault>;

struct Trial<'a> {
    tenants: BTreeMap<&'a str, &'a Tenant>,
    faults: Faults<'a>,
    cluster: &'a Cluster,
}

impl<'a> Trial<'a> {
    /// The tenants whose written spec is still being tried.
    fn hopeful(&self) -> impl Iterator<Item = (&'a str, &'a Tenant)> {
        let all = self.tenants.iter().map(|(name, tenant)| (*name, *tenant));
        all.filter(|(name, _)| self.is_hopeful(name))
    }

    fn is_hopeful(&self, name: &str) -> bool {
        !self.faults.contains_key(name)
    }

    fn last_good(&self, name: &str) -> Option<&'a TenantSpec> {
        self.tenants.get(name)?.in_force()
    }

    /// The spec to read a field from as it is written. One that cannot be read is not taken for removed.
    fn written(&self, name: &str, field: &str) -> Option<&'a TenantSpec> {
        let tenant = self.tenants.get(name)?;
        match &tenant.spec.unreadable {
            Some(unreadable) if unreadable.covers(field) => tenant.in_force(),
            _ => Some(&tenant.spec),
        }
    }

    fn hub_of(&self, share: &str) -> Option<&'a str> {
        fleet::hub_of(self.tenants.get(share)?)
    }

    fn chosen(&self, name: &str) -> Option<&'a TenantSpec> {
        let tenant = self.tenants.get(name)?;
        if self.is_hopeful(name) { Some(&tenant.spec) } else { tenant.in_force() }
    }

    /// Every chosen spec, the oldest tenant's first: it wins a tie.
    fn by_age(&self) -> Vec<(&'a str, &'a TenantSpec)> {
        let chosen = self.tenants.keys().filter_map(|name| Some((*name, self.chosen(name)?)));
        let mut chosen: Vec<_> = chosen.collect();
        chosen.sort_by_key(|(name, _)| {
            let created = self.tenants[name].metadata.creation_timestamp.as_ref();
            (created.is_none(), created)
        });
        chosen
    }

    fn lineage(&self, name: &'a str) -> Vec<&'a str> {
        sublet_api::lineage(name, |name| self.chosen(name))
    }

    /// Works from the roots down, so that each parent is complete before its children.
    fn fill_in(&self) -> Tree {
        let mut lineages: Vec<_> = self.tenants.keys().map(|name| (self.lineage(name), *name)).collect();
        // A tenant that a hub is retiring gets only the guarantee that the others leave.
        let is_retiring = |name: &str| self.tenants[name].spec.hold && self.listed(name).is_empty();
        lineages.sort_by_cached_key(|(lineage, name)| {
            (lineage.len(), is_retiring(name), &self.tenants[name].metadata.creation_timestamp)
        });
        let (allotment, succeeded) = (namespaces::Allotment::new(self), renames::succeeded(self));
        let (mut tree, mut guarantees) = (Tree::default(), shares::Guarantees::default());
        for (lineage, name) in lineages {
            let mut resolved = Resolved { fault: self.faults.get(name).cloned(), ..Default::default() };
            if let Some(mut spec) = self.chosen(name).cloned() {
                spec.derived = Derived { inherited: spec.derived.inherited, ..Derived::default() };
                // A slip in the Settings must not keep anyone from being added to every tenant.
                if let Some(Fault::InvalidSettings(_)) = resolved.fault {
                    spec.members.clone_from(&self.tenants[name].spec.members);
                }
                if lineage.iter().any(|name| !self.is_hopeful(name)) {
                    let above = lineage.iter().skip(1).filter_map(|ancestor| tree.in_force(ancestor));
                    members::withdraw(self, name, &mut spec, above.flat_map(|spec| &spec.members).collect());
                    let written = BTreeSet::from_iter(self.written_lineage(name));
                    resolved.estranged =
                        lineage.iter().filter(|it| !written.contains(*it)).map(|&it| it.into()).collect();
                }
                let loss = allotment.assign(self, name, &mut spec);

                let parent = lineage.get(1).and_then(|parent| Some((*parent, tree.in_force(parent)?)));
                if self.is_hopeful(name) {
                    let defaults = &self.cluster.environment.settings.tenant_defaults;
                    inherit::fill(&mut spec, parent.map(|(_, parent)| parent), defaults);
                }
                // A last good spec is narrowed too: a fault must not shield it from its parent.
                if let Some((parent_name, parent)) = parent {
                    let is_kin = |other: &str| {
                        let other = self.tenants.get_key_value(other);
                        other.is_some_and(|(other, _)| self.lineage(other).contains(&parent_name))
                    };
                    resolved.narrowed = narrow::to_parent(&mut spec, parent, is_kin);
                }
                resolved.handed_over.extend(loss);
                if let Some(heir) = succeeded.get(name) {
                    resolved.handed_over.extend(renames::give_up_guarantee(&mut spec.gpus, heir));
                }
                namespaces::recall(self, name, &mut spec);
                resolved.hub = spec.within_share(name).and_then(|share| self.hub_of(share)).map(String::from);
                resolved.narrowed.extend(guarantees.confine(self, name, &mut spec, parent));
                resolved.in_force = Some(spec);
            }
            tree.0.insert(name.to_owned(), resolved);
        }
        tree
    }
}

fn invalid<'a>(trial: &Trial<'a>) -> Faults<'a> {
    let fault = |tenant: &Tenant| match tenant.validate().into_iter().next() {
        Some(wrong) => Some(Fault::InvalidSpec { field: wrong.field, message: wrong.message }),
        None => trial.cluster.environment.settings_problem.clone().map(Fault::InvalidSettings),
    };
    trial.hopeful().filter_map(|(name, tenant)| Some((name, fault(tenant)?))).collect()
}

/// A fault, where other rules are just narrowed: silently enforcing what an admin asked to audit
/// would disturb a busy namespace. Whoever changed is to blame.
fn loose_walls<'a>(trial: &Trial<'a>, tree: &Tree) -> Faults<'a> {
    let fault = |child: &'a str| {
        let (own, parent) = (&tree.in_force(child)?.rules, *trial.lineage(child).get(1)?);
        let above = &tree.in_force(parent)?.rules;
        let wall = Wall::ALL.into_iter().find(|&wall| own.mode_of(wall) < above.mode_of(wall))?;
        let was_sound = trial.last_good(child).is_some_and(|good| good.parent.as_deref() == Some(parent))
            && trial.last_good(parent).is_some_and(|good| good.rules.mode_of(wall) <= own.mode_of(wall));
        if was_sound && trial.is_hopeful(parent) {
            return Some((parent, Fault::StricterThanChild { wall: wall.name(), child: child.into() }));
        }
        trial.is_hopeful(child).then(|| (child, Fault::LooserThanParent { wall: wall.name(), parent: parent.into() }))
    };
    trial.tenants.keys().filter_map(|name| fault(name)).collect()
}
