//! What an object looks like on the other side. Pure. It changes raw objects, so unknown fields survive.

mod pod;
mod spec;
mod status;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use serde_json::{Map, Value, json};
use sublet_api::Kind;
use sublet_api::names::{annotation, label};
use sublet_api::virtual_cluster::{self, ORIGINAL, host_namespace};
use sublet_runtime::webhook_refusal;
use sublet_workload::{items, text};

pub(crate) use self::pod::{changed, debuggers, patch, pod, pod_of_hub, workload};
pub use self::spec::data_used_by;
pub(crate) use self::spec::{account, token_key, token_requests, tokens_in, tokens_name, uses};
pub(crate) use self::status::{LOST, lost_status, status};
use crate::proxy;

/// The syncer's own names. Copies outlive an upgrade, so none of them may change.
pub(crate) mod keys {
    pub(crate) const PREFIX: &str = "virtual.sublet.dev/";
    /// An annotation that says how far an object has been synced. Each step says what it holds.
    pub(crate) const STAMP: &str = "virtual.sublet.dev/stamp";
    /// On a pod's copy, for the downward API.
    pub(crate) const NAMESPACE: &str = "virtual.sublet.dev/namespace";
    pub(crate) const ACCOUNT: &str = "virtual.sublet.dev/service-account";
    /// On a Service while it changes its address: its spec.
    pub(crate) const PARKED: &str = "virtual.sublet.dev/parked";
    /// On a virtual cluster's copy: the session and the revision that it was made from, as `SESSION/REVISION`.
    pub(crate) const MADE_FROM: &str = "virtual.sublet.dev/made-from";
    /// On a pod that was made for a copy which ran already: the UID of that.
    pub(crate) const TAKES_BACK: &str = "virtual.sublet.dev/takes-back";
    /// On the copy of a claim that a restore has brought back.
    pub(crate) const RESTORED: &str = "virtual.sublet.dev/restored";
    /// On such a claim itself, once its former volume has proved to be gone.
    pub(crate) const UNPINNED: &str = "virtual.sublet.dev/unpinned";
    pub(crate) const GATE: &str = "virtual.sublet.dev/syncer";
    pub(crate) const FINALIZER: &str = "virtual.sublet.dev/copy";
    pub(crate) const TOKENS_PREFIX: &str = "sublet-tokens-";
}

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The host keeps its own authority under the first name.
const ROOT_CA: [&str; 2] = ["kube-root-ca.crt", "sublet-root-ca.crt"];

pub(crate) struct Target<'a> {
    pub(crate) tenant: &'a str,
    /// The name that the virtual cluster was made under.
    pub(crate) name: &'a str,
    /// In the guest.
    pub(crate) namespace: &'a str,
    /// Of the guest's API server and DNS. A hub has none, and its namespaces keep their names.
    pub(crate) address: Option<Ipv4Addr>,
}

impl Target<'_> {
    pub(crate) fn host_namespace(&self) -> String {
        self.address.map_or_else(|| self.namespace.into(), |_| host_namespace(self.name, self.namespace))
    }

    /// A message of the host's, for a reader in the guest.
    pub(crate) fn reword(&self, message: &str) -> String {
        webhook_refusal(message).unwrap_or(message).replace(&self.host_namespace(), self.namespace)
    }
}

pub(crate) fn digest(object: &Value) -> String {
    virtual_cluster::digest(&object.to_string())
}

pub(crate) fn host_name(kind: Kind, name: &str) -> &str {
    if kind == Kind::CONFIG_MAP && name == ROOT_CA[0] { ROOT_CA[1] } else { name }
}

pub(crate) fn guest_name(kind: Kind, name: &str) -> &str {
    if kind == Kind::CONFIG_MAP && name == ROOT_CA[1] { ROOT_CA[0] } else { name }
}

/// An object's own `labels` or `annotations`, without those that would speak to Sublet on the host.
fn own(object: &Value, map: &str) -> Map<String, Value> {
    let mut entries = object["metadata"][map].as_object().cloned().unwrap_or_default();
    let withheld = [LAST_APPLIED, label::MANAGED, label::PROPAGATE, annotation::COPIED_FROM];
    entries.retain(|key, _| !key.starts_with(keys::PREFIX) && !withheld.contains(&key.as_str()));
    entries
}

/// With no owner, which would get it collected on the host, no finalizer and no status.
pub(crate) fn copy(original: &Value, target: &Target) -> Value {
    let (mut copy, metadata) = (original.clone(), &original["metadata"]);
    copy["metadata"] = json!({
        "name": metadata["name"],
        "namespace": target.host_namespace(),
        "labels": own(original, "labels"),
        "annotations": own(original, "annotations"),
    });
    copy["metadata"]["labels"][ORIGINAL] = json!(text(&metadata["uid"]));
    remove(&mut copy, &["status"]);
    copy
}

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(all) = object.as_object_mut() {
        all.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

/// Only the data of a ConfigMap or Secret: controllers on the host act on labels, and would fill a service account's
/// Secret with a token of theirs.
pub(crate) fn data(kind: Kind, original: &Value, target: &Target) -> Value {
    let (mut copy, metadata) = (copy(original, target), &original["metadata"]);
    copy["metadata"] = json!({"name": host_name(kind, text(&metadata["name"])), "labels": {ORIGINAL: metadata["uid"]}});
    let is_for_pulls = text(&original["type"]).starts_with("kubernetes.io/docker");
    remove(&mut copy, if is_for_pulls { &["immutable"] } else { &["immutable", "type"] });
    copy
}

/// Without an address, which is the host's to give.
pub(crate) fn service(original: &Value, target: &Target) -> Value {
    let mut copy = copy(original, target);
    remove(&mut copy["spec"], &["clusterIPs", "ipFamilies", "ipFamilyPolicy"]);
    if copy["spec"]["clusterIP"] != "None" {
        remove(&mut copy["spec"], &["clusterIP"]);
    }
    copy
}

/// The fields of a Service's spec that the host has chosen.
pub(crate) fn allocated(hosts: &Value) -> Vec<(&'static str, Value)> {
    let ports =
        ["ports", "healthCheckNodePort"].into_iter().filter_map(|field| Some((field, hosts.get(field)?.clone())));
    let has_node_ports = items(&hosts["ports"]).iter().any(|port| port["nodePort"].is_number());
    let address =
        hosts.get("clusterIP").map(|address| [("clusterIP", address.clone()), ("clusterIPs", json!([address]))]);
    address.into_iter().flatten().chain(ports.filter(|_| has_node_ports)).collect()
}

/// Copies have no owners, and over such pods only a number in `minAvailable` works. The guest has worked that out,
/// unless this is `None`.
pub(crate) fn budget(original: &Value, target: &Target) -> Option<Value> {
    let (mut copy, status) = (copy(original, target), &original["status"]);
    remove(&mut copy["spec"], &["maxUnavailable"]);
    copy["spec"]["minAvailable"] = json!(status["desiredHealthy"].as_u64().unwrap_or(0));
    (status["observedGeneration"] == original["metadata"]["generation"]).then_some(copy)
}

pub(crate) fn event(mut event: Value, target: &Target) -> Value {
    event["metadata"] = json!({"name": event["metadata"]["name"], "namespace": target.namespace});
    event["message"] = json!(text(&event["message"]).replace(&target.host_namespace(), target.namespace));
    event["involvedObject"]["namespace"] = json!(target.namespace);
    remove(&mut event["involvedObject"], &["resourceVersion"]);
    remove(&mut event, &["related"]);
    event
}

/// What a tenant needs of a node, without what changes all the time. Doing it again changes nothing.
pub(crate) fn node(node: &Value) -> Value {
    let (name, status) = (&node["metadata"]["name"], &node["status"]);
    let mut labels = own(node, "labels");
    labels.remove("nvidia.com/gfd.timestamp");
    let mut conditions = items(&status["conditions"]).to_vec();
    for condition in &mut conditions {
        condition
            .as_object_mut()
            .into_iter()
            .for_each(|all| all.retain(|key, value| key != "lastHeartbeatTime" && !value.is_null()));
    }
    let internal = items(&status["addresses"]).iter().filter(|address| address["type"] == "InternalIP").cloned();
    let ours =
        [json!({"type": "Hostname", "address": name}), json!({"type": "InternalDNS", "address": proxy::ADDRESS})];
    let facts =
        ["architecture", "containerRuntimeVersion", "kernelVersion", "kubeletVersion", "operatingSystem", "osImage"];
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": items(&node["spec"]["taints"]), "unschedulable": node["spec"]["unschedulable"] == true},
        "status": {
            "capacity": status["capacity"],
            "allocatable": status["allocatable"],
            "conditions": conditions,
            "addresses": internal.chain(ours).collect::<Value>(),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": proxy::PORT}},
            "nodeInfo": Map::from_iter(facts.map(|fact| (fact.into(), json!(text(&status["nodeInfo"][fact]))))),
        },
    })
}

/// For a node that runs a pod of the tenant's but is in none of its pools.
pub(crate) fn unknown_node(name: &str) -> Value {
    let ready =
        json!({"type": "Ready", "status": "True", "reason": "NotShown", "message": "the host shows only its name"});
    json!({"metadata": {"name": name}, "status": {"conditions": [ready]}})
}

/// Its parameters are the host's business, and may name Secrets there.
pub(crate) fn storage_class(class: &Value) -> Value {
    const DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";
    let mut shown = class.clone();
    remove(&mut shown, &["parameters"]);
    let is_default = class["metadata"]["annotations"][DEFAULT] == "true";
    shown["metadata"] = json!({"name": class["metadata"]["name"], "annotations": {DEFAULT: is_default.to_string()}});
    (shown["apiVersion"], shown["kind"]) = (json!(Kind::STORAGE_CLASS.api_version), json!(Kind::STORAGE_CLASS.name));
    shown
}
