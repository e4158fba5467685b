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
pub(crate) use mesh::kinds as mesh_kinds;
pub use namespace::released_namespace;
pub(crate) use network::{ingress_peers, is_public};
pub(crate) use openshift::SCC_BINDING;

use crate::{Blueprint, Environment, Object};

pub(crate) fn all(tenant: &Blueprint, environment: &Environment) -> Vec<Object> {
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
