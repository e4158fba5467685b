//! What OpenShift needs on top of stock Kubernetes.

use std::collections::BTreeSet;

use sublet_api::{PodSecurity, Subject, Wall};

use super::access::binding;
use crate::object::SCC_BINDING;
use crate::{Blueprint, Environment, Object};

/// The namespace labels of the router and of cluster monitoring.
pub(super) const POLICY_GROUPS: [(&str, &str); 2] =
    [("policy-group.network.openshift.io/ingress", ""), ("network.openshift.io/policy-group", "monitoring")];

pub(super) fn describe(tenant: &Blueprint, environment: &Environment, namespace: &mut Object) {
    if !environment.is_openshift() {
        return;
    }
    for (key, value) in [
        ("openshift.io/display-name", format!("Tenant {}", tenant.name)),
        ("openshift.io/description", format!("A namespace of the Sublet tenant {}", tenant.name)),
    ] {
        namespace.annotations.entry(key.into()).or_insert(value);
    }
    if tenant.spec.rules.enforces(Wall::PodSecurity) {
        // Otherwise OpenShift rewrites our Pod Security labels from the SCCs.
        namespace.labels.insert("security.openshift.io/scc.podSecurityLabelSync".into(), "false".into());
    }
}

pub(super) fn scc_bindings(tenant: &Blueprint, environment: &Environment, namespace: &str) -> Vec<Object> {
    if !environment.is_openshift() || !tenant.spec.rules.enforces(Wall::PodSecurity) {
        return Vec::new();
    }
    let constraints: &[&str] = match tenant.spec.pod_security_in(namespace) {
        // `anyuid` allows no seccomp profile, so pods that set one need the other.
        PodSecurity::Baseline => &["anyuid", "nonroot-v2"],
        PodSecurity::Restricted => &["nonroot-v2"],
    };
    let accounts = format!("system:serviceaccounts:{namespace}");
    let subjects = BTreeSet::from([Subject::Group(&accounts)]);
    let bind =
        |scc| binding(namespace, &format!("{SCC_BINDING}{scc}"), &format!("system:openshift:scc:{scc}"), &subjects);
    constraints.iter().map(bind).collect()
}
