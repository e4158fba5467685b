//! What a pod prefers counts where it costs no tenant a block.

use super::*;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn on_its_host(app: &str) -> Value {
    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}})
}

#[test]
fn replicas_that_would_rather_be_apart_are_unless_another_tenant_would_lose_a_block() {
    let anti_affinity = json!({"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": on_its_host("chat")}]}}});
    let mut spread = on_its_host("chat");
    (spread["maxSkew"], spread["whenUnsatisfiable"]) = (json!(1), json!("ScheduleAnyway"));
    for rule in [anti_affinity, json!({"topologySpreadConstraints": [spread]})] {
        for (others, second) in [(0, "n1"), (8, "n0")] {
            let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8, 8]);
            world.tenant("b", json!({"gpus": {"guaranteed": others}}));
            for name in ["r0", "r1"] {
                let spec = world.waiting("a", name, 1).class("real-time").label("app", "chat")["spec"]
                    .as_object_mut()
                    .unwrap();
                spec.extend(rule.as_object().unwrap().clone());
            }
            assert_eq!(world.step(), json!({"r0": "n0", "r1": second}));
            assert_eq!(world.labelled("guaranteed").len(), 2);
        }
    }
}

#[test]
fn a_pod_goes_to_the_node_or_the_neighbour_that_it_prefers_while_that_has_room() {
    let node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]});
    let by_node = json!({"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": node}]}});
    let by_neighbour = json!({"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": on_its_host("cache")}]}});
    for affinity in [by_node, by_neighbour] {
        let mut world = world(json!({}), &[8, 8]);
        world.running("a", "packs", "n0", 2);
        world.cpu_pod("a", "cache", "n1", 1).label("app", "cache");
        for name in ["first", "second"] {
            world.waiting("a", name, 6)["spec"]["affinity"] = affinity.clone();
        }
        assert_eq!(world.step(), json!({"first": "n1", "second": "n0"}));
    }
}

#[test]
fn required_affinity_is_solved_for_the_whole_gang() {
    let mut world = world(json!({}), &[8, 8]);
    world.running("a", "packs", "n0", 4);
    for pod in world.gang("a", "g", 2, 4) {
        pod.label("app", "g")["spec"]["affinity"] =
            json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [on_its_host("g")]}});
    }
    assert_eq!(world.step(), json!({"g0": "n1", "g1": "n1"}));
}
