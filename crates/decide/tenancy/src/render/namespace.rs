use serde_json::json;
use sublet_api::names::{annotation, label};
use sublet_api::{GpuAccount, Kind, OwnWalls, PodSecurity, Wall, WallMode};

use super::{mesh, openshift};
use crate::blueprint::Holding;
use crate::{Blueprint, Environment, Object};

pub(super) fn object(tenant: &Blueprint, environment: &Environment, holding: &Holding) -> Object {
    let (rules, name) = (&tenant.spec.rules, &holding.namespace);
    let enforced = rules.enforced_walls();
    let mut namespace = Object::new(Kind::NAMESPACE, "", name, json!({}));

    // Other tools act on a namespace's labels, so a pure audit leaves even these alone.
    if !enforced.is_empty() {
        namespace.labels.extend(rules.namespace_metadata.labels.clone());
        namespace.annotations.extend(rules.namespace_metadata.annotations.clone());
        openshift::describe(tenant, environment, &mut namespace);
        mesh::enrol(tenant, &mut namespace);
    }

    namespace.labels.extend(tenant.spec.within_share(&tenant.name).map(|share| (label::SHARE.into(), share.into())));
    let (bypassed, exempt) = (environment.bypass.covers(&tenant.name), environment.settings.exempt_codes(name));
    if bypassed {
        namespace.labels.insert(label::BYPASS.into(), "true".into());
    }
    // Kubernetes' levels have no exceptions. With one, the webhook enforces the rest of the level.
    let mut level = tenant.spec.pod_security_in(name).name();
    if rules.enforces(Wall::PodSecurity) {
        namespace.annotations.insert(annotation::POD_SECURITY.into(), level.into());
        let excepted = rules.allow.exceeds_pod_security() || exempt.iter().any(|code| code.starts_with("pod-security"));
        level = if excepted && !bypassed { "privileged" } else { level };
    }
    if !exempt.is_empty() {
        namespace.annotations.insert(annotation::EXEMPT_RULES.into(), Vec::from_iter(exempt).join(","));
    }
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
    namespace.annotations.insert(annotation::HOLDER.into(), json!(holding.holder).to_string());
    namespace.annotations.extend(holding.hub.clone().map(|hub| (annotation::HUB.into(), hub)));
    if holding.own_walls != OwnWalls::default() {
        namespace.annotations.insert(annotation::OWN_WALLS.into(), json!(holding.own_walls).to_string());
    }
    if rules.allow.gpu_direct == Some(true) {
        namespace.annotations.insert(annotation::GPU_DIRECT.into(), "true".into());
    }
    let account = GpuAccount {
        ancestors: tenant.ancestors.clone(),
        guaranteed: tenant.spec.gpus.guarantees().map(|(pool, gpus)| (pool.into(), gpus)).collect(),
        max_grace_period_seconds: rules.max_grace_period_seconds,
    };
    if account != GpuAccount::default() {
        namespace.annotations.insert(annotation::GPU_ACCOUNT.into(), json!(account).to_string());
    }
    namespace
}

/// What is left of ours on a namespace that its tenant no longer lists: the Pod Security labels,
/// without which its pods could become privileged, and the record of who held it.
pub fn released_namespace(namespace: &Object) -> Object {
    let mut labels = namespace.labels.clone();
    labels.retain(|key, _| key.starts_with(label::POD_SECURITY_PREFIX));
    let level = namespace.annotations.get(annotation::POD_SECURITY);
    labels.extend(level.map(|level| (label::POD_SECURITY_ENFORCE.to_owned(), level.clone())));
    let mut annotations = namespace.annotations.clone();
    annotations.retain(|key, _| key == annotation::HOLDER);
    Object { labels, annotations, ..namespace.clone() }
}
