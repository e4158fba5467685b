//! The hardware and the room in a hub's share, in a size that does not grow with the cluster.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sublet_api::TenantSpec;
use sublet_api::fleet::{Hardware, Offer, Room, Shape};
use sublet_gpu::{Gpus, NodeHardware, Quantity, Resources};

use crate::pin::HOSTNAME;
use crate::{Node, Pin, Snapshot, State};

const MOST_SHAPES: usize = 48;
const MOST_ROOMS_A_SHAPE: usize = 16;
/// For an elastic pool without an end.
const MANY_NODES: u32 = 10_000;

/// Without its tenants, which are not the planner's to know.
pub fn offer(snapshot: &Snapshot, share: &str, spec: &TenantSpec) -> Offer {
    let (pools, catalogue) = (snapshot.pools, &snapshot.settings.catalogue);
    let lineage = sublet_api::lineage(share, |name| snapshot.tenants.get(name).copied());
    let is_open = |pool: &str| spec.gpus.shares(pool) && pools.is_open_to(pool, &lineage);
    let nodes = snapshot.nodes.iter().copied().filter(|node| !node.inventory.is_empty());
    let nodes: Vec<_> = nodes.filter(|node| is_open(pools.of_node(&node.labels))).collect();
    let (mut offer, mut on_demand, mut all_free, held) = (Offer::default(), Vec::new(), Gpus::ZERO, held(snapshot));

    for (labels, alike) in group(snapshot, &nodes) {
        let (first, shape) = (alike[0], offer.hardware.shapes.len());
        let mut rooms = BTreeMap::new();
        for node in alike.iter().filter(|node| node.schedulable) {
            let mut free = node.allocatable.clone();
            let holders =
                [Some(node.name.as_str()), node.labels.get(HOSTNAME).filter(|hostname| *hostname != node.name)];
            for (name, amount) in holders.into_iter().flatten().filter_map(|name| held.get(name)).flatten() {
                free.entry(name.clone()).and_modify(|left| *left = left.saturating_sub(*amount));
            }
            let (free, gpus) = (coarse(&free, node), node.inventory.value_of(&free, catalogue));
            all_free += gpus;
            *rooms.entry((Reverse(gpus), Reverse(free))).or_default() += 1;
        }
        let largest = rooms.into_iter().filter(|((gpus, _), _)| gpus.0 > Gpus::ZERO).take(MOST_ROOMS_A_SHAPE);
        offer.rooms.extend(largest.map(|((_, free), nodes)| Room { shape, free: free.0, nodes }));

        let shape = Shape {
            pool: pools.of_node(&first.labels).into(),
            labels,
            taints: first.taints.clone(),
            allocatable: alike.iter().map(|node| coarse(&node.allocatable, node)).max().unwrap_or_default(),
            nodes: alike.len().try_into().unwrap_or(u32::MAX),
            on_demand: false,
        };
        let layouts = first.mig.iter().flat_map(|mig| pools.layouts(mig, &first.labels, &first.allocatable, catalogue));
        let others = layouts.map(|(_, node)| node).filter(|node| !node.inventory.is_cut_like(&first.inventory));
        on_demand.extend(others.map(|node| to_come(&shape.pool, node, shape.nodes)));
        offer.hardware.shapes.push(shape);
    }
    let open = || pools.specs().filter(|(pool, _)| is_open(pool));
    let elastic = open().filter_map(|(pool, spec)| {
        Some(to_come(pool, spec.elastic_node(catalogue)?, spec.elastic.as_ref()?.max_nodes.unwrap_or(MANY_NODES)))
    });
    let mut shapes = offer.hardware.shapes;
    shapes.extend(elastic.chain(on_demand).take(MOST_SHAPES));
    let classes = open().filter_map(|(pool, spec)| Some((pool.to_owned(), spec.classes.clone()?))).collect();
    Offer { hardware: Hardware { shapes, classes, catalogue: catalogue.clone() }, free: all_free.rounded(), ..offer }
}

fn to_come(pool: &str, node: NodeHardware, nodes: u32) -> Shape {
    let (labels, allocatable) = (owned(node.labels.iter().filter(|(key, _)| *key != HOSTNAME)), node.allocatable);
    Shape { pool: pool.into(), labels, taints: Vec::new(), allocatable, nodes, on_demand: true }
}

/// By a node's name or hostname.
fn held<'a>(snapshot: &Snapshot<'a>) -> BTreeMap<&'a str, Resources> {
    let mut held = BTreeMap::<_, Resources>::new();
    for pod in &snapshot.pods {
        if let State::Bound(node) | State::Released(Some(Pin::Hostname(node) | Pin::Name(node))) = &pod.state {
            let sums = held.entry(node.as_str()).or_default();
            for (name, amount) in &pod.demand.request {
                sums.entry(name.clone()).and_modify(|sum| *sum += *amount).or_insert(*amount);
            }
        }
    }
    held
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
/// out. NVIDIA's say what the devices are, so they go last.
fn group<'a>(snapshot: &Snapshot, nodes: &[&'a Node]) -> Vec<(BTreeMap<String, String>, Vec<&'a Node>)> {
    let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (key, value) in nodes.iter().flat_map(|node| node.labels.iter()).filter(|(key, _)| *key != HOSTNAME) {
        values.entry(key).or_default().insert(value);
    }
    values.retain(|_, values| values.len() <= MOST_SHAPES);
    loop {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &node in nodes {
            let labels: Vec<_> = node.labels.iter().filter(|(key, _)| values.contains_key(key)).collect();
            let taints: Vec<_> = node.taints.iter().map(|taint| (&taint.key, &taint.value, &taint.effect)).collect();
            groups
                .entry((labels, snapshot.pools.of_node(&node.labels), &node.inventory, taints))
                .or_default()
                .push(node);
        }
        let varied = values.iter().filter(|(key, all)| all.len() > 1 && !key.ends_with(".product"));
        let most = varied.max_by_key(|(key, all)| (!key.starts_with("nvidia.com/"), all.len())).map(|(key, _)| *key);
        match most.filter(|_| groups.len() > MOST_SHAPES) {
            Some(key) => drop(values.remove(key)),
            None => {
                return groups
                    .into_iter()
                    .take(MOST_SHAPES)
                    .map(|((labels, ..), alike)| (owned(labels), alike))
                    .collect();
            }
        }
    }
}

fn owned<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
