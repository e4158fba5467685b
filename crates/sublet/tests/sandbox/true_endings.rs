//! An eviction tells no lie about the work that it stops.

use crate::harness::*;

const STOP_CODE: &str = "sandbox.sublet.dev/stop-code";

#[test]
fn a_job_that_can_make_no_pod_again_fails_with_the_reason() {
    let test_pool = TestPool::new("cut-short", &[2]);
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({})));
    guest.editor.create(&job("queue", &test_pool.pod("", 1).annotate(STOP_CODE, "0")).set("/spec/parallelism", 2)).ok();
    eventually_eq(|| guest.running().len(), 2);
    guest.editor.run(&format!("annotate pod {} sandbox.sublet.dev/run-for=0s", guest.running()[0])).ok();
    guest.editor.sees("job queue", "/status/succeeded", 1);
    owner.editor.create(&test_pool.pod("own", 2)).ok();
    owner.sees_running("own");
    eventually_eq(|| guest.sublet("jobs -o json").json()[0]["state"].take(), "Failed");
    assert!(guest.sublet("why queue").ok().contains("it has failed: Tenant cut-short-owner reclaimed"));
}

#[test]
fn an_exit_with_0_in_the_grace_period_counts_only_where_it_means_that_the_work_is_done() {
    let test_pool = TestPool::new("exit-0", &[2]);
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({})));
    let pod = test_pool.pod("", 1).annotate(STOP_CODE, "0").annotate("sandbox.sublet.dev/stop-in", "1s");
    let policy = json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]);
    let finishes = gang_job("finishes", 1, &pod).annotate("sublet.dev/exit-0-is-done", "true");
    assert!(guest.editor.dry_run(&finishes).stderr.contains("has no effect unless"));
    guest
        .editor
        .create(&list([finishes.set("/spec/podFailurePolicy/rules", policy), gang_job("checkpoints", 1, &pod)]))
        .ok();
    eventually_eq(|| guest.running().len(), 2);
    owner.editor.create(&test_pool.pod("own", 2)).ok();
    owner.sees_running("own");
    guest.editor.sees("job finishes", "/status/succeeded", 1);
    guest.sees_waiting("checkpoints", "NoRoom");
    assert_eq!(guest.editor.get("job checkpoints")["status"]["succeeded"], Value::Null);
}

#[test]
fn a_drain_costs_sublet_run_no_retry_and_is_no_success() {
    let test_pool = TestPool::of(
        "drained",
        Vec::from([0, 1, 2].map(|i| {
            node(&format!("drained-{i}"), "drained", 2)
                .label("nvidia.com/gpu.product", "Drained")
                .set("/spec/taints", json!([]))
        })),
    );
    let team = test_pool.owner(6);
    team.sublet("run -d --name train --class training --gpus 2 --nodes 2 --gpu-model drained busybox").ok();
    eventually_eq(|| team.running().len(), 2);
    for code in [143, 0] {
        let (before, pod) = (team.running(), team.editor.list("pods --field-selector status.phase=Running").remove(0));
        team.editor
            .run(&format!("annotate pods --all --overwrite {STOP_CODE}={code} sandbox.sublet.dev/stop-in=2s"))
            .ok();
        let node = &pod["spec"]["nodeName"];
        team.admin.run(&format!("drain {node} --force")).fails("--delete-emptydir-data");
        team.admin.run(&format!("drain {node} --force --delete-emptydir-data")).ok();
        eventually_eq(|| (team.running().len(), team.running() == before), (2, false));
        let status = team.editor.get("job train")["status"].take();
        assert_eq!([&status["failed"], &status["succeeded"]], [&Value::Null; 2], "{status}");
        team.admin.run(&format!("uncordon {node}")).ok();
    }
}

#[test]
fn work_that_cannot_start_says_why_and_gives_its_gpus_up() {
    let stage = Stage::new("cannot-start");
    let team = stage.team("team", json!({}));
    let stuck = Stage::pod("", 4).annotate("sandbox.sublet.dev/stuck", "ImagePullBackOff");
    team.editor.create(&gang_job("stuck", 1, &stuck)).ok();
    eventually(|| match team.sublet("why stuck") {
        why if why.code == Some(1) && why.stdout.contains("its node cannot start it: ImagePullBackOff: it has") => {
            Ok(())
        }
        why => Err(why),
    });
    team.admin.patch("settings default", json!({"spec": {"queue": {"readyTimeoutSeconds": 1}}})).ok();
    team.sees_waiting("stuck", "Backoff");
    team.admin.sees("tenant team", "/status/usage/gpus", 0);
    let failed = eventually(|| {
        Some(team.sublet("jobs -o json").json()[0].take()).filter(|job| job["state"] == "Failed").ok_or("it goes on")
    });
    assert!(failed["detail"].as_str().unwrap().contains("could not start for 1 s: ImagePullBackOff"), "{failed}");
}
