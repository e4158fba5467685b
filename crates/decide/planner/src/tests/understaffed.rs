//! Which Jobs the Job controller is reminded of.

use super::*;

#[test]
fn only_a_job_that_should_be_making_pods_is_understaffed() {
    let mut world = world(json!({}), &[8]);
    world.tenant("audited", json!({"mode": "audit"}));
    let failed = json!({"conditions": [{"type": "FailureTarget", "status": "True"}]});
    for (namespace, name, pods, mut spec, status) in [
        ("a", "empty", 0, json!({}), json!({})),
        ("a", "half", 1, json!({"managedBy": "kubernetes.io/job-controller"}), json!({})),
        ("a", "whole", 2, json!({}), json!({})),
        ("a", "nearly-done", 1, json!({}), json!({"succeeded": 1})),
        ("a", "suspended", 0, json!({"suspend": true}), json!({})),
        ("a", "dispatched", 0, json!({"managedBy": "sublet.dev/fleet"}), json!({})),
        ("a", "failed", 0, json!({}), failed),
        ("audited", "watched", 0, json!({}), json!({})),
        ("kube-system", "foreign", 0, json!({}), json!({})),
    ] {
        (spec["parallelism"], spec["completions"]) = (json!(2), json!(2));
        let metadata = json!({"namespace": namespace, "name": name, "uid": name});
        world.others.push(json!({"kind": "Job", "metadata": metadata, "spec": spec, "status": status}));
        for i in 0..pods {
            world.waiting(namespace, &format!("{name}{i}"), 1)["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": true}]);
        }
    }
    let found = json!(sublet_cluster::views::understaffed_jobs(&world.snapshot()));
    assert_eq!(found, json!([["a", "empty"], ["a", "half"]]));
}
