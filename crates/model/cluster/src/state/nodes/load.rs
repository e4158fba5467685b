//! Reads a snapshot's nodes into pools and groups.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_api::NodeGroup;
use sublet_gpu::Gpus;
use sublet_workload::HOSTNAME;
use typed_index_collections::TiVec;

use super::devices::DeviceUse;
use super::index::NodeIndex;
use super::{GroupInfo, NodeInfo, Nodes, Pool};
use crate::ids::{GroupId, NodeId, PoolId, ResourceId};
use crate::objects::Node;
use crate::packing::Mix;
use crate::snapshot::Snapshot;
use crate::state::check::NEAR_MAINTENANCE_SECONDS;
use crate::time::Time;

/// These have the first ids, in the order of the constants of `ResourceId`.
const FIXED_RESOURCES: [&str; 3] = ["", "cpu", "memory"];

impl Nodes {
    pub(in crate::state) fn new(snapshot: &Arc<Snapshot>, now: Time) -> Self {
        let pool = |name: &str| {
            let spec = snapshot.pools.spec(name);
            let policy = spec.map_or(snapshot.settings.default_pool, |spec| spec.policy);
            Pool { name: name.into(), policy, is_elastic: snapshot.pools.growth(name).is_some(), ..Pool::default() }
        };
        let mut nodes = Self {
            snapshot: snapshot.clone(),
            all: TiVec::with_capacity(snapshot.nodes.len()),
            pools: snapshot.pools.names().map(pool).collect(),
            groups: TiVec::new(),
            models: TiVec::new(),
            resources: FIXED_RESOURCES.into_iter().enumerate().map(|(id, name)| (name.into(), id.into())).collect(),
            ids: Vec::with_capacity(snapshot.nodes.len()),
            by_name: NodeIndex::new(&snapshot.nodes, |node| Some(&node.name)),
            by_hostname: NodeIndex::new(&snapshot.nodes, |node| node.labels.get(HOSTNAME)),
            dirty: Vec::new(),
            mixes: BTreeMap::new(),
            shared_claims: BTreeMap::new(),
            topology_levels: OnceCell::new(),
        };
        let pool_ids: BTreeMap<&str, PoolId> = snapshot.pools.names().zip(nodes.pools.keys()).collect();
        for node in &snapshot.nodes {
            let pool = pool_ids[snapshot.pools.of_node(&node.labels)];
            let id = (!node.inventory.is_empty()).then(|| nodes.add(node, pool, now));
            nodes.ids.push(id);
        }
        for id in nodes.all.keys() {
            nodes.all[id].free.resize(nodes.resources.len(), 0);
            nodes.change(id, |_| {});
        }
        for pool in &mut nodes.pools {
            pool.capacity = pool.idle;
            let growth = snapshot.pools.growth(&pool.name);
            let up = || pool.nodes.iter().filter(|&&id| nodes.all[id].node.is_up()).count();
            pool.can_grow = growth.is_some_and(|it| it.max_nodes.is_none_or(|most| up() < most as usize));
        }
        nodes
    }

    fn add(&mut self, node: &Arc<Node>, pool: PoolId, now: Time) -> NodeId {
        let report = self.snapshot.listers.gpu_reports.shared("", &node.name);
        let linked = report.as_ref().and_then(|report| node.inventory.with_links(report.value.links?));
        let mut node =
            linked.map_or_else(|| node.clone(), |inventory| Arc::new(Node { inventory, ..Node::clone(node) }));
        let maintenance = self.snapshot.calendar.next_window(&node, now).map(|window| window.period.clone());
        if maintenance.as_ref().is_some_and(|period| period.contains(&now)) {
            Arc::make_mut(&mut node).schedulable = false;
        }
        let near = now.after(NEAR_MAINTENANCE_SECONDS);
        self.pools[pool].stays_open |= maintenance.as_ref().is_none_or(|period| near < period.start);
        let mut free = TiVec::with_capacity(self.resources.len());
        for (name, amount) in node.allocatable.iter().filter(|(_, amount)| !amount.is_zero()) {
            let resource = self.learn_resource(name);
            free.resize(self.resources.len(), 0);
            free[resource] = amount.millis() as i128;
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
            devices: node
                .devices
                .as_ref()
                .map(|devices| Box::new(DeviceUse::new(devices, self.snapshot.has_the_scheduler_of_1_34))),
            node,
            pool,
            group,
            maintenance,
            needed_by: None,
            report,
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

    pub(super) fn group_of(&mut self, node: &Node, pool: PoolId) -> GroupId {
        let group = NodeGroup::new(&self.pools[pool].name, &node.inventory);
        if let Some(&id) = self.pools[pool].groups.iter().find(|id| self.groups[**id].group == group) {
            return id;
        }
        let group = group.into_owned();
        let values = node.inventory.devices().map(|(name, device)| (self.resource(name), device.value)).collect();
        let product = node.inventory.model();
        let model = self.models.position(|known| known == product);
        let model = model.unwrap_or_else(|| self.models.push_and_get_key(product.into()));
        let group = GroupInfo { group, model, values, nodes: Vec::new(), mix: Mix::default(), layouts: Vec::new() };
        let id = self.groups.push_and_get_key(group);
        self.pools[pool].groups.push(id);
        id
    }
}
