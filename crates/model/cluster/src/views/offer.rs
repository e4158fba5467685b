//! The hardware and the room in a hub's share, in a size that does not grow with the cluster.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_api::fleet::{FreeCapacity, Hardware, Offer, OfferedGroup};
use sublet_api::{NodeGroup, TenantSpec};
use sublet_gpu::{Gpus, NodeHardware, Quantity, Resources, Source};
use sublet_workload::HOSTNAME;

use crate::objects::Node;
use crate::snapshot::Snapshot;
use crate::state::ClusterState;

const MAX_SHAPES: usize = 48;
const MAX_ROOMS_A_SHAPE: usize = 16;
/// An elastic pool without `maxNodes` is said to have this many.
const MANY_NODES: u32 = 10_000;

/// The offer has no tenants yet, since their standing is not in the model.
pub fn offer(state: &ClusterState, share: &str, spec: &TenantSpec) -> Offer {
    let snapshot = &state.snapshot;
    let (pools, catalogue) = (&snapshot.pools, &snapshot.settings.catalogue);
    let lineage = snapshot.lineage(share);
    let is_open = |pool: &str| spec.gpus.shares(pool) && pools.is_open_to(pool, &lineage);
    let nodes = snapshot.nodes.iter().map(Arc::as_ref).filter(|node| !node.inventory.is_empty());
    let nodes: Vec<_> = nodes.filter(|node| is_open(pools.of_node(&node.labels))).collect();
    let (mut offer, mut on_demand, mut all_free) = (Offer::default(), Vec::new(), Gpus::ZERO);

    for (mut labels, alike) in group(snapshot, &nodes) {
        let (first, shape) = (alike[0], offer.hardware.shapes.len());
        // The hub tells the devices by the labels, as it does for the device plugin.
        let has_dra = first.inventory.source() == Source::Dra;
        if has_dra {
            labels.extend(first.inventory.as_labels());
        }
        let mut rooms = BTreeMap::new();
        for node in alike.iter().filter(|node| node.schedulable) {
            let free = state.free_on(node);
            let (free, gpus) = (coarse(&free, node), node.inventory.value_of(&free, catalogue));
            all_free += gpus;
            *rooms.entry((Reverse(gpus), Reverse(free))).or_default() += 1;
        }
        let largest = rooms.into_iter().filter(|((gpus, _), _)| gpus.0 > Gpus::ZERO).take(MAX_ROOMS_A_SHAPE);
        offer.rooms.extend(largest.map(|((_, free), nodes)| FreeCapacity { shape, free: free.0, nodes }));

        let mut allocatable = alike.iter().map(|node| coarse(&node.allocatable, node)).max().unwrap_or_default();
        // The number of devices can say what they are, so those that the plugin does not offer now are told too.
        if !has_dra {
            for (name, device) in first.inventory.devices() {
                allocatable.insert(name.into(), Quantity::from_units(device.count));
            }
        }
        let shape = OfferedGroup {
            pool: pools.of_node(&first.labels).into(),
            labels,
            taints: first.taints.clone(),
            allocatable,
            nodes: alike.len().try_into().unwrap_or(u32::MAX),
            on_demand: false,
            has_dra,
        };
        let layouts = first.mig.iter().flat_map(|mig| pools.layouts(mig, &first.labels, &first.allocatable, catalogue));
        let others = layouts.map(|(_, node)| node).filter(|node| !node.inventory.is_cut_like(&first.inventory));
        on_demand.extend(others.map(|node| to_come(&shape.pool, node, shape.nodes)));
        offer.hardware.shapes.push(shape);
    }
    let open = || pools.specs().filter(|(pool, _)| is_open(pool));
    let elastic = pools.names().filter(|pool| is_open(pool)).flat_map(|pool| {
        let most = pools.growth(pool).and_then(|growth| growth.max_nodes).unwrap_or(MANY_NODES);
        pools.shapes(pool, catalogue).into_iter().map(move |node| to_come(pool, node, most))
    });
    let mut shapes = offer.hardware.shapes;
    shapes.extend(elastic.chain(on_demand).take(MAX_SHAPES));
    let classes = open().filter_map(|(pool, spec)| Some((pool.to_owned(), spec.classes.clone()?))).collect();
    Offer { hardware: Hardware { shapes, classes, catalogue: catalogue.clone() }, free: all_free.rounded(), ..offer }
}

fn to_come(pool: &str, node: NodeHardware, nodes: u32) -> OfferedGroup {
    let has_dra = node.inventory.source() == Source::Dra;
    let (labels, allocatable) = (owned(node.labels.iter().filter(|(key, _)| *key != HOSTNAME)), node.allocatable);
    OfferedGroup { pool: pool.into(), labels, allocatable, nodes, on_demand: true, has_dra, ..OfferedGroup::default() }
}

/// The devices, whole CPUs and whole GiB, so that a small pod's coming and going changes nothing.
fn coarse(resources: &Resources, node: &Node) -> Resources {
    let rounded = |(name, amount): (&String, &Quantity)| {
        let amount = match name.as_str() {
            "cpu" => Quantity::from_units((amount.millis() / 1000).try_into().ok()?),
            "memory" => Quantity::from_mebibytes(amount.mebibytes() / 1024 * 1024),
            device => node.inventory.get(device).map(|_| *amount)?,
        };
        Some((name.clone(), amount))
    };
    resources.iter().filter_map(rounded).collect()
}

/// Nodes that are alike, with their labels. While there are too many groups, the label with the most values is left
/// out. NVIDIA's and the clouds' say what the devices are, so they go last.
fn group<'a>(snapshot: &Snapshot, nodes: &[&'a Node]) -> Vec<(BTreeMap<String, String>, Vec<&'a Node>)> {
    let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (key, value) in nodes.iter().flat_map(|node| node.labels.iter()).filter(|(key, _)| *key != HOSTNAME) {
        values.entry(key).or_default().insert(value);
    }
    values.retain(|_, values| values.len() <= MAX_SHAPES);
    loop {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &node in nodes {
            let labels: Vec<_> = node.labels.iter().filter(|(key, _)| values.contains_key(key)).collect();
            let taints: Vec<_> = node.taints.iter().map(|taint| (&taint.key, &taint.value, &taint.effect)).collect();
            groups
                .entry((labels, NodeGroup::new(snapshot.pools.of_node(&node.labels), &node.inventory), taints))
                .or_default()
                .push(node);
        }
        let varied = values.iter().filter(|(key, all)| all.len() > 1 && !key.ends_with(".product"));
        let describes = |key: &str| key.starts_with("nvidia.com/") || sublet_gpu::cloud::is_read(key);
        let most = varied.max_by_key(|(key, all)| (!describes(key), all.len())).map(|(key, _)| *key);
        match most.filter(|_| groups.len() > MAX_SHAPES) {
            Some(key) => _ = values.remove(key),
            None => {
                return groups
                    .into_iter()
                    .take(MAX_SHAPES)
                    .map(|((labels, ..), alike)| (owned(labels), alike))
                    .collect();
            }
        }
    }
}

fn owned<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
