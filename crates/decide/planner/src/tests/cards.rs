use super::*;

/// Tenant `a`, with `n0` and `n1`: two A100s each, in these many time slices.
fn shared(slices: u32) -> World {
    let mut world = world(json!({"gpus": {"guaranteed": 4}}), &[2 * slices, 2 * slices]);
    for node in &mut world.nodes {
        let product = format!("NVIDIA-A100-80GB-PCIe{}", if slices > 1 { "-SHARED" } else { "" });
        node.label("nvidia.com/gpu.product", &product).label("nvidia.com/gpu.replicas", &slices.to_string());
    }
    world
}

fn card(slots: u32, used: &str, pods: Value) -> Value {
    json!({"resource": "nvidia.com/gpu", "memory": "80Gi", "slots": slots, "usedMemory": used, "pods": pods})
}

fn report<'w>(world: &'w mut World, node: &str, devices: Value) -> &'w mut Value {
    world.others.retain(|other| other["metadata"]["name"] != node);
    world
        .others
        .push_mut(json!({"kind": "GpuNode", "metadata": {"name": node}, "spec": {"cards": 2, "devices": devices}}))
}

fn wanting(pod: &mut Value, memory: &str, device: &str) -> Value {
    pod.class("interactive").annotate("sublet.dev/gpu-memory", memory).annotate("sublet.dev/device", device);
    pod["metadata"]["uid"].clone()
}

fn user(uid: &Value, used: &str, allowed: &str) -> Value {
    json!({"uid": uid, "slots": 1, "usedMemory": used, "allowedMemory": allowed})
}

#[test]
fn a_node_qualifies_only_if_every_card_that_it_could_hand_out_has_room() {
    let mut world = shared(1);
    report(&mut world, "n0", json!([card(1, "0", json!([])), card(1, "62G", json!([]))]));
    for name in ["p0", "p1", "p2"] {
        wanting(world.waiting("a", name, 1), "32G", "whole");
    }
    assert_eq!(world.step(), json!({"p0": "n1", "p1": "n1", "p2": "GpuMemory"}));
    wanting(world.waiting("a", "small", 1), "16G", "whole");
    assert_eq!(world.step(), json!({"p2": "GpuMemory", "small": "n0"}));

    // The small one has been given the used card, so only the other is left to hand out.
    let holder = json!([{"uid": world.pod("small")["metadata"]["uid"], "slots": 1}]);
    report(&mut world, "n0", json!([card(1, "0", json!([])), card(1, "62G", holder)]));
    assert_eq!(world.step(), json!({"p2": "n0"}));
}

#[test]
fn a_stale_or_partial_report_gives_way_to_the_labels() {
    for (part, doubt) in [("status", json!({"stale": true})), ("spec", json!({"problem": "no kubelet"}))] {
        let mut world = shared(1);
        world.nodes.pop();
        wanting(world.waiting("a", "p", 1), "32G", "whole");
        report(&mut world, "n0", json!([card(1, "62G", json!([]))]));
        assert_eq!(world.step(), json!({"p": "GpuMemory"}));
        doubt.as_object().unwrap().iter().for_each(|(key, value)| world.others[0][part][key] = value.clone());
        assert_eq!(world.step(), json!({"p": "n0"}));
    }
}

#[test]
fn a_pod_that_names_no_memory_takes_a_used_card_last_and_an_unhealthy_one_never() {
    let mut world = shared(1);
    report(&mut world, "n0", json!([card(1, "62G", json!([]))]));
    (0..3).for_each(|i| _ = world.waiting("a", &format!("p{i}"), 1));
    assert_eq!(world.step(), json!({"p0": "n1", "p1": "n1", "p2": "n0"}));
    world.others[0]["spec"]["devices"][0]["fault"] = json!("it needs a reset");
    world.waiting("a", "p3", 1);
    assert_eq!(world.step(), json!({"p3": "UnhealthyGpu"}));
    // The device plugin has noticed too, and withholds it.
    world.others[0]["spec"]["devices"][0]["slots"] = json!(0);
    assert_eq!(world.step(), json!({"p3": "n0"}));
}

#[test]
fn pods_that_start_together_do_not_count_on_the_same_free_memory() {
    let mut world = shared(4);
    world.nodes.pop();
    let hog = wanting(world.running("a", "hog", "n0", 1), "19Gi", "time-sliced");
    report(&mut world, "n0", json!([card(4, "62Gi", json!([user(&hog, "62Gi", "19Gi")]))]));
    for name in ["p0", "p1"] {
        wanting(world.waiting("a", name, 1), "10Gi", "time-sliced");
    }
    assert_eq!(world.step(), json!({"p0": "n0", "p1": "GpuMemory"}));
    assert_eq!(world.step(), json!({"p1": "GpuMemory"}));
    world.remove("hog");
    assert_eq!(world.step(), json!({"p1": "n0"}));
}

#[test]
fn a_borrower_takes_its_memory_with_it_and_a_stranger_does_not() {
    for (other, expected) in [
        ("1Gi", json!({"owner": "Reclaiming", "borrower": "evicted: Reclaimed"})),
        ("62Gi", json!({"owner": "NoRoom"})),
    ] {
        let mut world = shared(1);
        world.nodes.pop();
        world.nodes[0]["status"]["allocatable"]["nvidia.com/gpu"] = json!(1);
        world.tenant("b", json!({}));
        let uid = world.running("b", "borrower", "n0", 1)["metadata"]["uid"].clone();
        report(&mut world, "n0", json!([card(1, "79Gi", json!([{"uid": uid, "slots": 1}]))]))["spec"]["devices"][0]["otherMemory"] =
            json!(other);
        wanting(world.waiting("a", "owner", 1), "32G", "whole");
        assert_eq!(world.step(), expected);
    }
}

#[test]
fn a_pod_above_its_share_is_warned_and_then_evicted_alone() {
    let mut world = shared(4);
    let [hog, modest] = ["hog", "modest"].map(|name| wanting(world.running("a", name, "n0", 1), "8Gi", "time-sliced"));
    let mut users = json!([user(&hog, "30Gi", "8Gi"), user(&modest, "7Gi", "8Gi")]);
    users[0]["overSince"] = json!(world.now.to_string());
    report(&mut world, "n1", json!([card(4, "37Gi", users.clone())]));
    assert_eq!((world.step(), world.warnings.len()), (json!({}), 0), "another node's agent has no say");
    report(&mut world, "n0", json!([card(4, "37Gi", users.clone())]));
    world.pass(80);
    assert_eq!(world.step(), json!({}), "it has been seen only once");
    assert_eq!(world.warnings, ["hog: GpuMemoryExceeded"]);
    users[0]["overSeconds"] = json!(60);
    report(&mut world, "n0", json!([card(4, "37Gi", users)]));
    world.settings = json!({"queue": {"pauseEvictions": true}});
    assert_eq!(world.step(), json!({}));
    world.settings = json!({});
    assert_eq!(world.step(), json!({"hog": "evicted: OverGpuMemory"}));
}

#[test]
fn idle_holders_are_reported_and_go_only_where_their_tenant_asks_and_a_gang_only_whole() {
    let mut world = shared(1);
    let since = world.now.to_string();
    let idle = ["g0", "g1"].map(|name| {
        let uid = &world.running("a", name, "n0", 1).member("g", 2)["metadata"]["uid"];
        card(1, "0", json!([{"uid": uid, "slots": 1, "idleSince": since}]))
    });
    world.pass(600);
    report(&mut world, "n0", json!(idle));
    assert_eq!(world.step(), json!({}));
    assert_eq!(world.warnings, ["g0: GpuIdle", "g1: GpuIdle"]);
    world.tenant("a", json!({"maxIdleSeconds": {"interactive": 1, "training": 900}}));
    assert_eq!(world.step(), json!({}));
    world.pass(300);
    report(&mut world, "n0", json!([idle[0]]));
    assert_eq!(world.step(), json!({}));
    report(&mut world, "n0", json!(idle));
    assert_eq!(world.step(), json!({"g0": "evicted: Idle", "g1": "evicted: Idle"}));
}

#[test]
fn links_that_the_agent_has_found_go_before_the_catalogue() {
    let mut world = shared(1);
    world.waiting("a", "p", 2).annotate("sublet.dev/interconnect", "nvlink");
    assert_eq!(world.step(), json!({"p": "NoNode"}));
    report(&mut world, "n1", json!([]))["spec"]["nvlinkGroups"] = json!([[0, 1]]);
    assert_eq!(world.step(), json!({"p": "n1"}));
}
