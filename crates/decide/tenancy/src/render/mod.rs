//! The objects of one tenant, a wall to a file.

mod access;
mod control_plane;
mod copies;
mod mesh;
mod namespace;
mod network;
mod openshift;
mod own_policies;
mod passes;
mod quota;

pub use access::pool_role;
pub use namespace::released_namespace;
pub(crate) use network::is_public;

use sublet_api::{Isolation, Wall, names};

use crate::{Blueprint, Environment, Fault, Object};

impl Blueprint {
    /// In the order in which they are to be applied, without the kinds that the cluster lacks.
    pub fn objects(&self, environment: &Environment) -> Vec<Object> {
        let mut objects = all(self, environment);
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
        let mut mesh_kinds = mesh.into_iter().flat_map(mesh::kinds);

        lacks_a_cluster
            .then_some(Fault::NoCluster)
            .or_else(|| {
                self.holdings.iter().find(|it| it.is_handing_over).map(|it| Fault::HandingOver(it.namespace.clone()))
            })
            .or_else(|| pools.find(|pool| !self.pools.contains(pool)).map(Fault::PoolUnavailable))
            .or_else(|| mesh_kinds.find_map(|kind| environment.missing_crd(*kind)).map(Fault::MeshMissing))
    }
}

fn all(tenant: &Blueprint, environment: &Environment) -> Vec<Object> {
    let mut objects = Vec::new();
    for holding in &tenant.holdings {
        let namespace = &holding.namespace;
        objects.push(namespace::object(tenant, environment, holding));
        objects.extend(quota::objects(tenant, environment, namespace));
        objects.extend(network::objects(tenant, environment, holding));
        objects.extend(mesh::objects(tenant, environment, namespace));
        objects.extend(openshift::scc_bindings(tenant, environment, namespace));
        objects.extend(copies::objects(tenant, holding));
    }
    objects.extend(access::objects(tenant));
    if tenant.spec.has_virtual_cluster() {
        objects.extend(passes::objects(tenant));
        objects.extend(control_plane::objects(tenant, environment));
    }
    objects
}
