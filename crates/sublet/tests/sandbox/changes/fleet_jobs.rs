//! What a Job's copy keeps of its original.

use super::*;

#[test]
fn an_array_that_starts_again_skips_its_finished_indexes() {
    let (team, there) = fleet().team("array", json!({}));
    let array =
        gang_job("array", 6, &gpu_pod("", 1)).set("/spec/parallelism", 3).set("/spec/completionMode", "Indexed");
    team.editor.create(&for_fleet(array).annotate("sublet.dev/failover", "true")).ok();
    let finish_a_wave = || {
        sees_pods(&there, 3);
        there.run("annotate pods --field-selector status.phase=Running sandbox.sublet.dev/run-for=1ms").ok();
    };
    finish_a_wave();
    team.editor.sees("job array", "/status/completedIndexes", "0-2");
    let before = sees_pods(&there, 3);

    there.run("delete job array").ok();
    eventually(|| {
        Some(running_uids(&there)).filter(|now| now.len() == 3 && now.is_disjoint(&before)).ok_or("old pods")
    });
    finish_a_wave();
    sees_complete(&team.editor, "array");
    let status = team.editor.get("job array")["status"].take();
    assert_eq!(json!([status["succeeded"], status["completedIndexes"]]), json!([6, "0-5"]));
    assert_eq!([0, 1, 2, 3, 4, 5].map(|index| starts(&there, &format!("array-{index}-"))), [1, 1, 1, 2, 2, 2]);
}

#[test]
fn later_labels_and_annotations_reach_the_copy_and_its_new_pods() {
    let (team, there) = fleet().team("edited", json!({}));
    team.editor.create(&for_fleet(job("train", &gpu_pod("", 1)))).ok();
    sees_pods(&there, 1);
    team.editor.patch("job train", json!({}).label("project", "x").annotate("sublet.dev/priority", "7")).ok();
    there.sees("job train", "/metadata/labels/project", "x");
    // Admission remembers a pod's owners for a moment.
    let next_pods_priority = || {
        for (is_suspended, pods) in [(true, 0), (false, 1)] {
            team.editor.patch("job train", json!({"spec": {"suspend": is_suspended}})).ok();
            sees_pods(&there, pods);
        }
        there.list("pods")[0]["metadata"]["annotations"]["sublet.dev/priority"].take()
    };
    eventually_eq(next_pods_priority, "7");
}
