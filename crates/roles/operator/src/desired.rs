//! What should exist. Only fingerprints are kept: a tenant is rendered again when it needs a write.

use std::collections::BTreeMap;

use sublet_api::Kind;
use sublet_tenancy::{Blueprint, Environment, Id, Object, Stage, Tree};

use crate::live::{Fingerprint, fingerprint};
use crate::snapshot::Snapshot;

pub(crate) struct Rendered {
    pub(crate) blueprint: Blueprint,
    pub(crate) uid: Option<String>,
    pub(crate) fingerprints: Vec<(Id, Fingerprint)>,
    /// It has a virtual control plane, which is not ready.
    pub(crate) awaits_control_plane: bool,
}

impl Rendered {
    /// Access objects belong to the Tenant, so deleting it withdraws them even while we are down.
    pub(crate) fn owner(&self, id: &Id) -> Option<&str> {
        self.uid.as_deref().filter(|_| id.stage() == Stage::Access)
    }
}

#[derive(Default)]
pub(crate) struct Desired {
    pub(crate) tree: Tree,
    pub(crate) environment: Environment,
    /// The tenants that have a spec in force.
    pub(crate) tenants: BTreeMap<String, Rendered>,
    pub(crate) pool_roles: Vec<Object>,
    /// What each syncer has in doubt, by the name of its control plane.
    pub(crate) in_doubt: BTreeMap<String, Vec<String>>,
}

impl Desired {
    /// Renders only the tenants whose blueprint has changed.
    pub(crate) fn update(&mut self, snapshot: &Snapshot) {
        let environment = &snapshot.cluster.environment;
        let mut before = std::mem::take(&mut self.tenants);
        if self.environment != *environment {
            self.environment = environment.clone();
            before.clear();
        }
        self.tree = Tree::resolve(snapshot.tenants.values().map(AsRef::as_ref), &snapshot.cluster);
        for (name, tenant) in &snapshot.tenants {
            let Some(blueprint) = Blueprint::new(name, &self.tree, &snapshot.cluster) else { continue };
            let uid = tenant.metadata.uid.clone();
            let unchanged = before.remove(name).filter(|old| old.blueprint == blueprint && old.uid == uid);
            let mut rendered = unchanged.unwrap_or_else(|| {
                let mut rendered = Rendered { blueprint, uid, fingerprints: Vec::new(), awaits_control_plane: false };
                for object in rendered.blueprint.objects(environment) {
                    let fingerprint = fingerprint(&object, rendered.owner(&object.id));
                    rendered.fingerprints.push((object.id, fingerprint));
                }
                rendered
            });
            let mut sets = rendered.fingerprints.iter().filter(|(id, _)| id.kind == Kind::STATEFUL_SET);
            rendered.awaits_control_plane =
                sets.any(|(id, _)| !snapshot.objects.get(id).is_some_and(|set| set.has_a_ready_pod));
            self.tenants.insert(name.clone(), rendered);
        }

        let doubting = snapshot.cluster.reports.iter().filter(|(_, report)| !report.in_doubt.is_empty());
        self.in_doubt = doubting.map(|(name, report)| (name.clone(), report.in_doubt.clone())).collect();

        let mut nodes: BTreeMap<_, Vec<_>> = environment.pools.names().map(|pool| (pool, Vec::new())).collect();
        for node in &snapshot.nodes {
            nodes.entry(environment.pools.of_node(&node.labels)).or_default().push(node.name.clone());
        }
        self.pool_roles = nodes.iter().map(|(pool, nodes)| sublet_tenancy::pool_role(pool, nodes)).collect();
    }
}
