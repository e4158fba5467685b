//! Runtimes inject the devices that these annotations name, with no check of privilege, and past `void`.

use sublet_gpu::resource;

use super::prelude::*;

const RULE: Rule = Rule::new(
    "cdi-annotation",
    Wall::Gpus,
    "the pod annotations of CDI, NVIDIA's NRI plugin, CRI-O and GKE that inject devices; `allow.gpuDirect` grants GKE's",
)
.early();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

const KEYS: [&str; 4] = ["cdi.k8s.io/", "nvidia.cdi.k8s.io", "devices.crio.io", "io.kubernetes.cri-o.Devices"];
const GKE: &str = "devices.gke.io/";

fn check(pod: &Pod, found: &mut Findings) {
    for (field, key, _) in pod.template.own("annotations").filter(|(_, key, _)| KEYS.iter().any(|k| key.starts_with(k)))
    {
        let message = format!("the annotation {key} injects devices that it was not given");
        found.add(&RULE, field, message, "remove it, and request nvidia.com/gpu");
    }
    let is_granted = pod.rules().allow.gpu_direct == Some(true) && pod.gpus.contains_key(resource::GPU);
    for (field, key, _) in pod.template.own("annotations").filter(|(_, key, _)| key.starts_with(GKE) && !is_granted) {
        let message = format!("the annotation {key} injects devices that it was not given");
        found.add(
            &RULE,
            field,
            message,
            "remove it; for GPUDirect, request nvidia.com/gpu and ask an admin for allow.gpuDirect",
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn the_bare_key_counts_too() {
        for key in ["cdi.k8s.io/gpu", "nvidia.cdi.k8s.io", "nvidia.cdi.k8s.io/container.main", "devices.crio.io"] {
            let pod = with(pod(json!({})), "/metadata/annotations", json!({key: "nvidia.com/gpu=all"}));
            assert_eq!(Case::new(json!({})).refusals(&job(1, pod)), ["cdi-annotation"], "{key}");
        }
    }

    #[test]
    fn gkes_annotation_takes_a_grant_and_a_gpu() {
        let annotated =
            |pod| with(pod, "/metadata/annotations", json!({"devices.gke.io/container.main": "- path: /dev/nvidia0"}));
        let [without_gpu, with_gpu] = [pod(json!({})), gpu_pod(Some("training"))].map(annotated);
        assert_eq!(Case::new(json!({})).refusals(&with_gpu), ["cdi-annotation"]);
        let granted = Case::new(json!({"allow": {"gpuDirect": true}}));
        assert_eq!(granted.refusals(&with_gpu), NONE);
        assert_eq!(granted.refusals(&without_gpu), ["cdi-annotation"]);
    }
}
