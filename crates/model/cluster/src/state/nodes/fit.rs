//! Which nodes a pod fits, what it counts there, and which of them scores best.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use sublet_api::names;
use sublet_gpu::{Gpus, Inventory, Quantity, Source, resource};
use typed_index_collections::TiVec;

use super::{Bucket, GroupInfo, NodeInfo, Nodes, Pool};
use crate::ids::{GroupId, ModelId, NodeId, PoolId, ResourceId};
use crate::objects::Node;
use crate::time::Time;

use crate::state::demands::{DemandInfo, DeviceRequest};

/// This many of the fullest buckets that fit a pod are scored.
const MAX_SCORED: usize = 64;

impl Nodes {
    /// What a pod's devices count on a node. On a DRA node it may have to take larger ones than that.
    pub fn value_on(&self, demand: &DemandInfo, id: NodeId) -> Gpus {
        let NodeInfo { pool, group, .. } = self.all[id];
        if demand.source == Source::Dra
            && let Some((_, value)) = self.groups_for(demand, pool).iter().find(|(other, _)| *other == group)
        {
            return *value;
        }
        self.value_in_group(demand, group)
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
        self.groups_for(demand, pool).iter().map(|(_, value)| *value).min()
    }

    /// The models of card in a pool that a pod could run on.
    pub fn models_for(&self, demand: &DemandInfo, pool: PoolId) -> impl Iterator<Item = ModelId> {
        self.groups_for(demand, pool).iter().map(|&(group, _)| self.groups[group].model)
    }

    /// Whether a pod could run on a node if that were empty.
    pub fn suits(&self, demand: &DemandInfo, id: NodeId) -> bool {
        let NodeInfo { node, is_open, .. } = &self.all[id];
        self.is_in_a_group_for(demand, id)
            && *is_open
            && demand.demand.allows(node)
            && (!demand.has_claims() || self.value_if_empty(demand, id).is_some())
    }

    fn is_in_a_group_for(&self, demand: &DemandInfo, id: NodeId) -> bool {
        self.groups_for(demand, self.all[id].pool).iter().any(|(group, _)| *group == self.all[id].group)
    }

    /// A node that has the cards for a pod, though its device plugin or DRA driver offers too few of them.
    pub fn withholding(&self, demand: &DemandInfo, pool: PoolId) -> Option<&Node> {
        let withholds = |node: &&Node| {
            let offered = |name| node.allocatable.get(name).map_or(0, |amount| amount.units());
            let is_installed =
                |it: &DeviceRequest| node.inventory.get(&it.name).is_some_and(|has| has.count >= it.count);
            node.schedulable
                && demand.devices.iter().all(is_installed)
                && demand.devices.iter().any(|it| offered(&it.name) < it.count)
                && demand.is_offered_by(&node.inventory)
                && demand.demand.allows(node)
        };
        self.pools[pool].nodes.iter().map(|&id| self.all[id].node.as_ref()).find(withholds)
    }

    /// When the first of a pool's nodes that would suit a pod is back from maintenance.
    pub fn back_from_maintenance(&self, demand: &DemandInfo, pool: PoolId, now: Time) -> Option<Time> {
        let Pool { name, nodes, .. } = &self.pools[pool];
        let end = |info: &NodeInfo| {
            let period =
                info.maintenance.as_ref().filter(|period| period.contains(&now) || info.node.has_our_cordon)?;
            (demand.is_offered_by(&info.node.inventory) && demand.demand.allows(&info.node))
                .then(|| self.snapshot.calendar.reopens_at(&info.node, period.end))
        };
        let first = nodes.iter().filter_map(|&id| end(&self.all[id])).min();
        first.filter(|_| demand.demand.may_use_pool(name, &self.snapshot.pools))
    }

    fn groups_for<'d>(&self, demand: &'d DemandInfo, pool: PoolId) -> &'d [(GroupId, Gpus)] {
        demand.groups[pool].get_or_init(|| {
            let Pool { name, groups, .. } = &self.pools[pool];
            if !demand.demand.may_use_pool(name, &self.snapshot.pools) {
                return Vec::new();
            }
            let takes_it = |node: &Node| {
                let is_claimed = |name: &String| demand.source == Source::Dra && resource::is_gpu(name);
                let mut request = demand.demand.request.iter().filter(|(name, _)| !is_claimed(name));
                node.schedulable
                    && request.all(|(name, asked)| node.allocatable.get(name).is_some_and(|has| asked <= has))
                    && demand.demand.allows(node)
            };
            let with_its_value = |&id: &GroupId| {
                let GroupInfo { group, nodes, .. } = &self.groups[id];
                let mut nodes = nodes.iter().filter(|id| takes_it(&self.all[**id].node));
                if !demand.is_offered_by(&group.inventory) {
                    return None;
                }
                if !demand.has_claims() {
                    return nodes.next().map(|_| (id, self.value_in_group(demand, id)));
                }
                let claimed = nodes.find_map(|&node| self.value_if_empty(demand, node))?;
                Some((id, if demand.source == Source::Dra { claimed } else { self.value_in_group(demand, id) }))
            };
            groups.iter().filter_map(with_its_value).collect()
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

    /// The best of these nodes that has room and that `rank` takes. The rank counts before the score.
    pub fn best_among<R: Ord>(
        &self,
        demand: &DemandInfo,
        pool: PoolId,
        nodes: impl Iterator<Item = NodeId>,
        mut rank: impl FnMut(NodeId) -> Option<R>,
    ) -> Option<(R, NodeId)> {
        let fits =
            |id: &NodeId| self.all[*id].pool == pool && self.is_in_a_group_for(demand, *id) && self.fits(demand, *id);
        let allowed = nodes.filter(|id| fits(id) && demand.demand.allows(&self.all[*id].node));
        self.lowest(demand, allowed.filter_map(|id| Some((rank(id)?, id))))
    }

    /// The same for a whole pool. The nodes of a bucket are alike, so `is_worth_a_look` can rule them out at once.
    pub fn best<R: Ord>(
        &self,
        demand: &DemandInfo,
        pool: PoolId,
        is_worth_a_look: impl Fn(&BTreeSet<NodeId>) -> bool,
        mut rank: impl FnMut(NodeId) -> Option<R>,
    ) -> Option<(R, NodeId)> {
        debug_assert!(self.dirty.is_empty(), "the buckets are out of date");
        // A claim's selectors can tell any two nodes apart.
        if !demand.claims.is_empty() {
            return self.best_among(demand, pool, self.pools[pool].nodes.iter().copied(), rank);
        }
        let fits = |id: &NodeId| self.is_in_a_group_for(demand, *id) && self.fits(demand, *id);
        let first = Bucket {
            idle: self.least_value(demand, pool)?,
            group: 0.into(),
            has_real_time: false,
            has_training: false,
            available: 0,
            free: TiVec::new(),
            devices_in_use: Default::default(),
            closes_at: None,
        };
        let buckets = self.pools[pool].buckets.range(first..).map(|(_, nodes)| nodes);
        let roomy = buckets.filter(|nodes| nodes.first().is_some_and(fits) && is_worth_a_look(nodes));
        let mut ranked = |&id: &NodeId| demand.demand.allows(&self.all[id].node).then(|| Some((rank(id)?, id)))?;
        // The smallest device that will do may be on the emptiest node.
        let limit = if demand.demand.constraints.needs.memory().is_some() { usize::MAX } else { MAX_SCORED };
        self.lowest(demand, roomy.filter_map(|nodes| nodes.iter().find_map(&mut ranked)).take(limit))
    }

    /// A score is dear, so only the nodes of the lowest rank get one.
    fn lowest<R: Ord>(&self, demand: &DemandInfo, ranked: impl Iterator<Item = (R, NodeId)>) -> Option<(R, NodeId)> {
        let mut ranked: SmallVec<[_; 16]> = ranked.collect();
        ranked.sort_unstable();
        let equals = ranked.iter().take_while(|(rank, _)| *rank == ranked[0].0).count();
        ranked.truncate(equals);
        if equals == 1 { ranked.pop() } else { ranked.into_iter().min_by_key(|(_, id)| self.score(demand, *id)) }
    }

    /// Whether a node has enough of each resource left for a pod.
    pub fn fits(&self, demand: &DemandInfo, id: NodeId) -> bool {
        let info = &self.all[id];
        info.is_open
            && demand.amounts.iter().all(|&(resource, amount)| amount <= info.free[resource])
            && (!demand.has_claims()
                || self.value_on(demand, id) <= info.idle && self.free_devices(demand, id).is_some())
    }
}
