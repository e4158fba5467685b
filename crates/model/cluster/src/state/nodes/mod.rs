//! The GPU nodes, with what is left on each. Nodes in the same state share a bucket, so choosing one does not take
//! longer as the cluster grows.

mod devices;
mod fit;
mod index;
mod load;
mod score;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range};
use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::{NodeGroup, PoolPolicy, WorkloadClass};
use sublet_gpu::dra::Pattern;
use sublet_gpu::mig::Layout;
use sublet_gpu::{Gpus, Inventory, Source};
use sublet_workload::HOSTNAME;
use typed_index_collections::TiVec;

use self::devices::SharedClaim;
pub(super) use self::devices::{DeviceUse, Drawbacks, Options, Settled};
use self::index::NodeIndex;
use super::allocation::{Charge, DeviceAllocation};
use super::blocks::Blocks;
use super::demands::DemandInfo;
use crate::ids::{ClaimId, GroupId, ModelId, NodeId, PodId, PoolId, ResourceId};
use crate::objects::{GpuReport, Named, Node, Pin};
use crate::packing::Mix;
use crate::snapshot::Snapshot;
use crate::time::Time;

/// A node with GPUs.
#[derive(Clone)]
pub struct NodeInfo {
    pub node: Arc<Node>,
    pub pool: PoolId,
    pub(super) group: GroupId,
    /// The node takes pods now.
    pub is_open: bool,
    /// This is the node's next maintenance window, or the present one.
    pub maintenance: Option<Range<Time>>,
    /// Room on it is held, and is lent only to work that is gone by this time.
    pub(super) needed_by: Option<Time>,
    pub(super) report: Option<Arc<Named<GpuReport>>>,
    /// Amounts are in thousandths. They are below 0 where room is held that is not free yet.
    free: TiVec<ResourceId, i128>,
    pub(super) devices: Option<Box<DeviceUse>>,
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
        let rival = class?.rival()?;
        let pods = if rival == WorkloadClass::Training { self.training_pods } else { self.real_time_pods };
        (pods > 0).then_some(rival)
    }

    /// Returns `None` unless a DRA driver hands out the node's GPUs.
    pub(super) fn dra_gpus(&self) -> Option<&DeviceUse> {
        self.devices.as_deref().filter(|_| self.node.inventory.source() == Source::Dra)
    }

    /// Whether its pods need more of some resource than it has. The first id stands for those that no node has.
    pub fn is_overbooked(&self) -> bool {
        self.free.iter().skip(1).any(|amount| *amount < 0)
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
    /// Blocks of this many cards can still be tied to its nodes.
    available: u32,
    free: TiVec<ResourceId, i128>,
    devices_in_use: Pattern,
    /// The next maintenance window of its nodes starts then.
    closes_at: Option<Time>,
}

#[derive(Clone)]
pub struct GroupInfo {
    group: NodeGroup<'static>,
    model: ModelId,
    /// One of each device counts this much.
    values: Vec<(ResourceId, Gpus)>,
    pub nodes: Vec<NodeId>,
    /// On DRA nodes a pod's size depends on the cards, so each group has its own mix.
    mix: Mix,
    /// The nodes may be given these other MIG layouts, and would then have these devices.
    pub layouts: Vec<(Layout, Inventory)>,
}

#[derive(Clone, Default)]
pub struct Pool {
    pub name: String,
    pub policy: PoolPolicy,
    /// An autoscaler adds nodes to it, so its capacity is only that of today.
    pub is_elastic: bool,
    /// It is elastic and below its `maxNodes`. A guarantee that finds no room then gets a new node, and needs no blocks.
    pub(super) can_grow: bool,
    /// Some of its nodes have no maintenance within a day.
    pub stays_open: bool,
    pub capacity: Gpus,
    pub idle: Gpus,
    /// Real-time work could start on this part of `idle`.
    pub(super) idle_for_real_time: Gpus,
    real_time_pods: u32,
    training_pods: u32,
    pub nodes: Vec<NodeId>,
    groups: Vec<GroupId>,
    buckets: BTreeMap<Bucket, BTreeSet<NodeId>>,
}

impl Pool {
    /// Whether any node has real-time work, or training. It says no for the other classes.
    pub fn runs_now(&self, class: WorkloadClass) -> bool {
        match class {
            WorkloadClass::RealTime => self.real_time_pods > 0,
            WorkloadClass::Training => self.training_pods > 0,
            _ => false,
        }
    }

    pub(super) fn keeps_classes_apart(&self) -> bool {
        self.policy.mix_real_time_and_training != Some(true)
    }
}

#[derive(Clone)]
pub struct Nodes {
    snapshot: Arc<Snapshot>,
    all: TiVec<NodeId, NodeInfo>,
    pub pools: TiVec<PoolId, Pool>,
    groups: TiVec<GroupId, GroupInfo>,
    /// These are the cards' product names.
    pub models: TiVec<ModelId, String>,
    resources: HashMap<String, ResourceId>,
    /// Each node of the snapshot has an id here if it has GPUs.
    ids: Vec<Option<NodeId>>,
    by_name: NodeIndex,
    by_hostname: NodeIndex,
    dirty: Vec<NodeId>,
    /// Each kind of device has the mix of the pods that ask for it.
    mixes: BTreeMap<ResourceId, Mix>,
    shared_claims: BTreeMap<(ClaimId, NodeId), SharedClaim>,
    topology_levels: OnceCell<Vec<String>>,
}

impl Index<NodeId> for Nodes {
    type Output = NodeInfo;

    #[inline]
    fn index(&self, id: NodeId) -> &NodeInfo {
        &self.all[id]
    }
}

impl Nodes {
    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        self.all.keys()
    }

    pub fn groups_in(&self, pool: PoolId) -> impl Iterator<Item = &GroupInfo> {
        self.pools[pool].groups.iter().map(|&group| &self.groups[group])
    }

    pub fn model(&self, node: NodeId) -> ModelId {
        self.groups[self.all[node].group].model
    }

    /// The models of the nodes that a pool has now.
    pub fn models_in(&self, pool: PoolId) -> BTreeSet<ModelId> {
        self.groups_in(pool).filter(|group| !group.nodes.is_empty()).map(|group| group.model).collect()
    }

    /// Whether a pool has slices of several sizes, both slices and whole cards, or both kinds of node.
    pub fn has_unlike_devices(&self, pool: PoolId) -> bool {
        let mut devices = self
            .groups_in(pool)
            .flat_map(|info| info.values.iter().map(|value| (value, info.group.inventory.source())));
        devices.next().is_some_and(|first| devices.any(|other| other != first))
    }

    /// What the smallest device in a pool counts.
    pub fn smallest_device(&self, pool: PoolId) -> Gpus {
        let values = self.groups_in(pool).flat_map(|group| &group.values).map(|(_, value)| *value);
        values.min().unwrap_or(Gpus::cards(1))
    }

    /// The levels that some node has a label for, widest first.
    pub fn topology_levels(&self) -> &[String] {
        self.topology_levels.get_or_init(|| {
            let is_used = |level: &&str| self.all.iter().any(|info| info.node.labels.get(level).is_some());
            self.snapshot.settings.topology.levels().into_iter().filter(is_used).map(String::from).collect()
        })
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

    pub fn named(&self, name: &str) -> Option<NodeId> {
        self.ids[self.by_name.find(&self.snapshot.nodes, name)?.0]
    }

    pub(super) fn pinned(&self, pin: &Pin) -> Vec<NodeId> {
        let by_hostname = |hostname: &String| self.ids[self.by_hostname.find(&self.snapshot.nodes, hostname)?.0];
        match pin {
            Pin::Name(name) | Pin::Claim(name) | Pin::Movable { node: name, .. } => Vec::from_iter(self.named(name)),
            Pin::Hostname(hostname) => Vec::from_iter(by_hostname(hostname)),
            Pin::AnyOf(hostnames) => hostnames.iter().filter_map(by_hostname).collect(),
        }
    }

    /// The node's hostname label, if no other node has the same.
    pub fn hostname(&self, id: NodeId) -> Option<&str> {
        let hostname = self.all[id].node.labels.get(HOSTNAME)?;
        let (_, is_alone) = self.by_hostname.find(&self.snapshot.nodes, hostname)?;
        is_alone.then_some(hostname)
    }

    /// No trial undoes this.
    pub fn set_needed_by(&mut self, id: NodeId, time: Option<Time>) {
        self.all[id].needed_by = time;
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

    pub(super) fn charge(
        &mut self,
        id: NodeId,
        pod: PodId,
        demand: &DemandInfo,
        devices: Option<&DeviceAllocation>,
        charge: Charge,
    ) {
        let sign = if charge == Charge::Add { 1 } else { -1 };
        if let Some(devices) = devices {
            self.charge_devices(id, demand, devices, charge);
        }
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
        pool.real_time_pods -= info.real_time_pods;
        pool.training_pods -= info.training_pods;
        change(info);
        pool.real_time_pods += info.real_time_pods;
        pool.training_pods += info.training_pods;
        info.idle = Gpus::ZERO;
        if let Some(devices) = info.dra_gpus().filter(|_| info.is_open) {
            info.idle = devices.idle();
        } else if info.is_open {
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
    pub(super) fn sort_into_buckets(&mut self, blocks: &Blocks) {
        for id in self.dirty.drain(..) {
            let info = &mut self.all[id];
            let buckets = &mut self.pools[info.pool].buckets;
            info.is_dirty = false;
            let bucket = (info.idle > Gpus::ZERO).then(|| Bucket {
                idle: info.idle,
                group: info.group,
                has_real_time: info.real_time_pods > 0,
                has_training: info.training_pods > 0,
                available: blocks.available(id),
                free: info.free.clone(),
                devices_in_use: info.dra_gpus().map(|it| it.usage.pattern(&it.devices)).unwrap_or_default(),
                closes_at: info.maintenance.as_ref().map(|period| period.start),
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
}

fn at_least_zero(amount: i128) -> u64 {
    amount.clamp(0, u64::MAX.into()) as u64
}
