//! A place belongs to its workload.

use super::owners::*;
use super::*;

/// A gang fills its tenant's guarantee, which is the whole cluster. Younger work of the same tenant waits.
fn gang_and_rival() -> (World, Value) {
    let (mut world, train) = (world(json!({"gpus": {"guaranteed": 16}}), &[8, 8]), job("train", 2, 8));
    world.of_job(&train, &["t0", "t1"]);
    world.waiting("a", "next", 8);
    assert_eq!(world.step(), json!({"t0": "n0", "t1": "n1", "next": "NoRoom"}));
    world.pass(3600);
    world.step();
    (world, train)
}

#[test]
fn a_member_that_fails_or_is_deleted_has_its_place_kept_for_the_retry() {
    for lose in [World::fail, World::remove] {
        let (mut world, train) = gang_and_rival();
        lose(&mut world, "t1");
        assert_eq!(world.step(), json!({"next": "RoomHeld"}));
        world.pass(10);
        world.of_job(&train, &["retry"]);
        assert_eq!(world.step(), json!({"retry": "n1", "next": "NoRoom"}));
        assert_eq!(world.pod("retry")["metadata"]["labels"]["sublet.dev/capacity"], "guaranteed");
        assert_eq!(world.ledger.vacancies, []);
    }
}

#[test]
fn a_gang_that_restarts_whole_keeps_its_nodes_while_the_old_pods_stop() {
    let (mut world, set) = (world(json!({"gpus": {"guaranteed": 16}}), &[8, 8]), job_set("set", &[("w", 2, 8)]));
    world.of_job_set(&set, "w", "w0", 8);
    world.of_job_set(&set, "w", "w1", 8);
    world.waiting("a", "next", 8);
    world.step();
    world.step();
    world.fail("w1");
    world.step();
    world.delete("w0");
    world.others.retain(|other| other["kind"] != "Job");
    assert_eq!(world.step(), json!({"next": "RoomHeld"}));
    world.of_job_set(&set, "w", "x0", 8);
    world.of_job_set(&set, "w", "x1", 8);
    assert_eq!(world.step(), json!({"x0": "Replacing", "x1": "Replacing", "next": "RoomHeld"}));
    world.remove("w0");
    let outcome = world.step();
    assert_eq!((world.labelled("guaranteed").len(), &outcome["next"]), (3, &json!("NoRoom")), "{outcome}");
}

#[test]
fn a_place_is_given_up_at_once_when_its_owner_ends_shrinks_is_suspended_or_is_deleted() {
    let changes: [fn(&mut World); 4] = [
        |world| {
            world.owner_named("train")["status"] = json!({"conditions": [{"type": "FailureTarget", "status": "True"}]})
        },
        |world| world.owner_named("train")["spec"]["parallelism"] = json!(1),
        |world| world.owner_named("train")["spec"]["suspend"] = json!(true),
        |world| world.others.clear(),
    ];
    for change in changes {
        let (mut world, _) = gang_and_rival();
        world.fail("t1");
        assert_eq!(world.step(), json!({"next": "RoomHeld"}));
        change(&mut world);
        assert_eq!(world.step(), json!({"next": "n1"}));
    }
}

#[test]
fn a_pod_that_succeeds_leaves_no_place() {
    let (mut world, _) = gang_and_rival();
    world.pod("t1")["status"] = json!({"phase": "Succeeded"});
    assert_eq!(world.step(), json!({"next": "n1"}));
}

#[test]
fn a_place_is_kept_no_longer_than_the_setting_says_and_the_gang_still_times_out() {
    let (mut world, _) = gang_and_rival();
    world.fail("t1");
    world.step();
    world.pass(899);
    assert_eq!(world.step(), json!({"next": "RoomHeld"}));
    world.pass(1);
    assert_eq!(world.step(), json!({"next": "n1"}));
    world.pass(900);
    assert_eq!(world.step(), json!({"t0": "evicted: NotReady"}));
}

#[test]
fn work_that_crashes_for_ever_uses_up_the_time_for_which_its_place_is_kept() {
    let (mut world, crashing) = (world(json!({"gpus": {"guaranteed": 8}}), &[8]), job("crashing", 1, 8));
    world.of_job(&crashing, &["try0"]);
    world.waiting("a", "next", 8);
    let mut idle = 0;
    for attempt in 0..10 {
        if world.step()["next"] == "n0" {
            break;
        }
        world.pass(5);
        world.step();
        world.fail(&format!("try{attempt}"));
        world.step();
        while world.reasons.contains_key("next") && idle < 300 * (attempt + 1) {
            world.pass(5);
            world.step();
            idle += 5;
        }
        world.of_job(&crashing, &[&format!("try{}", attempt + 1)]);
    }
    assert!((900..=930).contains(&idle), "the GPUs were idle for {idle} s");
    assert_eq!(world.pod("next")["spec"]["nodeName"], "n0");
}

#[test]
fn a_borrowed_place_is_kept_from_other_borrowers_and_gives_way_to_a_guarantee() {
    let (mut world, train) = (world(json!({}), &[8]), job("train", 1, 8));
    world.tenant("b", json!({}));
    world.tenant("owner", json!({"gpus": {"guaranteed": 8}}));
    world.of_job(&train, &["t0"]);
    world.step();
    world.waiting("b", "borrower", 8);
    world.step();
    world.fail("t0");
    assert_eq!(world.step(), json!({"borrower": "RoomHeld"}));
    world.waiting("owner", "own", 8);
    world.step();
    assert_eq!(world.step(), json!({"own": "n0", "borrower": "NoRoom"}));

    // It has lost its room, and not its turn.
    world.waiting("a", "younger", 8);
    world.remove("borrower");
    world.pass(10);
    world.of_job(&train, &["t1"]);
    world.step();
    world.remove("own");
    assert_eq!(world.step(), json!({"t1": "n0", "younger": "NoRoom"}));
}

#[test]
fn a_pod_that_loses_its_node_keeps_its_guarantee_and_stops_counting_after_its_grace_period() {
    let (mut world, mut train) = (world(json!({"gpus": {"guaranteed": 8, "limit": 8}}), &[8, 8]), job("train", 1, 8));
    train["spec"]["podFailurePolicy"] =
        json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    world.of_job(&train, &["t0"]);
    world.waiting("a", "next", 8);
    assert_eq!(world.step(), json!({"t0": "n0", "next": "GpuLimit"}));
    world.step();
    world.node_named("n0")["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]);
    world.delete("t0");
    world.step();
    assert_eq!(world.held(["a"]), [8.0]);
    world.pass(30);
    let outcome = world.step();
    assert_eq!((&outcome["t0"], world.held(["a"])), (&json!("lost"), [0.0]), "{outcome}");
    world.of_job(&train, &["t1"]);
    assert_eq!(world.step(), json!({"t0": "lost", "t1": "n1", "next": "GpuLimit"}));
}

/// A gang fills its tenant's guarantee on the first two of a pool's three nodes.
fn gang_and_spare_node() -> (World, Value) {
    let (mut world, train) =
        (world(json!({"gpus": {"pools": {"p": {"guaranteed": 16}}}}), &[8, 8, 8]), job("train", 2, 8));
    world.pool("p", json!({"nodeSelector": {"matchLabels": {"pool": "p"}}}));
    for node in &mut world.nodes {
        node.label("pool", "p");
    }
    world.of_job(&train, &["t0", "t1"]);
    assert_eq!(world.step(), json!({"t0": "n0", "t1": "n1"}));
    (world, train)
}

#[test]
fn a_member_that_has_to_move_gets_the_spare_node_before_its_tenants_younger_work() {
    let losses: [fn(&mut World); 3] = [
        |world| world.nodes[0]["spec"]["unschedulable"] = json!(true),
        |world| world.nodes[0]["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]),
        |world| _ = world.nodes.remove(0),
    ];
    for (lose, borrows) in losses.into_iter().flat_map(|lose| [(lose, "false"), (lose, "true")]) {
        let (mut world, train) = gang_and_spare_node();
        world.of_job(&job("younger", 1, 8), &["younger"]);
        world.pod("younger").annotate("sublet.dev/borrow", borrows);
        world.step();
        world.pass(600);
        lose(&mut world);
        world.step();
        world.delete("t0");
        world.step();
        world.of_job(&train, &["retry"]);
        world.step();
        world.remove("t0");
        world.step();
        world.restart_evicted();
        world.step();
        assert_eq!(world.labelled("guaranteed"), ["t1", "retry"], "{:?}", world.reasons);
    }
}

#[test]
fn a_member_that_has_to_move_does_not_borrow_in_another_pool() {
    let (mut world, train) = gang_and_spare_node();
    world.of_job(&job("younger", 1, 8), &["younger"]);
    world.step();
    world.node("elsewhere", 8);
    world.pass(600);
    world.nodes[0]["spec"]["unschedulable"] = json!(true);
    world.remove("t0");
    world.step();
    world.of_job(&train, &["retry"]);
    assert_eq!(world.step(), json!({"retry": "Reclaiming", "younger": "evicted: Preempted"}));
    world.restart_evicted();
    assert_eq!(world.step(), json!({"retry": "n2", "younger": "elsewhere"}));
    assert_eq!(world.labelled("guaranteed"), ["t1", "retry"]);
}

#[test]
fn a_gang_stays_guaranteed_when_a_member_is_replaced_during_a_bypass() {
    let (mut world, _) = gang_and_rival();
    world.remove("next");
    let member = &mut world.pod("t1")["metadata"];
    member["annotations"].as_object_mut().unwrap().remove("sublet.dev/terms");
    member["labels"] = json!({});
    world.waiting("a", "first", 8).annotate("sublet.dev/priority", "0")["metadata"]["creationTimestamp"] =
        json!(Time(0).to_string());
    assert_eq!(world.step(), json!({"first": "NoRoom"}));
    assert_eq!(world.labelled("guaranteed"), ["t0", "t1"]);
}

#[test]
fn a_tenant_on_hold_keeps_no_room_idle() {
    let (mut world, _) = gang_and_rival();
    world.tenant("b", json!({}));
    world.waiting("b", "borrower", 8);
    world.fail("t1");
    assert_eq!((&world.step()["borrower"], world.usage["a"].kept.rounded()), (&json!("RoomHeld"), 8.0));
    world.tenant("a", json!({"gpus": {"guaranteed": 16}, "hold": true}));
    assert_eq!((&world.step()["borrower"], world.usage["a"].kept.rounded()), (&json!("n1"), 0.0));
}

#[test]
fn a_gang_that_has_lost_a_place_is_reclaimed_before_work_that_is_whole() {
    let (mut world, train) = (world(json!({}), &[8, 8, 8]), job("train", 2, 8));
    world.tenant("owner", json!({"gpus": {"guaranteed": 16}}));
    world.of_job(&train, &["t0", "t1"]);
    world.step();
    world.pass(600);
    world.of_job(&job("whole", 1, 8), &["whole"]);
    world.step();
    world.fail("t1");
    world.waiting("owner", "first", 8);
    world.step();
    world.step();
    world.of_job(&train, &["retry"]);
    world.waiting("owner", "second", 8);
    assert_eq!(world.victims(), ["t0"]);
}

#[test]
fn a_gang_by_its_labels_retries_without_the_member_that_has_succeeded() {
    let mut world = world(json!({"gpus": {"guaranteed": 16}}), &[8, 8]);
    let [mut p, mut q] = ["p", "q"].map(|name| job(name, 1, 8));
    for (job, pod) in [(&mut p, "p0"), (&mut q, "q0")] {
        job.label("sublet.dev/gang", "g").label("sublet.dev/gang-size", "2")["metadata"]["creationTimestamp"] =
            json!(world.now.to_string());
        world.of_job(job, &[pod]);
    }
    world.step();
    world.pass(60);
    world.pod("p0")["status"] =
        json!({"phase": "Succeeded", "conditions": [{"type": "Ready", "lastTransitionTime": world.now.to_string()}]});
    world.step();
    world.pass(60);
    world.fail("q0");
    world.step();
    world.of_job(&q, &["q1"]);
    assert_eq!(world.step(), json!({"q1": "n1"}));
}

#[test]
fn an_owner_that_does_not_say_what_it_wants_has_a_place_kept_only_briefly_after_a_failure() {
    let flow = owner("argoproj.io/v1alpha1", "Workflow", "flow", json!({}));
    for (lose, kept) in [(World::fail as fn(&mut World, &str), 45), (World::remove, 0)] {
        let mut world = world(json!({}), &[8]);
        world.made_by(&[&flow], "step", 8, &[]);
        world.waiting("a", "next", 8);
        world.step();
        world.step();
        lose(&mut world, "step");
        assert_eq!(world.step()["next"], if kept > 0 { "RoomHeld" } else { "n0" });
        world.pass(kept);
        world.step();
        assert_eq!(world.pod("next")["spec"]["nodeName"], "n0");
    }
}

#[test]
fn a_job_that_grows_starts_what_fits_and_loses_no_running_pod() {
    for before in [1, 2] {
        let (mut world, mut workers) = (world(json!({"gpus": {"guaranteed": 6}}), &[6]), job("workers", before, 2));
        workers["spec"]["completions"] = json!(4);
        world.of_job(&workers, &["w0", "w1"][..before as usize]);
        world.step();
        (workers["spec"]["parallelism"], workers["metadata"]["generation"]) = (json!(4), json!(2));
        world.of_job(&workers, &["w1", "w2", "w3"][before as usize - 1..]);
        let outcome = world.step();
        assert!(outcome.as_object().unwrap().values().all(|it| it == "n0" || it == "NoRoom"), "{outcome}");
        world.pass(7200);
        assert!(world.victims().is_empty());
    }

    let (mut world, mut workers) = (world(json!({"gpus": {"guaranteed": 6}}), &[6]), job("workers", 2, 2));
    world.of_job(&workers, &["w0", "w1"]);
    world.step();
    (workers["spec"]["parallelism"], workers["spec"]["completions"]) = (json!(4), json!(4));
    world.of_job(&workers, &["w2", "w3"]);
    assert_eq!(world.step(), json!({"w2": "n0", "w3": "NoRoom"}));
    world.pass(7200);
    assert_eq!(world.step(), json!({"w3": "NoRoom"}));
}

#[test]
fn a_shard_that_fails_alone_ends_no_other() {
    let (mut world, mut shards) = (world(json!({}), &[8]), job("shards", 2, 4));
    world.tenant("owner", json!({"gpus": {"guaranteed": 4}}));
    shards["spec"]["backoffLimitPerIndex"] = json!(1);
    world.of_job(&shards, &["s0", "s1"]);
    world.step();
    world.step();
    world.fail("s1");
    world.waiting("owner", "own", 4);
    world.step();
    world.step();
    world.of_job(&shards, &["retry"]);
    world.step();
    world.pass(7200);
    assert_eq!((world.step(), &world.pod("own")["spec"]["nodeName"]), (json!({"retry": "NoRoom"}), &json!("n0")));
}

#[test]
fn a_member_that_has_started_is_never_evicted_for_being_unready() {
    let mut world = world(json!({}), &[8]);
    world.gang("a", "g", 2, 4);
    world.step();
    world.pod("g1")["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]});
    world.pass(86_400);
    assert_eq!(world.step(), json!({}));
}

#[test]
fn a_pod_that_cannot_start_gives_up_its_gpus_and_the_second_time_that_costs_a_retry() {
    let (mut world, train) = (world(json!({"gpus": {"guaranteed": 8}}), &[8]), job("train", 1, 8));
    let waiting = json!({"reason": "CreateContainerConfigError", "message": "secret \"token\" not found"});
    world.of_job(&train, &["t0"]);
    for cause in ["evicted: NotReady", "evicted: CannotStart"] {
        assert_eq!(world.step(), json!({"t0": "n0"}));
        world.pod("t0")["status"] = json!({"phase": "Pending", "containerStatuses": [{"state": {"waiting": waiting}}]});
        world.step();
        world.pass(1799);
        assert_eq!(world.step(), json!({}));
        world.pass(1);
        assert_eq!(world.step(), json!({"t0": cause}));
        assert_eq!(
            world.messages,
            ["Pod t0 could not start for 1800 s: CreateContainerConfigError: secret \"token\" not found"]
        );
        world.restart_evicted();
        world.step();
        world.pass(60);
    }
}

#[test]
fn a_job_that_makes_no_pod_again_is_reclaimed_last() {
    let (mut world, mut queue) = (world(json!({}), &[4]), job("queue", 2, 2));
    world.tenant("owner", json!({"gpus": {"guaranteed": 2}}));
    world.of_job(&job("older", 1, 2), &["older"]);
    world.step();
    world.pass(600);
    queue["spec"]["completions"] = Value::Null;
    world.of_job(&queue, &["q0", "q1"]);
    world.pod("q1")["status"] = json!({"phase": "Succeeded"});
    world.owner_named("queue")["status"] = json!({"succeeded": 1});
    assert_eq!(world.step(), json!({"q0": "n0"}));
    world.waiting("owner", "own", 2);
    assert_eq!(world.victims(), ["older"]);
}

#[test]
fn a_wait_for_a_pod_that_its_user_has_deleted_is_no_reclaim() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.running("a", "old", "n0", 8);
    world.delete("old");
    world.waiting("a", "new", 8);
    assert_eq!(world.step(), json!({"new": "Stopping"}));
}

#[test]
fn a_device_plugin_that_has_stopped_is_named() {
    let mut world = world(json!({}), &[0]);
    world.nodes[0].label("nvidia.com/gpu.count", "8").label("nvidia.com/gpu.product", "NVIDIA-H100-80GB-HBM3");
    world.nodes[0]["status"]["capacity"] = json!({"nvidia.com/gpu": 8});
    world.waiting("a", "p", 8);
    for offered in [0, 7] {
        world.nodes[0]["status"]["allocatable"]["nvidia.com/gpu"] = json!(offered);
        assert_eq!(world.step(), json!({"p": "DevicePlugin"}));
    }
}
