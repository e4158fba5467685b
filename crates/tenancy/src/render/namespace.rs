use std::collections::BTreeMap;

use serde_json::json;
use sublet_api::names::{annotation, label};
use sublet_api::{PodSecurity, Wall, WallMode};

use super::{mesh, openshift};
use crate::{Blueprint, Environment, Kind, Object};

pub(super) fn object(tenant: &Blueprint, environment: &Environment, name: &str) -> Object {
    let rules = &tenant.spec.rules;
    let enforced = rules.enforced_walls();
    let mut namespace = Object::new(Kind::NAMESPACE, "", name, json!({}));

    // Other tools act on a namespace's labels, so a pure audit leaves even these alone.
    if !enforced.is_empty() {
        namespace.labels.extend(rules.namespace_metadata.labels.clone());
        namespace.annotations.extend(rules.namespace_metadata.annotations.clone());
        openshift::describe(tenant, environment, &mut namespace);
        mesh::enrol(tenant, &mut namespace);
    }

    let level = rules.pod_security.unwrap_or_default().name();
    let pod_security = [
        (WallMode::Audit, "audit", PodSecurity::Restricted.name()),
        (WallMode::Audit, "warn", level),
        (WallMode::Enforce, "enforce", level),
        (WallMode::Enforce, "enforce-version", "latest"),
    ];
    for (from, key, value) in pod_security {
        if rules.mode_of(Wall::PodSecurity) >= from {
            namespace.labels.insert(format!("{}{key}", label::POD_SECURITY_PREFIX), value.into());
        }
    }

    let mode = if rules.enforces_admission() { "enforce" } else { "audit" };
    namespace.labels.insert(label::MODE.into(), mode.into());
    // The admission policies can see a request's namespace, but not its Tenant.
    let walls: Vec<_> = enforced.into_iter().map(Wall::name).collect();
    namespace.annotations.insert(annotation::WALLS.into(), walls.join(","));
    namespace.annotations.insert(annotation::NAMESPACES.into(), tenant.namespaces().join(","));
    namespace
}

/// What is left of ours on a namespace that its tenant no longer lists: only the Pod Security labels,
/// without which its pods could become privileged.
pub fn released_namespace(namespace: &Object) -> Object {
    let mut labels = namespace.labels.clone();
    labels.retain(|key, _| key.starts_with(label::POD_SECURITY_PREFIX));
    Object { labels, annotations: BTreeMap::new(), ..namespace.clone() }
}
