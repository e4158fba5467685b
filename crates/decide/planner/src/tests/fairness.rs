//! Whose turn it is, and what is lent.

use super::*;

#[test]
fn a_guarantee_goes_first_and_then_the_higher_class() {
    let mut world = world(json!({}), &[1]);
    world.tenant("b", json!({"gpus": {"guaranteed": 1}}));
    world.waiting("a", "borrower", 1);
    world.waiting("b", "notebook", 1)["spec"]["priorityClassName"] = json!("sublet-interactive");
    world.waiting("b", "training", 1);
    assert_eq!(world.step(), json!({"borrower": "NoRoom", "notebook": "NoRoom", "training": "n0"}));
}

#[test]
fn a_tenant_orders_its_own_work() {
    let mut world = world(json!({}), &[1]);
    world.waiting("a", "older", 1);
    world.waiting("a", "urgent", 1)["metadata"]["annotations"] = json!({"sublet.dev/priority": "1"});
    assert_eq!(world.step(), json!({"older": "NoRoom", "urgent": "n0"}));
}

fn backlog(world: &mut World, tenant: &str, pods: u32) {
    (0..pods).for_each(|i| _ = world.waiting(tenant, &format!("{tenant}{i}"), 1));
}

#[test]
fn idle_gpus_are_lent_by_weight_beyond_the_guarantees() {
    let mut world = world(json!({"gpus": {"weight": 3}}), &[8, 8]);
    world.tenant("b", json!({"gpus": {"guaranteed": 4}}));
    world.tenant("idle", json!({"gpus": {"guaranteed": 10}}));
    world.tenant("last", json!({"gpus": {"weight": 0}}));
    ["last", "a", "b"].into_iter().for_each(|tenant| backlog(&mut world, tenant, 16));
    world.step();
    assert_eq!(world.held(["a", "b", "last"]), [9.0, 7.0, 0.0]);
    let (b, idle) = (&world.usage["b"], &world.usage["idle"]);
    assert_eq!([b.borrowed, b.waiting, b.lent, idle.lent].map(|gpus| gpus.rounded()), [3.0, 9.0, 0.0, 10.0]);
}

#[test]
fn extreme_weights_share_evenly_and_evict_nobody() {
    for weight in [0, 10_000_000] {
        let mut world = world(json!({"gpus": {"weight": weight}}), &[8]);
        world.tenant("b", json!({"gpus": {"weight": weight}}));
        ["a", "b"].into_iter().for_each(|tenant| backlog(&mut world, tenant, 8));
        world.step();
        world.pass(3600);
        assert!(world.step().as_object().unwrap().values().all(|outcome| outcome == "NoRoom"));
        assert_eq!(world.held(["a", "b"]), [4.0, 4.0]);
    }
}

#[test]
fn a_family_lends_to_its_own_first_and_shares_the_rest_as_one() {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("org", json!({"gpus": {"guaranteed": 8}}));
    world.tenant("idle", json!({"parent": "org", "gpus": {"guaranteed": 8}}));
    world.tenant("x", json!({"parent": "org"}));
    world.tenant("y", json!({"parent": "org", "gpus": {"weight": 2}}));
    ["a", "x", "y"].into_iter().for_each(|tenant| backlog(&mut world, tenant, 16));
    world.step();
    assert_eq!(world.held(["a", "org", "x", "y"]), [4.0, 12.0, 4.0, 8.0]);
    assert_eq!([world.usage["idle"].lent, world.usage["org"].lent].map(|gpus| gpus.rounded()), [8.0, 0.0]);
}

#[test]
fn each_pool_is_shared_by_itself() {
    let mut world = world(json!({}), &[2, 8]);
    world.nodes[1].label("card", "t4");
    world.pool("t4", json!({"nodeSelector": {"matchLabels": {"card": "t4"}}}));
    world.tenant("b", json!({}));
    world.running("a", "hoard", "n1", 8);
    ["a", "b"].into_iter().for_each(|tenant| backlog(&mut world, tenant, 2));
    assert_eq!(world.step(), json!({"a0": "n0", "b0": "n0", "a1": "NoRoom", "b1": "NoRoom"}));
}

#[test]
fn recent_borrowing_counts_until_it_has_faded() {
    for (pause, expected) in [(10, [0.0, 4.0]), (20 * 3600, [2.0, 2.0])] {
        let mut world = world(json!({}), &[8]);
        world.tenant("b", json!({}));
        world.running("a", "earlier", "n0", 8);
        world.step();
        world.pass(3600);
        world.pods.clear();
        world.step();
        world.pass(pause);
        world.running("stranger", "other", "n0", 4);
        ["b", "a"].into_iter().for_each(|tenant| backlog(&mut world, tenant, 4));
        world.step();
        assert_eq!(world.held(["a", "b"]), expected);
    }
}

#[test]
fn a_lending_limit_keeps_gpus_idle_for_their_owner() {
    let mut world = world(json!({}), &[8]);
    world.tenant("owner", json!({"gpus": {"guaranteed": 6, "lendingLimit": 2}}));
    backlog(&mut world, "a", 5);
    assert_eq!((&world.step()["a4"], world.held(["a"])), (&json!("NotLent"), [4.0]));
    world.waiting("owner", "own", 4);
    assert_eq!(world.step(), json!({"own": "n0", "a4": "NoRoom"}));
}

#[test]
fn headroom_is_idle_gpus_that_real_time_work_could_really_use() {
    let mut world = world(json!({}), &[4, 4]);
    world.settings = json!({"defaultPool": {"realTimeHeadroom": 2}});
    world.tenant("live", json!({"gpus": {"guaranteed": 2}}));
    backlog(&mut world, "a", 5);
    world.waiting("a", "batch", 2).class("batch-inference");
    world.waiting("a", "more", 1).class("batch-inference");
    let outcome = world.step();
    assert_eq!(["a3", "a4", "batch", "more"].map(|pod| &outcome[pod]), ["n0", "NotLent", "n1", "NotLent"]);
    world.waiting("live", "serves", 2).class("real-time");
    assert_eq!(world.step()["serves"], "n1");
}

#[test]
fn real_time_work_and_work_that_says_so_do_not_borrow() {
    let mut world = world(json!({"gpus": {"guaranteed": 2}}), &[8, 8]);
    world.running("a", "trains", "n0", 2);
    world.waiting("a", "careful", 1).annotate("sublet.dev/borrow", "false");
    world.waiting("a", "serves", 2).class("real-time");
    world.waiting("a", "too-much", 1).class("real-time");
    assert_eq!(world.step(), json!({"careful": "Guarantee", "serves": "n1", "too-much": "Guarantee"}));
}

#[test]
fn small_work_passes_a_big_job_until_that_is_old() {
    for tenant in ["a", "b"] {
        let mut world = world(json!({}), &[8, 8]);
        world.tenant("b", json!({}));
        world.running("b", "service", "n0", 8).owner("ReplicaSet", "service-1");
        world.running("b", "first", "n1", 4);
        world.waiting("a", "big", 8);
        world.waiting(tenant, "second", 2);
        assert_eq!(world.step(), json!({"big": "NoRoom", "second": "n1"}));
        world.pass(600);
        assert!(world.wake <= Some(world.now));
        world.waiting(tenant, "third", 1);
        assert_eq!(world.step(), json!({"big": "Draining", "third": "n1"}), "the held room is lent");
        world.remove("first");
        assert_eq!(world.step(), json!({"big": "Draining"}), "nothing is evicted while older work is in the way");
        world.remove("second");
        world.pass(60);
        let cause = if tenant == "a" { "evicted: Preempted" } else { "evicted: Reclaimed" };
        assert_eq!(world.step(), json!({"big": "Reclaiming", "third": cause}));
        world.restart_evicted();
        assert_eq!(world.step(), json!({"big": "n1", "third": "NoRoom"}));
    }
}

#[test]
fn no_room_is_held_behind_a_service_or_against_a_guarantee() {
    let mut world = world(json!({}), &[8]);
    world.tenant("owner", json!({"gpus": {"guaranteed": 1}}));
    world.running("a", "first", "n0", 4);
    world.waiting("a", "big", 8);
    world.pass(600);
    world.waiting("owner", "own", 1);
    assert_eq!(world.step(), json!({"big": "Draining", "own": "n0"}));
    world.pod("first").owner("ReplicaSet", "service-1");
    world.waiting("a", "small", 1);
    assert_eq!(world.step(), json!({"big": "NoRoom", "small": "n0"}));
}

#[test]
fn a_tenants_budget_is_held_for_its_old_work_too() {
    let mut world = world(json!({"gpus": {"guaranteed": 4, "limit": 8}}), &[8, 8]);
    world.running("a", "first", "n0", 1);
    world.waiting("a", "big", 8);
    world.pass(600);
    world.waiting("a", "small", 1);
    world.waiting("a", "careful", 1).annotate("sublet.dev/borrow", "false");
    assert_eq!(world.step(), json!({"big": "GpuLimit", "small": "n0", "careful": "Behind"}));
    assert_eq!(world.labelled("borrowed"), ["small"], "it would be within the guarantee, but has only been lent that");
    ["first", "careful"].into_iter().for_each(|pod| world.remove(pod));
    world.pass(60);
    assert_eq!(world.step(), json!({"big": "Reclaiming", "small": "evicted: Preempted"}));
    world.restart_evicted();
    assert_eq!(world.step(), json!({"big": "n0", "small": "GpuLimit"}));
}

#[test]
fn a_deep_backlog_leaves_a_place_in_each_batch_for_the_others() {
    let mut world = world(json!({"gpus": {"guaranteed": 32}}), &[40]);
    world.tenant("b", json!({}));
    world.batch = Some(4);
    backlog(&mut world, "a", 32);
    world.waiting("b", "lone", 1);
    let outcome = world.step();
    assert_eq!(["lone", "a2", "a3"].map(|pod| &outcome[pod]), ["n0", "n0", "Starting"]);
}
