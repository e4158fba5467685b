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

#[test]
fn work_that_could_never_start_is_not_said_to_wait_for_endless_work() {
    let mut world = world(json!({"gpus": {"maxPerUser": 8}}), &[8, 8]);
    world.tenant("b", json!({}));
    world.job("b", "endless", 8);
    world.step();
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [100, 160]).unwrap();
    for name in ["first", "second", "third"] {
        world.job("a", name, 8).limit(40).no_borrow();
    }
    world.gang("b", "behind", 2, 8);
    let found = estimates(&world, &RunTimes::default());
    assert_eq!(found["third"].reason, "by its turn it could not start even if all other work had ended [Guarantee]");
    assert!(found["behind0"].reason.starts_with("work that is in its way has no time limit"), "{found:?}");
}

#[test]
fn a_jobs_own_deadline_ends_its_work_whether_that_runs_or_waits() {
    let mut world = world(guaranteed(8), &[8]);
    for (name, seconds) in [("runs", 3600), ("expires", 600)] {
        let mut job = super::owners::job(name, 1, 8);
        (job["spec"]["activeDeadlineSeconds"], job["status"]) = (json!(seconds), json!({"startTime": world.later(0)}));
        world.of_job(&job, &[name]);
        world.step();
    }
    world.job("a", "next", 8);
    let found = estimates(&world, &RunTimes::default());
    assert_eq!(found["expires"].reason, "its Job's activeDeadlineSeconds will be over before its turn");
    assert_eq!(in_minutes(&world, &found["next"]), (Basis::Limits, Some(60), Some(72)));
}

#[test]
fn no_latest_start_is_stated_where_later_work_could_spend_the_hours_or_pass_a_capped_person() {
    let next = |gpus: Value| {
        let mut world = world(json!({"gpus": gpus}), &[8, 8]);
        world.hours_used.insert("a".into(), 0.0);
        world.job("a", "runs", 8).limit(3600);
        world.step();
        world.job("a", "next", 8).no_borrow();
        estimates(&world, &RunTimes::default()).remove("next").unwrap()
    };
    assert_eq!(next(json!({"guaranteed": 8, "hoursPerMonth": 20})).basis, Basis::Limits);
    assert_eq!(next(json!({"guaranteed": 8, "hoursPerMonth": 19})).basis, Basis::Likely);
    assert_eq!(next(json!({"guaranteed": 16, "maxPerUser": 8})).basis, Basis::Likely);

    let cause = "since its tenant's GPU-hours for the month run out before its turn";
    let late = next(json!({"guaranteed": 8, "hoursPerMonth": 5})).to_string();
    assert!(late.starts_with("about 1970-02-01") && late.contains(cause), "{late}");
    assert_eq!(next(json!({"guaranteed": 8, "hoursPerMonth": 0})).to_string(), format!("unknown, {cause}"));
}
