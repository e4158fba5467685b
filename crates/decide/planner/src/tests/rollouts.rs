//! Every kind of service can be updated at a full guarantee.

use super::owners::*;
use super::*;

fn replica<'w>(world: &'w mut World, top: &Value, revision: &str, name: &str, gpus: u32) -> &'w mut Value {
    let set =
        owner("apps/v1", "ReplicaSet", &format!("{}-{revision}", top["metadata"]["name"].as_str().unwrap()), json!({}));
    world.made_by(&[&set, top], name, gpus, &[]).class("real-time")
}

#[test]
fn a_rollout_that_can_go_on_in_its_own_gpus_evicts_nothing_and_stays_on_its_node() {
    let (mut world, chat) = (
        world(json!({"gpus": {"guaranteed": 16}}), &[8, 8]),
        owner("apps/v1", "Deployment", "chat", json!({"replicas": 4})),
    );
    world.running("a", "train", "n0", 8).owner("Job", "train");
    for i in 0..4 {
        replica(&mut world, &chat, "1", &format!("old{i}"), 2);
    }
    world.step();
    world.step();
    replica(&mut world, &chat, "2", "new0", 2);
    assert_eq!(world.step(), json!({"new0": "Replacing"}));
    for i in 0..4 {
        let (old, new) = (format!("old{i}"), format!("new{i}"));
        world.delete(&old);
        if i < 3 {
            replica(&mut world, &chat, "2", &format!("new{}", i + 1), 2);
        }
        assert_eq!(world.step()[&new], "Replacing");
        world.remove(&old);
        assert_eq!(world.step()[&new], "n1");
    }
    assert_eq!(world.labelled("guaranteed").len(), 5);
    assert!(world.pod("train")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_revision_that_is_a_new_object_may_pass_the_guarantee_by_all_of_the_old_one() {
    let knative = |world: &mut World, revision: &str, name: &str| {
        let deployment = owner("apps/v1", "Deployment", &format!("chat-{revision}"), json!({"replicas": 2}));
        replica(world, &deployment, "1", name, 2).label("serving.knative.dev/configuration", "chat")["metadata"]["annotations"] =
            json!({});
    };
    let ray = |world: &mut World, revision: &str, name: &str| {
        let cluster = owner("ray.io/v1", "RayCluster", &format!("chat-{revision}"), json!({}));
        let service = owner("ray.io/v1", "RayService", "chat", json!({}));
        world.made_by(&[&cluster, &service], name, 2, &[("sublet.dev/gang-size", "1")]).class("real-time");
    };
    for make in [knative, ray] as [fn(&mut World, &str, &str); 2] {
        let mut world = world(json!({"gpus": {"guaranteed": 4}}), &[8, 8]);
        make(&mut world, "1", "old0");
        make(&mut world, "1", "old1");
        world.step();
        for name in ["new0", "new1", "beyond"] {
            make(&mut world, "2", name);
        }
        assert_eq!(world.step(), json!({"new0": "n0", "new1": "n0", "beyond": "Guarantee"}));
    }
}

#[test]
fn a_leader_worker_set_surges_by_one_group() {
    let (mut world, mut set) =
        (world(json!({"gpus": {"guaranteed": 16}}), &[8, 8, 8, 8]), leader_worker_set("llm", 2, 4));
    let make = |world: &mut World, set: &Value, group: &str| {
        world.of_group(set, group, None, &format!("l{group}"), 4).class("real-time");
        world.of_group(set, group, Some(&format!("l{group}")), &format!("w{group}"), 4).class("real-time");
    };
    make(&mut world, &set, "0");
    make(&mut world, &set, "1");
    world.step();
    set["spec"]["revision"] = json!("2");
    make(&mut world, &set, "2");
    make(&mut world, &set, "3");
    assert_eq!(world.step(), json!({"l2": "n2", "w2": "n2", "l3": "Guarantee", "w3": "Guarantee"}));
}

#[test]
fn a_stateful_sets_pod_gets_the_place_of_the_one_before_it() {
    let (mut world, set) = (
        world(json!({"gpus": {"guaranteed": 8}}), &[8]),
        owner("apps/v1", "StatefulSet", "db", json!({"replicas": 1})),
    );
    world.made_by(&[&set], "db-0", 8, &[]).class("batch-inference");
    world.step();
    world.waiting("a", "younger", 8).class("batch-inference");
    world.delete("db-0");
    world.step();
    world.remove("db-0");
    assert_eq!(world.step(), json!({"younger": "RoomHeld"}));
    world.made_by(&[&set], "db-0", 8, &[]).class("batch-inference");
    assert_eq!(world.step(), json!({"db-0": "n0", "younger": "NoRoom"}));
}

#[test]
fn an_extra_pod_costs_its_tenants_training_nothing_where_it_can_be_guaranteed_or_borrow() {
    for (others, capacity) in [(0, "guaranteed"), (8, "borrowed")] {
        let (mut world, chat) =
            (world(json!({"gpus": {"guaranteed": 16}}), &[8, 8, 8]), owner("apps/v1", "Deployment", "chat", json!({})));
        world.tenant("b", json!({"gpus": {"guaranteed": others}}));
        replica(&mut world, &chat, "1", "old", 8);
        world.of_job(&job("train", 1, 8), &["train"]);
        world.step();
        replica(&mut world, &chat, "2", "new", 8);
        // The first write is lost, so one pass knows of the release only from the ledger.
        assert_eq!(world.step_where(|_| false), json!({"new": "n2"}));
        for _ in 0..3 {
            world.step();
            assert!(
                world.labelled("guaranteed").contains(&"train") && world.labelled(capacity).contains(&"new"),
                "{others}"
            );
        }
    }
}
