//! A gang is all that must run together, also where some of its pods do not exist yet.

use super::owners::*;
use super::*;

fn in_order(name: &str, tenant: &str) -> Value {
    let mut set = job_set(name, &[("driver", 1, 8), ("workers", 2, 8)]);
    set["spec"]["startupPolicy"] = json!({"startupPolicyOrder": "InOrder"});
    set["metadata"]["namespace"] = json!(tenant);
    set
}

fn racks(guaranteed: u32) -> World {
    let mut world = world(json!({"gpus": {"guaranteed": guaranteed}}), &[8, 8, 8, 8]);
    for (node, rack) in world.nodes.iter_mut().zip(["r0", "r0", "r1", "r1"]) {
        node.label("rack", rack);
    }
    world
}

/// The rules that JobSet and LeaderWorkerSet add, as admission has narrowed them.
fn exclusive(pod: &mut Value, key: &str) {
    let term = |rules: Value| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack", "labelSelector": {"matchExpressions": rules}}]});
    let rule = |operator: &str| json!({"key": "key", "operator": operator, "values": [key]});
    pod.label("key", key)["spec"]["affinity"] = json!({
        "podAffinity": term(json!([rule("In")])),
        "podAntiAffinity": term(json!([{"key": "key", "operator": "Exists"}, rule("NotIn")])),
    });
}

#[test]
fn of_two_staged_gangs_one_is_seated_whole_and_its_later_stage_finds_its_room() {
    let (mut world, first, second) = (racks(16), in_order("first", "a"), in_order("second", "b"));
    world.tenant("b", json!({"gpus": {"guaranteed": 0}}));
    world.of_job_set(&first, "driver", "d1", 8);
    world.of_job_set(&second, "driver", "d2", 8);
    assert_eq!(world.step(), json!({"d1": "n0", "d2": "RoomHeld"}));
    world.pass(300);
    world.waiting("b", "large", 8);
    world.waiting("b", "larger", 8);
    assert_eq!(world.step(), json!({"d2": "NoRoom", "large": "n3", "larger": "RoomHeld"}));
    world.of_job_set(&first, "workers", "w0", 8);
    world.of_job_set(&first, "workers", "w1", 8);
    assert_eq!(world.step(), json!({"w0": "n1", "w1": "n2", "d2": "NoRoom", "larger": "NoRoom"}));
}

#[test]
fn a_later_stage_that_never_comes_ends_its_gang() {
    let (mut world, set) = (racks(32), in_order("set", "a"));
    world.of_job_set(&set, "driver", "driver", 8);
    world.step();
    world.pass(1799);
    assert_eq!(world.step(), json!({}));
    world.pass(1);
    assert_eq!(world.step(), json!({"driver": "evicted: NotReady"}));
    assert_eq!(world.messages, ["A pod of its gang did not follow within 1800 s."]);
}

#[test]
fn a_guaranteed_gang_reclaims_for_all_of_its_stages_before_the_first_starts() {
    let (mut world, set) = (racks(24), in_order("set", "a"));
    world.tenant("b", json!({}));
    for node in ["n0", "n1"] {
        world.running("b", &format!("on-{node}"), node, 8).owner("Job", node);
    }
    world.of_job_set(&set, "driver", "driver", 8);
    let outcome = world.step();
    assert_eq!(outcome["driver"], "Reclaiming");
    assert_eq!(outcome.as_object().unwrap().values().filter(|it| *it == "evicted: Reclaimed").count(), 1, "{outcome}");
    world.restart_evicted();
    world.step();
    world.of_job_set(&set, "workers", "w0", 8);
    world.of_job_set(&set, "workers", "w1", 8);
    world.step();
    assert_eq!(world.labelled("guaranteed"), ["driver", "w0", "w1"]);
}

#[test]
fn a_borrowed_gang_goes_whole_when_the_room_of_its_later_stage_is_reclaimed() {
    let (mut world, set) = (world(json!({}), &[8, 8, 8]), in_order("set", "a"));
    world.tenant("owner", json!({"gpus": {"guaranteed": 8}}));
    world.of_job_set(&set, "driver", "driver", 8);
    world.step();
    world.waiting("owner", "own", 8);
    world.step();
    world.step();
    assert!(world.pod("own")["spec"]["nodeName"].is_string());
    world.of_job_set(&set, "workers", "w0", 8);
    world.of_job_set(&set, "workers", "w1", 8);
    world.step();
    world.pass(1800);
    assert_eq!(world.step()["driver"], "evicted: NotReady");
}

#[test]
fn of_four_groups_whose_workers_wait_for_their_leaders_two_start() {
    let (mut world, mut set) = (racks(0), leader_worker_set("llm", 4, 8));
    set["spec"]["startupPolicy"] = json!("LeaderReady");
    for group in ["0", "1", "2", "3"] {
        world.of_group(&set, group, None, &format!("l{group}"), 8);
    }
    assert_eq!(world.step(), json!({"l0": "n0", "l1": "n2", "l2": "RoomHeld", "l3": "RoomHeld"}));
    world.of_group(&set, "1", Some("l1"), "w1", 8);
    world.of_group(&set, "0", Some("l0"), "w0", 8);
    assert_eq!(world.step(), json!({"w0": "n1", "w1": "n3", "l2": "NoRoom", "l3": "NoRoom"}));
}

#[test]
fn an_exclusive_leader_goes_to_a_rack_that_has_room_for_its_workers() {
    let (mut world, mut set) = (racks(16), leader_worker_set("llm", 1, 8));
    world.tenant("b", json!({"gpus": {"guaranteed": 8}}));
    world.running("b", "neighbour", "n1", 8);
    set.annotate("leaderworkerset.sigs.k8s.io/exclusive-topology", "rack");
    exclusive(world.of_group(&set, "0", None, "leader", 8), "group");
    assert_eq!(world.step(), json!({"leader": "n2"}));
    world.of_group(&set, "0", Some("leader"), "worker", 8)["spec"]["nodeSelector"] = json!({"rack": "r1"});
    assert_eq!(world.step(), json!({"worker": "n3"}));
}

#[test]
fn each_job_of_an_exclusive_job_set_gets_a_rack_and_all_are_reclaimed_together() {
    let (mut world, mut set) = (racks(0), job_set("set", &[("workers", 2, 8)]));
    world.tenant("owner", json!({"gpus": {"guaranteed": 8}}));
    set.annotate("alpha.jobset.sigs.k8s.io/exclusive-topology", "rack")["spec"]["replicatedJobs"][0]["replicas"] =
        json!(2);
    let make = |world: &mut World, job_name: &str, index: &str| {
        let labels = [("jobset.sigs.k8s.io/replicatedjob-name", "workers"), (INDEX, index), ("key", job_name)];
        world.made_by(&[&job(job_name, 2, 8), &set], &format!("{job_name}{index}"), 8, &labels);
    };
    for job in ["x", "y"] {
        make(&mut world, job, "0");
        exclusive(world.pod(&format!("{job}0")), job);
    }
    assert_eq!(world.step(), json!({"x0": "n0", "y0": "n2"}));
    for (job, rack) in [("y", "r1"), ("x", "r0")] {
        make(&mut world, job, "1");
        world.pod(&format!("{job}1"))["spec"]["nodeSelector"] = json!({"rack": rack});
    }
    assert_eq!(world.step(), json!({"x1": "n1", "y1": "n3"}));
    world.waiting("owner", "own", 8);
    assert_eq!(world.victims(), ["x0", "x1", "y0", "y1"]);
}

#[test]
fn a_new_leader_is_not_completed_by_the_old_groups_workers() {
    let (mut world, set) = (racks(32), leader_worker_set("llm", 1, 8));
    world.of_group(&set, "0", None, "leader", 8);
    world.of_group(&set, "0", Some("leader"), "old-worker", 8);
    world.step();
    world.step();
    world.remove("leader");
    world.of_group(&set, "0", None, "new-leader", 8);
    assert_eq!(world.step(), json!({"new-leader": "GangIncomplete"}));
    world.remove("old-worker");
    world.of_group(&set, "0", Some("new-leader"), "new-worker", 8);
    assert_eq!(world.step(), json!({"new-leader": "n0", "new-worker": "n1"}));
}

#[test]
fn a_job_set_comes_back_without_the_pod_of_a_job_that_has_completed() {
    let (mut world, set) = (racks(0), job_set("set", &[("prepare", 1, 1), ("workers", 2, 8)]));
    world.of_job_set(&set, "prepare", "prepare", 1);
    world.remove("prepare");
    world.of_job_set(&set, "workers", "w0", 8);
    world.of_job_set(&set, "workers", "w1", 8);
    assert_eq!(world.step(), json!({"w0": "GangIncomplete", "w1": "GangIncomplete"}));
    world.owner_named("set-prepare")["status"] = json!({"succeeded": 1, "completionTime": world.now.to_string()});
    assert_eq!(world.step(), json!({"w0": "n0", "w1": "n1"}));
}

#[test]
fn a_launcher_does_not_start_before_its_workers_are_made_again() {
    let roles = json!({"Launcher": {"template": template(8)}, "Worker": {"replicas": 1, "template": template(8)}});
    let spec = json!({"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles});
    let (mut world, mpi) = (racks(0), owner("kubeflow.org/v2beta1", "MPIJob", "mpi", spec));
    world.made_by(&[&mpi], "launcher", 8, &[("training.kubeflow.org/job-role", "launcher")]);
    assert_eq!(world.step(), json!({"launcher": "GangIncomplete"}));
    world.made_by(&[&mpi], "worker", 8, &[("training.kubeflow.org/job-role", "worker")]);
    assert_eq!(world.step(), json!({"launcher": "n1", "worker": "n0"}));
}

#[test]
fn a_gang_of_unlike_pods_finds_a_model_for_each_kind_of_them() {
    let (mut world, set) = (world(json!({}), &[2, 8]), job_set("set", &[("driver", 1, 4), ("workers", 3, 1)]));
    for (node, product) in world.nodes.iter_mut().zip(["NVIDIA-A100-SXM4-80GB", "NVIDIA-H100-80GB-HBM3"]) {
        node.label("nvidia.com/gpu.product", product);
    }
    world.of_job_set(&set, "driver", "driver", 4);
    for name in ["w0", "w1", "w2"] {
        world.of_job_set(&set, "workers", name, 1);
    }
    assert_eq!(world.step(), json!({"driver": "n1", "w0": "n1", "w1": "n1", "w2": "n1"}));
}

#[test]
fn pods_that_only_share_a_driver_are_no_gang() {
    let (mut world, driver) = (world(json!({}), &[2]), owner("v1", "Pod", "driver", template(0)["spec"].take()));
    world.tenant("owner", json!({"gpus": {"guaranteed": 1}}));
    for name in ["e0", "e1"] {
        world.made_by(&[&driver], name, 1, &[]);
    }
    world.step();
    world.waiting("owner", "own", 1);
    assert_eq!(world.victims().len(), 1);
}
