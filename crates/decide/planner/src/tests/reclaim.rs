//! Lent GPUs come back.

use super::*;

const RECLAIMED: &str = "evicted: Reclaimed";

/// Tenant `a` is guaranteed this much, and `b` nothing.
fn lending(guaranteed: u32, nodes: &[u32]) -> World {
    let mut world = world(json!({"gpus": {"guaranteed": guaranteed}}), nodes);
    world.tenant("b", json!({}));
    world
}

#[test]
fn the_cheapest_set_goes_and_its_room_is_held_for_the_owner() {
    let mut world = lending(16, &[10, 8]);
    for (name, node, gpus) in [("four", "n0", 4), ("three", "n0", 3), ("third", "n0", 3), ("eight", "n1", 8)] {
        world.running("b", name, node, gpus);
    }
    world.waiting("a", "own", 4);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "four": RECLAIMED}));
    assert_eq!(
        world.messages,
        ["Tenant a reclaimed GPUs that it is guaranteed in pool default, and this work was borrowing."]
    );
    assert_eq!(world.step(), json!({"own": "Reclaiming"}), "nothing more goes while the victim stops");

    world.tenant("c", json!({"gpus": {"guaranteed": 1}}));
    world.restart_evicted();
    world.waiting("c", "other", 1);
    let outcome = world.step();
    assert_eq!(["own", "four", "other"].map(|pod| &outcome[pod]), ["n0", "NoRoom", "Reclaiming"]);
}

#[test]
fn nothing_goes_if_nothing_would_help() {
    let mut world = lending(16, &[8, 8]);
    world.tenant("c", json!({"gpus": {"guaranteed": 1}}));
    world.running("b", "x", "n0", 7);
    world.running("c", "guaranteed", "n0", 1);
    world.running("b", "y", "n1", 7);
    world.running("b", "predates", "n1", 1)["metadata"]["annotations"] = json!({});
    world.waiting("a", "own", 8);
    assert_eq!(world.step(), json!({"own": "NoRoom"}));
    assert_eq!(world.held(["b"]), [15.0]);
}

#[test]
fn cpus_are_freed_too_if_the_owner_needs_them() {
    let mut world = lending(8, &[8]);
    world.running("b", "light", "n0", 1);
    world.running("b", "hog", "n0", 2).cpus(60);
    world.waiting("a", "own", 1).cpus(8);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "hog": RECLAIMED}));
}

#[test]
fn elastic_workers_go_first_and_a_gang_goes_whole() {
    let mut world = lending(12, &[8, 8]);
    for (name, node) in [("w0", "n0"), ("w1", "n1"), ("w2", "n1")] {
        world.running("b", name, node, 4).role("PyTorchJob/t/1", 0, ("worker", 2), 2);
    }
    (0..4).for_each(|i| _ = world.running("b", &format!("single{i}"), "n0", 1));
    world.waiting("a", "small", 1);
    assert_eq!(world.clone().step(), json!({"small": "Reclaiming", "w2": RECLAIMED}));
    world.pod("small")["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = json!(8);
    assert_eq!(world.step(), json!({"small": "Reclaiming", "w0": RECLAIMED, "w1": RECLAIMED, "w2": RECLAIMED}));
}

#[test]
fn a_gang_partly_beyond_the_guarantee_is_wholly_a_borrower_and_older_work_is_safe() {
    let mut world = lending(4, &[8, 8]);
    world.tenant("b", json!({"gpus": {"guaranteed": 12}}));
    world.running("b", "older", "n0", 4);
    ["n0", "n1", "n1"]
        .into_iter()
        .zip(["g0", "g1", "g2"])
        .for_each(|(node, name)| _ = world.running("b", name, node, 4).member("g", 3));
    world.waiting("a", "own", 4);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "g0": RECLAIMED, "g1": RECLAIMED, "g2": RECLAIMED}));
}

#[test]
fn a_young_borrower_has_its_minimum_run_time_while_the_rest_of_the_room_is_held() {
    let mut world = lending(8, &[8]);
    world.waiting("b", "young", 4);
    world.step();
    let ripe = world.now.after(60);
    world.waiting("a", "own", 8);
    world.waiting("b", "another", 4);
    world.pass(59);
    assert_eq!((world.step(), world.wake), (json!({"own": "Reclaiming", "another": "RoomHeld"}), Some(ripe)));
    world.pass(1);
    assert_eq!(world.step()["young"], RECLAIMED);
}

#[test]
fn a_claim_that_is_no_longer_needed_is_given_up_by_a_write_to_its_victims() {
    for change in [
        |world: &mut World| world.remove("own"),
        |world: &mut World| _ = world.node("new", 8),
        |world: &mut World| world.tenant("b", json!({"gpus": {"guaranteed": 8}})),
        |world: &mut World| world.settings = json!({"queue": {"pauseEvictions": true}}),
    ] {
        let mut world = lending(8, &[8]);
        world.running("b", "victim", "n0", 8);
        world.waiting("a", "own", 8);
        assert_eq!(world.step_where(|_| false)["victim"], RECLAIMED);
        change(&mut world);
        assert_eq!(world.step_where(|pod| pod != "victim")["victim"], "abandoned");
        assert_eq!(world.step()["victim"], "abandoned");
        assert_eq!((&world.step()["victim"], world.ledger.is_settled()), (&Value::Null, true));
    }
}

#[test]
fn a_disruption_budget_is_avoided_and_then_waited_for_up_to_a_deadline() {
    let mut world = lending(8, &[8, 4]);
    world.others.push(json!({
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "b", "name": "keep"},
        "spec": {"selector": {"matchLabels": {"app": "kept"}}},
    }));
    world.running("b", "dearer", "n0", 8);
    world.running("b", "kept", "n1", 4).label("app", "kept");
    world.waiting("a", "own", 4);
    assert_eq!(world.clone().step(), json!({"own": "Reclaiming", "dearer": RECLAIMED}));
    world.nodes.remove(0);
    assert_eq!(world.step_where(|_| false)["kept"], RECLAIMED);
    world.pass(300);
    assert_eq!(world.step()["kept"], "forced: Reclaimed");
}

#[test]
fn once_one_member_has_gone_the_rest_follow_even_without_a_claimant() {
    let mut world = lending(8, &[8]);
    ["g0", "g1"].into_iter().for_each(|name| _ = world.running("b", name, "n0", 4).member("g", 2));
    world.waiting("a", "own", 8);
    world.step_where(|pod| pod == "g0");
    world.remove("own");
    world.restart_evicted();
    assert_eq!(world.step(), json!({"g0": "GangIncomplete", "g1": "forced: Reclaimed"}));
}

#[test]
fn a_sibling_takes_its_familys_gpus_from_a_stranger_and_gives_them_to_their_owner() {
    let mut world = lending(8, &[8]);
    world.tenant("owner", json!({"parent": "a", "gpus": {"guaranteed": 8}}));
    world.tenant("sibling", json!({"parent": "a"}));
    world.running("b", "stranger", "n0", 8);
    world.waiting("sibling", "kin", 8);
    assert_eq!(world.step(), json!({"kin": "Reclaiming", "stranger": RECLAIMED}));
    world.restart_evicted();
    assert_eq!(world.step(), json!({"kin": "n0", "stranger": "NoRoom"}));
    world.pass(60);
    world.waiting("owner", "own", 8);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "kin": RECLAIMED, "stranger": "NoRoom"}));
}

#[test]
fn a_sibling_gives_way_when_the_parents_limit_is_what_blocks_the_owner() {
    let mut world = world(json!({"gpus": {"guaranteed": 4, "limit": 4}}), &[8]);
    world.tenant("owner", json!({"parent": "a", "gpus": {"guaranteed": 2}}));
    world.tenant("sibling", json!({"parent": "a"}));
    ["older", "newer"].into_iter().for_each(|name| _ = world.running("sibling", name, "n0", 2));
    world.waiting("owner", "own", 2);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "newer": RECLAIMED}));
}

#[test]
fn a_higher_class_evicts_its_own_tenants_lower_one_as_the_table_says() {
    for (running, waiting, protects, is_evicted) in [
        ("training", "real-time", false, true),
        ("batch-inference", "training", true, true),
        ("interactive", "batch-inference", false, true),
        ("interactive", "training", true, false),
        ("training", "training", false, false),
        ("real-time", "real-time", false, false),
    ] {
        let mut world = world(json!({"gpus": {"guaranteed": 4, "limit": 4}, "protectInteractive": protects}), &[8, 8]);
        world.running("a", "lower", "n0", 4).class(running);
        world.waiting("a", "higher", 4).class(waiting);
        assert_eq!(world.step()["lower"] == "evicted: Preempted", is_evicted, "{waiting} over {running}");
    }
}

#[test]
fn a_tenant_does_not_evict_its_own_work_for_what_can_borrow() {
    let mut world = lending(4, &[8]);
    world.running("a", "notebook", "n0", 4).class("interactive");
    world.waiting("a", "trains", 4);
    assert_eq!(world.step(), json!({"trains": "n0"}));
}

#[test]
fn a_tenant_above_its_guarantee_evicts_nobody() {
    let mut world = lending(3, &[6]);
    world.tenant("c", json!({"gpus": {"guaranteed": 3}}));
    world.running("a", "own", "n0", 3);
    world.running("a", "beyond", "n0", 2);
    world.running("b", "small", "n0", 1);
    world.waiting("a", "more", 1);
    assert_eq!(world.step(), json!({"more": "NoRoom"}));
}

#[test]
fn a_gang_reclaims_within_one_rack() {
    let mut world = lending(16, &[8, 8, 8, 8]);
    for (i, (rack, gpus)) in [("x", 1), ("x", 8), ("y", 2), ("y", 2)].into_iter().enumerate() {
        world.nodes[i].label("rack", rack);
        world.running("b", &format!("on{i}"), &format!("n{i}"), gpus);
    }
    world.gang("a", "g", 2, 8).iter_mut().for_each(|pod| _ = pod.annotate("sublet.dev/topology", "rack"));
    assert_eq!(world.step(), json!({"g0": "Reclaiming", "g1": "Reclaiming", "on2": RECLAIMED, "on3": RECLAIMED}));
}

#[test]
fn a_victim_that_never_stops_is_not_waited_for() {
    let mut world = lending(8, &[8, 8]);
    world.running("b", "other", "n0", 8);
    world.running("b", "stuck", "n1", 8);
    world.waiting("a", "own", 8);
    assert_eq!(world.step()["stuck"], RECLAIMED);
    world.pass(30 + 60);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "other": RECLAIMED}));
}

#[test]
fn a_pod_uses_up_the_guarantee_once_it_is_stuck_in_deletion() {
    let mut world = lending(8, &[8, 8]);
    world.tenant("b", json!({"gpus": {"guaranteed": 8}}));
    world.running("b", "stuck", "n0", 8);
    world.step();
    world.pod("stuck")["metadata"]["deletionTimestamp"] = json!(world.now.to_string());
    world.running("b", "successor", "n1", 8);
    world.waiting("a", "own", 8);
    assert_eq!(world.step(), json!({"own": "Stopping"}));
    world.pass(60);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "successor": RECLAIMED}));
}

#[test]
fn a_borrower_cannot_stay_by_deleting_itself_slowly() {
    let mut world = lending(8, &[8, 8]);
    world.running("b", "other", "n0", 8);
    let ends = world.now.after(9_999_999).to_string();
    let slow = &mut world.running("b", "slow", "n1", 8)["metadata"];
    (slow["deletionTimestamp"], slow["deletionGracePeriodSeconds"]) = (json!(ends), json!(9_999_999));
    world.waiting("a", "own", 8);
    assert_eq!(world.step(), json!({"own": "Reclaiming", "other": RECLAIMED, "slow": "hurried to 600 s"}));
}

#[test]
fn an_eviction_that_is_given_up_too_late_is_finished() {
    let mut world = lending(8, &[8]);
    ["g0", "g1"].into_iter().for_each(|name| _ = world.running("b", name, "n0", 4).member("g", 2));
    world.waiting("a", "own", 8);
    world.step_where(|_| false);
    world.remove("own");
    assert_eq!(world.step_where(|pod| pod == "g1"), json!({"g0": "abandoned", "g1": "abandoned"}));
    world.pod("g0")["metadata"]["deletionTimestamp"] = json!(world.now.after(30).to_string());
    assert_eq!(world.step(), json!({"g1": "forced: Reclaimed"}));
}

#[test]
fn the_mark_of_one_eviction_does_not_count_for_the_next() {
    let mut world = lending(8, &[8]);
    world.waiting("b", "young", 8);
    world.step();
    for _ in 0..2 {
        world.waiting("a", "own", 8);
        assert_eq!(world.step(), json!({"own": "Reclaiming"}));
        world.remove("own");
        assert_eq!(world.step(), json!({"young": "abandoned"}));
    }
}
