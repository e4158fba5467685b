use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_api::{Isolation, Member, TenantSpec, Wall, names};

use crate::{Cluster, Environment, Fault, Object, Source, Tree, render};

/// Enough to find one that is left after a whole branch was deleted.
const MOST_ANCESTORS: usize = 16;

/// All that one tenant's objects depend on, besides the `Environment`. While both stay equal, so do
/// the objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    pub(crate) name: String,
    pub(crate) spec: TenantSpec,
    /// Its own and its ancestors'.
    pub(crate) members: Vec<Member>,
    /// The nearest few, the parent first.
    pub(crate) ancestors: Vec<String>,
    /// It or an ancestor refuses work that does not fit under its limit.
    pub(crate) is_refused_when_full: bool,
    /// The pools that are open to it.
    pub(crate) pools: Vec<String>,
    /// The namespaces of the tenants that it lets in: a mesh knows names, not labels.
    pub(crate) peer_namespaces: BTreeMap<String, Vec<String>>,
    pub(crate) sources: Vec<Arc<Source>>,
}

impl Blueprint {
    /// `None` for a tenant that has no spec in force.
    pub fn new(name: &str, tree: &Tree, cluster: &Cluster) -> Option<Self> {
        let spec = tree.in_force(name)?.clone();
        let lineage = tree.lineage(name);
        let family = lineage.iter().filter_map(|name| tree.in_force(name));
        let pools = &cluster.environment.pools;

        let ingress = render::ingress_peers(&spec, &cluster.environment);
        let peers = ingress.into_iter().filter_map(|peer| peer.tenant).filter(|_| spec.rules.mesh.is_some());

        // Of two sources with one name, the higher ancestor's comes later and wins.
        let above = lineage.iter().skip(1).flat_map(|ancestor| tree.namespaces(ancestor));
        let sources = above.filter_map(|namespace| cluster.sources.get(namespace)).flatten();
        let sources: BTreeMap<_, _> = sources.map(|s| ((s.kind, &s.name), Arc::clone(s))).collect();

        Some(Self {
            name: name.to_owned(),
            ancestors: lineage.iter().skip(1).take(MOST_ANCESTORS).map(|&name| name.into()).collect(),
            is_refused_when_full: family.clone().any(|spec| spec.refuses_above().is_some()),
            members: family.flat_map(|spec| spec.members.clone()).collect(),
            pools: pools.names().filter(|p| pools.is_open_to(p, &lineage)).map(String::from).collect(),
            peer_namespaces: peers.map(|peer| (peer.clone(), tree.namespaces(&peer).to_vec())).collect(),
            sources: sources.into_values().collect(),
            spec,
        })
    }

    pub(crate) fn namespaces(&self) -> &[String] {
        self.spec.namespaces.as_deref().unwrap_or_default()
    }

    /// In the order in which they are to be applied, without the kinds that the cluster lacks.
    pub fn objects(&self, environment: &Environment) -> Vec<Object> {
        let mut objects = render::all(self, environment);
        objects.retain(|object| environment.missing_crd(object.id.kind).is_none());
        for object in &mut objects {
            object.labels.insert(names::label::TENANT.into(), self.name.clone());
        }
        objects.sort_by_key(|object| object.id.stage());
        objects
    }

    /// A part of the spec that cannot be built in this cluster.
    pub fn gap(&self, environment: &Environment) -> Option<Fault> {
        let lacks_a_cluster = self.spec.isolation == Some(Isolation::Cluster) && self.spec.clusters.is_empty();
        let mut pools = self.spec.gpus.guarantees().map(|(pool, _)| pool.to_owned());
        let mesh = self.spec.rules.mesh.filter(|_| self.spec.rules.enforces(Wall::Network));
        let mut mesh_kinds = mesh.into_iter().flat_map(render::mesh_kinds);

        lacks_a_cluster
            .then_some(Fault::NoCluster)
            .or_else(|| pools.find(|pool| !self.pools.contains(pool)).map(Fault::PoolUnavailable))
            .or_else(|| mesh_kinds.find_map(|kind| environment.missing_crd(*kind)).map(Fault::MeshMissing))
    }
}
