//! Idle GPUs are lent, and come back.

use crate::harness::*;

const STOP_IN: &str = "sandbox.sublet.dev/stop-in";

#[test]
fn a_borrowing_job_gives_way_whole_loses_no_retry_and_returns() {
    let test_pool = TestPool::new("lend", &[8, 8, 8]);
    let (owner, guest) = (test_pool.owner(24), test_pool.guest(json!({})));
    let slow = test_pool.pod("", 8).annotate(STOP_IN, "1h").set("/spec/terminationGracePeriodSeconds", 60);
    guest.editor.apply(&gang_job("train", 2, &slow)).ok();
    guest.editor.sees("job train", "/status/ready", 2);
    guest.editor.sees("tenant lend-guest", "/status/usage/borrowed", 16);
    owner.editor.sees("tenant lend-owner", "/status/usage/lent", 16);
    let victims = guest.running();

    owner.editor.apply(&gang_job("own", 2, &test_pool.pod("", 8))).ok();
    owner.sees_waiting("own", "Reclaiming");
    for victim in &victims {
        guest.editor.sees(&format!("pod {victim}"), "/metadata/deletionGracePeriodSeconds", 60);
        assert!(guest.editor.get(&format!("pod {victim}"))["status"].to_string().contains("DisruptionTarget"));
    }
    for subject in victims.iter().map(String::as_str).chain(["train"]) {
        let events = guest.events(subject, "Reclaimed");
        assert!(events.len() == 1 && events[0].contains("lend-owner"), "{subject}: {events:?}");
    }
    // The Job is back in line while its old pods write their checkpoints, and the idle node is held.
    eventually_eq(|| guest.gated().len(), 2);
    guest.editor.apply(&test_pool.pod("sneak", 8)).ok();
    guest.sees_waiting("sneak", "RoomHeld");
    assert_eq!(owner.running(), [""; 0]);
    let status = Cluster::shared().sublet("status lend-owner").ok();
    let words: Vec<_> =
        status.lines().find(|line| line.starts_with("lend-owner")).unwrap().split_whitespace().collect();
    assert_eq!(words, ["lend-owner", "yes", "24", "none", "0", "0", "16", "16", "2"], "{status}");

    guest.admin.run(&format!("annotate pods {} --overwrite {STOP_IN}=0s", victims.join(" "))).ok();
    owner.editor.sees("job own", "/status/ready", 2);
    owner.clear();
    guest.editor.sees("job train", "/status/ready", 2);
    assert_eq!(guest.editor.get("job train")["status"]["failed"], Value::Null);
}

#[test]
fn no_kind_of_job_counts_a_reclaim() {
    let test_pool = TestPool::new("kinds", &[4]);
    let (owner, guest) = (test_pool.owner(4), test_pool.guest(json!({})));
    let (pod, fatal) = (test_pool.pod("", 1).annotate(STOP_IN, "1s"), json!({"operator": "NotIn", "values": [0]}));
    let jobs = [
        gang_job("restarts", 1, &pod.clone().set("/spec/restartPolicy", "OnFailure")),
        gang_job("indexed", 1, &pod).set("/spec/completionMode", "Indexed").set("/spec/backoffLimitPerIndex", 0),
        gang_job("patient", 1, &pod).set("/spec/podReplacementPolicy", "Failed"),
        gang_job("strict", 1, &pod)
            .set("/spec/podFailurePolicy/rules", json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}, {"action": "FailJob", "onExitCodes": fatal}])),
    ];
    guest.editor.apply(&list(jobs)).ok();
    eventually_eq(|| guest.running().len(), 4);
    owner.editor.apply(&test_pool.pod("own", 4)).ok();
    owner.sees_running("own");
    eventually_eq(|| guest.gated().len(), 4);
    owner.clear();
    eventually_eq(|| guest.running().len(), 4);
    assert!(guest.editor.list("jobs").iter().all(|job| job["status"]["failed"].is_null()));
}

#[test]
fn a_service_at_its_guarantee_survives_a_rolling_update_and_a_drain() {
    let test_pool = TestPool::new("roll", &[2, 2]);
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({})));
    let resources = json!({"limits": {"nvidia.com/gpu": 1, "cpu": 1, "memory": "1Gi"}});
    let service = deployment("web", &pod("", resources).class("real-time").on_nodes("roll")).set("/spec/replicas", 2);
    assert_eq!(owner.editor.apply(&service).stderr, "");
    owner.editor.sees("deployment web", "/status/readyReplicas", 2);
    guest.editor.apply(&test_pool.pod("borrower", 2)).ok();
    guest.sees_running("borrower");

    let before = owner.running();
    owner.editor.run("rollout restart deployment web").ok();
    owner.editor.run("rollout status deployment web --timeout=60s").ok();
    assert!(owner.running().iter().all(|pod| !before.contains(pod)));
    guest.editor.sees_gone("pod borrower");

    let node = owner.editor.list("pods")[0]["spec"]["nodeName"].as_str().unwrap().to_owned();
    owner.admin.run(&format!("annotate pods --all {STOP_IN}=1h")).ok();
    owner.admin.run(&format!("drain {node} --timeout=1s")).fails("to terminate");
    let elsewhere = format!("pods --field-selector status.phase=Running,spec.nodeName!={node}");
    eventually_eq(|| owner.editor.names(&elsewhere).len(), 2);

    owner.change(json!({"gpus": {"limit": 2, "pools": {"roll": {"guaranteed": 2}}}, "classes": ["real-time"]}));
    eventually(|| {
        let warning = owner.editor.dry_run(&service.clone().set("/metadata/name", "other")).stderr;
        if warning.contains("Set strategy.rollingUpdate.maxUnavailable to 1") { Ok(()) } else { Err(warning) }
    });
}
