//! What a member tells its hub.

use sublet_api::fleet::Offer;
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::offer;

use super::*;

fn offered(world: &World) -> Offer {
    let snapshot = world.snapshot();
    offer(&ClusterState::new(&snapshot, world.now), "a", &snapshot.tenants["a"])
}

#[test]
fn room_is_told_node_by_node_and_a_cordoned_one_has_none() {
    let mut world = world(json!({}), &[8, 8, 8, 8]);
    world.running("someone-else", "p", "n0", 5);
    world.running("someone-else", "q", "n1", 8);
    world.node_named("n3")["spec"]["unschedulable"] = json!(true);
    let offer = offered(&world);
    let rooms = Vec::from_iter(offer.free_nodes().map(|(_, node, count)| (node.inventory.total().rounded(), count)));
    assert_eq!((offer.free, rooms), (11.0, vec![(8.0, 1), (3.0, 1)]));
    assert_eq!(json!(offer.hardware.cards()), json!({"unknown": 32.0}));
}

#[test]
fn the_last_free_time_slice_of_a_machine_is_not_taken_for_its_card() {
    let mut world = world(json!({}), &[]);
    world.node("n0", 4).label("node.kubernetes.io/instance-type", "g6.xlarge");
    world.running("someone-else", "p", "n0", 3);
    let rooms = Vec::from_iter(offered(&world).free_nodes().map(|(_, node, _)| node.inventory.total().rounded()));
    assert_eq!(rooms, [0.25]);
}

#[test]
fn time_slices_are_offered_as_such_while_their_plugin_is_down() {
    let mut world = world(json!({}), &[]);
    let node = world.node("n0", 0).label("node.kubernetes.io/instance-type", "g6.xlarge");
    node.annotate(sublet_gpu::LAST_CAPACITY, r#"{"nvidia.com/gpu":4}"#);
    let Offer { hardware, free, .. } = offered(&world);
    let node = hardware.shapes[0].node(&hardware.shapes[0].allocatable, &hardware.catalogue);
    assert_eq!((node.inventory.get("nvidia.com/gpu").unwrap().value.rounded(), free), (0.25, 0.0));
}

#[test]
fn a_pool_at_zero_nodes_is_offered_and_one_outside_the_share_is_not() {
    let mut world = world(json!({"gpus": {"pools": {"cloud": {}}}}), &[]);
    let elastic = json!({"labels": {"pool": "cloud"}, "allocatable": {"nvidia.com/gpu": 4}, "maxNodes": 3});
    world.pool("cloud", json!({"nodeSelector": {"matchLabels": {"pool": "cloud"}}, "elastic": elastic}));
    world.pool("own", json!({"nodeSelector": {"matchLabels": {"pool": "own"}}}));
    world.node("private", 8).label("pool", "own");
    let offer = offered(&world);
    let shapes = Vec::from_iter(offer.hardware.shapes.iter().map(|it| (it.pool.as_str(), it.nodes, it.on_demand)));
    assert_eq!((shapes, offer.free), (vec![("cloud", 3, true)], 0.0));
}

#[test]
fn its_size_does_not_grow_with_the_cluster_and_card_models_stay_apart() {
    let mut world = world(json!({}), &[]);
    for i in 0..600 {
        let node = world.node(&format!("n{i}"), 8).label("serial", &i.to_string()).label("rack", &(i % 47).to_string());
        node.label("zone", &(i % 3).to_string()).label("nvidia.com/gpu.product", ["H100", "T4"][i % 2]);
    }
    let hardware = offered(&world).hardware;
    assert_eq!(json!(hardware.cards()), json!({"H100": 2400.0, "T4": 2400.0}));
    assert_eq!(hardware.shapes.len(), 6);
    assert_eq!(Vec::from_iter(hardware.shapes[0].labels.keys()), ["nvidia.com/gpu.product", "zone"]);
}
