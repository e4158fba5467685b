use super::prelude::*;

const RULE: Rule =
    Rule::new("node-name", Wall::Compute, "a pod that sets `nodeName`, and so skips the scheduler, taints and cordons")
        .early();
const GPU_RULE: Rule =
    Rule::new("gpu-node-name", Wall::Gpus, "a GPU pod that sets `nodeName`, and so skips the queue").always().early();
pub(super) const CHECK: Check = Check(&[RULE, GPU_RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    if text(&pod.spec()["nodeName"]).is_empty() {
        return;
    }
    let is_queued = pod.queued_by().any(|wall| wall == Wall::Gpus)
        && pod.rules().mode_of(Wall::Gpus) >= pod.rules().mode_of(Wall::Compute);
    let (rule, skipped) = if is_queued { (&GPU_RULE, "queue") } else { (&RULE, "scheduler") };
    let fix = "remove nodeName, and use a nodeSelector on kubernetes.io/hostname if the node matters";
    found.add(rule, pod.at("nodeName"), format!("it sets nodeName, which would skip the {skipped}"), fix);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn no_pod_names_its_node_and_only_a_cpu_pod_can_be_exempt() {
        let pods = [gpu_pod(Some("training")), pod(json!({}))].map(|pod| with(pod, "/spec/nodeName", "h100-1"));
        let case = Case::new(json!({}));
        assert_eq!(pods.each_ref().map(|pod| case.refusals(pod)), [["gpu-node-name"], ["node-name"]]);
        let case =
            case.settings(json!({"exemptions": [{"codes": ["node-name", "gpu-node-name"], "namespaces": ["alpha"]}]}));
        assert_eq!(pods.each_ref().map(|pod| case.refusals(pod).len()), [1, 0]);
    }
}
