//! Lets a pod's file be applied again. That puts back the values that we replaced, and the API server
//! would refuse it, since a pod's spec is frozen. So the pod remembers them, and an update to exactly
//! such a value is taken to mean no change.

use serde_json::{Map, Value, json};
use sublet_api::WorkloadClass;
use sublet_api::names::NO_PREEMPTION;
use sublet_api::names::annotation::REPLACED;
use sublet_workload::text;

use super::annotation_path;
use crate::patch::Patch;
use crate::pod::Pod;

fn replaced(pod: &Value) -> Map<String, Value> {
    serde_json::from_str(text(&pod["metadata"]["annotations"][REPLACED])).unwrap_or_default()
}

pub(super) fn record(pod: &Pod, patch: &mut Patch) {
    // Only a bare pod has a file of its own.
    if !patch.replaced.is_empty() && !pod.object["metadata"]["ownerReferences"][0].is_object() {
        let mut all = std::mem::take(&mut patch.replaced);
        all.extend(replaced(pod.object));
        patch.set(&annotation_path(REPLACED), json!(Value::from(all).to_string()));
    }
}

pub(super) fn put_back(pod: &Pod, old: &Value, patch: &mut Patch) {
    let class = text(&old["spec"]["priorityClassName"]);
    if WorkloadClass::from_priority_class(class).is_some() || class == NO_PREEMPTION {
        for (field, value) in
            ["priority", "preemptionPolicy"].into_iter().filter_map(|f| Some((f, old["spec"].get(f)?)))
        {
            patch.set(&pod.at(field), value.clone());
        }
    }
    for (path, original) in replaced(old) {
        if path.starts_with("/spec/") && pod.object.pointer(&path) == Some(&original) {
            match old.pointer(&path) {
                Some(ours) => patch.set(&path, ours.clone()),
                None => patch.remove(&path),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Case, asking, with};

    #[test]
    fn the_files_values_mean_no_change_and_others_are_left_to_be_refused() {
        let case = Case::new(json!({})).mixed_cluster();
        let grace = "/spec/terminationGracePeriodSeconds";
        let stored = case.mutated(&with(asking("training", 1, json!({"gpu-memory": "8Gi"})), grace, 86400));
        assert_eq!(stored.pointer(grace), Some(&json!(600)));
        let gpus = "/spec/containers/0/resources/limits/nvidia.com~1gpu";
        let applied_again = with(with(stored.clone(), grace, 86400), gpus, 1);
        assert_eq!(case.updated(&applied_again, Some(&stored)), stored);
        let edited = with(stored.clone(), gpus, 2);
        assert_eq!(case.updated(&edited, Some(&stored)), edited);
    }
}
