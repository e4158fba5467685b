//! StartEstimates, as the queue writes them.

use crate::harness::*;
use crate::reservations::time;

#[test]
fn waiting_work_and_a_question_get_an_estimate_that_only_the_queue_can_write() {
    let test_pool = TestPool::new("soon", &[4]);
    let (team, other) = (test_pool.owner(4), test_pool.guest(json!({})));
    let limited = |name| test_pool.pod(name, 4).set("/spec/activeDeadlineSeconds", 3600);
    team.editor.create(&limited("ahead")).ok();
    team.sees_running("ahead");
    let next = team.editor.create(&limited("next")).json();
    let hours_from_now = |name: &str| {
        team.editor.sees(&format!("startestimate {name}"), "/status/workloads/0/basis", "limits");
        let latest = time(&team.editor.get(&format!("startestimate {name}"))["status"]["workloads"][0]["latest"]);
        (latest.duration_since(jiff::Timestamp::now()).as_secs_f64() / 3600.0).round()
    };
    assert_eq!(hours_from_now("waiting"), 1.0);
    team.editor.run("delete startestimate waiting").ok();
    team.editor.sees("startestimate waiting", "/status/workloads/0/uid", next["metadata"]["uid"].clone());

    let question = |name, pod| object("sublet.dev/v1alpha1", "StartEstimate", name, json!({"pod": pod}));
    let new = team.editor.dry_run(&limited("new")).json().set("/metadata/namespace", other.namespace.as_str());
    team.editor.create(&list([question("new", new), question("odd", json!({"spec": 7}))])).ok();
    assert_eq!(hours_from_now("new"), 2.0);
    team.editor.sees("startestimate odd", "/status/workloads/0/reason", "spec.pod is not a pod");
    let rights = ["patch startestimates --subresource status", "update startestimates --subresource status"];
    assert_eq!(rights.map(|right| team.editor.can(right)), [false, false]);
    assert!(!team.editor.can(&format!("list startestimates -n {}", other.namespace)));

    team.editor.run("delete pod next").ok();
    team.editor.sees_gone("startestimate waiting");
}
