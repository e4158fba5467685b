//! A Deployment for the fleet has pods on the hub that never run. Each stands in for one in a member, and is ready when
//! that is. So the hub's own controller keeps the history and the status that kubectl and Helm go by.

use serde_json::{Value, json};
use sublet_api::fleet::STAND_IN;
use sublet_api::virtual_cluster::digest;

use crate::{items, text};

/// For a pod's spec, or a template's.
pub fn is_gated(spec: &Value) -> bool {
    items(&spec["schedulingGates"]).iter().any(|gate| gate["name"] == STAND_IN)
}

/// Whether it is a stand-in, or a ReplicaSet that makes only those.
pub fn is_one(object: &Value) -> bool {
    match text(&object["kind"]) {
        "Pod" => is_gated(&object["spec"]),
        "ReplicaSet" => is_gated(&object["spec"]["template"]["spec"]),
        _ => false,
    }
}

/// A Deployment's template as its author wrote it.
pub fn written(template: &Value) -> Value {
    let mut template = template.clone();
    if let Some(labels) = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        labels.remove(STAND_IN);
    }
    if let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut)
        && let Some(Value::Array(mut gates)) = spec.remove("schedulingGates")
    {
        gates.retain(|gate| gate["name"] != STAND_IN);
        if !gates.is_empty() {
            spec.insert("schedulingGates".into(), gates.into());
        }
    }
    template
}

/// The label's value and the gates that a Deployment's template has to have. The value tells its versions apart.
pub fn marks(deployment: &Value) -> (String, Value) {
    let template = written(&deployment["spec"]["template"]);
    let value = format!("{}-{}", digest(text(&deployment["metadata"]["name"])), digest(&template.to_string()));
    let gates = items(&template["spec"]["schedulingGates"]).iter().cloned().chain([json!({"name": STAND_IN})]);
    (value, gates.collect())
}

/// The part of the label's value that all versions of one Deployment share.
pub fn deployment_in(value: &str) -> &str {
    value.split('-').next().unwrap_or_default()
}
