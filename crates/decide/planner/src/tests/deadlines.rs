//! What is evicted for running out of time, and services that replace their pods.

use super::*;

#[test]
fn a_pin_that_fails_takes_its_gang_back_and_the_next_try_goes_elsewhere() {
    let mut world = world(json!({}), &[8, 8, 8]);
    world.gang("a", "g", 2, 8)[0]["status"] =
        json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
    assert_eq!(world.step(), json!({"g0": "n0", "g1": "n1"}));
    world.pass(59);
    assert_eq!(world.step(), json!({}));
    world.pass(1);
    assert_eq!(world.step(), json!({"g0": "evicted: NotBound", "g1": "evicted: NotBound"}));
    assert_eq!(world.messages, ["The scheduler did not bind pod g0 to n0 within 60 s."]);
    world.restart_evicted();
    world.pass(1);
    assert_eq!(world.step(), json!({"g0": "n1", "g1": "n2"}));
}

#[test]
fn a_scheduler_that_is_only_slow_costs_no_pod() {
    let mut world = world(json!({}), &[8]);
    world.waiting("a", "p", 1)["status"] = json!({});
    world.step();
    world.pass(600);
    assert_eq!(world.step(), json!({}));
}

#[test]
fn a_gang_that_never_starts_gives_its_gpus_back_and_pauses_longer_each_time() {
    let mut world = world(json!({}), &[8]);
    world.gang("a", "g", 2, 4);
    for pause in [30, 60] {
        assert_eq!(world.step(), json!({"g0": "n0", "g1": "n0"}));
        world.pod("g1")["status"] = json!({"phase": "Pending"});
        world.pass(1800);
        assert_eq!(world.step(), json!({"g0": "evicted: NotReady", "g1": "evicted: NotReady"}));
        world.restart_evicted();
        world.pass(pause - 1);
        assert_eq!(world.step(), json!({"g0": "Backoff", "g1": "Backoff"}));
        world.pass(1);
    }
}

#[test]
fn a_gang_that_has_started_is_left_alone_until_a_member_cannot_be_replaced() {
    let mut world = world(json!({}), &[8]);
    let unready = json!([{"type": "Ready", "status": "False", "lastTransitionTime": world.now.to_string()}]);
    world.running("a", "g0", "n0", 8).member("g", 2)["status"] = json!({"phase": "Running", "conditions": unready});
    world.waiting("a", "g1", 8).member("g", 2);
    assert_eq!(world.step(), json!({"g1": "NoRoom"}));
    world.pass(1800);
    assert_eq!(world.step(), json!({"g0": "evicted: NotReady", "g1": "GangIncomplete"}));
}

#[test]
fn a_release_that_is_refused_is_given_up_with_the_members_that_did_start() {
    let mut world = world(json!({}), &[8]);
    world.gang("a", "g", 2, 4);
    world.step_where(|pod| pod == "g0");
    world.pass(60);
    assert_eq!(world.step(), json!({"g0": "evicted: ReleaseFailed", "g1": "abandoned"}));
    world.restart_evicted();
    assert_eq!((world.step(), world.held(["a"])), (json!({"g0": "Backoff", "g1": "Backoff"}), [0.0]));
}

#[test]
fn a_class_has_its_longest_run_time_unless_evictions_are_paused() {
    let mut world = world(json!({"maxRunSeconds": {"interactive": 3000}}), &[8]);
    world.running("a", "trains", "n0", 1);
    world.running("a", "notebook", "n0", 1).class("interactive");
    world.running("a", "predates", "n0", 1).class("interactive")["metadata"]["annotations"] = json!({});
    world.settings = json!({"queue": {"pauseEvictions": true}});
    assert_eq!(world.step(), json!({}));
    world.settings = json!({});
    assert_eq!(world.step(), json!({"notebook": "evicted: MaxRunTime"}));
}

/// Two replicas that use the whole guarantee, on a cluster that a borrower fills.
fn service(class: &str, gpus: Value) -> World {
    let mut world = world(json!({"gpus": gpus}), &[4]);
    world.tenant("b", json!({}));
    ["old0", "old1"]
        .into_iter()
        .for_each(|name| _ = world.running("a", name, "n0", 1).class(class).owner("ReplicaSet", "web-1"));
    ["x", "y"].into_iter().for_each(|name| _ = world.running("b", name, "n0", 1).class("batch-inference"));
    world
}

#[test]
fn a_rolling_update_passes_the_guarantee_by_one_pod_at_a_time() {
    for (class, beyond) in [("real-time", "Guarantee"), ("batch-inference", "NoRoom")] {
        let mut world = service(class, json!({"guaranteed": 2}));
        ["new0", "new1"]
            .into_iter()
            .for_each(|name| _ = world.waiting("a", name, 1).class(class).owner("ReplicaSet", "web-2"));
        assert_eq!(world.step(), json!({"new0": "Reclaiming", "y": "evicted: Reclaimed", "new1": beyond}));
        world.remove("y");
        assert_eq!(world.step(), json!({"new0": "n0", "new1": beyond}));
        world.remove("old0");
        assert_eq!(world.step(), json!({"new1": "n0"}));
    }
}

#[test]
fn a_drained_pod_is_replaced_while_it_stops_but_only_within_the_limit() {
    for (limit, expected) in [(3, "n1"), (2, "Stopping")] {
        let mut world = service("real-time", json!({"guaranteed": 2, "limit": limit}));
        world.nodes[0]["spec"]["unschedulable"] = json!(true);
        world.node("n1", 4);
        world.waiting("a", "new", 1).class("real-time").owner("ReplicaSet", "web-1");
        assert_eq!(
            world.step()["new"],
            if limit == 3 { "Guarantee" } else { "GpuLimit" },
            "scaling up replaces nothing"
        );
        world.pod("old0")["metadata"]["deletionTimestamp"] = json!(world.now.after(30).to_string());
        assert_eq!(world.step(), json!({"new": expected}));
    }
}

#[test]
fn a_rollout_that_is_stuck_does_not_stay_above_the_guarantee() {
    let mut world = service("real-time", json!({"guaranteed": 2}));
    world.remove("y");
    world.waiting("a", "new", 1).class("real-time").owner("ReplicaSet", "web-2");
    assert_eq!(world.step(), json!({"new": "n0"}));
    world.pass(900);
    assert_eq!(world.step(), json!({"new": "evicted: ReplacementOverdue"}));
    world.restart_evicted();
    assert_eq!(world.step(), json!({"new": "Guarantee"}));
}
