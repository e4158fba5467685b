//! What a virtual cluster has from the start. Its admin can change any of it, and it is put back.

use std::net::Ipv4Addr;

use anyhow::Result;
use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use sublet_api::WorkloadClass;
use sublet_api::names::FIELD_MANAGER;
use sublet_runtime::objects;

use crate::files::{CONTROLLERS_USER, DNS_USER, OWN_NAME, SYNCER_USER};
use crate::members::VIEWERS;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn all(authority: &str, address: Ipv4Addr) -> Vec<Value> {
    let binding = |group: &str, role: &str| {
        let named = |kind, name| json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        json!({
            "apiVersion": RBAC,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": group},
            "roleRef": named("ClusterRole", role),
            "subjects": [named("Group", group)],
        })
    };
    let resources = ["endpoints", "endpointslices", "namespaces", "pods", "services"];
    let for_dns = json!([{"apiGroups": ["", "discovery.k8s.io"], "resources": resources, "verbs": ["list", "watch"]}]);
    // Any range that the host's Services have lies within this one.
    let [first, ..] = address.octets();
    let mut objects = vec![
        json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": DNS_USER}, "rules": for_dns}),
        binding(DNS_USER, DNS_USER),
        binding(VIEWERS, "view"),
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": format!("sublet-{first}")}, "spec": {"cidrs": [format!("{first}.0.0.0/8")]}}),
    ];
    objects.extend(WorkloadClass::ALL.map(|class| {
        let metadata = json!({"name": class.priority_class()});
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": class.priority(), "preemptionPolicy": "Never"})
    }));
    let url = format!("https://{}", OWN_NAME);
    objects.extend(sublet_syncer::admission::configurations(
        &url,
        authority,
        &["system:apiserver", CONTROLLERS_USER, SYNCER_USER],
    ));
    objects
}

pub(crate) async fn apply(guest: &Client, authority: &str, address: Ipv4Addr) -> Result<()> {
    let fixtures = all(authority, address);
    join_all(fixtures.iter().map(|object| objects::apply(guest, FIELD_MANAGER, object))).await.into_iter().collect()
}
