//! Turns between people, their caps, and the month's GPU-hours.

use super::dated::{Declare, guaranteed};
use super::*;

fn sweep_by(world: &mut World, person: &str, name: &str, pods: usize) {
    world.sweep("a", name, pods, 1).iter_mut().for_each(|pod| _ = pod.by(person));
}

fn started(outcome: &Value) -> Vec<&str> {
    outcome.as_object().unwrap().iter().filter(|(_, it)| *it == "n0").map(|(name, _)| name.as_str()).collect()
}

#[test]
fn a_colleagues_one_job_goes_before_the_rest_of_a_sweep() {
    let mut world = world(guaranteed(4), &[4]);
    sweep_by(&mut world, "ann", "sweep", 1000);
    world.step();
    world.pass(700);
    world.job("a", "one", 1).by("bob");
    world.remove("sweep0");
    assert_eq!(started(&world.step()), ["one"]);
}

#[test]
fn two_sweeps_share_and_a_priority_still_goes_first() {
    let mut world = world(guaranteed(5), &[5]);
    sweep_by(&mut world, "ann", "x", 9);
    sweep_by(&mut world, "bob", "y", 9);
    world.job("a", "urgent", 1).by("ann").annotate("sublet.dev/priority", "1");
    assert_eq!(started(&world.step()), ["urgent", "x0", "x1", "y0", "y1"]);
}

#[test]
fn recent_use_counts_after_the_work_has_ended() {
    let mut world = world(guaranteed(4), &[4]);
    world.job("a", "earlier", 4).by("ann");
    world.step();
    world.pass(3600);
    world.remove("earlier");
    world.job("a", "again", 4).by("ann");
    world.job("a", "first", 4).by("bob");
    assert_eq!(started(&world.step()), ["first"]);
}

#[test]
fn a_sweep_evicts_no_colleague_whose_turn_it_was() {
    let mut world = world(json!({}), &[2]);
    sweep_by(&mut world, "ann", "sweep", 5);
    world.step();
    world.pass(700);
    world.job("a", "one", 1).by("bob");
    world.remove("sweep0");
    assert_eq!(started(&world.step()), ["one"]);
    world.remove("sweep1");
    assert_eq!(started(&world.step()), ["sweep2"]);
    assert_eq!(world.victims(), [""; 0]);
}

#[test]
fn a_cap_holds_over_a_family_and_keeps_nobody_else_waiting() {
    let mut world = world(json!({"parent": "head", "gpus": {"guaranteed": 4}}), &[8]);
    world.tenant("head", json!({"gpus": {"guaranteed": 8, "maxPerUser": 3}}));
    world.tenant("b", json!({"parent": "head"}));
    world.job("b", "elsewhere", 2).by("ann");
    world.step();
    sweep_by(&mut world, "ann", "x", 2);
    world.sweep("a", "unknown", 4, 1);
    let outcome = world.step();
    assert_eq!(
        (started(&outcome), &outcome["x1"]),
        (vec!["unknown0", "unknown1", "unknown2", "x0"], &json!("UserCap"))
    );
    world.remove("unknown0");
    world.remove("unknown3");
    world.pass(700);
    world.job("a", "careful", 1).by("bob").no_borrow();
    assert_eq!(world.step(), json!({"x1": "UserCap", "careful": "n0"}));
}

#[test]
fn once_the_hours_are_spent_new_work_borrows_or_waits_and_running_work_goes_on() {
    for (when_spent, outcome, borrowed) in [("borrow", "n0", vec!["new"]), ("wait", "BudgetSpent", vec![])] {
        let mut world = world(json!({"parent": "head", "gpus": {"guaranteed": 8}}), &[8]);
        world.tenant("head", json!({"gpus": {"guaranteed": 8, "hoursPerMonth": 10, "whenSpent": when_spent}}));
        world.hours_used.insert("head".into(), 9.9);
        world.job("a", "old", 2);
        world.step();
        world.hours_used.insert("head".into(), 10.0);
        world.job("a", "new", 2);
        world.job("a", "careful", 2).no_borrow();
        assert_eq!(world.step(), json!({"new": outcome, "careful": "BudgetSpent"}));
        world.step();
        assert_eq!((world.labelled("guaranteed"), world.labelled("borrowed")), (vec!["old"], borrowed));

        world.hours_used.insert("head".into(), 0.0);
        world.step();
        assert_eq!(world.labelled("guaranteed"), ["old", "new", "careful"]);
    }
}

#[test]
fn a_spent_guarantee_reclaims_nothing() {
    let mut world = world(json!({"gpus": {"guaranteed": 8, "hoursPerMonth": 0}}), &[8]);
    world.tenant("b", json!({}));
    world.job("b", "borrower", 8);
    world.step();
    world.job("a", "new", 8);
    world.step();
    assert_eq!(world.victims(), [""; 0]);
}

#[test]
fn a_persons_cap_is_held_for_their_first_in_line() {
    let mut world = world(json!({"gpus": {"guaranteed": 16, "maxPerUser": 8}}), &[8, 8]);
    world.job("a", "runs", 4).by("ann").limit(500);
    world.step();
    world.job("a", "big", 8).by("ann");
    world.pass(1);
    world.job("a", "careful", 4).by("ann").no_borrow();
    world.job("a", "small", 4).by("ann");
    world.job("a", "colleague", 1).by("bob").no_borrow();
    let outcome = world.step();
    assert_eq!((&outcome["careful"], world.labelled("borrowed")), (&json!("Behind"), vec!["small"]));
    assert_eq!(world.labelled("guaranteed"), ["runs", "colleague"]);
    world.pass(499);
    world.remove("runs");
    assert_eq!(world.step()["small"], "evicted: Preempted");
}
