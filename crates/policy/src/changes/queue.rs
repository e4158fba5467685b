//! The class, the priority, the toleration and the gate.

use serde_json::{Value, json};
use sublet_api::names::{GATE, label};
use sublet_api::{Wall, WorkloadClass};
use sublet_gpu::resource;
use sublet_workload::{items, pointer, text};

use crate::patch::Patch;
use crate::pod::Pod;

pub(super) fn enter(pod: &Pod, patch: &mut Patch) {
    let (spec, rules) = (pod.template.spec, &pod.context.spec.rules);
    // The API server would refuse a gate beside a node name before our own message is shown.
    if !text(&spec["nodeName"]).is_empty() {
        return;
    }
    if pod.uses_gpus
        && rules.enforces(Wall::Gpus)
        && let Some(class) = pod.class()
    {
        patch.set(&pointer("/metadata/labels", label::CLASS), json!(class));
        if patch.set("/spec/priorityClassName", json!(class.priority_class())) {
            // Filled in from the former class. The API server fills them in again.
            patch.remove("/spec/priority");
            patch.remove("/spec/preemptionPolicy");
        }
        tolerate_gpu_nodes(spec, patch);
    }
    // Our priority classes escape the backstop quota, so they always come with the gate.
    let in_our_class = pod.priority_class().is_some() && rules.enforces_admission();
    let queued = in_our_class || pod.queued_by().any(|wall| rules.enforces(wall));
    if queued && !pod.template.gates().any(|gate| gate == GATE) {
        patch.append("/spec/schedulingGates", json!({"name": GATE}));
    }
}

pub(super) fn restore(object: &Value, old: &Value, patch: &mut Patch) {
    let class = &old["spec"]["priorityClassName"];
    if WorkloadClass::from_priority_class(text(class)).is_none() {
        return;
    }
    patch.set("/spec/priorityClassName", class.clone());
    if items(&old["spec"]["tolerations"]).contains(&toleration()) {
        tolerate_gpu_nodes(&object["spec"], patch);
    }
}

fn toleration() -> Value {
    json!({"key": resource::GPU, "operator": "Exists", "effect": "NoSchedule"})
}

fn tolerate_gpu_nodes(spec: &Value, patch: &mut Patch) {
    if !items(&spec["tolerations"]).contains(&toleration()) {
        patch.append("/spec/tolerations", toleration());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{gpu_pod, mutated, pod};

    #[test]
    fn a_gpu_pod_gets_its_priority_toleration_and_gate_and_keeps_unknown_fields() {
        let mut before = gpu_pod(Some("training"));
        before["spec"]["priorityClassName"] = json!("system-cluster-critical");
        before["spec"]["priority"] = json!(2_000_000_000);
        before["spec"]["fromTheFuture"] = json!(true);
        let spec = &mutated(json!({}), &before)["spec"];
        assert_eq!(spec["priorityClassName"], "sublet-training");
        assert_eq!(spec["priority"], Value::Null);
        assert_eq!(spec["tolerations"], json!([toleration()]));
        assert_eq!(spec["schedulingGates"], json!([{"name": GATE}]));
        assert_eq!(spec["fromTheFuture"], true);
    }

    #[test]
    fn the_default_class_is_written_on_the_pod() {
        let after = mutated(json!({"defaultClass": "interactive"}), &gpu_pod(None));
        assert_eq!(after["metadata"]["labels"][label::CLASS], "interactive");
    }

    #[test]
    fn a_cpu_pod_is_gated_only_under_a_quota_or_in_our_priority_class() {
        let gates = |tenant, pod: &Value| mutated(tenant, pod)["spec"]["schedulingGates"].clone();
        let mut pod = pod(json!({}));
        assert_eq!(mutated(json!({}), &pod), pod);
        assert_eq!(gates(json!({"quota": {"cpu": 4}}), &pod), json!([{"name": GATE}]));
        pod["spec"]["priorityClassName"] = json!("sublet-training");
        assert_eq!(gates(json!({}), &pod), json!([{"name": GATE}]));
    }

    #[test]
    fn an_audit_changes_nothing() {
        let pod = gpu_pod(Some("training"));
        assert_eq!(mutated(json!({"mode": "audit", "quota": {"cpu": 4}}), &pod), pod);
    }
}
