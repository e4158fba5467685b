use serde_json::json;
use sublet_api::Wall;
use sublet_api::names::annotation::{ABANDONED, MEMBER_OF, POOL, RELEASED, REPLACEMENT, UNQUEUED, UNTRACKED};

use super::annotation_path;
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "gang",
    Wall::Gpus,
    "writes a pod's gang on it, and asks autoscalers not to move it unless it says otherwise",
)
.always();

/// Moving one member would stall all the others.
const STAY: [(&str, &str); 2] =
    [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    // The queue trusts these, and a file that was saved from a running pod has them.
    for key in [RELEASED, POOL, REPLACEMENT, ABANDONED, UNQUEUED, UNTRACKED] {
        patch.discard(&annotation_path(key));
    }
    let Some(membership) = pod.membership() else { return patch.discard(&annotation_path(MEMBER_OF)) };
    patch.set(&annotation_path(MEMBER_OF), json!(json!(membership).to_string()));
    for (key, value) in STAY.into_iter().filter(|(key, _)| pod.annotation(key).is_none()) {
        patch.set(&annotation_path(key), json!(value));
    }
}

#[cfg(test)]
mod tests {
    use sublet_api::names::GATE;

    use super::*;
    use crate::fixtures::{Case, gpu_pod, job, pod, with};

    #[test]
    fn a_member_is_marked_gated_and_kept_from_consolidation_with_or_without_gpus() {
        let mut case = Case::new(json!({}));
        case.lookups.owners = [job(2, gpu_pod(Some("training")))].into();
        let movable = with(pod(json!({})), "/metadata/annotations/karpenter.sh~1do-not-disrupt", "30m");
        let member = case.mutated(&movable);
        let annotations = &member["metadata"]["annotations"];
        assert!(annotations[MEMBER_OF].as_str().unwrap().contains(r#""size":2"#), "{annotations}");
        assert_eq!((&annotations[STAY[0].0], &annotations[STAY[1].0]), (&json!("30m"), &json!("false")));
        assert_eq!(member["spec"]["schedulingGates"], json!([{"name": GATE}]));
    }

    #[test]
    fn what_the_queue_trusts_cannot_be_brought_along() {
        let saved = with(gpu_pod(Some("training")), "/metadata/annotations", json!({MEMBER_OF: "{}", POOL: "burst"}));
        let annotations = &Case::new(json!({})).mutated(&saved)["metadata"]["annotations"];
        assert!(annotations[MEMBER_OF].is_null() && annotations[POOL].is_null(), "{annotations}");
    }
}
