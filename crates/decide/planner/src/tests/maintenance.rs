use sublet_cluster::state::ClusterState;
use sublet_cluster::views::drain;

use super::dated::{Declare, guaranteed};
use super::*;
use crate::displacement;

fn what_keeps_the_nodes(world: &World) -> Vec<String> {
    let state = ClusterState::new(&world.snapshot(), world.now);
    drain(&state, &state.snapshot.calendar.windows[0]).busy.into_iter().map(|node| node.message).collect()
}

#[test]
fn work_that_ends_in_time_runs_there_and_other_work_goes_elsewhere_if_it_can() {
    let mut world = world(guaranteed(8), &[8, 4]);
    world.job("a", "first", 1).limit(100);
    assert_eq!(world.step(), json!({"first": "n0"}));
    world.window("rack", &["n0"], [1000, 2000]);
    world.job("a", "short", 1).limit(900).no_borrow();
    world.job("a", "long", 4).class("real-time");
    assert_eq!(world.step(), json!({"short": "n0", "long": "n1"}));

    world.job("a", "evictable", 1);
    world.job("a", "careful", 1).no_borrow();
    world.waiting("a", "service", 1).class("real-time").owner("ReplicaSet", "service");
    assert_eq!(world.step(), json!({"evictable": "n0", "careful": "Maintenance", "service": "Maintenance"}));
    let reason = &world.reasons["careful"];
    assert!(reason.contains("close for maintenance") && reason.contains("time limit"), "{reason}");
}

#[test]
fn a_window_in_a_month_keeps_no_service_from_starting() {
    let mut world = world(guaranteed(8), &[8]);
    world.window("all", &["n0"], [30 * 86_400, 31 * 86_400]);
    world.waiting("a", "service", 1).class("real-time").owner("ReplicaSet", "service");
    assert_eq!(world.step(), json!({"service": "n0"}));
}

#[test]
fn services_move_first_and_the_rest_goes_just_in_time_and_the_nodes_come_back() {
    let mut world = world(guaranteed(16), &[8]);
    world.waiting("a", "service", 1).class("batch-inference").owner("ReplicaSet", "service");
    world.job("a", "training", 6);
    world.job("a", "in-time", 1).limit(999);
    world.step();
    world.node("n1", 2);
    world.window("rack", &["n0"], [1000, 2000]);
    assert_eq!(world.step(), json!({}));
    assert_eq!(world.warnings, ["service: Maintenance", "training: Maintenance"]);

    world.pass(665);
    assert_eq!(world.step(), json!({"service": "evicted: Maintenance"}));
    world.restart_evicted();
    assert_eq!(world.step(), json!({"service": "n1"}));
    world.pass(299);
    assert_eq!(world.step(), json!({}));
    world.pass(1);
    assert_eq!(world.step(), json!({"training": "evicted: Maintenance", "n0": "cordoned"}));
    world.restart_evicted();
    assert_eq!(world.step(), json!({"training": "Maintenance"}));
    assert_eq!(what_keeps_the_nodes(&world), ["pod a/in-time ends in time, by its limit"]);

    world.remove("in-time");
    world.pass(35);
    assert_eq!(world.step(), json!({"training": "Maintenance"}));
    assert_eq!(what_keeps_the_nodes(&world), [""; 0]);
    world.pass(1000);
    assert_eq!(world.step()["n0"], "uncordoned");
    assert_eq!(world.step(), json!({"training": "n0"}));
}

#[test]
fn a_service_with_nowhere_to_go_serves_to_the_last() {
    let mut world = world(guaranteed(8), &[8]);
    world.waiting("a", "service", 1).class("real-time").owner("ReplicaSet", "service");
    world.step();
    world.window("all", &["n0"], [1000, 2000]);
    world.pass(964);
    assert_eq!(world.step(), json!({}));
    world.pass(1);
    assert_eq!(world.step(), json!({"service": "evicted: Maintenance", "n0": "cordoned"}));
}

#[test]
fn a_gang_goes_whole_and_a_pod_without_gpus_only_from_a_cordoned_node() {
    let mut world = world(guaranteed(16), &[8, 8]);
    world.node("cpu", 0);
    world.gang("a", "rank", 2, 8);
    world.cpu_pod("a", "helper", "cpu", 1);
    world.cpu_pod("system", "dns", "n0", 1);
    world.cpu_pod("system", "driver", "cpu", 1).owner("DaemonSet", "driver");
    world.step();
    world.window("rack", &["n0", "cpu"], [100, 200]);
    world.pass(65);
    let evicted = "evicted: Maintenance";
    assert_eq!(world.step(), json!({"rank0": evicted, "rank1": evicted, "cpu": "cordoned", "n0": "cordoned"}));
    world.remove_evicted();
    assert_eq!(world.step(), json!({"helper": evicted}));
    world.remove_evicted();
    assert_eq!(world.step(), json!({}));
    let kept = what_keeps_the_nodes(&world);
    assert!(matches!(&kept[..], [only] if only.starts_with("pod system/dns stays")), "{kept:?}");

    world.others.clear();
    assert_eq!(world.step(), json!({"cpu": "uncordoned", "n0": "uncordoned"}));
}

#[test]
fn an_admins_own_cordon_is_left_alone() {
    let mut world = world(json!({}), &[8]);
    world.node_named("n0")["spec"]["unschedulable"] = json!(true);
    world.window("rack", &["n0"], [0, 100]);
    assert_eq!(world.step(), json!({}));
    world.pass(100);
    assert_eq!(world.step(), json!({}));
}

#[test]
fn a_preview_says_what_would_be_evicted_and_who_would_be_short() {
    let mut world = world(guaranteed(16), &[8, 8]);
    world.job("a", "long", 4);
    world.job("a", "short", 4).limit(100);
    world.job("a", "elsewhere", 8);
    world.step();
    let former = world.snapshot().calendar.clone();
    world.window("rack", &["n0"], [10 * 86_400, 11 * 86_400]);
    let found = displacement(&world.snapshot(), &former, world.now);
    assert_eq!(Vec::from_iter(found.harms.iter().map(|it| it.pod.as_str())), ["long"]);
    let [(tenant, at, shortage)] = &found.shortages[..] else { panic!("{found:?}") };
    assert_eq!((tenant.as_str(), *at, shortage.code()), ("a", world.now.after(10 * 86_400), "PoolTooSmall"));
}

#[test]
fn a_disruption_budget_holds_until_the_last_moment_and_a_deleted_window_evicts_nothing() {
    let mut world = world(guaranteed(8), &[8]);
    world.job("a", "kept", 1).label("app", "kept");
    world.step();
    let (metadata, selector) = (json!({"namespace": "a", "name": "kept"}), json!({"matchLabels": {"app": "kept"}}));
    world.others.push(json!({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"selector": selector}}));
    world.window("rack", &["n0"], [1000, 2000]);
    world.pass(665);
    assert_eq!(world.step_where(|_| false), json!({"kept": "evicted: Maintenance"}));
    assert!(what_keeps_the_nodes(&world)[0].contains("held by its disruption budget"));

    let mut called_off = world.clone();
    called_off.others.pop();
    assert_eq!(called_off.step(), json!({"kept": "abandoned"}));
    world.pass(300);
    assert_eq!(world.step(), json!({"kept": "forced: Maintenance", "n0": "cordoned"}));
}

#[test]
fn nothing_is_evicted_for_work_that_would_no_longer_end_in_time_by_then() {
    for (limit, outcome) in [(100, "Reclaiming"), (950, "NoRoom")] {
        let mut world = world(guaranteed(8), &[8]);
        world.tenant("b", json!({}));
        world.job("b", "borrower", 8);
        world.step();
        world.window("rack", &["n0"], [1000, 2000]);
        world.job("a", "careful", 8).limit(limit).no_borrow();
        assert_eq!(world.step(), json!({"careful": outcome}));
    }
}

#[test]
fn guaranteed_work_comes_back_after_a_long_window_though_its_hours_are_spent() {
    let mut world = world(json!({"gpus": {"guaranteed": 8, "hoursPerMonth": 1, "whenSpent": "wait"}}), &[8]);
    let job =
        json!({"kind": "Job", "metadata": {"namespace": "a", "name": "old", "uid": "old"}, "spec": {"parallelism": 1}});
    world.others.push(job);
    world.job("a", "old", 8)["metadata"]["ownerReferences"][0]["apiVersion"] = json!("batch/v1");
    world.step();
    world.hours_used.insert("a".into(), 1.0);
    world.window("first", &["n0"], [100, 5000]);
    world.window("second", &["n0"], [4000, 9000]);
    world.pass(65);
    world.step();
    world.step();
    world.restart_evicted();
    world.pass(3000);
    assert_eq!(world.step(), json!({"old": "Maintenance"}));
    assert!(world.reasons["old"].contains(&format!("{:.0}", jiff::Timestamp::from(world.now.after(5935)))));
    world.pass(5935);
    world.step();
    assert_eq!(world.step(), json!({"old": "n0"}));
}

#[test]
fn a_preview_has_the_borrowers_that_moving_work_displaces_and_each_pod_once() {
    let mut world = world(guaranteed(8), &[8, 8]);
    world.tenant("b", json!({}));
    world.job("a", "moves", 8);
    world.job("b", "borrower", 8);
    assert_eq!(world.step(), json!({"moves": "n0", "borrower": "n1"}));
    let former = world.snapshot().calendar.clone();
    world.window("first", &["n0"], [5000, 6000]);
    world.window("second", &["n0"], [6000, 7000]);
    let found = displacement(&world.snapshot(), &former, world.now);
    let harms = Vec::from_iter(found.harms.iter().map(|it| (it.pod.as_str(), it.effect)));
    assert_eq!(harms, [("moves", crate::Effect::Evict), ("borrower", crate::Effect::Unprotect)]);
}
