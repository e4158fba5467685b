//! Whom a tenant's network policies let through.

use sublet_api::{Peer, TenantSpec};

use crate::Environment;

/// Those that may connect, besides the tenant itself.
pub(crate) fn ingress_peers(spec: &TenantSpec, environment: &Environment) -> Vec<Peer> {
    peers(environment, &environment.settings.network.ingress, &spec.rules.network.ingress)
}

pub(crate) fn peers(environment: &Environment, of_platform: &[Peer], own: &Option<Vec<Peer>>) -> Vec<Peer> {
    let platform = environment.settings.platform_namespaces.iter();
    let platform = platform.map(|name| Peer { namespace: Some(name.clone()), ..Peer::default() });
    platform.chain(of_platform.iter().chain(own.iter().flatten()).cloned()).collect()
}
