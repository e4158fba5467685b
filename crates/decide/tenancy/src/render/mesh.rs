//! Mutual TLS, and the network wall's ingress rules again in terms of the mesh's identities.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use sublet_api::{Kind, Mesh, Wall};

use crate::peers::ingress_peers;
use crate::{Blueprint, Environment, Object};

/// Any of these on a namespace says how it joins Istio.
const ISTIO_ENROLMENT: [&str; 3] = ["istio-injection", "istio.io/rev", "istio.io/dataplane-mode"];

pub(crate) fn kinds(mesh: Mesh) -> &'static [Kind] {
    match mesh {
        Mesh::Istio => &[Kind::ISTIO_AUTHENTICATION, Kind::ISTIO_AUTHORIZATION],
        Mesh::Linkerd => {
            &[Kind::LINKERD_SERVER, Kind::LINKERD_IDENTITIES, Kind::LINKERD_NETWORKS, Kind::LINKERD_AUTHORIZATION]
        }
    }
}

fn enforced(tenant: &Blueprint) -> Option<Mesh> {
    tenant.spec.rules.mesh.filter(|_| tenant.spec.rules.enforces(Wall::Network))
}

/// Policies bind only pods that are in the mesh.
pub(super) fn enrol(tenant: &Blueprint, namespace: &mut Object) {
    match enforced(tenant) {
        Some(Mesh::Istio) if !ISTIO_ENROLMENT.iter().any(|key| namespace.labels.contains_key(*key)) => {
            namespace.labels.insert(ISTIO_ENROLMENT[0].into(), "enabled".into());
        }
        Some(Mesh::Linkerd) => {
            for (key, value) in
                [("linkerd.io/inject", "enabled"), ("config.linkerd.io/default-inbound-policy", "all-authenticated")]
            {
                namespace.annotations.entry(key.into()).or_insert(value.into());
            }
        }
        _ => {}
    }
}

pub(super) fn objects(tenant: &Blueprint, environment: &Environment, namespace: &str) -> Vec<Object> {
    match enforced(tenant) {
        Some(Mesh::Istio) => istio(&callers(tenant, environment), namespace),
        Some(Mesh::Linkerd) => linkerd(&callers(tenant, environment), namespace),
        None => Vec::new(),
    }
}

#[derive(Default)]
struct Callers {
    namespaces: BTreeSet<String>,
    ranges: BTreeSet<String>,
}

/// Who may call each port. `None` stands for every port.
type ByPort = BTreeMap<Option<u16>, Callers>;

fn callers(tenant: &Blueprint, environment: &Environment) -> ByPort {
    let mut by_port = ByPort::new();
    by_port.entry(None).or_default().namespaces.extend(tenant.namespaces().iter().cloned());
    for peer in ingress_peers(&tenant.spec, environment) {
        let of_tenant = peer.tenant.as_ref().and_then(|name| tenant.peer_namespaces.get(name));
        let every_port = peer.ports.is_empty().then_some(None);
        for port in peer.ports.iter().copied().map(Some).chain(every_port) {
            let callers = by_port.entry(port).or_default();
            callers.namespaces.extend(peer.namespace.iter().chain(of_tenant.into_iter().flatten()).cloned());
            callers.ranges.extend(peer.range().map(|range| range.to_string()));
        }
    }
    by_port
}

fn istio(by_port: &ByPort, namespace: &str) -> Vec<Object> {
    let mut rules = Vec::new();
    for (port, callers) in by_port {
        // An empty source would match everyone.
        let sources = [("namespaces", &callers.namespaces), ("ipBlocks", &callers.ranges)];
        for (field, values) in sources.into_iter().filter(|(_, values)| !values.is_empty()) {
            let mut rule = json!({"from": [{"source": {field: values}}]});
            if let Some(port) = port {
                rule["to"] = json!([{"operation": {"ports": [port.to_string()]}}]);
            }
            rules.push(rule);
        }
    }
    let object = |kind, spec| Object::new(kind, namespace, "sublet", json!({"spec": spec}));
    vec![
        object(Kind::ISTIO_AUTHENTICATION, json!({"mtls": {"mode": "STRICT"}})),
        object(Kind::ISTIO_AUTHORIZATION, json!({"action": "ALLOW", "rules": rules})),
    ]
}

/// Linkerd authorizes only the ports that a Server selects, one port to a Server. So there is one
/// for each port that a peer names, and the policy for every port covers all Servers, an admin's too.
fn linkerd(by_port: &ByPort, namespace: &str) -> Vec<Object> {
    let group = Kind::LINKERD_SERVER.group();
    let object = |kind, name: &str, spec| Object::new(kind, namespace, name, json!({"spec": spec}));
    let mut objects = Vec::new();
    for (port, callers) in by_port {
        let (name, target) = match port {
            None => ("sublet".to_owned(), json!({"kind": "Namespace", "name": namespace})),
            Some(port) => {
                let name = format!("sublet-{port}");
                let server =
                    json!({"podSelector": {}, "port": port, "accessPolicy": "deny", "proxyProtocol": "unknown"});
                objects.push(object(Kind::LINKERD_SERVER, &name, server));
                (name.clone(), json!({"group": group, "kind": "Server", "name": name}))
            }
        };
        let identities = callers.namespaces.iter().map(|name| json!({"kind": "Namespace", "name": name}));
        let networks = callers.ranges.iter().map(|range| json!({"cidr": range}));
        // All authentications of one policy must hold, so each gets a policy of its own.
        let authentications: [(_, _, _, Vec<Value>); 2] = [
            (Kind::LINKERD_IDENTITIES, "identities", "identityRefs", identities.collect()),
            (Kind::LINKERD_NETWORKS, "networks", "networks", networks.collect()),
        ];
        for (kind, suffix, field, values) in authentications {
            if !values.is_empty() {
                let name = format!("{name}-{suffix}");
                let required = json!([{"group": group, "kind": kind.name, "name": name}]);
                let policy = json!({"targetRef": target, "requiredAuthenticationRefs": required});
                objects.push(object(kind, &name, json!({field: values})));
                objects.push(object(Kind::LINKERD_AUTHORIZATION, &name, policy));
            }
        }
    }
    objects
}
