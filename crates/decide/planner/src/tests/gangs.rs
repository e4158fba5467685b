//! All or nothing.

use std::sync::Arc;

use super::*;

fn job(world: &mut World, parallelism: u32, completions: u32, status: Value) {
    let (metadata, spec) = (
        json!({"namespace": "a", "name": "j", "uid": "j"}),
        json!({"parallelism": parallelism, "completions": completions}),
    );
    world.others = vec![json!({"kind": "Job", "metadata": metadata, "spec": spec, "status": status})];
}

#[test]
fn of_two_gangs_that_want_the_same_nodes_one_gets_them_all() {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("b", json!({}));
    for name in ["a0", "b0", "b1", "a1"] {
        world.waiting(&name[..1], name, 8).member("g", 2);
    }
    assert_eq!(world.step(), json!({"a0": "n0", "a1": "n1", "b0": "NoRoom", "b1": "NoRoom"}));
}

#[test]
fn a_gang_that_is_never_complete_holds_nothing() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.waiting("a", "alone", 4).member("g", 2);
    world.pass(86_400);
    world.waiting("a", "other", 8);
    assert_eq!(world.step(), json!({"alone": "GangIncomplete", "other": "n0"}));
}

#[test]
fn a_member_without_gpus_starts_with_the_others_wherever_it_likes() {
    let mut world = world(json!({}), &[]);
    world.waiting("a", "launcher", 0).member("g", 2)["spec"]["priorityClassName"] = Value::Null;
    world.waiting("a", "worker", 8).member("g", 2);
    assert_eq!(world.step(), json!({"launcher": "NoNode", "worker": "NoNode"}));
    world.node("n0", 8);
    assert_eq!(world.step(), json!({"launcher": "anywhere", "worker": "n0"}));
}

#[test]
fn the_last_wave_of_a_job_needs_only_the_pods_that_are_left() {
    for status in [json!({"succeeded": 8}), json!({"succeeded": 5, "failedIndexes": "1,3-4"})] {
        let mut world = world(json!({}), &[8]);
        ["w0", "w1"].into_iter().for_each(|name| _ = world.waiting("a", name, 1).member("g", 4).owner("Job", "j"));
        job(&mut world, 4, 10, json!({"succeeded": 4}));
        assert_eq!(world.step(), json!({"w0": "GangIncomplete", "w1": "GangIncomplete"}));
        job(&mut world, 4, 10, status);
        assert_eq!(world.step(), json!({"w0": "n0", "w1": "n0"}));
    }
}

#[test]
fn a_replaced_member_goes_first_and_a_stuck_one_is_no_member() {
    let mut world = world(json!({}), &[8]);
    world.running("a", "g0", "n0", 2).member("g", 2);
    world.running("a", "stuck", "n0", 2).member("g", 2)["metadata"]["deletionTimestamp"] = json!(world.now.to_string());
    world.waiting("a", "older", 4);
    world.waiting("a", "g1", 2).member("g", 2);
    assert_eq!(world.step(), json!({"g1": "n0", "older": "NoRoom"}));
}

#[test]
fn the_line_that_is_shown_is_the_queues_in_a_jobs_second_wave() {
    let mut world = world(json!({}), &[8]);
    job(&mut world, 2, 4, json!({"succeeded": 2}));
    for name in ["done0", "done1"] {
        world.running("a", name, "n0", 4).role("Job/j/1", 0, ("", 2), 2).owner("Job", "j")["status"]["phase"] =
            json!("Succeeded");
    }
    world.running("a", "running", "n0", 4).role("Job/j/1", 0, ("", 2), 2).owner("Job", "j");
    world.waiting("a", "older", 4);
    world.pass(1);
    world.waiting("a", "replacement", 4).role("Job/j/1", 0, ("", 2), 2).owner("Job", "j");

    let snapshot = world.snapshot();
    let line = sublet_cluster::views::line(&Vec::from_iter(snapshot.pods.iter().map(Arc::as_ref)));
    assert_eq!(Vec::from_iter(line.iter().map(|pod| pod.name.as_str())), ["replacement", "older"]);
    assert_eq!(world.step(), json!({"replacement": "n0", "older": "NoRoom"}));
}

#[test]
fn members_that_have_succeeded_count_unless_their_gangs_name_is_used_again() {
    let mut world = world(json!({}), &[8]);
    let done =
        json!({"phase": "Succeeded", "conditions": [{"type": "Ready", "lastTransitionTime": world.now.to_string()}]});
    world.running("a", "done", "n0", 1).role("PyTorchJob/t/1", 0, ("worker", 2), 2)["status"] = done.clone();
    world.running("a", "earlier", "n0", 1).member("g", 2)["status"] = done;
    world.waiting("a", "replaced", 1).role("PyTorchJob/t/1", 0, ("worker", 2), 2);
    world.waiting("a", "again", 1).member("g", 2);
    assert_eq!(world.step(), json!({"replaced": "n0", "again": "GangIncomplete"}));
}

#[test]
fn a_later_stage_is_not_waited_for_and_does_not_start_before_the_earlier_one() {
    let mut world = world(json!({}), &[8]);
    ["w0", "w1"].into_iter().for_each(|name| _ = world.waiting("a", name, 4).role("MPIJob/m/1", 0, ("worker", 2), 2));
    assert_eq!(world.step(), json!({"w0": "n0", "w1": "n0"}));
    world.waiting("a", "launcher", 0).role("MPIJob/m/1", 1, ("launcher", 1), 1);
    assert_eq!(world.step(), json!({"launcher": "anywhere"}));

    world.tenant("owner", json!({"gpus": {"guaranteed": 1}}));
    world.waiting("owner", "own", 1);
    world.pass(60);
    assert_eq!(world.step()["launcher"], "evicted: Reclaimed");
    world.restart_evicted();
    assert_eq!(world.step(), json!({"own": "n0", "w0": "NoRoom", "w1": "NoRoom", "launcher": "NoRoom"}));
}

#[test]
fn elastic_workers_follow_the_minimum_one_by_one_and_cannot_stand_in_for_its_head() {
    let mut world = world(json!({}), &[3]);
    (0..4).for_each(|i| _ = world.waiting("a", &format!("w{i}"), 1).role("RayCluster/r/1", 0, ("gpu", 2), 3));
    let outcome = world.step();
    assert_eq!(["w1", "w2"].map(|pod| &outcome[pod]), ["GangIncomplete", "GangFirst"]);
    world.waiting("a", "head", 0).role("RayCluster/r/1", 0, ("headgroup", 1), 3);
    assert_eq!(world.step(), json!({"head": "anywhere", "w0": "n0", "w1": "n0", "w2": "n0", "w3": "NoRoom"}));
}

#[test]
fn a_release_that_was_cut_short_is_finished_from_the_ledger() {
    let mut world = world(json!({"gpus": {"limit": 16}}), &[8, 8]);
    world.gang("a", "g", 2, 8);
    world.step_where(|pod| pod == "g0");
    world.waiting("a", "urgent", 8).annotate("sublet.dev/priority", "9");
    world.pass(3600);
    world.ledger.resume(world.now);
    assert_eq!(world.step(), json!({"g1": "n1", "urgent": "GpuLimit"}));
}

#[test]
fn a_gang_may_span_pools_where_it_has_to() {
    let mut world = world(json!({}), &[8, 8]);
    world.nodes[1].label("pool", "other");
    world.pool("other", json!({"nodeSelector": {"matchLabels": {"pool": "other"}}}));
    world.gang("a", "g", 2, 8);
    assert_eq!(world.step(), json!({"g0": "n0", "g1": "n1"}));
}
