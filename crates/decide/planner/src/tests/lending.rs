//! Shares even out, and held room is lent.

use super::*;

const NONE: [&str; 0] = [];

/// Tenant `a` has borrowed all of two nodes, in pods of one GPU, when `b` comes with as many.
fn latecomer(b: Value) -> World {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("b", b);
    world.sweep("a", "first", 16, 1);
    world.step();
    world.sweep("b", "late", 16, 1);
    world
}

#[test]
fn shares_even_out_by_weight_after_an_hour_and_then_stay() {
    for (weight, shares) in [(1, [8.0, 8.0]), (3, [4.0, 12.0])] {
        let mut world = latecomer(json!({"gpus": {"weight": weight}}));
        assert_eq!(world.victims(), NONE);
        assert!(world.wake.is_some());
        world.pass(3540);
        assert_eq!(world.victims().len(), shares[1] as usize);
        assert!(world.messages[0].contains("Tenant b is below its fair share"), "{:?}", world.messages);
        for _ in 0..5 {
            world.restart_evicted();
            world.pass(3600);
            assert_eq!((world.victims(), world.held(["a", "b"])), (vec![], shares));
        }
    }
}

#[test]
fn shares_that_do_not_divide_evenly_are_not_fought_over() {
    let mut world = latecomer(json!({}));
    world.tenant("c", json!({}));
    world.sweep("c", "last", 16, 1);
    let mut evictions = 0;
    for _ in 0..6 {
        world.pass(3600);
        evictions += world.victims().len();
        world.restart_evicted();
        world.step();
    }
    assert_eq!((evictions, world.held(["a", "b", "c"])), (10, [6.0, 5.0, 5.0]));
}

#[test]
fn rebalancing_spares_bare_pods_notebooks_and_a_tenants_share_and_can_be_turned_off() {
    let changes: [fn(&mut World); 4] = [
        |world| world.settings = json!({"queue": {"rebalanceAfterSeconds": 0}}),
        |world| world.pods[..16].iter_mut().for_each(|pod| pod["metadata"]["ownerReferences"] = json!([])),
        |world| world.pods[..16].iter_mut().for_each(|pod| _ = pod.class("interactive")),
        // Its one gang is above its share, and would leave it below.
        |world| world.pods[..16].iter_mut().for_each(|pod| _ = pod.member("first", 16)),
    ];
    for change in changes {
        let mut world = latecomer(json!({}));
        change(&mut world);
        world.pass(7200);
        assert_eq!(world.victims(), NONE);
    }
}

#[test]
fn no_set_of_victims_takes_their_tenant_below_its_share() {
    let mut world = world(json!({}), &[8]);
    world.tenant("b", json!({}));
    world.sweep("a", "first", 8, 1);
    world.step();
    world.pass(3600);
    world.sweep("b", "large", 1, 6);
    assert_eq!(world.victims(), NONE);
}

#[test]
fn a_notebook_and_a_large_gang_do_not_idle_the_cluster() {
    for restart_policy in ["Always", "Never"] {
        let mut world = world(json!({"gpus": {"guaranteed": 1}}), &[8, 8]);
        world.tenant("b", json!({}));
        world.tenant("c", json!({}));
        world.running("a", "notebook", "n0", 1)["spec"]["restartPolicy"] = json!(restart_policy);
        world.gang("b", "g", 2, 8);
        world.pass(600);
        world.sweep("c", "small", 15, 1);
        let outcome = world.step();
        assert_eq!(outcome["g0"], if restart_policy == "Always" { "NoRoom" } else { "Draining" });
        assert_eq!((world.held(["c"]), world.victims()), ([15.0], vec![]));
        world.remove("notebook");
        assert_eq!(world.victims().len(), 15);
        world.restart_evicted();
        assert_eq!((&world.step()["g0"], world.held(["b"])), (&json!("n0"), [16.0]));
    }
}

#[test]
fn a_hold_lies_where_work_ends_soonest_and_moves_off_work_that_goes_on() {
    let held_node = |change: fn(&mut World)| {
        let mut world = world(json!({}), &[8, 8]);
        world.tenant("b", json!({}));
        world.running("b", "lone", "n0", 1);
        world.waiting("a", "big", 8);
        world.pass(600);
        world.running("b", "many", "n1", 4);
        change(&mut world);
        world.waiting("b", "small", 1);
        // It takes the other node.
        if world.step()["small"] == "n0" { "n1" } else { "n0" }
    };
    assert_eq!(held_node(|_| {}), "n1", "the older work is taken to go on for longer");
    assert_eq!(held_node(|world| world.pod("lone")["spec"]["activeDeadlineSeconds"] = json!(4300)), "n0");
    assert_eq!(held_node(|world| _ = world.pod("many").class("interactive")), "n0");
}

#[test]
fn a_large_job_starts_wherever_the_work_from_before_its_hold_ends_first() {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("b", json!({}));
    world.running("b", "ten-days", "n0", 1)["spec"]["activeDeadlineSeconds"] = json!(4300);
    world.running("b", "hour", "n1", 7);
    world.waiting("a", "big", 8);
    world.pass(600);
    world.sweep("b", "small", 8, 1);
    world.step();
    world.remove("hour");
    assert_eq!(world.victims().len(), 1);
    world.restart_evicted();
    assert_eq!(world.step()["big"], "n1");
}

#[test]
fn one_tenants_hopeless_replicas_use_up_no_others_searches() {
    let mut world = world(json!({}), &[8]);
    world.tenant("b", json!({}));
    world.running("a", "web", "n0", 1).owner("ReplicaSet", "web-1").apart("web");
    for i in 0..40 {
        world.waiting("a", &format!("web{i}"), 1).owner("ReplicaSet", "web-1").apart("web").cpus(i + 1);
    }
    world.running("a", "job", "n0", 4);
    world.waiting("b", "big", 6);
    world.pass(600);
    assert_eq!(world.step()["big"], "Draining");
}

#[test]
fn a_held_guarantee_is_lent_to_work_that_may_not_borrow_only_if_that_ends_in_time() {
    for (seconds, outcome) in [(1000, "n0"), (4000, "Behind")] {
        let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
        world.running("a", "first", "n0", 4)["spec"]["activeDeadlineSeconds"] = json!(7200);
        world.waiting("a", "big", 8);
        world.pass(600);
        world.waiting("a", "short", 1).annotate("sublet.dev/borrow", "false")["spec"]["activeDeadlineSeconds"] =
            json!(seconds);
        assert_eq!(world.step()["short"], outcome);
    }
}

#[test]
fn held_room_is_not_lent_while_evictions_are_paused() {
    let mut world = world(json!({}), &[8]);
    world.settings = json!({"queue": {"pauseEvictions": true}});
    world.running("a", "first", "n0", 4);
    world.waiting("a", "big", 8);
    world.pass(600);
    world.waiting("a", "small", 1);
    assert_eq!(world.step(), json!({"big": "Draining", "small": "RoomHeld"}));
}
