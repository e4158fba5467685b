//! A pod that goes through the queue cannot name its node: that would skip the scheduler and the gate.

use sublet_workload::text;

use super::Findings;
use crate::pod::Pod;

pub(super) fn check(pod: &Pod, found: &mut Findings) {
    if text(&pod.template.spec["nodeName"]).is_empty() {
        return;
    }
    for wall in pod.queued_by() {
        let fix = "remove nodeName, and use a nodeSelector on kubernetes.io/hostname if the node matters";
        found.add(wall, "node-name", "it sets nodeName, which would skip the queue", fix);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{gpu_pod, refusals};

    #[test]
    fn a_gpu_pod_cannot_name_its_node() {
        let mut pod = gpu_pod(Some("training"));
        pod["spec"]["nodeName"] = json!("h100-1");
        assert_eq!(refusals(json!({"quota": {"cpu": 1}}), &pod), ["node-name"]);
    }
}
