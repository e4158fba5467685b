//! What is not counted would be free for the taking.

use super::prelude::*;

const RULE: Rule = Rule::new(
    "accelerator-unknown",
    Wall::Gpus,
    "an accelerator of another maker or device plugin, until `Settings` says how to count it",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let requested = pod.request.keys().filter(|name| pod.catalogue().is_unknown(name));
    let requested = requested.map(|name| (name, pod.place_of_request(name)));
    let claimed = pod.claims.iter().filter_map(|(_, devices)| *devices).flat_map(|devices| &devices.unknown_classes);
    for (name, field) in requested.chain(claimed.map(|class| (class, pod.at("resourceClaims")))) {
        let fix = format!("request nvidia.com/gpu, or ask an admin to add {name} to the accelerators in Settings");
        found.add(&RULE, field, format!("Sublet does not know how to count {name}"), fix);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn settings_make_it_a_counted_gpu_or_no_accelerator() {
        let amd = pod(json!({"limits": {"amd.com/gpu": 2, "rdma/ib": 1, "nvidia.com/mlnxnics": 8}}));
        let refusals = |accelerators| {
            Case::new(json!({"gpus": {"limit": 1}})).settings(json!({"accelerators": accelerators})).refusals(&amd)
        };
        assert_eq!(refusals(json!({})), ["accelerator-unknown"]);
        assert_eq!(refusals(json!({"amd.com/gpu": {"perCard": 1}})), ["class-required", "over-limit"]);
        assert_eq!(refusals(json!({"amd.com/gpu": {"perCard": 2}})), ["class-required"]);
        assert_eq!(refusals(json!({"amd.com/gpu": {"perCard": 0}})), NONE);
    }
}
