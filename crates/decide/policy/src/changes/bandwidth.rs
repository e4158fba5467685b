use serde_json::json;
use sublet_api::Wall;

use super::annotation_path;
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;
use crate::rules::bandwidth::caps;

pub(super) const RULE: Rule =
    Rule::new("bandwidth-default", Wall::Network, "sets the tenant's `network.bandwidth` on a pod that states none");

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    for (key, cap) in caps(pod).filter(|(key, _)| !pod.template.own("annotations").any(|(_, own, _)| own == *key)) {
        patch.set(&annotation_path(key), json!(cap));
    }
}
