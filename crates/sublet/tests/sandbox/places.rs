//! A workload keeps its place through retries, growth, a lost node and rollouts, under Kubernetes' own controllers.

use crate::harness::*;

const CRASH: &str = "sandbox.sublet.dev/exit-code=1 sandbox.sublet.dev/run-for=0s";

#[test]
fn a_gang_keeps_its_gpus_through_the_back_off_of_its_retry_and_gives_them_up_when_it_is_suspended() {
    let test_pool = TestPool::new("retry", &[8, 8]);
    let team = test_pool.owner(16);
    team.editor.create(&gang_job("train", 2, &test_pool.pod("", 8)).set("/spec/backoffLimit", 6)).ok();
    team.editor.sees("job train", "/status/ready", 2);
    team.editor.create(&test_pool.pod("next", 8)).ok();
    team.sees_waiting("next", "NoRoom");
    let crashed = team.running().remove(0);
    team.editor.run(&format!("annotate pod {crashed} {CRASH}")).ok();
    team.sees_waiting("next", "RoomHeld");
    eventually_eq(|| (team.running().len(), team.running().contains(&crashed)), (2, false));
    assert_eq!(team.gated(), ["next"]);
    eventually_eq(
        || ["[NoRoom]", "[RoomHeld]"].map(|code| team.events("next", "Queued").concat().contains(code)),
        [true; 2],
    );

    team.editor.run(&format!("annotate pod {} {CRASH}", team.running()[0])).ok();
    eventually_eq(|| team.sublet("why next").stdout.contains("8 more are kept for its retries"), true);
    team.editor.patch("job train", json!({"spec": {"suspend": true}})).ok();
    team.sees_running("next");
}

#[test]
fn a_service_gives_up_its_place_when_it_shrinks_and_the_queue_reads_owners_only_in_tenants() {
    let test_pool = TestPool::new("shrink", &[2]);
    let team = test_pool.owner(2);
    team.editor.create(&deployment("web", &test_pool.pod("", 1)).set("/spec/replicas", 2)).ok();
    eventually_eq(|| team.running().len(), 2);
    team.editor.create(&test_pool.pod("next", 1)).ok();
    team.sees_waiting("next", "NoRoom");
    team.editor.run(&format!("delete pod {}", team.running()[0])).ok();
    eventually_eq(|| (team.running().len(), team.gated()), (2, vec!["next".to_owned()]));
    team.editor.run("scale deployment web --replicas 1").ok();
    team.sees_running("next");

    let queue = team.user("system:serviceaccount:sublet-system:sublet-queue");
    assert!(queue.can("get deployments"));
    for right in ["get deployments -n kube-system", "list deployments", "patch deployments", "get secrets"] {
        assert!(!queue.can(right), "{right}");
    }
}

#[test]
fn a_job_that_grows_starts_the_pods_that_fit() {
    let test_pool = TestPool::new("grow", &[4]);
    let (team, neighbour) =
        (test_pool.owner(3), test_pool.guest(json!({"gpus": {"pools": {"grow": {"guaranteed": 1}}}})));
    neighbour.editor.create(&test_pool.pod("neighbour", 1)).ok();
    neighbour.sees_running("neighbour");
    team.editor.create(&gang_job("workers", 2, &test_pool.pod("", 1)).set("/spec/completions", 4)).ok();
    eventually_eq(|| team.running().len(), 2);
    let before = team.running();
    team.editor.patch("job workers", json!({"spec": {"parallelism": 4}})).ok();
    eventually_eq(|| (team.running().len(), team.gated().len()), (3, 1));
    team.sees_waiting("workers", "NoRoom");
    assert!(before.iter().all(|pod| team.running().contains(pod)));
}

#[test]
fn a_pod_on_a_dead_node_stops_counting_and_being_billed_and_costs_sublet_run_no_retry() {
    let stage = Stage::new("dead-node");
    let admin = stage.cluster.admin();
    admin.run("taint nodes --all test-").ok();
    let team = stage.team("team", json!({"defaultClass": "training", "gpus": {"guaranteed": 4, "limit": 4}}));
    team.sublet("run -d --name train --gpus 4 busybox").ok();
    eventually_eq(|| team.running().len(), 1);
    let (old, node) = (team.running().remove(0), team.editor.list("pods")[0]["spec"]["nodeName"].take());

    // This is what Kubernetes does for a node that has stopped answering.
    admin.run(&format!("label node {node} sandbox.sublet.dev/simulated-")).ok();
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    admin.patch(&format!("node {node} --subresource status"), down).ok();
    let disrupted = json!({"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}});
    team.admin.patch(&format!("pod {old} --subresource status"), disrupted).ok();
    team.admin.run(&format!("delete pod {old} --grace-period 2 --wait=false")).ok();

    eventually_eq(|| team.running().iter().any(|pod| *pod != old), true);
    assert_eq!(team.editor.get("job train")["status"]["failed"], Value::Null);
    team.admin.sees("tenant team", "/status/usage/gpus", 4);

    let bare = Stage::pod("bare", 4).set("/metadata/finalizers", json!(["example.com/stay"]));
    team.editor.run("delete job train").ok();
    team.editor.create(&bare).ok();
    team.sees_running("bare");
    team.admin.run("delete nodes --all").ok();
    team.admin.run("delete pod bare --grace-period 1 --wait=false").ok();
    team.admin.sees("tenant team", "/status/usage/gpus", 0);
    admin.sees("usagerecord team.current", "/spec/rates", json!([{"pool": "default", "unused": 4}]));
}

#[test]
fn a_rollout_that_its_strategy_lets_go_on_in_place_evicts_nothing() {
    let test_pool = TestPool::new("in-place", &[8, 8]);
    let team = test_pool.owner(16);
    team.editor.create(&job("train", &test_pool.pod("", 8))).ok();
    team.editor.sees("job train", "/status/ready", 1);
    let replica = pod("", json!({"limits": {"nvidia.com/gpu": 2, "cpu": 1, "memory": "1Gi"}}))
        .class("real-time")
        .on_nodes("in-place");
    let slow = replica.annotate("sandbox.sublet.dev/stop-in", "1s").annotate("sandbox.sublet.dev/start-in", "1s");
    team.editor.create(&deployment("chat", &slow).set("/spec/replicas", 4)).ok();
    team.editor.sees("deployment chat", "/status/readyReplicas", 4);
    let nodes =
        || Vec::from_iter(team.editor.list("pods -l app=chat").iter().map(|pod| pod["spec"]["nodeName"].clone()));
    let before = nodes();
    team.editor.run("set image deployment/chat main=example.com/work:2").ok();
    team.editor.run("rollout status deployment chat --timeout=60s").ok();
    eventually_eq(nodes, before);
    assert_eq!(team.events("train", "Preempted"), [""; 0]);
}
