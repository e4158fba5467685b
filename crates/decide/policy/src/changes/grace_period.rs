use serde_json::json;
use sublet_api::Wall;

use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule =
    Rule::new("grace-period", Wall::Compute, "cuts a pod's grace period to the tenant's `maxGracePeriodSeconds`");

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let (field, cap) = ("terminationGracePeriodSeconds", pod.rules().grace_period_cap());
    if let Some(asked) = pod.spec()[field].as_u64().filter(|asked| *asked > cap.into()) {
        patch.set(&pod.at(field), json!(cap));
        patch.warn(RULE.code, format!("its grace period of {asked} seconds is cut to {cap}"));
    }
}
