//! Who may do what in the namespace of the control planes: a syncer to its own, and each member to get a token for
//! its own pass.

use serde_json::{Value, json};
use sublet_api::virtual_cluster::{NAMESPACE, Pass, control_plane, control_plane_pod, job_records};
use sublet_api::{Kind, Role, Subject};

use super::access::{binding, subjects};
use crate::{Blueprint, Object};

pub(super) fn objects(tenant: &Blueprint) -> Vec<Object> {
    let (name, pod) = (control_plane(tenant.virtual_cluster()), control_plane_pod(tenant.virtual_cluster()));
    let account = |name: &str| Object::new(Kind::SERVICE_ACCOUNT, NAMESPACE, name, json!({}));
    let mut objects = vec![account(&name), account(&Pass::of_host_admins().account(tenant.virtual_cluster()))];
    let of_syncer = [
        rule("configmaps", &name, &["get", "list", "patch", "watch"]),
        rule("configmaps", &job_records(tenant.virtual_cluster()), &["get", "patch"]),
        rule("services", &name, &["get"]),
        // A restore begins with a new pod.
        rule("pods", &pod, &["delete"]),
    ];
    objects.extend(grant(&name, Subject::ServiceAccount { namespace: NAMESPACE, name: &name }, &of_syncer));

    for role in Role::ALL {
        for member in subjects(tenant, |held| held == role) {
            let pass = Pass::of_member(member, role).account(tenant.virtual_cluster());
            let rules = [
                rule("serviceaccounts/token", &pass, &["create"]),
                rule("configmaps", &name, &["get"]),
                // Its ports are the same that the Service has, and etcd has none.
                rule("pods", &pod, &["get"]),
                rule("pods/portforward", &pod, &["create", "get"]),
            ];
            objects.push(account(&pass));
            objects.extend(grant(&pass, member, &rules));
        }
    }
    objects
}

fn rule(resource: &str, name: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "resourceNames": [name], "verbs": verbs})
}

fn grant(name: &str, holder: Subject, rules: &[Value]) -> [Object; 2] {
    let mut binding = binding(NAMESPACE, name, name, &[holder].into());
    binding.body["roleRef"]["kind"] = json!(Kind::ROLE.name);
    [Object::new(Kind::ROLE, NAMESPACE, name, json!({"rules": rules})), binding]
}
