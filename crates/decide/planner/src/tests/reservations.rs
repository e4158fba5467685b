use super::dated::{Declare, guaranteed};
use super::*;
use crate::{Effect, displacement};

/// `a` has no guarantee, and `b` has one of the two nodes.
fn two_nodes() -> World {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("b", guaranteed(8));
    world
}

fn from_b(gpus: u32, given: u32) -> Value {
    json!({"tenant": "a", "gpus": gpus, "from": [{"tenant": "b", "gpus": given}]})
}

#[test]
fn a_refusal_names_the_conflict() {
    let (mut world, eight) = (two_nodes(), json!({"tenant": "a", "gpus": 8}));
    let refusal = world.reserve("big", json!({"tenant": "a", "gpus": 9}), [100, 200]).unwrap_err();
    assert!(
        refusal.contains("has 16 GPUs, and 8 are promised to the guarantee of tenant b, so 1 are missing"),
        "{refusal}"
    );

    world.reserve("first", eight.clone(), [100, 200]).unwrap();
    let refusal = world.reserve("second", eight.clone(), [50, 101]).unwrap_err();
    assert!(refusal.contains("promised to reservation first and"), "{refusal}");
    world.reserve("right-after", eight.clone(), [200, 300]).unwrap();

    world.window("rack", &["n0"], [450, 460]);
    let refusal = world.reserve("across", eight, [400, 500]).unwrap_err();
    assert!(refusal.contains("has 8 GPUs during maintenance window rack"), "{refusal}");

    world.reserve("loan", from_b(6, 6), [100, 200]).unwrap();
    let refusal = world.reserve("another", from_b(3, 3), [150, 250]).unwrap_err();
    assert!(refusal.contains("tenant b has only 2 GPUs") && refusal.contains("reservation loan"), "{refusal}");

    world.tenant("c", json!({"gpus": {"limit": 4}}));
    let refusal = world.reserve("limited", json!({"tenant": "c", "gpus": 5}), [600, 700]).unwrap_err();
    assert!(refusal.contains("above its limit of 4"), "{refusal}");
    assert!(world.reserve("nobody", json!({"tenant": "d", "gpus": 1}), [1, 2]).unwrap_err().contains("no Tenant d"));
}

#[test]
fn without_a_pool_it_gets_the_first_that_can_keep_it() {
    let mut world = world(json!({}), &[]);
    world.node("h", 8).label("pool", "h100");
    world.pool("h100", json!({"nodeSelector": {"matchLabels": {"pool": "h100"}}}));
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [0, 100]).unwrap();
    assert_eq!(world.snapshot().calendar.reservations[0].pool, "h100");
}

#[test]
fn its_gpus_are_lent_until_its_start_and_no_minimum_run_time_delays_that() {
    let mut world = two_nodes();
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [1000, 5000]).unwrap();
    world.job("b", "own", 8);
    world.job("a", "reserved", 8).no_borrow();
    assert_eq!(world.step(), json!({"own": "n0", "reserved": "Reserved"}));
    world.pass(930);
    world.job("b", "borrower", 8);
    assert_eq!(world.step()["borrower"], "n1");

    world.pass(20);
    assert_eq!(world.step(), json!({"reserved": "Reclaiming"}));
    world.pass(45);
    assert_eq!(world.step(), json!({"reserved": "Reclaiming"}));
    world.pass(7);
    assert_eq!(world.step()["borrower"], "evicted: Reclaimed");
    world.remove_evicted();
    assert_eq!(world.step(), json!({"reserved": "n1"}));
    assert_eq!(world.usage["a"].guaranteed, 8);
}

#[test]
fn idle_gpus_are_kept_for_its_last_minute_and_nothing_starts_by_it_early() {
    let mut world = two_nodes();
    world.reserve("r", from_b(16, 8), [30, 5000]).unwrap();
    world.gang("a", "rank", 2, 8).iter_mut().for_each(|pod| _ = pod.no_borrow());
    world.job("b", "late", 1);
    assert_eq!(world.step(), json!({"rank0": "Reserved", "rank1": "Reserved", "late": "RoomHeld"}));
    assert_eq!([world.usage["a"].guaranteed, world.usage["b"].guaranteed], [0, 8]);
    world.now = world.wake.unwrap();
    assert_eq!(world.step(), json!({"rank0": "n0", "rank1": "n1", "late": "NoRoom"}));
}

#[test]
fn a_lenders_work_that_might_run_into_it_borrows_and_what_was_guaranteed_stays() {
    let mut world = two_nodes();
    world.job("b", "before", 2);
    world.step();
    world.reserve("r", from_b(16, 8), [1000, 5000]).unwrap();
    world.job("b", "short", 2).limit(900);
    world.job("b", "long", 2);
    world.job("b", "careful", 2).no_borrow();
    assert_eq!(world.step()["careful"], "GuaranteeLowered");
    assert!(world.reasons["careful"].contains("declare a time limit"));
    assert_eq!((world.labelled("guaranteed"), world.labelled("borrowed")), (vec!["before", "short"], vec!["long"]));
    assert!(world.shortfalls()[0].contains("already guaranteed"), "{:?}", world.shortfalls());

    world.remove("short");
    world.pass(1000);
    world.sweep("a", "task", 16, 1);
    assert_eq!(world.victims(), ["long"]);
    assert!(world.labelled("guaranteed").contains(&"before"));
    world.remove("before");
    assert_eq!(world.shortfalls(), [""; 0]);
}

#[test]
fn other_guarantees_leave_its_blocks_whole() {
    let mut world = world(json!({}), &[8, 8]);
    for tenant in ["b", "c"] {
        world.tenant(tenant, guaranteed(4));
    }
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [1000, 5000]).unwrap();
    world.job("b", "first", 4);
    world.job("b", "borrower", 4);
    assert_eq!(world.step(), json!({"first": "n0", "borrower": "n0"}));
    // The idle node would do for now.
    world.job("c", "second", 4);
    assert_eq!(world.step(), json!({"second": "Reclaiming"}));
    assert_eq!(world.victims(), ["borrower"]);
    assert_eq!(world.shortfalls(), [""; 0]);
}

#[test]
fn at_its_end_all_work_beyond_the_guarantee_borrows_and_goes_on() {
    let mut world = world(guaranteed(4), &[8, 8]);
    world.tenant("b", guaranteed(12));
    world.waiting("a", "service", 4).class("real-time");
    world.step();
    world.reserve("r", from_b(12, 12), [0, 1000]).unwrap();
    world.waiting("a", "more", 4).class("real-time");
    world.job("a", "careful", 4).no_borrow();
    world.job("a", "plain", 4);
    world.step();
    assert_eq!(world.labelled("guaranteed").len(), 4);

    // No leader saw its end, and it has been deleted since.
    world.pass(5000);
    world.others.clear();
    assert_eq!(world.step(), json!({}));
    assert_eq!(world.labelled("guaranteed"), ["service"]);
    world.sweep("b", "back", 3, 4);
    assert_eq!(world.victims(), ["careful", "more", "plain"]);
}

#[test]
fn work_that_fits_the_guarantee_afterwards_has_its_protection_again() {
    let mut world = world(guaranteed(8), &[8, 8]);
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [0, 1000]).unwrap();
    world.waiting("a", "service", 8).class("real-time");
    world.step();
    world.pass(1000);
    world.step();
    world.tenant("a", json!({}));
    world.step();
    assert_eq!(world.labelled("guaranteed"), ["service"]);
}

#[test]
fn a_later_window_leaves_it_short_and_is_named() {
    let mut world = two_nodes();
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [1000, 5000]).unwrap();
    assert_eq!(world.shortfalls(), [""; 0]);
    world.window("rack", &["n1"], [2000, 3000]);
    assert!(world.shortfalls()[0].ends_with("8 GPUs fewer than are promised, during maintenance window rack"));
}

#[test]
fn a_preview_lists_the_borrowers_that_may_still_be_in_its_way() {
    let mut world = two_nodes();
    world.job("b", "own", 8);
    world.job("b", "long", 4);
    world.job("b", "short", 4).limit(100);
    world.step();
    let former = world.snapshot().calendar.clone();
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [1000, 5000]).unwrap();
    let found = displacement(&world.snapshot(), &former, world.now);
    let harms = Vec::from_iter(found.harms.iter().map(|it| (it.pod.as_str(), it.effect, it.at)));
    assert_eq!((harms, found.shortages.len()), (vec![("long", Effect::Unprotect, Some(world.now.after(1000)))], 0));
}

#[test]
fn real_time_work_takes_no_cpus_beyond_its_share_that_a_reservation_will_need() {
    let mut world = world(json!({}), &[8, 8]);
    world.tenant("b", guaranteed(1));
    world.reserve("r", json!({"tenant": "a", "gpus": 15}), [1000, 5000]).unwrap();
    world.waiting("b", "hungry", 1).class("real-time").cpus(40);
    assert_eq!(world.step(), json!({"hungry": "Guarantee"}));
    world.waiting("b", "modest", 1).class("real-time").cpus(8);
    assert_eq!((world.step()["modest"].as_str(), world.shortfalls().len()), (Some("n0"), 0));
}

#[test]
fn only_what_holds_its_gpus_until_its_start_puts_off_its_preparation() {
    let mut world = two_nodes();
    world.node("cpu", 0);
    world.reserve("r", json!({"tenant": "a", "gpus": 4}), [1000, 5000]).unwrap();
    let lead = |world: &World| {
        let snapshot = world.snapshot();
        let reservation = &snapshot.calendar.reservations[0];
        reservation.period.start.since(reservation.prepares_from(&snapshot)) / 1000
    };
    world.window("elsewhere", &["cpu"], [0, 999]);
    world.reserve("beside", json!({"tenant": "a", "gpus": 4}), [0, 998]).unwrap();
    assert_eq!(lead(&world), 60);
    world.reserve("the-same-gpus", json!({"tenant": "b", "gpus": 4}), [0, 990]).unwrap();
    assert_eq!(lead(&world), 10);
}

#[test]
fn a_window_late_in_it_does_not_take_its_first_days() {
    let mut world = two_nodes();
    world.job("b", "own", 8);
    assert_eq!(world.step(), json!({"own": "n0"}));
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [0, 3 * 86_400]).unwrap();
    world.window("rack", &["n0"], [2 * 86_400, 2 * 86_400 + 3600]);
    world.job("a", "reserved", 8).no_borrow();
    assert_eq!(world.step(), json!({"reserved": "n1"}));
}

#[test]
fn a_lenders_work_is_told_of_the_loan_and_of_no_other_reservation() {
    let mut world = two_nodes();
    world.reserve("loan", json!({"tenant": "a", "gpus": 8, "from": [{"tenant": "b", "gpus": 8}]}), [0, 1000]).unwrap();
    world.reserve("other", json!({"tenant": "a", "gpus": 8}), [5000, 6000]).unwrap();
    world.job("b", "careful", 8).no_borrow();
    assert_eq!(world.step(), json!({"careful": "GuaranteeLowered"}));
}

#[test]
fn a_gang_that_may_not_borrow_retries_in_its_borrowed_place_after_the_end() {
    let (mut world, train) = (world(json!({}), &[8, 8]), super::owners::job("train", 2, 8));
    world.reserve("r", json!({"tenant": "a", "gpus": 16}), [0, 1000]).unwrap();
    let make = |world: &mut World, name: &str| {
        world.of_job(&train, &[name]);
        world.pod(name).no_borrow();
    };
    make(&mut world, "t0");
    make(&mut world, "t1");
    world.step();
    world.pass(2000);
    world.step();
    world.fail("t1");
    world.step();
    make(&mut world, "retry");
    assert_eq!(world.step(), json!({"retry": "n1"}));
    assert_eq!(world.pod("retry")["metadata"]["labels"]["sublet.dev/capacity"], "borrowed");
}

#[test]
fn only_the_work_that_a_reservation_will_hold_is_told_to_wait_for_it() {
    // The guarantee is held for a job of 8 once the first has ended. It never is for one of 16.
    for (size_of_large, starting) in [(8, &["first"][..]), (16, &["first", "second"])] {
        let mut world = two_nodes();
        world.reserve("r", json!({"tenant": "a", "gpus": 8}), [1000, 5000]).unwrap();
        for (name, gpus) in [("first", 4), ("large", size_of_large), ("second", 4), ("third", 4)] {
            world.job("a", name, gpus).no_borrow();
            world.pass(1);
        }
        let outcome = world.step();
        let told = ["first", "large", "second", "third"].into_iter().filter(|&name| outcome[name] == "Reserved");
        assert_eq!(Vec::from_iter(told), starting, "{outcome}");

        world.pass(1000);
        let outcome = world.step();
        assert_eq!(world.labelled("guaranteed"), starting, "{outcome}");
    }
}
