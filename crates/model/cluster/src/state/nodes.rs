//! The GPU nodes, with what is left on each. Nodes in the same state share a bucket, so choosing one does not take
//! longer as the cluster grows.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Index;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use sublet_api::{NodeGroup, PoolPolicy, WorkloadClass, names};
use sublet_gpu::mig::Layout;
use sublet_gpu::{Gpus, Inventory, Quantity};
use sublet_workload::HOSTNAME;
use typed_index_collections::{TiSlice, TiVec};

use super::allocation::Charge;
use super::demands::DemandInfo;
use crate::ids::{DemandId, GroupId, NodeId, PodId, PoolId, ResourceId};
use crate::objects::{GpuReport, Named, Node, Pin};
use crate::packing::{Free, Mix};
use crate::snapshot::Snapshot;

/// These have the first ids, in the order of the constants of `ResourceId`.
const FIXED_RESOURCES: [&str; 3] = ["", "cpu", "memory"];
/// An elastic pool that states no `maxNodes` is taken to end here.
const MANY_NODES: u32 = 100_000;
/// This many of the fullest buckets that fit a pod are scored.
const MAX_SCORED: usize = 64;

/// A node with GPUs. An elastic pool is one large node, like the one that it would add.
#[derive(Clone)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    pub pool: PoolId,
    pub(super) group: GroupId,
    /// The node takes pods now.
    pub is_open: bool,
    pub(super) report: Option<Arc<Named<GpuReport>>>,
    /// Amounts are in thousandths. They are below 0 where room is held that is not free yet.
    free: TiVec<ResourceId, i128>,
    pub idle: Gpus,
    pub(super) pods: Vec<PodId>,
    real_time_pods: u32,
    training_pods: u32,
    bucket: Option<Bucket>,
    /// The node may belong in another bucket.
    is_dirty: bool,
}

impl NodeInfo {
    /// The class on this node that keeps a pod of another class out.
    pub(super) fn rival_of(&self, class: Option<WorkloadClass>) -> Option<WorkloadClass> {
        match class? {
            WorkloadClass::RealTime => (self.training_pods > 0).then_some(WorkloadClass::Training),
            WorkloadClass::Training => (self.real_time_pods > 0).then_some(WorkloadClass::RealTime),
            _ => None,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.group == other.group
    }
}

/// Idle GPUs come first, so that a range leaves out the nodes with too few.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    idle: Gpus,
    group: GroupId,
    has_real_time: bool,
    has_training: bool,
    free: TiVec<ResourceId, i128>,
}

#[derive(Clone)]
pub struct GroupInfo {
    group: NodeGroup<'static>,
    /// One of each device counts this much.
    values: Vec<(ResourceId, Gpus)>,
    pub nodes: Vec<NodeId>,
    /// The nodes may be given these other MIG layouts, and would then have these devices.
    pub layouts: Vec<(Layout, Inventory)>,
}

#[derive(Clone, Default)]
pub struct Pool {
    pub name: String,
    pub policy: PoolPolicy,
    pub is_elastic: bool,
    pub capacity: Gpus,
    pub idle: Gpus,
    /// Real-time work could start on this part of `idle`.
    pub(super) idle_for_real_time: Gpus,
    pub nodes: Vec<NodeId>,
    groups: Vec<GroupId>,
    buckets: BTreeMap<Bucket, BTreeSet<NodeId>>,
}

impl Pool {
    pub(super) fn keeps_classes_apart(&self) -> bool {
        !self.policy.mix_real_time_and_training && !self.is_elastic
    }
}

/// Finds a node of the snapshot by a text that it has, without a copy of that text.
#[derive(Clone)]
struct NodeIndex {
    text_of: fn(&Node) -> Option<&str>,
    hasher: DefaultHashBuilder,
    /// Each entry has the position of the first node with its text, and whether that is the only one.
    table: HashTable<(usize, bool)>,
}

impl NodeIndex {
    fn new(nodes: &[Arc<Node>], text_of: fn(&Node) -> Option<&str>) -> Self {
        let (hasher, mut table) = (DefaultHashBuilder::default(), HashTable::with_capacity(nodes.len()));
        for (position, node) in nodes.iter().enumerate() {
            let Some(text) = text_of(node) else { continue };
            let is_same = |&(other, _): &(usize, bool)| text_of(&nodes[other]) == Some(text);
            let rehash = |&(other, _): &(usize, bool)| hasher.hash_one(text_of(&nodes[other]).unwrap_or_default());
            let entry = table.entry(hasher.hash_one(text), is_same, rehash);
            entry.and_modify(|(_, is_alone)| *is_alone = false).or_insert((position, true));
        }
        Self { text_of, hasher, table }
    }

    fn find(&self, nodes: &[Arc<Node>], text: &str) -> Option<(usize, bool)> {
        self.table.find(self.hasher.hash_one(text), |&(other, _)| (self.text_of)(&nodes[other]) == Some(text)).copied()
    }
}

#[derive(Clone)]
pub struct Nodes {
    snapshot: Arc<Snapshot>,
    all: TiVec<NodeId, NodeInfo>,
    pub pools: TiVec<PoolId, Pool>,
    groups: TiVec<GroupId, GroupInfo>,
    resources: HashMap<String, ResourceId>,
    /// Each node of the snapshot has an id here if it has GPUs.
    ids: Vec<Option<NodeId>>,
    by_name: NodeIndex,
    by_hostname: NodeIndex,
    dirty: Vec<NodeId>,
    /// Each kind of device has the mix of the pods that ask for it.
    mixes: BTreeMap<ResourceId, Mix>,
}

impl Index<NodeId> for Nodes {
    type Output = NodeInfo;

    #[inline]
    fn index(&self, id: NodeId) -> &NodeInfo {
        &self.all[id]
    }
}

impl Nodes {
    pub(super) fn new(snapshot: &Arc<Snapshot>) -> Self {
        let pool = |name: &str| {
            let spec = snapshot.pools.spec(name);
            let policy = spec.map_or(snapshot.settings.default_pool, |spec| spec.policy);
            Pool {
                name: name.into(),
                policy,
                is_elastic: spec.is_some_and(|it| it.elastic.is_some()),
                ..Pool::default()
            }
        };
        let mut nodes = Self {
            snapshot: snapshot.clone(),
            all: TiVec::with_capacity(snapshot.nodes.len()),
            pools: snapshot.pools.names().map(pool).collect(),
            groups: TiVec::new(),
            resources: FIXED_RESOURCES.into_iter().enumerate().map(|(id, name)| (name.into(), id.into())).collect(),
            ids: Vec::with_capacity(snapshot.nodes.len()),
            by_name: NodeIndex::new(&snapshot.nodes, |node| Some(&node.name)),
            by_hostname: NodeIndex::new(&snapshot.nodes, |node| node.labels.get(HOSTNAME)),
            dirty: Vec::new(),
            mixes: BTreeMap::new(),
        };
        let pool_ids: BTreeMap<&str, PoolId> = snapshot.pools.names().zip(nodes.pools.keys()).collect();
        for (name, spec) in snapshot.pools.specs() {
            let Some(hardware) = spec.elastic_node(&snapshot.settings.catalogue) else { continue };
            // No node's name has a slash.
            let node = Node { name: format!("pool/{name}"), ..Node::new(hardware, Vec::new(), true) };
            let count = spec.elastic.as_ref().and_then(|elastic| elastic.max_nodes).unwrap_or(MANY_NODES);
            nodes.add(Arc::new(node), pool_ids[name], count);
        }
        for node in &snapshot.nodes {
            let pool = pool_ids[snapshot.pools.of_node(&node.labels)];
            let id = if node.inventory.is_empty() {
                None
            } else if nodes.pools[pool].is_elastic {
                nodes.pools[pool].nodes.first().copied()
            } else {
                Some(nodes.add_real(node, pool))
            };
            nodes.ids.push(id);
        }
        for id in nodes.all.keys() {
            nodes.all[id].free.resize(nodes.resources.len(), 0);
            nodes.change(id, |_| {});
        }
        for pool in &mut nodes.pools {
            pool.capacity = pool.idle;
        }
        nodes
    }

    fn add_real(&mut self, node: &Arc<Node>, pool: PoolId) -> NodeId {
        let report = self.snapshot.listers.gpu_reports.shared("", &node.name);
        let linked = report.as_ref().and_then(|report| node.inventory.with_links(report.value.links?));
        let node = linked.map_or_else(|| node.clone(), |inventory| Arc::new(Node { inventory, ..Node::clone(node) }));
        let id = self.add(node, pool, 1);
        self.all[id].report = report;
        id
    }

    fn add(&mut self, node: Arc<Node>, pool: PoolId, times: u32) -> NodeId {
        let mut free = TiVec::with_capacity(self.resources.len());
        for (name, amount) in node.allocatable.iter().filter(|(_, amount)| !amount.is_zero()) {
            let resource = self.learn_resource(name);
            free.resize(self.resources.len(), 0);
            free[resource] = amount.times(times.into()).millis() as i128;
        }
        let group = self.group_of(&node, pool);
        if self.groups[group].layouts.is_empty() {
            self.learn_layouts(&node, group);
        }
        let id = self.all.next_key();
        self.groups[group].nodes.push(id);
        self.pools[pool].nodes.push(id);
        self.all.push(NodeInfo {
            is_open: node.schedulable && node.mig.as_ref().is_none_or(|mig| mig.changing_to().is_none()),
            node,
            pool,
            group,
            report: None,
            free,
            idle: Gpus::ZERO,
            pods: Vec::new(),
            real_time_pods: 0,
            training_pods: 0,
            bucket: None,
            is_dirty: false,
        });
        id
    }

    fn learn_layouts(&mut self, node: &Node, group: GroupId) {
        let Some(mig) = &node.mig else { return };
        let snapshot = self.snapshot.clone();
        for (layout, hardware) in
            snapshot.pools.layouts(mig, &node.labels, &node.allocatable, &snapshot.settings.catalogue)
        {
            for (name, _) in hardware.inventory.devices() {
                self.learn_resource(name);
            }
            if !hardware.inventory.is_cut_like(&node.inventory) {
                self.groups[group].layouts.push((layout, hardware.inventory));
            }
        }
    }

    fn learn_resource(&mut self, name: &str) -> ResourceId {
        let next = self.resources.len().into();
        *self.resources.entry_ref(name).or_insert(next)
    }

    fn group_of(&mut self, node: &Node, pool: PoolId) -> GroupId {
        let group = NodeGroup::new(&self.pools[pool].name, &node.inventory);
        if let Some(&id) = self.pools[pool].groups.iter().find(|id| self.groups[**id].group == group) {
            return id;
        }
        let group = group.into_owned();
        let values = node.inventory.devices().map(|(name, device)| (self.resource(name), device.value)).collect();
        let group = GroupInfo { group, values, nodes: Vec::new(), layouts: Vec::new() };
        let id = self.groups.push_and_get_key(group);
        self.pools[pool].groups.push(id);
        id
    }

    pub(super) fn learn_mix(&mut self, demands: &TiSlice<DemandId, DemandInfo>) {
        let mut sizes: BTreeMap<ResourceId, Vec<_>> = BTreeMap::new();
        for demand in demands {
            if let Some((resource, size)) = demand.size() {
                sizes.entry(resource).or_default().push((size, demand.pods));
            }
        }
        self.mixes = sizes.into_iter().map(|(resource, sizes)| (resource, Mix::new(sizes))).collect();
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        self.all.keys()
    }

    pub fn groups_in(&self, pool: PoolId) -> impl Iterator<Item = &GroupInfo> {
        self.pools[pool].groups.iter().map(|&group| &self.groups[group])
    }

    pub fn pool_named(&self, name: &str) -> Option<PoolId> {
        self.pools.position(|pool| pool.name == name)
    }

    pub(super) fn resource(&self, name: &str) -> ResourceId {
        self.resources.get(name).copied().unwrap_or(ResourceId::UNKNOWN)
    }

    /// Finds any node of the snapshot, with GPUs or without.
    pub(super) fn object(&self, name: &str) -> Option<&Node> {
        let (position, _) = self.by_name.find(&self.snapshot.nodes, name)?;
        Some(&self.snapshot.nodes[position])
    }

    /// Finds a node by its name, or an elastic pool by `pool/NAME`.
    pub fn named(&self, name: &str) -> Option<NodeId> {
        match name.strip_prefix("pool/") {
            Some(pool) => self.elastic_pool(pool),
            None => self.ids[self.by_name.find(&self.snapshot.nodes, name)?.0],
        }
    }

    fn elastic_pool(&self, name: &str) -> Option<NodeId> {
        self.pools.iter().find(|pool| pool.name == name && pool.is_elastic)?.nodes.first().copied()
    }

    pub(super) fn pinned(&self, pin: &Pin) -> Vec<NodeId> {
        let by_hostname = |hostname: &String| self.ids[self.by_hostname.find(&self.snapshot.nodes, hostname)?.0];
        match pin {
            Pin::Name(name) => Vec::from_iter(self.named(name)),
            Pin::Hostname(hostname) => Vec::from_iter(by_hostname(hostname)),
            Pin::AnyOf(hostnames) => hostnames.iter().filter_map(by_hostname).collect(),
            Pin::Pool(pool) => Vec::from_iter(self.elastic_pool(pool)),
        }
    }

    /// The node's hostname label, if no other node has the same.
    pub fn hostname(&self, id: NodeId) -> Option<&str> {
        let hostname = self.all[id].node.labels.get(HOSTNAME)?;
        let (_, is_alone) = self.by_hostname.find(&self.snapshot.nodes, hostname)?;
        is_alone.then_some(hostname)
    }

    pub(super) fn set_open(&mut self, id: NodeId, is_open: bool) {
        self.change(id, |info| info.is_open = is_open && info.node.schedulable);
    }

    /// Puts another node in this one's place, and returns the former. No pod with GPUs may be on it.
    pub(super) fn replace(&mut self, id: NodeId, node: Arc<Node>) -> Arc<Node> {
        let group = self.group_of(&node, self.all[id].pool);
        self.groups[self.all[id].group].nodes.retain(|other| *other != id);
        self.groups[group].nodes.push(id);
        let former = std::mem::replace(&mut self.all[id].node, node.clone());
        let mut changes = Vec::new();
        for (node, sign) in [(&former, -1), (&node, 1)] {
            for (name, amount) in &node.allocatable {
                changes.push((self.resource(name), sign * amount.millis() as i128));
            }
        }
        self.change(id, |info| {
            info.group = group;
            for (resource, amount) in changes.into_iter().filter(|(resource, _)| *resource != ResourceId::UNKNOWN) {
                info.free[resource] += amount;
            }
        });
        former
    }

    pub(super) fn charge(&mut self, id: NodeId, pod: PodId, demand: &DemandInfo, charge: Charge) {
        let sign = if charge == Charge::Add { 1 } else { -1 };
        self.change(id, |info| {
            if charge == Charge::Add {
                info.pods.push(pod);
            } else if let Some(position) = info.pods.iter().rposition(|other| *other == pod) {
                info.pods.swap_remove(position);
            }
            for &(resource, amount) in &demand.amounts {
                info.free[resource] -= amount * i128::from(sign);
            }
            match demand.class_on_node() {
                Some(WorkloadClass::RealTime) => info.real_time_pods = info.real_time_pods.saturating_add_signed(sign),
                Some(WorkloadClass::Training) => info.training_pods = info.training_pods.saturating_add_signed(sign),
                _ => {}
            }
        });
    }

    /// Every change to a node goes through this, which keeps the sums of its pool right.
    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut NodeInfo)) {
        let info = &mut self.all[id];
        let pool = &mut self.pools[info.pool];
        let are_apart = pool.keeps_classes_apart();
        let for_real_time = |info: &NodeInfo| if are_apart && info.training_pods > 0 { Gpus::ZERO } else { info.idle };
        pool.idle -= info.idle;
        pool.idle_for_real_time -= for_real_time(info);
        change(info);
        info.idle = Gpus::ZERO;
        if info.is_open {
            for &(resource, value) in &self.groups[info.group].values {
                info.idle += value.times(at_least_zero(info.free[resource]) / 1000);
            }
        }
        pool.idle += info.idle;
        pool.idle_for_real_time += for_real_time(info);
        if !info.is_dirty {
            info.is_dirty = true;
            self.dirty.push(id);
        }
    }

    /// This has to come before `best`. Most changes are undone again, and then cost nothing here.
    pub(super) fn sort_into_buckets(&mut self) {
        for id in self.dirty.drain(..) {
            let info = &mut self.all[id];
            let buckets = &mut self.pools[info.pool].buckets;
            info.is_dirty = false;
            let bucket = (info.idle > Gpus::ZERO).then(|| Bucket {
                idle: info.idle,
                group: info.group,
                has_real_time: info.real_time_pods > 0,
                has_training: info.training_pods > 0,
                free: info.free.clone(),
            });
            if bucket == info.bucket {
                continue;
            }
            if let Some(former) = &info.bucket
                && let Some(nodes) = buckets.get_mut(former)
            {
                nodes.remove(&id);
                if nodes.is_empty() {
                    buckets.remove(former);
                }
            }
            if let Some(bucket) = &bucket {
                buckets.entry(bucket.clone()).or_default().insert(id);
            }
            info.bucket = bucket;
        }
    }

    /// What a pod's devices count on a node.
    pub fn value_on(&self, demand: &DemandInfo, id: NodeId) -> Gpus {
        self.value_in_group(demand, self.all[id].group)
    }

    fn value_in_group(&self, demand: &DemandInfo, group: GroupId) -> Gpus {
        let mut sum = Gpus::ZERO;
        for request in &demand.devices {
            let is_it =
                |(resource, _): &&(ResourceId, Gpus)| *resource == request.resource && *resource != ResourceId::UNKNOWN;
            let each = self.groups[group].values.iter().find(is_it).map_or(request.value_by_name, |(_, value)| *value);
            sum += each.times(request.count);
        }
        sum
    }

    /// The least that a pod's devices can count in a pool. Returns `None` if no node there could ever run it.
    pub fn least_value(&self, demand: &DemandInfo, pool: PoolId) -> Option<Gpus> {
        self.groups_for(demand, pool).iter().map(|&group| self.value_in_group(demand, group)).min()
    }

    /// Whether a pod could run on a node if that were empty.
    pub fn suits(&self, demand: &DemandInfo, id: NodeId) -> bool {
        let NodeInfo { node, pool, group, is_open, .. } = &self.all[id];
        self.groups_for(demand, *pool).contains(group) && *is_open && demand.demand.allows(node)
    }

    fn groups_for<'d>(&self, demand: &'d DemandInfo, pool: PoolId) -> &'d [GroupId] {
        demand.groups[pool].get_or_init(|| {
            let Pool { name, is_elastic, groups, .. } = &self.pools[pool];
            if !demand.demand.class.is_some_and(|class| self.snapshot.pools.runs(name, class)) {
                return Vec::new();
            }
            let takes_it = |node: &Node| {
                // A declared node need not list what every node has.
                let is_declared =
                    |name: &String| !is_elastic || name.contains('/') || node.allocatable.contains_key(name);
                let mut request = demand.demand.request.iter().filter(|(name, _)| is_declared(name));
                node.schedulable
                    && request.all(|(name, asked)| node.allocatable.get(name).is_some_and(|has| asked <= has))
                    && demand.demand.allows(node)
            };
            let suits = |group: &GroupId| {
                let GroupInfo { group, nodes, .. } = &self.groups[*group];
                demand.is_offered_by(&group.inventory) && nodes.iter().any(|id| takes_it(&self.all[*id].node))
            };
            groups.iter().copied().filter(suits).collect()
        })
    }

    /// The pools in the order in which they are tried: those that cost nothing first, and then the smaller cards.
    pub fn pools_in_order(&self) -> Vec<PoolId> {
        let mut order: Vec<_> = self.pools.keys().collect();
        order.sort_by_cached_key(|&id| {
            let pool = &self.pools[id];
            let inventories =
                self.groups_in(id).filter(|group| !group.nodes.is_empty()).map(|info| info.group.inventory.as_ref());
            let memory = inventories.flat_map(Inventory::devices).filter_map(|(_, device)| device.memory).min();
            let is_shared = self.snapshot.pools.spec(&pool.name).is_none_or(|spec| spec.tenants.is_none());
            (pool.is_elastic, is_shared, memory.unwrap_or(Quantity::MAX), pool.name != names::DEFAULT_POOL)
        });
        order
    }

    /// The node with the best score among those that have room and that `accept` takes.
    pub fn best(
        &self,
        demand: &DemandInfo,
        pool: PoolId,
        within: Option<&[NodeId]>,
        mut accept: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        debug_assert!(self.dirty.is_empty(), "the buckets are out of date");
        let groups = self.groups_for(demand, pool);
        let least = self.least_value(demand, pool)?;
        let fits = |id: &NodeId| groups.contains(&self.all[*id].group) && self.fits(demand, *id);
        let mut takes_it = |id: &NodeId| demand.demand.allows(&self.all[*id].node) && accept(*id);
        let score = |id: &NodeId| self.score(demand, *id);
        if let Some(nodes) = within {
            return nodes.iter().copied().filter(|id| fits(id) && takes_it(id)).min_by_key(score);
        }
        let first =
            Bucket { idle: least, group: 0.into(), has_real_time: false, has_training: false, free: TiVec::new() };
        let roomy =
            self.pools[pool].buckets.range(first..).map(|(_, nodes)| nodes).filter(|it| it.first().is_some_and(fits));
        // The smallest device that will do may be on the emptiest node.
        let limit = if demand.demand.constraints.needs.memory().is_some() { usize::MAX } else { MAX_SCORED };
        roomy.filter_map(|nodes| nodes.iter().copied().find(&mut takes_it)).take(limit).min_by_key(score)
    }

    /// Whether a node has enough of each resource left for a pod.
    pub fn fits(&self, demand: &DemandInfo, id: NodeId) -> bool {
        let info = &self.all[id];
        if self.pools[info.pool].is_elastic {
            // The rest decides how many nodes are added, which is the autoscaler's business.
            return demand.devices.iter().all(|it| info.free[it.resource] >= i128::from(it.count) * 1000);
        }
        info.is_open && demand.amounts.iter().all(|&(resource, amount)| amount <= info.free[resource])
    }

    fn score(&self, demand: &DemandInfo, id: NodeId) -> Score {
        let info = &self.all[id];
        let wanted = demand.demand.constraints.needs.memory();
        let added_waste = demand.size().and_then(|(resource, size)| {
            let [cpu, memory, devices] =
                [ResourceId::CPU, ResourceId::MEMORY, resource].map(|it| at_least_zero(info.free[it]));
            let before = Free { cpu, memory, devices: devices / 1000, shares: &[] };
            let after = Free {
                cpu: cpu.saturating_sub(size.cpu),
                memory: memory.saturating_sub(size.memory),
                devices: before.devices.saturating_sub(size.devices),
                shares: &[],
            };
            self.mixes.get(&resource).map(|mix| mix.waste(after) - mix.waste(before))
        });
        Score {
            device_memory: wanted.and_then(|_| info.node.inventory.get(&demand.devices.first()?.name)?.memory),
            added_waste,
            idle: info.idle,
            free_cpu: info.free[ResourceId::CPU],
            node: id,
        }
    }
}

/// The lowest is the best. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    /// This counts only for a pod that asks by memory, which gets the smallest device that will do.
    device_memory: Option<Quantity>,
    added_waste: Option<i128>,
    idle: Gpus,
    free_cpu: i128,
    node: NodeId,
}

fn at_least_zero(amount: i128) -> u64 {
    amount.clamp(0, u64::MAX.into()) as u64
}
