//! Work that would start on its tenant's own cluster starts here, whatever the others run.

use sublet_workload::text;

use super::*;

const NONE: [&str; 0] = [];

/// Tenants `a` and `b` are guaranteed this much.
fn two(a: u32, b: u32, nodes: &[u32]) -> World {
    let mut world = world(json!({"gpus": {"guaranteed": a}}), nodes);
    world.tenant("b", json!({"gpus": {"guaranteed": b}}));
    world
}

/// Lets the victims stop, and returns the node that a pod then gets.
fn starts_on(world: &mut World, pod: &str) -> String {
    world.restart_evicted();
    text(&world.step()[pod]).into()
}

fn shortage(world: &World, tenant: &str) -> Option<String> {
    world.usage[tenant].pools.iter().find_map(|pool| pool.shortage.as_ref()).map(ToString::to_string)
}

#[test]
fn a_borrowers_replaced_pod_does_not_keep_a_node_from_its_owner() {
    let mut world = two(8, 8, &[8, 8]);
    world.sweep("a", "small", 16, 1);
    world.step();
    world.remove("small0");
    world.step();
    world.sweep("a", "later", 1, 1);
    assert_eq!(world.step(), json!({"later0": "n0"}));
    assert!(world.labelled("guaranteed").contains(&"later0") && world.labelled("borrowed").len() == 8);
    world.waiting("b", "whole", 8);
    assert_eq!(world.victims().len(), 8);
    assert_eq!((starts_on(&mut world, "whole"), world.held(["a", "b"])), ("n1".into(), [8.0, 8.0]));
}

#[test]
fn a_spread_service_borrows_wherever_it_lies_outside_its_block() {
    let mut world = two(4, 28, &[8, 8, 8, 8]);
    for pod in world.sweep("a", "web", 4, 1) {
        pod.class("batch-inference").apart("web");
    }
    world.step();
    assert_eq!((world.labelled("guaranteed"), world.labelled("borrowed").len()), (vec!["web0"], 3));
    world.gang("b", "g", 3, 8);
    assert_eq!(world.victims(), ["web1", "web2", "web3"]);
    assert_eq!(starts_on(&mut world, "g0"), "n1");
}

#[test]
fn work_within_its_guarantee_takes_its_block_back_and_does_not_borrow_anothers() {
    let mut world = two(8, 8, &[8, 8]);
    world.tenant("c", json!({}));
    world.waiting("a", "half", 4);
    world.sweep("c", "guest", 1, 8);
    world.step();
    world.waiting("b", "own", 1);
    assert_eq!(world.victims(), ["guest0"]);
    assert_eq!(starts_on(&mut world, "own"), "n1");
    assert_eq!(world.labelled("guaranteed"), ["half", "own"]);
}

#[test]
fn a_borrower_becomes_guaranteed_where_it_stands_once_that_is_safe() {
    let mut world = two(8, 8, &[8, 8]);
    world.sweep("a", "job", 4, 4);
    world.step();
    world.remove("job0");
    world.step();
    assert_eq!(world.labelled("guaranteed"), ["job1"], "the others lie in the only node that b can still have");
    world.remove("job1");
    world.step();
    assert_eq!(world.labelled("guaranteed"), ["job2", "job3"]);
}

#[test]
fn a_higher_class_takes_the_guarantee_of_its_tenants_lower_one() {
    let mut world = two(4, 4, &[8]);
    world.waiting("a", "batch", 4).class("batch-inference");
    world.step();
    world.waiting("a", "training", 4);
    assert_eq!(world.step(), json!({"training": "n0"}));
    assert_eq!((world.labelled("guaranteed"), world.labelled("borrowed")), (vec!["training"], vec!["batch"]));
}

#[test]
fn pods_without_gpus_go_last_and_only_as_far_as_they_are_in_the_way() {
    let mut world = two(0, 16, &[8, 8]);
    for i in 0..8 {
        world.cpu_pod("a", &format!("cpu{i}"), &format!("n{}", i / 4), 16);
    }
    world.waiting("b", "own", 1);
    let victims = world.victims();
    assert_eq!(victims.len(), 1);
    assert!(world.messages[0].contains("needs this pod's CPU or memory"), "{:?}", world.messages);
    let nominated = world.pod("own")["status"]["nominatedNodeName"].clone();
    world.remove(&victims[0]);
    assert_eq!(world.step(), json!({"own": nominated}), "the scheduler was told to keep that node's room");

    let mut world = two(0, 8, &[8, 8]);
    world.cpu_pod("a", "cpu", "n0", 64);
    world.running("a", "gpus", "n1", 8);
    world.waiting("b", "own", 1);
    assert_eq!(world.victims(), ["gpus"]);
}

#[test]
fn a_pod_without_gpus_whose_eviction_is_on_its_way_is_not_swapped_for_its_like() {
    let mut world = two(0, 8, &[8]);
    let created = world.cpu_pod("a", "cpu0", "n0", 32)["metadata"]["creationTimestamp"].clone();
    world.cpu_pod("a", "cpu1", "n0", 32)["metadata"]["creationTimestamp"] = created;
    world.waiting("b", "own", 1);
    let first = world.step_where(|_| false);
    assert_eq!(first.to_string().matches("evicted").count(), 1, "{first}");
    assert_eq!(world.step_where(|_| false), first);
}

#[test]
fn no_pod_is_released_to_a_node_that_the_scheduler_still_keeps_for_another() {
    let mut world = two(0, 16, &[8, 8]);
    world.gang("b", "own", 2, 8);
    let places = world.clone().step();
    // Each would keep the other from being bound.
    world.pod("own0")["status"]["nominatedNodeName"] = places["own1"].clone();
    world.pod("own1")["status"]["nominatedNodeName"] = places["own0"].clone();
    assert_eq!(world.step(), json!({}));
    for pod in ["own0", "own1"] {
        assert_eq!(world.pod(pod)["status"]["nominatedNodeName"], places[pod]);
    }
    assert_eq!(world.step(), places);
}

#[test]
fn a_release_that_waits_for_a_nomination_to_move_has_its_own_room_kept() {
    let mut world = two(0, 8, &[8]);
    world.waiting("b", "own", 8);
    world.waiting("a", "stale", 8)["status"]["nominatedNodeName"] = json!("n0");
    assert_eq!(world.step()["own"], Value::Null);
    assert_eq!(world.pod("own")["status"]["nominatedNodeName"], "n0");
    assert_eq!(world.step()["own"], "n0");
}

#[test]
fn no_pod_without_gpus_goes_for_a_borrower_for_its_own_tenant_or_from_before_adoption() {
    for (holder, guaranteed, is_admitted) in [("a", 0, true), ("b", 8, true), ("a", 8, false)] {
        let mut world = two(0, guaranteed, &[8]);
        world.cpu_pod(holder, "cpu", "n0", 64).annotate("sublet.dev/admitted", &is_admitted.to_string());
        world.waiting("b", "own", 1);
        assert_eq!(world.victims(), NONE);
    }
}

#[test]
fn cpu_beyond_a_pods_share_is_borrowed_unless_nobody_loses_by_it() {
    for (others, guaranteed) in [(14, 0), (6, 1)] {
        let mut world = two(2, others, &[8, 8]);
        for pod in world.sweep("a", "hungry", 2, 1) {
            pod.cpus(60);
        }
        world.step();
        assert_eq!(world.labelled("guaranteed").len(), guaranteed);
        world.waiting("b", "own", 1).cpus(8);
        assert_eq!(world.victims().len(), 1);
        assert!(starts_on(&mut world, "own").starts_with('n'));
    }
}

#[test]
fn real_time_work_and_training_share_a_node_only_where_a_guarantee_needs_it() {
    let trained = |settings| {
        let mut world = two(12, 4, &[8, 8]);
        world.settings = settings;
        world.sweep("a", "train", 9, 1);
        world.step();
        world.waiting("b", "serves", 1).class("real-time");
        let outcome = world.step();
        (world, outcome)
    };
    let (world, outcome) = trained(json!({}));
    assert_eq!((outcome["serves"].is_string(), world.messages), (true, vec!["serves is beside training".into()]));
    let (world, outcome) = trained(json!({"defaultPool": {"mixRealTimeAndTraining": false}}));
    assert_eq!(outcome, json!({"serves": "Separation"}));
    assert!(shortage(&world, "b").unwrap().contains("never lets real-time work and training share a node"));
}

#[test]
fn real_time_work_lies_outside_its_block_if_it_has_to_and_the_loser_is_told() {
    let mut world = two(14, 2, &[8, 8]);
    for pod in world.sweep("b", "serves", 2, 1) {
        pod.class("real-time").apart("serves");
    }
    assert_eq!(world.step(), json!({"serves0": "n0", "serves1": "n1"}));
    world.step();
    assert!(shortage(&world, "a").unwrap().contains("its block of 8 GPUs"));
    world.sweep("a", "train", 14, 1);
    world.step();
    assert_eq!((world.held(["a"]), world.labelled("borrowed")), ([14.0], vec![]));
}

#[test]
fn work_that_may_not_borrow_leaves_its_blocks_only_where_nobody_else_loses_one() {
    for (others, second) in [(8, "n1"), (22, "Guarantee")] {
        let mut world = two(2, others, &[8, 8, 8]);
        for pod in world.sweep("a", "careful", 2, 1) {
            pod.annotate("sublet.dev/borrow", "false").apart("careful");
        }
        assert_eq!(world.step(), json!({"careful0": "n0", "careful1": second}));
    }
}

#[test]
fn real_time_replicas_borrow_and_are_reclaimed_if_they_say_so() {
    let mut world = two(4, 4, &[8]);
    for pod in world.sweep("a", "serves", 2, 4) {
        pod.class("real-time").annotate("sublet.dev/borrow", "true");
    }
    world.step();
    assert_eq!((world.labelled("guaranteed"), world.labelled("borrowed")), (vec!["serves0"], vec!["serves1"]));
    world.waiting("b", "own", 4).class("batch-inference");
    assert_eq!(world.victims(), ["serves1"]);
}

#[test]
fn in_a_pool_that_has_lost_a_node_what_comes_free_goes_to_whoever_is_furthest_below_its_proportion() {
    let mut world = two(8, 8, &[8, 8]);
    world.sweep("a", "first", 8, 1);
    world.step();
    world.nodes.pop();
    world.sweep("b", "own", 1, 4);
    assert_eq!(world.victims(), NONE, "running guaranteed work stays");
    assert!(shortage(&world, "b").unwrap().contains("it can count on 4 of its 8"));
    for i in 0..3 {
        world.remove(&format!("first{i}"));
        world.sweep("a", &format!("next{i}-"), 1, 1);
        world.step();
    }
    assert_eq!(world.labelled("borrowed").len(), 3, "a only borrows what b is waiting for");
    world.remove("first3");
    assert_eq!(world.victims().len(), 3);
    assert_eq!((starts_on(&mut world, "own0"), world.held(["a", "b"])), ("n0".into(), [4.0, 4.0]));
}

#[test]
fn with_mixed_sizes_the_blocks_are_the_largest_that_all_can_have() {
    for (nodes, guarantees, largest) in [([8, 4, 4], (8, 8), 4), ([8, 4, 4], (8, 7), 8), ([6, 6, 6], (12, 6), 6)] {
        let mut world = two(guarantees.0, guarantees.1, &nodes);
        world.step();
        assert_eq!((world.usage["a"].pools[0].largest_block, shortage(&world, "a")), (Some(largest), None));
    }
}

#[test]
fn relatives_blocks_leave_a_stranger_its_node() {
    let mut world = two(8, 8, &[8, 8]);
    for child in ["x", "y"] {
        world.tenant(child, json!({"parent": "a", "gpus": {"guaranteed": 4}}));
        world.sweep(child, child, 6, 1);
        world.step();
        world.victims();
        world.restart_evicted();
        world.step();
    }
    world.waiting("b", "whole", 8);
    let guaranteed: Vec<_> = world.labelled("guaranteed").into_iter().map(String::from).collect();
    assert!(guaranteed.len() == 8 && world.victims().iter().all(|victim| !guaranteed.contains(victim)));
    assert_eq!((starts_on(&mut world, "whole"), world.held(["x", "y"])), ("n1".into(), [4.0, 4.0]));
}

#[test]
fn what_an_earlier_release_protected_stays_guaranteed_wherever_it_lies() {
    let mut world = two(2, 14, &[8, 8]);
    for (name, node) in [("old0", "n0"), ("old1", "n1"), ("old2", "n1")] {
        world.running("a", name, node, 1);
    }
    assert_eq!(world.step(), json!({}));
    assert_eq!((world.labelled("guaranteed"), world.labelled("borrowed")), (vec!["old0", "old1"], vec!["old2"]));
    world.waiting("b", "whole", 8);
    assert_eq!(world.victims(), NONE);
    assert!(shortage(&world, "b").unwrap().contains("an upgrade"));
    world.remove("old1");
    assert_eq!(world.victims(), ["old2"]);
}

#[test]
fn a_job_that_could_never_run_on_the_own_cluster_yields_to_one_that_would() {
    let mut world = two(7, 0, &[8]);
    world.sweep("a", "oversized", 1, 8);
    world.step();
    world.waiting("a", "fits", 1);
    assert_eq!(world.victims(), ["oversized0"]);
    assert_eq!(starts_on(&mut world, "fits"), "n0");
}

#[test]
fn a_rollouts_extra_pod_borrows_its_neighbours_node_and_does_not_keep_it() {
    let mut world = two(8, 8, &[8, 8]);
    let replica = |world: &mut World, name: &str, revision| {
        world.waiting("a", name, 4).class("real-time").owner("ReplicaSet", revision);
        world.step()
    };
    replica(&mut world, "old0", "web-1");
    replica(&mut world, "old1", "web-1");
    assert_eq!(replica(&mut world, "new0", "web-2"), json!({"new0": "n1"}));
    world.pod("old0")["metadata"]["deletionTimestamp"] = json!(world.now.after(30).to_string());
    assert_eq!(replica(&mut world, "new1", "web-2"), json!({"new1": "Stopping"}));
    world.remove("old0");
    assert_eq!(world.step(), json!({"new1": "n0"}));
    world.remove("old1");
    world.waiting("b", "whole", 8);
    assert_eq!(world.victims(), ["new0"]);
    world.restart_evicted();
    assert_eq!(world.step(), json!({"whole": "n1", "new0": "n0"}));
}

#[test]
fn work_that_a_drain_has_pushed_into_others_blocks_leaves_them_afterwards() {
    for class in ["training", "real-time"] {
        let mut world = two(8, 8, &[8, 8, 8]);
        world.tenant("c", json!({"gpus": {"guaranteed": 8}}));
        world.waiting("a", "small-a", 1).class("batch-inference");
        world.waiting("b", "small-b", 1).class("batch-inference");
        world.node_named("n2")["spec"]["unschedulable"] = json!(true);
        world.step();
        for pod in world.sweep("c", "moved", 2, 4) {
            pod.class(class);
        }
        assert_eq!(world.step(), json!({"moved0": "n0", "moved1": "n1"}));
        world.node_named("n2")["spec"]["unschedulable"] = json!(false);
        for tenant in ["a", "b"] {
            world.sweep(tenant, tenant, 7, 1).iter_mut().for_each(|pod| _ = pod.class("batch-inference"));
        }
        world.victims();
        world.restart_evicted();
        world.step();
        assert_eq!((world.held(["a", "b", "c"]), world.labelled("borrowed")), ([8.0; 3], vec![]), "{class}");
    }
}

#[test]
fn a_guarantee_that_is_moved_to_another_tenant_is_delivered() {
    let mut world = two(16, 0, &[8, 8]);
    world.sweep("a", "batch", 10, 1).iter_mut().for_each(|pod| _ = pod.class("batch-inference"));
    world.step();
    world.sweep("a", "train", 1, 6);
    world.step();
    world.tenant("a", json!({"gpus": {"guaranteed": 8}}));
    world.step();
    assert_eq!(world.labelled("guaranteed"), ["batch8", "batch9", "train0"]);
    world.tenant("b", json!({"gpus": {"guaranteed": 8}}));
    world.waiting("b", "whole", 8);
    assert_eq!(world.victims().len(), 8);
    assert_eq!(starts_on(&mut world, "whole"), "n0");
}

#[test]
fn a_daemon_sets_pod_and_a_gangs_head_yield_their_cpus_too() {
    let changes: [fn(&mut Value); 2] = [|pod| _ = pod.owner("DaemonSet", "agent"), |pod| _ = pod.member("ray", 2)];
    for change in changes {
        let mut world = two(8, 8, &[8, 8]);
        let released = world.now.to_string();
        world.running("a", "worker", "n0", 8).member("ray", 2);
        world.step();
        change(world.cpu_pod("a", "cpu", "n1", 30).annotate("sublet.dev/released", &released));
        world.waiting("b", "whole", 8).cpus(60);
        assert_eq!(world.victims(), ["cpu"]);
    }
}

#[test]
fn a_notebook_whose_block_real_time_work_needs_borrows_where_it_stands() {
    let mut world = two(12, 12, &[8, 8, 8]);
    world.waiting("a", "large", 6).class("interactive");
    world.waiting("a", "small", 3).class("interactive");
    world.step();
    world.waiting("a", "serves", 3).class("real-time");
    assert_eq!(world.step(), json!({"serves": "n1"}));
    assert_eq!(world.labelled("borrowed"), ["small"]);
}

/// `n0` has T4s, and `n1` and `n2` H100s.
fn with_two_models() -> World {
    let mut world = two(0, 24, &[8, 8, 8]);
    for (node, model) in world.nodes.iter_mut().zip(["Tesla-T4", "NVIDIA-H100", "NVIDIA-H100"]) {
        node.label("nvidia.com/gpu.product", model);
    }
    world
}

#[test]
fn a_gangs_like_pods_get_one_model_unless_they_say_otherwise() {
    let mut world = with_two_models();
    world.gang("a", "g", 2, 8);
    assert_eq!(world.step(), json!({"g0": "n1", "g1": "n2"}));
    world.gang("b", "h", 2, 8);
    assert_eq!(world.victims(), ["g0", "g1"], "a reclaim keeps to one model too");

    let mut world = with_two_models();
    world.gang("a", "g", 3, 8);
    assert_eq!(world.step()["g0"], "OneModel");
    for pod in &mut world.pods {
        pod.annotate("sublet.dev/mix-models", "true");
    }
    assert_eq!(world.step(), json!({"g0": "n0", "g1": "n1", "g2": "n2"}));
}

#[test]
fn a_pod_keeps_to_the_pools_that_it_names() {
    let mut world = with_two_models();
    world.pool("t4", json!({"nodeSelector": {"matchLabels": {"nvidia.com/gpu.product": "Tesla-T4"}}}));
    for pod in world.sweep("a", "cheap", 2, 8) {
        pod.annotate("sublet.dev/pool", "l4, t4");
    }
    assert_eq!(world.step(), json!({"cheap0": "n0", "cheap1": "NoRoom"}));
}
