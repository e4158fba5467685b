//! These make NVIDIA's runtime add host devices that belong to no one card.

use super::prelude::*;

const RULE: Rule = Rule::new(
    "host-devices",
    Wall::Gpus,
    "enabling `NVIDIA_MOFED`, `NVIDIA_GDS`, `NVIDIA_GDRCOPY` or `NVIDIA_NVSWITCH`",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

pub(super) const VARIABLES: [&str; 4] = ["NVIDIA_MOFED", "NVIDIA_GDS", "NVIDIA_GDRCOPY", "NVIDIA_NVSWITCH"];

fn check(pod: &Pod, found: &mut Findings) {
    for container in &pod.containers {
        for (field, entry) in container.variables(&VARIABLES) {
            if !entry["valueFrom"].is_null() || !["", "disabled"].contains(&text(&entry["value"])) {
                let (container, name) = (container.name(), text(&entry["name"]));
                let message = format!("container {container} sets {name}, which adds devices of the host");
                found.add(&RULE, field, message, "remove it, or ask an admin for an exemption from host-devices");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn only_enabling_is_refused() {
        let set =
            |value| with(pod(json!({})), "/spec/containers/0/env", json!([{"name": "NVIDIA_MOFED", "value": value}]));
        assert_eq!(Case::new(json!({})).refusals(&set("enabled")), ["host-devices"]);
        assert_eq!(Case::new(json!({})).refusals(&set("disabled")), NONE);
    }
}
