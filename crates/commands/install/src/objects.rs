//! What is installed, in groups by when `uninstall` removes it.

use anyhow::{Context, Result};
use kube::Client;
use serde_json::{Value, json};
use sublet_api::autoscaling::Autoscaling;
use sublet_api::names::{self, label};
use sublet_api::{Kind, WorkloadClass, fleet, virtual_cluster};
use sublet_tenancy::{MANAGED_KINDS, only_namespace};

use crate::webhooks::{Endpoint, WORKLOADS};

const FIELD_MANAGER: &str = "sublet-install";

pub(crate) fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names::SYSTEM_NAMESPACE}})
}

/// It holds tenants' data, so nothing removes it.
pub(crate) fn namespace_of_control_planes() -> Value {
    restricted_namespace(virtual_cluster::NAMESPACE)
}

pub(crate) fn namespace_of_placeholders() -> Value {
    restricted_namespace(names::PLACEHOLDER_NAMESPACE)
}

fn restricted_namespace(name: &str) -> Value {
    let labels = json!({label::POD_SECURITY_ENFORCE: "restricted"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// Members' owners withdraw a hub's credential, and a hub leaves a member, but no uninstall does either.
pub(crate) fn fleet() -> Result<Vec<Value>> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": fleet::NAMESPACE}});
    let guard = embedded("hubs.yaml", include_str!("../manifests/hubs.yaml"))?;
    Ok([namespace].into_iter().chain(guard.into_iter().flat_map(with_binding)).collect())
}

pub(crate) fn crds() -> Vec<Value> {
    sublet_api::crds().iter().map(|crd| json!(crd)).collect()
}

/// What members' access rests on.
pub(crate) fn access() -> Result<Vec<Value>> {
    let mut objects = embedded("roles.yaml", include_str!("../manifests/roles.yaml"))?;
    let reader = objects.iter_mut().find(|role| role["metadata"]["name"] == "sublet-workload-reader");
    reader
        .and_then(|role| role["rules"].as_array_mut())
        .context("an embedded role is missing")?
        .extend(to_get_workloads());
    objects.push(json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "PriorityLevelConfiguration",
        "metadata": {"name": names::PRIORITY_LEVEL},
        // As many shares as the stock level for service accounts, whose traffic this takes over.
        "spec": {"type": "Limited", "limited": {
            "nominalConcurrencyShares": 100,
            "lendablePercent": 90,
            "limitResponse": {"type": "Queue", "queuing": {"queues": 128, "handSize": 6, "queueLengthLimit": 50}},
        }},
    }));
    Ok(objects)
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

fn to_get_workloads() -> Vec<Value> {
    WORKLOADS.map(|(group, resources)| rule(group, resources, &["get"])).into()
}

/// The roles of Sublet's own processes, bound to nobody.
pub(crate) fn rights() -> Result<Vec<Value>> {
    let of_walls = |kind: &Kind| {
        let verbs = ["create", "get", "list", "patch", "update", "watch", "delete"];
        rule(kind.group(), &[kind.plural], &verbs[..verbs.len() - usize::from(*kind == Kind::NAMESPACE)])
    };
    let mut roles = embedded("rights.yaml", include_str!("../manifests/rights.yaml"))?;
    for role in &mut roles {
        let namespace = role["metadata"]["namespace"].as_str();
        let more: Vec<_> = match (role["metadata"]["name"].as_str(), namespace) {
            (Some("sublet:webhook"), None) => to_get_workloads(),
            (Some("sublet:operator"), _) => {
                MANAGED_KINDS.iter().filter(|kind| only_namespace(**kind) == namespace).map(of_walls).collect()
            }
            _ => continue,
        };
        role["rules"].as_array_mut().context("an embedded role has no rules")?.extend(more);
    }
    Ok(roles)
}

pub(crate) fn priority_classes() -> Vec<Value> {
    let class = |name: &str, value: i32, on: &str| {
        json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": value,
            // The stock scheduler would preempt across tenants.
            "preemptionPolicy": "Never",
            "description": format!("Set by Sublet on {on}."),
        })
    };
    let of_workloads = WorkloadClass::ALL.map(|c| class(&c.priority_class(), c.priority(), &format!("{c} work")));
    of_workloads
        .into_iter()
        .chain([class(names::NO_PREEMPTION, 0, "pods without GPUs that name a higher class")])
        // Cluster Autoscaler adds no node for a lower one.
        .chain([class(names::PLACEHOLDER_CLASS, -10, "the pods that ask an autoscaler for nodes")])
        .collect()
}

pub(crate) fn guards() -> Result<Vec<Value>> {
    let policies = embedded("guards.yaml", include_str!("../manifests/guards.yaml"))?;
    Ok(policies.into_iter().flat_map(with_binding).collect())
}

fn with_binding(policy: Value) -> [Value; 2] {
    let name = &policy["metadata"]["name"];
    let binding = json!({
        "apiVersion": policy["apiVersion"],
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": name},
        "spec": {"policyName": name, "validationActions": ["Deny"]},
    });
    [policy, binding]
}

/// It says where the webhook is, so that a lost configuration can be made again.
pub(crate) fn installation(endpoint: &Endpoint) -> Value {
    let mut marker = own("v1", "ConfigMap", names::INSTALLATION);
    marker["data"] = json!({"version": env!("CARGO_PKG_VERSION")});
    if let Endpoint::Url(url) = endpoint {
        marker["data"]["url"] = json!(url);
    }
    marker
}

/// What `serve` and `bypass` make for themselves.
pub(crate) fn state() -> Vec<Value> {
    vec![
        own("v1", "ConfigMap", names::BYPASS),
        own("v1", "ConfigMap", names::LEDGER),
        own("v1", "ConfigMap", names::RUN_TIMES),
        own("v1", "ConfigMap", Autoscaling::CONFIG_MAP),
        own("v1", "Secret", names::CA_SECRET),
        own("coordination.k8s.io/v1", "Lease", names::OPERATOR_LEASE),
        own("coordination.k8s.io/v1", "Lease", names::QUEUE_LEASE),
        own("coordination.k8s.io/v1", "Lease", names::FLEET_LEASE),
    ]
}

fn own(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": names::SYSTEM_NAMESPACE, "name": name}})
}

fn embedded(file: &str, text: &str) -> Result<Vec<Value>> {
    Ok(sublet_manifest::parse(file, text)?.into_iter().map(|document| document.object).collect())
}

pub(crate) async fn apply(client: &Client, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    for object in objects {
        sublet_runtime::objects::apply(client, FIELD_MANAGER, &object).await?;
    }
    Ok(())
}

pub(crate) async fn delete(client: &Client, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    for object in objects {
        sublet_runtime::objects::delete(client, &object).await?;
    }
    Ok(())
}
