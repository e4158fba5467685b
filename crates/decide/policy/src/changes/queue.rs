use serde_json::json;
use sublet_api::Wall;
use sublet_api::names::{GATE, label};
use sublet_workload::{pointer, text};

use super::{annotation_path, priority, tolerations};
use crate::patch::Patch;
use crate::pod::{Pod, inherited_annotations};
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "queue",
    Wall::Gpus,
    "gives a GPU pod its class's priority, whatever it names, the toleration for GPU nodes, and the gate",
)
.always();

pub(super) fn classify(pod: &Pod, patch: &mut Patch) {
    let Some(class) = pod.class().filter(|_| pod.uses_gpus) else { return };
    // The queue reads only the pod, so what the pod inherits is written on it.
    patch.set(&pointer("/metadata/labels", label::CLASS), json!(class));
    for (key, value) in inherited_annotations().filter_map(|key| Some((key, pod.annotation(key)?))) {
        patch.set(&annotation_path(key), json!(value));
    }
    priority::set_class(pod, &class.priority_class(), patch);
    tolerations::for_gpu_nodes(pod, patch);
}

pub(super) fn gate(pod: &Pod, patch: &mut Patch) {
    // Our priority classes escape the backstop quota, so they always come with the gate.
    let in_our_class = pod.priority_class().is_some() && pod.rules().enforces_admission();
    let queued = in_our_class || pod.queued_by().any(|wall| pod.rules().enforces(wall));
    // A pod that names its node cannot have a gate. It gets this far only by an exemption.
    if queued && text(&pod.spec()["nodeName"]).is_empty() && !pod.template.has_the_queues_gate() {
        patch.append("/spec/schedulingGates", json!({"name": GATE}));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{Case, gpu_pod, pod, with};

    #[test]
    fn a_gpu_pod_gets_its_priority_toleration_and_gate_and_keeps_unknown_fields() {
        let mut before = gpu_pod(Some("training"));
        before["spec"]["priorityClassName"] = json!("system-cluster-critical");
        before["spec"]["priority"] = json!(2_000_000_000);
        before["spec"]["fromTheFuture"] = json!(true);
        let spec = &Case::new(json!({})).mutated(&before)["spec"];
        assert_eq!(spec["priorityClassName"], "sublet-training");
        assert_eq!(spec["priority"], Value::Null);
        assert_eq!(
            spec["tolerations"],
            json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}])
        );
        assert_eq!(spec["schedulingGates"], json!([{"name": GATE}]));
        assert_eq!(spec["fromTheFuture"], true);
    }

    #[test]
    fn what_it_inherits_is_written_on_the_pod() {
        let mut case = Case::new(json!({"defaultClass": "interactive"}));
        case.lookups.owners = [json!({"metadata": {"annotations": {"sublet.dev/gpu-model": "H100"}}})].into();
        let metadata = &case.mutated(&gpu_pod(None))["metadata"];
        assert_eq!(metadata["labels"][label::CLASS], "interactive");
        assert_eq!(metadata["annotations"]["sublet.dev/gpu-model"], "H100");
    }

    #[test]
    fn a_cpu_pod_is_gated_only_under_a_quota_or_in_our_priority_class() {
        let is_gated = |tenant, pod: &Value| Case::new(tenant).mutated(pod)["spec"]["schedulingGates"].is_array();
        assert!(!is_gated(json!({}), &pod(json!({}))));
        assert!(is_gated(json!({"quota": {"cpu": 4}}), &pod(json!({}))));
        assert!(is_gated(json!({}), &with(pod(json!({})), "/spec/priorityClassName", "sublet-training")));
    }

    #[test]
    fn an_audit_changes_nothing() {
        for pod in [gpu_pod(Some("training")), with(pod(json!({})), "/spec/terminationGracePeriodSeconds", 86400)] {
            assert_eq!(Case::new(json!({"mode": "audit", "quota": {"cpu": 4}})).mixed_cluster().mutated(&pod), pod);
        }
    }
}
