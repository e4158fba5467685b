use serde_json::json;
use sublet_api::Wall;
use sublet_api::names::NO_PREEMPTION;
use sublet_workload::text;

use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "priority-class",
    Wall::Compute,
    "replaces the priority class of a pod without GPUs, with which the scheduler could evict other tenants' pods",
);

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let named = text(&pod.spec()["priorityClassName"]);
    // A template has no number yet, and any class may turn out to have a high one.
    let outranks = pod.spec()["priority"].as_i64().map_or(!named.is_empty(), |priority| priority > 0);
    if outranks && !pod.uses_gpus && pod.priority_class().is_none() {
        set_class(pod, NO_PREEMPTION, patch);
    }
}

pub(super) fn set_class(pod: &Pod, class: &str, patch: &mut Patch) {
    let named = text(&pod.spec()["priorityClassName"]);
    if named != class {
        patch.set(&pod.at("priorityClassName"), json!(class));
        // Filled in from the former class. The API server fills them in again.
        patch.discard(&pod.at("priority"));
        patch.discard(&pod.at("preemptionPolicy"));
        if !named.is_empty() {
            patch.warn(
                RULE.code,
                format!("the priority class {named} is replaced by {class}, but Kubernetes still needs it to exist"),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Case, pod, with};

    #[test]
    fn a_cpu_pod_may_rank_low_but_not_high() {
        let class_after = |priority: i64| {
            let pod = with(with(pod(json!({})), "/spec/priorityClassName", "named"), "/spec/priority", priority);
            Case::new(json!({})).mutated(&pod)["spec"]["priorityClassName"].take()
        };
        assert_eq!([class_after(2_000_000_000), class_after(-10)], [NO_PREEMPTION, "named"]);
    }
}
