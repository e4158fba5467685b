//! NVIDIA's runtime hands out whatever these variables name, and a pod's value beats the device plugin's.

use super::prelude::*;

const RULE: Rule = Rule::new(
    "visible-devices",
    Wall::Gpus,
    "setting `NVIDIA_VISIBLE_DEVICES` to anything but `void` or `none`, or a variable that works like it",
)
.early();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

pub(crate) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
pub(super) const VARIABLES: [&str; 5] = [
    VISIBLE_DEVICES,
    "NVIDIA_IMEX_CHANNELS",
    "NVIDIA_MIG_CONFIG_DEVICES",
    "NVIDIA_MIG_MONITOR_DEVICES",
    // The usual value of the toolkit's `swarm-resource`, which is read in place of the first.
    "DOCKER_RESOURCE_GPU",
];

fn check(pod: &Pod, found: &mut Findings) {
    for container in &pod.containers {
        for (field, entry) in container.variables(&VARIABLES) {
            let name = text(&entry["name"]);
            let hides = name == VISIBLE_DEVICES && ["void", "none"].contains(&text(&entry["value"]));
            if !entry["valueFrom"].is_null() || !(hides || entry["value"].is_null() || entry["value"] == "") {
                let message =
                    format!("container {} sets {name}, which reaches GPUs that it was not given", container.name());
                found.add(&RULE, field, message, "remove it, and request nvidia.com/gpu");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn no_container_names_its_own_devices() {
        let name = "NVIDIA_VISIBLE_DEVICES";
        for (env, refused) in [
            (json!([{"name": name, "value": "void"}, {"name": "CUDA_VISIBLE_DEVICES", "value": "0"}]), false),
            (json!([{"name": name, "value": "all"}]), true),
            (json!([{"name": name, "value": 0}]), true),
            (json!([{"name": name, "value": "void"}, {"name": name, "value": "$(X)"}]), true),
            (json!([{"name": name, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]), true),
            (json!([{"name": "NVIDIA_IMEX_CHANNELS", "value": "0"}]), true),
        ] {
            for list in ["containers", "initContainers", "ephemeralContainers"] {
                let pod = with(gpu_pod(Some("training")), &format!("/spec/{list}"), json!([{"name": "c", "env": env}]));
                let expected = Vec::from_iter(refused.then_some("visible-devices"));
                assert_eq!(Case::new(json!({})).refusals(&pod), expected, "{list} {env}");
            }
        }
    }
}
