//! A DRA claim's GPUs are counted when the pod is made, so their number has to be known then.

use super::prelude::*;

const MISSING: Rule =
    Rule::new("claim-missing", Wall::Gpus, "a pod whose DRA claim or claim template does not exist yet");
const UNBOUNDED: Rule =
    Rule::new("claim-unbounded", Wall::Gpus, "a DRA claim for all matching GPUs, or for admin access to them");
pub(super) const CHECK: Check = Check(&[MISSING, UNBOUNDED], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    for (claim, devices) in &pod.claims {
        let (field, named) = (pod.at("resourceClaims"), format!("{} {}", claim.kind, claim.name));
        match devices {
            None if pod.is_real && pod.context.lookups.from_cluster => {
                found.add(&MISSING, field, format!("the {named} does not exist"), "create it before the pod");
            }
            None => found.warn(format!("The {named} was not found, so its GPUs are not judged yet.")),
            Some(devices) if devices.unbounded => {
                let message = format!("the {named} takes all GPUs that match, or has admin access");
                found.add(&UNBOUNDED, field, message, "claim an exact count, without adminAccess");
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_claim_is_counted_or_refused() {
        let mut case = Case::new(json!({"defaultClass": "training", "gpus": {"limit": 4}}))
            .claim_template("four", json!({"deviceClassName": "gpu.nvidia.com", "count": 4}))
            .claim_template("eight", json!({"deviceClassName": "gpu.nvidia.com", "count": 8}))
            .claim_template("all", json!({"deviceClassName": "gpu.nvidia.com", "allocationMode": "All"}));
        case.lookups.from_cluster = true;
        let using = |name| with(pod(json!({})), "/spec/resourceClaims", json!([{"resourceClaimTemplateName": name}]));
        assert_eq!(case.refusals(&using("four")), NONE);
        assert_eq!(case.refusals(&using("eight")), ["over-limit"]);
        assert_eq!(case.refusals(&using("all")), ["claim-unbounded"]);
        assert_eq!(case.refusals(&using("none")), ["claim-missing"]);
        assert_eq!(case.refusals(&job(1, using("none"))), NONE);
    }
}
