use super::dated::{Declare, guaranteed};
use super::*;

/// `n0` has four idle GPUs and is free in 2,000 s. `n1` has seven, and is free later. `big` has waited long for a node.
fn with_a_hold() -> World {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("b", json!({}));
    world.running("b", "soon", "n0", 4).limit(3600 + 2600);
    world.running("b", "late", "n1", 1).limit(3600 + 9000);
    world.job("a", "big", 8);
    world.pass(600);
    assert_eq!(world.step(), json!({"big": "Draining"}));
    world.running("b", "filler", "n1", 7).limit(3600 + 9000);
    world
}

#[test]
fn the_node_that_is_free_soonest_is_held_whatever_its_idle_gpus() {
    let mut world = with_a_hold();
    world.remove("filler");
    world.job("b", "small", 1);
    assert_eq!(world.step()["small"], "n1");
}

#[test]
fn work_that_ends_in_time_gets_held_room_first_and_is_not_evicted_for_it() {
    let mut world = with_a_hold();
    world.job("b", "endless", 2);
    world.job("b", "too-long", 2).limit(2100);
    world.job("b", "short", 2).limit(1900);
    assert_eq!(world.step(), json!({"big": "Draining", "short": "n0", "endless": "n0", "too-long": "NoRoom"}));

    // The work that the room was held against ends early.
    world.remove("too-long");
    world.remove("soon");
    world.step();
    assert_eq!(world.victims(), [""; 0]);
    world.remove("short");
    assert_eq!(world.victims(), ["endless"]);
}

#[test]
fn without_evictions_only_such_work_gets_it_and_the_rest_is_told_so() {
    let mut world = with_a_hold();
    world.settings = json!({"queue": {"pauseEvictions": true}});
    world.job("b", "endless", 2);
    world.job("b", "short", 2).limit(1900);
    assert_eq!(world.step(), json!({"big": "Draining", "short": "n0", "endless": "RoomHeld"}));
    assert!(world.reasons["endless"].contains("declare a time limit"), "{}", world.reasons["endless"]);
}

#[test]
fn where_limits_tell_its_start_the_head_of_the_line_is_passed_only_by_what_cannot_delay_it() {
    let mut world = world(guaranteed(8), &[8]);
    world.job("a", "ahead", 4).limit(300);
    world.step();
    world.job("a", "head", 8);
    world.job("a", "endless", 1);
    world.job("a", "careful", 1).no_borrow();
    world.job("a", "short", 1).limit(200);
    assert_eq!(world.step(), json!({"head": "NoRoom", "endless": "n0", "careful": "Behind", "short": "n0"}));
    assert!(world.reasons["careful"].contains("declare a time limit"), "{}", world.reasons["careful"]);
    world.step();
    assert_eq!(world.labelled("borrowed"), ["endless"]);
    world.remove("ahead");
    world.remove("short");
    assert_eq!(world.victims(), ["endless"]);
}
