use std::collections::BTreeMap;

use sublet_api::{Basis, Estimate};
use sublet_cluster::PodReader;

use super::dated::{Declare, guaranteed};
use super::*;
use crate::{RunTimes, estimate_new, estimate_waiting};

fn estimates(world: &World, run_times: &RunTimes) -> BTreeMap<String, Estimate> {
    let snapshot = world.snapshot();
    let all = estimate_waiting(&snapshot, &world.ledger, run_times, world.now);
    all.into_iter().map(|(pod, it)| (pod.name.clone(), it.estimate)).collect()
}

/// The basis, and the minutes to the start and to the latest start.
fn in_minutes(world: &World, estimate: &Estimate) -> (Basis, Option<u64>, Option<u64>) {
    let [start, latest] =
        [estimate.start, estimate.latest].map(|time| Some((Time::from(time?).since(world.now) + 30_000) / 60_000));
    (estimate.basis, start, latest)
}

#[test]
fn limits_give_a_latest_start_down_the_line() {
    let mut world = world(guaranteed(8), &[8]);
    world.job("a", "runs", 8).limit(3600);
    world.step();
    world.gang("a", "next", 2, 4).iter_mut().for_each(|pod| _ = pod.limit(7200));
    world.job("a", "then", 8);
    world.job("a", "behind-that", 8);
    let found = estimates(&world, &RunTimes::default());
    assert_eq!(Vec::from_iter(found.keys()), ["behind-that", "next0", "then"]);
    assert_eq!(in_minutes(&world, &found["next0"]), (Basis::Limits, Some(60), Some(72)));
    assert_eq!(in_minutes(&world, &found["then"]), (Basis::Limits, Some(180), Some(204)));
    assert!(found["behind-that"].to_string().starts_with("unknown, since work that is in its way has no time limit"));
}

#[test]
fn a_borrower_is_promised_nothing() {
    let mut world = world(json!({}), &[8]);
    world.tenant("b", guaranteed(8));
    world.job("b", "runs", 8).limit(3600);
    world.step();
    world.job("a", "next", 8);
    let next = &estimates(&world, &RunTimes::default())["next"];
    assert_eq!((next.basis, in_minutes(&world, next).1), (Basis::Likely, Some(60)));
    assert!(next.to_string().ends_with("it would borrow, so that is not promised"), "{next}");
}

#[test]
fn like_work_gives_a_range_and_its_run_time_ends_nothing() {
    let (mut world, mut run_times) = (world(guaranteed(8), &[8]), RunTimes::default());
    for (person, minutes) in [("ann", 30), ("bob", 600)] {
        for more in 0..5 {
            world.job("a", "earlier", 8).by(person);
            world.step();
            let before = world.snapshot();
            world.pass((minutes + more) * 60);
            world.remove("earlier");
            run_times.note(&before.pods[0], world.now);
        }
    }
    let run_times = serde_json::from_value(json!(run_times)).unwrap();
    world.job("a", "runs", 8).by("ann");
    world.step();
    world.job("a", "next", 8).by("ann");
    assert_eq!(in_minutes(&world, &estimates(&world, &run_times)["next"]).0, Basis::Likely);
    assert_eq!(in_minutes(&world, &estimates(&world, &run_times)["next"]).1, Some(32));

    world.pass(86_400);
    assert_eq!(world.step(), json!({"next": "NoRoom"}));
    assert!(in_minutes(&world, &estimates(&world, &run_times)["next"]).1 > Some(600));
}

#[test]
fn the_calendar_counts() {
    let mut world = world(json!({}), &[8]);
    world.window("rack", &["n0"], [0, 3600]);
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [86_400, 90_000]).unwrap();
    world.job("a", "careful", 4).no_borrow();
    world.job("a", "any", 4);
    world.step();
    let found = estimates(&world, &RunTimes::default());
    assert_eq!(in_minutes(&world, &found["any"]), (Basis::Limits, Some(60), Some(1451)));
    assert!(found["any"].to_string().contains("if it can borrow"));
    assert_eq!(in_minutes(&world, &found["careful"]), (Basis::Limits, Some(1440), Some(1451)));
}

#[test]
fn work_that_is_only_asked_about_stands_at_the_end_of_the_line() {
    let mut world = world(guaranteed(16), &[8, 8]);
    world.job("a", "runs", 8).limit(3600);
    world.step();
    let pod = PodReader::default().read(world.job("a", "question", 8)).unwrap();
    world.remove("question");
    let ask = |pods| estimate_new(&world.snapshot(), &world.ledger, &RunTimes::default(), world.now, (&pod, pods));
    assert_eq!([1, 2].map(|pods| in_minutes(&world, &ask(pods)).1), [Some(0), Some(60)]);
}

#[test]
fn what_no_end_of_other_work_mends_is_unknown_with_its_reason() {
    let mut world = world(json!({"hold": true}), &[8]);
    world.job("a", "held", 8);
    assert_eq!(estimates(&world, &RunTimes::default())["held"].reason, "no work's end lets it start [OnHold]");
}

#[test]
fn work_that_a_window_evicts_comes_back_first_and_no_range_begins_before_a_date_allows() {
    let mut world = world(guaranteed(8), &[8]);
    world.job("a", "endless", 4);
    world.step();
    world.job("a", "big", 8);
    world.window("rack", &["n0"], [1000, 2000]);
    assert_eq!(estimates(&world, &RunTimes::default())["big"].basis, Basis::Unknown);

    world.remove("endless");
    world.pass(1000);
    let big = &estimates(&world, &RunTimes::default())["big"];
    assert_eq!(big.earliest.map(|it| Time::from(it).0 / 1000), Some(world.now.after(1000).0 / 1000), "{big:?}");
}

#[test]
fn a_disruption_budget_delays_the_expected_start() {
    let mut world = world(guaranteed(8), &[8]);
    world.tenant("b", json!({}));
    world.running("b", "kept", "n0", 8).label("app", "kept");
    let (metadata, selector) = (json!({"namespace": "b", "name": "kept"}), json!({"matchLabels": {"app": "kept"}}));
    world.others.push(json!({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"selector": selector}}));
    world.job("a", "owner", 8);
    let start = in_minutes(&world, &estimates(&world, &RunTimes::default())["owner"]).1;
    assert!(matches!(start, Some(5 | 6)), "{start:?}");
}
