//! A new run time or a new pool leaves guaranteed work alone, and an admin can see what a change would do.

use serde_json::{Value, json};

use super::world::*;
use crate::{Effect, harm};

/// `kept` is within tenant `a`'s guarantee, on `n0`, and `lent` is beyond it. Both have run for an hour.
fn busy() -> World {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8, 8]);
    world.running("a", "kept", "n0", 8).annotate("sublet.dev/borrow", "false");
    world.running("a", "lent", "n1", 8);
    world.step();
    world
}

fn harms(before: &World, after: &World) -> Vec<(String, Effect)> {
    let all = harm(&before.snapshot(), &after.snapshot(), &before.ledger, before.now);
    all.into_iter().map(|harm| (harm.pod, harm.effect)).collect()
}

fn with_max_run(seconds: u32, evicts: bool) -> Value {
    json!({"gpus": {"guaranteed": 8}, "maxRunSeconds": {"training": seconds}, "evictOverMaxRun": evicts})
}

#[test]
fn a_new_max_run_time_ends_only_borrowed_work_unless_the_admin_asks() {
    let (before, mut world) = (busy(), busy());
    assert_eq!(harms(&before, &world), []);
    world.tenant("a", with_max_run(100, false));
    assert_eq!(harms(&before, &world), [("lent".into(), Effect::Fail)]);
    assert_eq!(world.clone().step(), json!({"lent": "evicted: MaxRunTime"}));
    world.tenant("a", with_max_run(100, true));
    assert_eq!(harms(&before, &world), ["kept", "lent"].map(|pod| (pod.into(), Effect::Fail)));
    assert_eq!(world.step(), json!({"kept": "evicted: MaxRunTime", "lent": "evicted: MaxRunTime"}));
}

#[test]
fn guaranteed_work_keeps_the_run_time_that_it_started_with() {
    let mut world = world(with_max_run(1000, false), &[8]);
    world.waiting("a", "job", 8);
    world.step();
    world.tenant("a", with_max_run(100, false));
    world.pass(999);
    assert_eq!(world.step(), json!({}));
    world.pass(1);
    assert_eq!(world.step(), json!({"job": "evicted: MaxRunTime"}));
}

#[test]
fn work_that_would_fail_later_is_listed_with_the_time() {
    let (before, mut after) = (busy(), busy());
    after.tenant("a", with_max_run(7200, false));
    let all = harm(&before.snapshot(), &after.snapshot(), &before.ledger, before.now);
    assert_eq!(all.iter().map(|harm| harm.at.unwrap().since(after.now) / 1000).collect::<Vec<_>>(), [3599]);
}

#[test]
fn a_new_pool_around_busy_nodes_takes_only_borrowed_work_unless_the_admin_asks() {
    for tenants in [json!(["b"]), Value::Null] {
        let mut before = busy();
        before.tenant("b", json!({}));
        before.waiting("b", "first", 8);
        before.waiting("b", "second", 8);
        let with_pool = |evicts: bool| {
            let mut world = before.clone();
            world.tenant("b", json!({"gpus": {"pools": {"theirs": {"guaranteed": 16}}}}));
            world.pool("theirs", json!({"nodeSelector": {}, "tenants": tenants, "evictRunningWork": evicts}));
            world
        };
        assert_eq!(harms(&before, &with_pool(false)), [("lent".into(), Effect::Evict)]);
        let outcome = with_pool(false).step();
        assert_eq!((&outcome["kept"], &outcome["lent"]), (&Value::Null, &json!("evicted: Reclaimed")));
        assert_eq!(harms(&before, &with_pool(true)), ["kept", "lent"].map(|pod| (pod.into(), Effect::Evict)));
        assert_eq!(with_pool(true).step()["kept"], "evicted: Reclaimed");
    }
}

#[test]
fn dedicating_a_shared_pool_to_others_spares_the_work_that_was_guaranteed_in_it() {
    let budget = json!({"gpus": {"pools": {"p": {"guaranteed": 8}}}});
    let mut world = world(budget.clone(), &[8]);
    world.tenant("b", budget);
    world.running("a", "kept", "n0", 8);
    world.waiting("b", "next", 8);
    world.pool("p", json!({"nodeSelector": {}, "tenants": ["b"]}));
    assert_eq!(world.step(), json!({"next": "NoRoom"}));
    world.pools[0].spec.evict_running_work = true;
    assert_eq!(world.step()["kept"], "evicted: Reclaimed");
}

#[test]
fn a_guarantee_that_moves_with_its_nodes_goes_on_covering_and_a_lowered_one_is_listed() {
    let (before, mut moved, mut lowered) = (busy(), busy(), busy());
    moved.pool("p", json!({"nodeSelector": {}}));
    moved.tenant("a", json!({"gpus": {"pools": {"p": {"guaranteed": 8}}}}));
    assert_eq!(harms(&before, &moved), []);
    lowered.tenant("a", json!({"gpus": {"guaranteed": 4}}));
    assert_eq!(harms(&before, &lowered), [], "work that may not borrow stays guaranteed");
    let mut before = before;
    for world in [&mut before, &mut lowered] {
        world.pod("kept").annotate("sublet.dev/borrow", "true");
    }
    assert_eq!(harms(&before, &lowered), [("kept".into(), Effect::Unprotect)]);
}

#[test]
fn work_that_was_spared_a_new_run_time_keeps_its_own_when_it_comes_to_borrow() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.running("a", "old", "n0", 8);
    world.step();
    world.tenant("a", with_max_run(100, false));
    assert_eq!(world.step(), json!({}));
    world.tenant("a", json!({"maxRunSeconds": {"training": 100}}));
    assert_eq!(world.step(), json!({}));
}

#[test]
fn a_small_share_of_the_new_pool_or_an_earlier_move_does_not_end_guaranteed_work() {
    for has_moved in [false, true] {
        let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
        world.running("a", "kept", "n0", 8);
        world.step();
        if has_moved {
            world.pool("shared", json!({"nodeSelector": {}}));
            world.tenant("a", json!({"gpus": {"pools": {"shared": {"guaranteed": 8}}}}));
            world.step();
        } else {
            world.tenant("a", json!({"gpus": {"guaranteed": 8, "pools": {"theirs": {"guaranteed": 2}}}}));
        }
        world.pool("theirs", json!({"nodeSelector": {}, "tenants": ["a", "b"]}));
        world.tenant("b", json!({"gpus": {"pools": {"theirs": {"guaranteed": 6}}}}));
        world.waiting("b", "next", 6);
        assert_eq!(world.step(), json!({"next": "NoRoom"}), "{has_moved}");
    }
}

#[test]
fn a_guarantee_that_moves_to_a_sibling_and_the_end_of_a_pause_are_listed() {
    let mut before = world(json!({"parent": "lab", "gpus": {"guaranteed": 8}}), &[8]);
    before.tenant("lab", json!({"gpus": {"guaranteed": 8}}));
    before.running("a", "gang", "n0", 8);
    let mut after = before.clone();
    after.tenant("a", json!({"parent": "lab"}));
    assert_eq!(harms(&before, &after), [("gang".into(), Effect::Unprotect)]);

    let mut resumed = world(with_max_run(100, true), &[8]);
    resumed.running("a", "late", "n0", 8);
    let mut paused = resumed.clone();
    paused.settings = json!({"queue": {"pauseEvictions": true}});
    assert_eq!(harms(&paused, &resumed), [("late".into(), Effect::Fail)]);
}
