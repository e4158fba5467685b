//! The GPU nodes, with what is left on each. Nodes in the same state share a bucket, so choosing one
//! does not take longer as the cluster grows.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use sublet_api::{PoolPolicy, WorkloadClass, names};
use sublet_gpu::mig::Layout;
use sublet_gpu::{Gpus, Inventory, Quantity};

use super::Shape;
use crate::packing::{Free, Mix};
use crate::pin::HOSTNAME;
use crate::{Node, Pin, Report, Snapshot};

/// The first resource stands for all that no node has.
const FIXED_RESOURCES: [&str; 3] = ["", "cpu", "memory"];
/// An elastic pool that states no `maxNodes` is taken to end here.
const ENDLESS: u32 = 100_000;
/// How many of the fullest states that fit a pod are scored.
const MOST_SCORED: usize = 64;

pub(crate) struct Room<'a> {
    /// For an elastic pool, which is one large room, the node that it would add.
    pub(crate) node: Cow<'a, Node>,
    pub(crate) pool: usize,
    pub(crate) kind: usize,
    /// It takes pods now.
    pub(crate) is_open: bool,
    pub(crate) report: Option<&'a Report>,
    /// In thousandths, by resource. Below 0 where room is held that is not free yet.
    free: Vec<i128>,
    pub(crate) idle: Gpus,
    pub(crate) pods: Vec<usize>,
    real_time: u32,
    training: u32,
    bucket: Option<Bucket>,
    is_stale: bool,
}

impl Room<'_> {
    /// The class that keeps a pod of this one out.
    pub(crate) fn rival_of(&self, class: Option<WorkloadClass>) -> Option<WorkloadClass> {
        match class? {
            WorkloadClass::RealTime => (self.training > 0).then_some(WorkloadClass::Training),
            WorkloadClass::Training => (self.real_time > 0).then_some(WorkloadClass::RealTime),
            _ => None,
        }
    }
}

/// Idle GPUs come first, so that a range leaves out the nodes with too few.
type Bucket = (Gpus, usize, [bool; 2], Vec<i128>);

/// The nodes of one pool that have the same devices.
pub(crate) struct Kind {
    inventory: Inventory,
    /// What one of each device counts, by resource.
    values: Vec<(usize, Gpus)>,
    pub(crate) rooms: Vec<usize>,
    /// The other MIG layouts that they may be given, with the devices of each.
    pub(crate) layouts: Vec<(Layout, Inventory)>,
}

#[derive(Default)]
pub(crate) struct Pool<'a> {
    pub(crate) name: &'a str,
    pub(crate) policy: PoolPolicy,
    pub(crate) is_elastic: bool,
    pub(crate) capacity: Gpus,
    pub(crate) idle: Gpus,
    /// The part of `idle` that real-time work could start on.
    pub(crate) idle_for_real_time: Gpus,
    pub(crate) rooms: Vec<usize>,
    kinds: Vec<usize>,
    buckets: BTreeMap<Bucket, BTreeSet<usize>>,
}

pub(crate) struct Rooms<'a> {
    pub(crate) all: Vec<Room<'a>>,
    /// The default pool is the first.
    pub(crate) pools: Vec<Pool<'a>>,
    kinds: Vec<Kind>,
    resources: HashMap<String, usize>,
    /// Every node, GPU or not, with its room.
    by_name: HashMap<&'a str, (&'a Node, Option<usize>)>,
    /// A node that has each hostname label, and whether it is the only one.
    by_hostname: HashMap<&'a str, (&'a str, bool)>,
    stale: Vec<usize>,
    /// By the resource of their devices.
    mixes: BTreeMap<usize, Mix>,
    snapshot: &'a Snapshot<'a>,
}

impl<'a> Rooms<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let pool = |name| {
            let spec = snapshot.pools.spec(name);
            let policy = spec.map_or(snapshot.settings.default_pool, |spec| spec.policy);
            Pool { name, policy, is_elastic: spec.is_some_and(|spec| spec.elastic.is_some()), ..Pool::default() }
        };
        let mut rooms = Self {
            all: Vec::new(),
            pools: snapshot.pools.names().map(pool).collect(),
            kinds: Vec::new(),
            resources: FIXED_RESOURCES.into_iter().map(String::from).zip(0..).collect(),
            by_name: HashMap::with_capacity(snapshot.nodes.len()),
            by_hostname: HashMap::with_capacity(snapshot.nodes.len()),
            stale: Vec::new(),
            mixes: BTreeMap::new(),
            snapshot,
        };
        let pools: BTreeMap<&str, usize> = snapshot.pools.names().zip(0..).collect();
        for (name, spec) in snapshot.pools.specs() {
            let Some(hardware) = spec.elastic_node(&snapshot.settings.catalogue) else { continue };
            // No node's name has a slash.
            let node = Node { name: format!("pool/{name}"), ..Node::new(hardware, Vec::new(), true) };
            let nodes = spec.elastic.as_ref().and_then(|elastic| elastic.max_nodes).unwrap_or(ENDLESS);
            rooms.add(Cow::Owned(node), pools[name], None, nodes);
        }
        let reports = snapshot.surroundings.reports.iter().map(|((_, name), report)| (name.as_str(), report.as_ref()));
        let reports: HashMap<_, _> = reports.collect();
        for &node in &snapshot.nodes {
            if let Some(hostname) = node.labels.get(HOSTNAME) {
                rooms.by_hostname.entry(hostname).and_modify(|(_, alone)| *alone = false).or_insert((&node.name, true));
            }
            let pool = pools[snapshot.pools.of_node(&node.labels)];
            let room = match &rooms.pools[pool] {
                _ if node.inventory.is_empty() => None,
                Pool { is_elastic: true, rooms, .. } => rooms.first().copied(),
                _ => {
                    let report = reports.get(node.name.as_str()).copied();
                    let linked = report.and_then(|report| node.inventory.with_links(report.links?));
                    let node =
                        linked.map_or(Cow::Borrowed(node), |inventory| Cow::Owned(Node { inventory, ..node.clone() }));
                    Some(rooms.add(node, pool, report, 1))
                }
            };
            rooms.by_name.insert(&node.name, (node, room));
        }
        for room in 0..rooms.all.len() {
            rooms.all[room].free.resize(rooms.resources.len(), 0);
            rooms.change(room, |_| {});
        }
        rooms.pools.iter_mut().for_each(|pool| pool.capacity = pool.idle);
        rooms
    }

    fn add(&mut self, node: Cow<'a, Node>, pool: usize, report: Option<&'a Report>, times: u32) -> usize {
        let mut free = Vec::new();
        for (name, amount) in node.allocatable.iter().filter(|(_, amount)| !amount.is_zero()) {
            let resource = self.learn_resource(name);
            free.resize(self.resources.len(), 0);
            free[resource] = amount.times(times.into()).millis() as i128;
        }
        let (index, kind, Snapshot { pools, settings, .. }) =
            (self.all.len(), self.kind_of(&node, pool), self.snapshot);
        if let Some(mig) = node.mig.as_ref().filter(|_| self.kinds[kind].layouts.is_empty()) {
            for (layout, hardware) in pools.layouts(mig, &node.labels, &node.allocatable, &settings.catalogue) {
                hardware.inventory.devices().for_each(|(name, _)| _ = self.learn_resource(name));
                self.kinds[kind]
                    .layouts
                    .extend((!hardware.inventory.is_cut_like(&node.inventory)).then_some((layout, hardware.inventory)));
            }
        }
        self.kinds[kind].rooms.push(index);
        self.pools[pool].rooms.push(index);
        self.all.push(Room {
            is_open: node.schedulable && node.mig.as_ref().is_none_or(|mig| mig.changing_to().is_none()),
            node,
            pool,
            kind,
            report,
            free,
            idle: Gpus::ZERO,
            pods: Vec::new(),
            real_time: 0,
            training: 0,
            bucket: None,
            is_stale: false,
        });
        index
    }

    fn learn_resource(&mut self, name: &str) -> usize {
        let next = self.resources.len();
        self.resources.get(name).copied().unwrap_or_else(|| *self.resources.entry(name.into()).or_insert(next))
    }

    fn kind_of(&mut self, node: &Node, pool: usize) -> usize {
        let known = self.pools[pool].kinds.iter().copied().find(|&kind| self.kinds[kind].inventory == node.inventory);
        known.unwrap_or_else(|| {
            let values = node.inventory.devices().map(|(name, device)| (self.resource(name), device.value)).collect();
            self.kinds.push(Kind { inventory: node.inventory.clone(), values, rooms: Vec::new(), layouts: Vec::new() });
            *self.pools[pool].kinds.push_mut(self.kinds.len() - 1)
        })
    }

    pub(crate) fn kinds_in(&self, pool: usize) -> impl Iterator<Item = &Kind> {
        self.pools[pool].kinds.iter().map(|&kind| &self.kinds[kind])
    }

    pub(crate) fn set_open(&mut self, room: usize, is_open: bool) {
        self.change(room, |room| room.is_open = is_open && room.node.schedulable);
    }

    /// Puts another node in the place of a room's, and returns that. No pod with GPUs may be in it.
    /// Afterwards a shape has to forget on which kinds it can run.
    pub(crate) fn refit(&mut self, index: usize, node: Cow<'a, Node>) -> Cow<'a, Node> {
        let (old_kind, kind) = (self.all[index].kind, self.kind_of(&node, self.all[index].pool));
        self.kinds[old_kind].rooms.retain(|room| *room != index);
        self.kinds[kind].rooms.push(index);
        let amounts = |node: &Node, sign: i128| {
            let known =
                node.allocatable.iter().map(|(name, amount)| (self.resource(name), sign * amount.millis() as i128));
            known.filter(|(resource, _)| *resource > 0).collect::<Vec<_>>()
        };
        let changes = [amounts(&self.all[index].node, -1), amounts(&node, 1)].concat();
        let old = std::mem::replace(&mut self.all[index].node, node);
        self.change(index, |room| {
            room.kind = kind;
            changes.into_iter().for_each(|(resource, amount)| room.free[resource] += amount);
        });
        old
    }

    pub(crate) fn learn_mix(&mut self, shapes: &[Shape]) {
        let mut sizes: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for (shape, (resource, size)) in shapes.iter().filter_map(|shape| Some((shape, shape.size()?))) {
            sizes.entry(resource).or_default().push((size, shape.count));
        }
        self.mixes = sizes.into_iter().map(|(resource, sizes)| (resource, Mix::new(sizes))).collect();
    }

    pub(super) fn resource(&self, name: &str) -> usize {
        self.resources.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn node(&self, name: &str) -> Option<&'a Node> {
        Some(self.by_name.get(name)?.0)
    }

    /// By a node's name, or by that of an elastic pool's room.
    pub(crate) fn named(&self, name: &str) -> Option<usize> {
        match name.strip_prefix("pool/") {
            Some(pool) => self.pools.iter().find(|p| p.name == pool && p.is_elastic)?.rooms.first().copied(),
            None => self.by_name.get(name)?.1,
        }
    }

    pub(crate) fn pinned(&self, pin: &Pin) -> Vec<usize> {
        let by_hostname = |hostname: &String| self.named(self.by_hostname.get(hostname.as_str())?.0);
        match pin {
            Pin::Name(name) => Vec::from_iter(self.named(name)),
            Pin::Hostname(hostname) => Vec::from_iter(by_hostname(hostname)),
            Pin::AnyOf(hostnames) => hostnames.iter().filter_map(by_hostname).collect(),
            Pin::Pool(pool) => Vec::from_iter(self.named(&format!("pool/{pool}"))),
        }
    }

    /// If no other node has the same.
    pub(crate) fn hostname(&self, room: usize) -> Option<&str> {
        self.all[room].node.labels.get(HOSTNAME).filter(|name| self.by_hostname.get(name).is_some_and(|n| n.1))
    }

    pub(crate) fn enter(&mut self, room: usize, pod: usize, shape: &Shape) {
        self.change(room, |room| {
            room.pods.push(pod);
            shape.amounts.iter().for_each(|&(resource, amount)| room.free[resource] -= amount);
            room.real_time += u32::from(shape.class_on_node() == Some(WorkloadClass::RealTime));
            room.training += u32::from(shape.class_on_node() == Some(WorkloadClass::Training));
        });
    }

    pub(crate) fn leave(&mut self, room: usize, pod: usize, shape: &Shape) {
        self.change(room, |room| {
            room.pods.iter().rposition(|other| *other == pod).map(|at| room.pods.swap_remove(at));
            shape.amounts.iter().for_each(|&(resource, amount)| room.free[resource] += amount);
            room.real_time -= u32::from(shape.class_on_node() == Some(WorkloadClass::RealTime));
            room.training -= u32::from(shape.class_on_node() == Some(WorkloadClass::Training));
        });
    }

    fn change(&mut self, index: usize, change: impl FnOnce(&mut Room)) {
        let room = &mut self.all[index];
        let pool = &mut self.pools[room.pool];
        let is_open = pool.policy.mix_real_time_and_training || pool.is_elastic;
        let for_real_time = |room: &Room| if is_open || room.training == 0 { room.idle } else { Gpus::ZERO };
        pool.idle -= room.idle;
        pool.idle_for_real_time -= for_real_time(room);
        change(room);
        let idle = |&(resource, value): &(usize, Gpus)| value.times(at_least_zero(room.free[resource]) / 1000);
        room.idle = self.kinds[room.kind].values.iter().filter(|_| room.is_open).map(idle).sum();
        pool.idle += room.idle;
        pool.idle_for_real_time += for_real_time(room);
        if !std::mem::replace(&mut room.is_stale, true) {
            self.stale.push(index);
        }
    }

    /// Has to come before `best`. Most changes are undone again, and then cost nothing here.
    pub(crate) fn sort_buckets(&mut self) {
        for index in self.stale.drain(..) {
            let room = &mut self.all[index];
            let buckets = &mut self.pools[room.pool].buckets;
            let classes = [room.real_time > 0, room.training > 0];
            let bucket = (room.idle > Gpus::ZERO).then(|| (room.idle, room.kind, classes, room.free.clone()));
            room.is_stale = false;
            if bucket == room.bucket {
                continue;
            }
            if let Some(old) = std::mem::replace(&mut room.bucket, bucket.clone())
                && buckets.get_mut(&old).is_some_and(|rooms| rooms.remove(&index) && rooms.is_empty())
            {
                buckets.remove(&old);
            }
            bucket.into_iter().for_each(|bucket| _ = buckets.entry(bucket).or_default().insert(index));
        }
    }

    /// What a pod counts on a kind of node.
    pub(crate) fn value(&self, shape: &Shape, kind: usize) -> Gpus {
        let here = |resource| self.kinds[kind].values.iter().find(|(other, _)| resource > 0 && *other == resource);
        let each = |resource, by_name| here(resource).map_or(by_name, |(_, value)| *value);
        shape.devices.iter().map(|&(_, resource, count, by_name)| each(resource, by_name).times(count)).sum()
    }

    /// The least that it can count in a pool. `None` if no node there could ever run it.
    pub(crate) fn least_value(&self, shape: &Shape, pool: usize) -> Option<Gpus> {
        self.kinds_for(shape, pool).iter().map(|&kind| self.value(shape, kind)).min()
    }

    /// Whether it could run there if the node were empty.
    pub(crate) fn suits(&self, shape: &Shape, room: usize) -> bool {
        let Room { node, pool, kind, is_open, .. } = &self.all[room];
        self.kinds_for(shape, *pool).contains(kind) && *is_open && shape.demand.constraints.allow(node)
    }

    fn kinds_for<'s>(&self, shape: &'s Shape, pool: usize) -> &'s [usize] {
        shape.kinds[pool].get_or_init(|| {
            let Pool { name, is_elastic, kinds, .. } = &self.pools[pool];
            let takes = |node: &Node| {
                // A declared node need not list what every node has.
                let is_declared =
                    |name: &String| !is_elastic || name.contains('/') || node.allocatable.contains_key(name);
                let mut request = shape.demand.request.iter().filter(|(name, _)| is_declared(name));
                node.schedulable
                    && request.all(|(name, asked)| node.allocatable.get(name).is_some_and(|has| asked <= has))
                    && shape.demand.constraints.allow(node)
            };
            let suits = |kind: &usize| {
                let Kind { inventory, rooms, .. } = &self.kinds[*kind];
                shape.is_offered_by(inventory) && rooms.iter().any(|room| takes(&self.all[*room].node))
            };
            let runs = shape.demand.class.is_some_and(|class| self.snapshot.pools.runs(name, class));
            kinds.iter().copied().filter(|kind| runs && suits(kind)).collect()
        })
    }

    /// The pools in the order in which they are tried: those that cost nothing first, then the smaller cards.
    pub(crate) fn pools_in_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.pools.len()).collect();
        order.sort_by_cached_key(|&index| {
            let pool = &self.pools[index];
            let inventories = self.kinds_in(index).filter(|kind| !kind.rooms.is_empty()).map(|kind| &kind.inventory);
            let memory = inventories.flat_map(Inventory::devices).filter_map(|(_, device)| device.memory).min();
            let is_shared = self.snapshot.pools.spec(pool.name).is_none_or(|spec| spec.tenants.is_none());
            (pool.is_elastic, is_shared, memory.unwrap_or(Quantity::MAX), pool.name != names::DEFAULT_POOL)
        });
        order
    }

    /// Among the rooms that have space and that `accept` takes: the smallest device that the pod asked
    /// for by memory, then the least added waste, then the fullest.
    pub(crate) fn best(
        &self,
        shape: &Shape,
        pool: usize,
        within: Option<&[usize]>,
        mut accept: impl FnMut(usize) -> bool,
    ) -> Option<usize> {
        let (kinds, least) = (self.kinds_for(shape, pool), self.least_value(shape, pool)?);
        let fits = |room: &Room| kinds.contains(&room.kind) && self.fits(room, shape);
        let mut takes = |room: &usize| shape.demand.constraints.allow(&self.all[*room].node) && accept(*room);
        let rank = |room: &usize| self.rank(shape, *room);
        match within {
            Some(rooms) => rooms.iter().copied().filter(|room| fits(&self.all[*room]) && takes(room)).min_by_key(rank),
            None => {
                let buckets =
                    self.pools[pool].buckets.range((least, 0, [false; 2], Vec::new())..).map(|(_, rooms)| rooms);
                let roomy = buckets.filter(|rooms| rooms.first().is_some_and(|room| fits(&self.all[*room])));
                let most = if shape.demand.constraints.needs.memory().is_some() { usize::MAX } else { MOST_SCORED };
                roomy.filter_map(|rooms| rooms.iter().copied().find(&mut takes)).take(most).min_by_key(rank)
            }
        }
    }

    pub(crate) fn fits(&self, room: &Room, shape: &Shape) -> bool {
        match self.pools[room.pool].is_elastic {
            // The rest decides how many nodes are added, which is the autoscaler's business.
            true => {
                shape.devices.iter().all(|&(_, resource, count, _)| room.free[resource] >= i128::from(count) * 1000)
            }
            false => room.is_open && shape.amounts.iter().all(|&(resource, amount)| amount <= room.free[resource]),
        }
    }

    fn rank(&self, shape: &Shape, index: usize) -> impl Ord + use<> {
        let room = &self.all[index];
        let wanted = shape.demand.constraints.needs.memory();
        let memory = wanted.and_then(|_| room.node.inventory.get(shape.devices.first()?.0)?.memory);
        let added_waste = shape.size().and_then(|(resource, size)| {
            let [cpu, memory, devices] = [1, 2, resource].map(|resource| at_least_zero(room.free[resource]));
            let before = Free { cpu, memory, devices: devices / 1000, shares: &[] };
            let (cpu, memory) = (cpu.saturating_sub(size.cpu), memory.saturating_sub(size.memory));
            let after = Free { cpu, memory, devices: before.devices.saturating_sub(size.devices), ..before };
            self.mixes.get(&resource).map(|mix| mix.waste(after) - mix.waste(before))
        });
        (memory, added_waste, room.idle, room.free[1], index)
    }
}

fn at_least_zero(amount: i128) -> u64 {
    amount.clamp(0, u64::MAX.into()) as u64
}
