//! Runtimes inject the devices that these annotations name, with no check of privilege, and past `void`.

use super::prelude::*;

const RULE: Rule = Rule::new(
    "cdi-annotation",
    Wall::Gpus,
    "the pod annotations of CDI, NVIDIA's NRI plugin and CRI-O that inject devices",
)
.early();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

const KEYS: [&str; 4] = ["cdi.k8s.io/", "nvidia.cdi.k8s.io", "devices.crio.io", "io.kubernetes.cri-o.Devices"];

fn check(pod: &Pod, found: &mut Findings) {
    for (field, key, _) in pod.template.own("annotations").filter(|(_, key, _)| KEYS.iter().any(|k| key.starts_with(k)))
    {
        let message = format!("the annotation {key} injects devices that it was not given");
        found.add(&RULE, field, message, "remove it, and request nvidia.com/gpu");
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
}
