use sublet_gpu::mig::{CONFIG, RECORD, STATE, STRATEGY};

use super::*;

const H100: &str = "NVIDIA-H100-80GB-HBM3";

/// Tenant `a`, and nodes of two whole H100s each in the pool `p`, which opts in.
fn cuttable(nodes: usize, policy: Value) -> World {
    let mut world = world(json!({}), &vec![2; nodes]);
    world.pool("p", json!({"nodeSelector": {}, "migOnDemand": policy}));
    for node in &mut world.nodes {
        node.label(CONFIG, "all-disabled").label(STATE, "success").label(STRATEGY, "mixed");
        node.label("nvidia.com/gpu.product", H100).label("nvidia.com/gpu.count", "2");
    }
    world
}

fn slice<'w>(world: &'w mut World, name: &str, profile: &str) -> &'w mut Value {
    let pod = world.waiting("a", name, 0);
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({format!("nvidia.com/mig-{profile}"): 1});
    pod
}

/// As mig-manager, feature discovery and the device plugin leave a node. No slices are two whole cards.
fn answer(world: &mut World, node: &str, slices: &[(&str, u32)]) {
    let node = world.node_named(node).label(STATE, "success");
    node["metadata"]["labels"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("nvidia.com/mig-"));
    node["status"]["allocatable"]["nvidia.com/gpu"] = json!(if slices.is_empty() { 2 } else { 0 });
    for (profile, count) in slices {
        let name = format!("nvidia.com/mig-{profile}");
        node.label(&format!("{name}.count"), &count.to_string()).label(&format!("{name}.memory"), "9984");
        node["status"]["allocatable"][name] = json!(count);
    }
}

const BALANCED: &[(&str, u32)] = &[("1g.10gb", 4), ("2g.20gb", 2), ("3g.40gb", 2)];

fn cut_for_one_slice() -> World {
    let mut world = cuttable(1, json!({}));
    slice(&mut world, "s", "1g.10gb");
    world.step();
    answer(&mut world, "n0", BALANCED);
    world.step();
    assert_eq!(world.step(), json!({"s": "n0"}));
    world
}

#[test]
fn waiting_work_has_one_idle_node_cut_and_starts_once_the_slices_are_there() {
    let mut world = cuttable(3, json!({}));
    world.running("a", "busy", "n0", 1);
    slice(&mut world, "s", "1g.10gb");
    let (waits, cuts) = (json!({"s": "Repartitioning"}), json!({"s": "Repartitioning", "n1": "to all-balanced"}));
    assert_eq!(world.step_where(|_| false), cuts);
    world.waiting("a", "w0", 2);
    world.waiting("a", "w1", 2);
    let outcome = world.step();
    assert_eq!([&outcome["n1"], &outcome["w0"], &outcome["w1"]], ["to all-balanced", "n2", "NoRoom"]);
    world.remove("w1");
    // mig-manager has answered, and the device plugin still offers the whole cards.
    world.node_named("n1").label(STATE, "success");
    assert_eq!(world.step(), waits);
    answer(&mut world, "n1", BALANCED);
    assert_eq!(world.step(), json!({"s": "Repartitioning", "n1": "settled in all-balanced"}));
    assert_eq!(world.step(), json!({"s": "n1"}));
    assert!(world.step() == json!({}) && world.ledger.is_settled());
}

#[test]
fn the_layout_is_the_one_that_serves_most_and_no_more_nodes_are_cut_than_needed_or_allowed() {
    for (policy, cut) in [(json!({}), 2), (json!({"maxNodes": 1}), 1)] {
        let mut world = cuttable(4, policy);
        (0..20).for_each(|i| _ = slice(&mut world, &format!("s{i}"), "1g.10gb"));
        let outcome = world.step();
        let layouts: Vec<_> = (0..4).filter_map(|i| outcome[format!("n{i}")].as_str()).collect();
        assert_eq!(layouts, vec!["to all-1g.10gb"; cut]);
        assert!((0..4).all(|i| world.step()[format!("n{i}")].is_null()));
    }
}

#[test]
fn a_gang_has_all_its_nodes_cut_or_none() {
    for (nodes, expected) in [(2, json!([null, null])), (3, json!(["to all-4g.40gb", "to all-4g.40gb"]))] {
        let mut world = cuttable(nodes, json!({}));
        (0..5).for_each(|i| _ = slice(&mut world, &format!("g{i}"), "4g.40gb").member("g", 5));
        let outcome = world.step();
        assert_eq!(json!([outcome["n0"], outcome["n1"]]), expected);
    }
}

#[test]
fn with_the_single_strategy_the_smallest_profile_that_fits_is_chosen() {
    let mut world = cuttable(1, json!({}));
    world.nodes[0].label(STRATEGY, "single");
    world.waiting("a", "s", 1).annotate("sublet.dev/device", "mig").annotate("sublet.dev/gpu-memory", "30Gi");
    assert_eq!(world.step(), json!({"s": "Repartitioning", "n0": "to all-3g.40gb"}));
}

#[test]
fn nothing_is_cut_that_is_busy_or_an_admins_or_for_work_that_could_not_start() {
    let unchanged = |edit: fn(&mut World), wait: &str| {
        let mut world = cuttable(1, json!({}));
        slice(&mut world, "s", "3g.40gb");
        edit(&mut world);
        assert_eq!(world.step(), json!({"s": wait}));
    };
    unchanged(|world| _ = world.running("a", "busy", "n0", 1), "Layout");
    unchanged(|world| world.pools[0].spec.mig_on_demand = None, "NoNode");
    unchanged(|world| _ = world.nodes[0].label(CONFIG, "all-enabled"), "NoNode");
    unchanged(|world| world.nodes[0]["spec"]["unschedulable"] = json!(true), "Layout");
    unchanged(|world| world.tenant("a", json!({"gpus": {"limit": 0}})), "GpuLimit");
    unchanged(|world| world.pod("s")["spec"]["nodeSelector"] = json!({"rack": "7"}), "Layout");
    fn report(world: &mut World, device: Value) {
        world.others.push(json!({"kind": "GpuNode", "metadata": {"name": "n0"}, "spec": {"devices": [device]}}));
    }
    unchanged(|world| report(world, json!({"usedMemory": "5Gi"})), "Layout");
    unchanged(|world| report(world, json!({"fault": "it needs a reset"})), "Layout");
}

#[test]
fn only_listed_layouts_that_are_legal_on_the_card_are_used() {
    let layouts = json!({"too-full": {"3g.40gb": 2, "1g.10gb": 1}, "halves": {"4g.40gb": 1, "3g.40gb": 1}});
    let mut world = cuttable(2, json!({"layouts": layouts}));
    slice(&mut world, "small", "1g.10gb");
    slice(&mut world, "half", "3g.40gb");
    assert_eq!(world.step(), json!({"small": "NoNode", "half": "Repartitioning", "n0": "to halves"}));
}

#[test]
fn a_node_is_turned_back_once_it_has_been_idle_for_a_while() {
    let mut world = cut_for_one_slice();
    world.pass(1000);
    assert_eq!(world.step(), json!({}));
    world.remove("s");
    assert_eq!((world.step(), world.wake), (json!({}), Some(world.now.after(300))));
    world.pass(299);
    slice(&mut world, "again", "1g.10gb");
    assert_eq!(world.step(), json!({"again": "n0"}));
    world.remove("again");
    world.pass(10);
    assert_eq!(world.step(), json!({}), "the wait starts anew");
    world.pools[0].spec.mig_on_demand = None;
    world.pass(300);
    assert_eq!(world.step(), json!({"n0": "to all-disabled"}));
    answer(&mut world, "n0", &[]);
    assert_eq!(world.step(), json!({"n0": "settled in all-disabled"}));
    world.waiting("a", "whole", 2);
    assert_eq!(world.step(), json!({"whole": "n0"}));
}

#[test]
fn work_for_whole_cards_gets_an_idle_node_back_but_not_within_the_hold() {
    let mut world = cut_for_one_slice();
    world.pass(100);
    world.remove("s");
    world.waiting("a", "whole", 1);
    assert_eq!(world.step(), json!({"whole": "Layout"}));
    world.pass(200);
    assert_eq!(world.step(), json!({"whole": "Repartitioning", "n0": "to all-disabled"}));
}

#[test]
fn a_guarantee_comes_back_from_a_borrowers_slice_and_the_node_changes_only_once_it_is_empty() {
    let mut world = cut_for_one_slice();
    world.tenant("owner", json!({"gpus": {"pools": {"p": {"guaranteed": 2}}}}));
    world.waiting("owner", "whole", 2);
    world.pass(300);
    assert_eq!(world.step(), json!({"whole": "Repartitioning", "s": "evicted: Reclaimed"}));
    for _ in 0..3 {
        world.pass(25);
        assert_eq!(world.step(), json!({"whole": "Repartitioning"}));
    }
    world.restart_evicted();
    assert_eq!(world.step(), json!({"whole": "Repartitioning", "s": "Layout", "n0": "to all-disabled"}));
}

#[test]
fn a_failed_change_is_undone_and_tried_again_after_a_pause_that_doubles() {
    let mut world = cuttable(1, json!({"layouts": {"mine": {"1g.10gb": 7}}, "timeoutSeconds": 100}));
    slice(&mut world, "s", "1g.10gb");
    for (pause, says_so) in [(600, true), (1200, false)] {
        assert_eq!(world.step()["n0"], "to mine");
        if says_so {
            world.nodes[0].label(STATE, "failed");
        } else {
            world.pass(100);
        }
        assert_eq!(world.step()["n0"], "to all-disabled");
        answer(&mut world, "n0", &[]);
        assert_eq!(world.step()["n0"], "settled in all-disabled");
        let record = world.nodes[0]["metadata"]["annotations"][RECORD].to_string();
        assert!(record.contains(if says_so { "mig-manager says so" } else { "within 100 s" }), "{record}");
        world.pass(pause - 1);
        assert_eq!(world.step(), json!({"s": "Layout"}));
        world.pass(1);
    }
}

#[test]
fn a_layout_that_has_failed_on_two_nodes_is_not_tried_on_a_third() {
    let mut world = cuttable(3, json!({"layouts": {"mine": {"1g.10gb": 7}}}));
    slice(&mut world, "s", "1g.10gb");
    for _ in 0..8 {
        world.step();
        for node in &mut world.nodes {
            let has_failed = node["metadata"]["labels"][CONFIG] == "mine";
            node.label(STATE, if has_failed { "failed" } else { "success" });
        }
    }
    assert_eq!(world.step(), json!({"s": "Layout"}));
    assert!(world.nodes[2]["metadata"]["annotations"].is_null());
}

#[test]
fn a_node_that_cannot_be_written_to_takes_pods_again() {
    let mut world = cuttable(1, json!({}));
    slice(&mut world, "s", "1g.10gb");
    world.step_where(|_| false);
    world.waiting("a", "whole", 1);
    assert!(world.step_where(|_| false)["whole"] != "n0");
    world.pass(60);
    assert_eq!(world.step(), json!({"s": "Layout", "whole": "n0"}));
}

#[test]
fn borrowers_are_spared_when_the_work_that_wanted_their_node_has_gone() {
    let mut world = cuttable(1, json!({}));
    world.tenant("a", json!({"gpus": {"pools": {"p": {"guaranteed": 1}}}}));
    world.tenant("b", json!({}));
    world.waiting("b", "borrower", 1);
    world.step();
    slice(&mut world, "s", "1g.10gb");
    assert_eq!(world.step(), json!({"s": "Repartitioning"}));
    world.remove("s");
    assert_eq!(world.step(), json!({"borrower": "abandoned"}));
    world.pass(120);
    assert!(world.step() == json!({}) && world.ledger.is_settled());
}

#[test]
fn a_change_that_failed_on_a_busy_node_is_still_made_on_another() {
    let mut world = cuttable(2, json!({"layouts": {"mine": {"1g.10gb": 7}}}));
    slice(&mut world, "s", "1g.10gb");
    world.step();
    world.remove("s");
    world.running("kube-system", "intruder", "n0", 1);
    world.nodes[0].label(STATE, "failed");
    assert_eq!(world.step(), json!({"n0": "settled in mine"}));
    slice(&mut world, "s", "1g.10gb");
    assert_eq!(world.step(), json!({"s": "Repartitioning", "n1": "to mine"}));
}
