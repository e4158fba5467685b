//! NVIDIA's runtime can be set to read the list of devices from mounts in this folder.

use sublet_api::is_under;

use super::prelude::*;

const RULE: Rule = Rule::new("device-mount", Wall::Gpus, "a mount under `/var/run/nvidia-container-devices`");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

const FOLDER: &str = "/var/run/nvidia-container-devices";

fn check(pod: &Pod, found: &mut Findings) {
    for container in &pod.containers {
        for (i, mount) in items(&container.value["volumeMounts"]).iter().enumerate() {
            if is_under(text(&mount["mountPath"]), FOLDER) {
                let message = format!("container {} mounts under {FOLDER}, which selects GPUs", container.name());
                found.add(&RULE, format!("{}/volumeMounts/{i}", container.pointer), message, "mount it elsewhere");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn another_spelling_of_the_path_is_no_way_around() {
        for (path, refused) in
            [("/run//x/../nvidia-container-devices/all", true), ("/var/run/nvidia-container-devices2", false)]
        {
            let pod = with(pod(json!({})), "/spec/containers/0/volumeMounts", json!([{"mountPath": path}]));
            assert_eq!(Case::new(json!({})).refusals(&pod), Vec::from_iter(refused.then_some("device-mount")));
        }
    }
}
