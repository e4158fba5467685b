//! Who holds which GPUs, counted as the queue counts them, for those who only watch.

use std::collections::BTreeMap;

use sublet_gpu::Gpus;

use super::open::Open;
use crate::state::Cluster;
use crate::{Pod, Snapshot};

#[derive(Default)]
pub struct Holdings<'a> {
    /// Each tenant's are in the order in which its guarantee covers them.
    pub pods: Vec<Holding<'a>>,
    /// By tenant and pool. A parent's is without its children's.
    pub guarantees: Vec<(&'a str, &'a str, Gpus)>,
    /// The tenants among these whose Tenant is deleted.
    pub deleted: Vec<&'a str>,
    /// By pool, on the nodes that can take pods.
    pub capacity: Vec<(&'a str, Gpus)>,
}

pub struct Holding<'a> {
    pub pod: &'a Pod,
    /// `None` in a namespace of no tenant.
    pub tenant: Option<&'a str>,
    /// The one that it counts in.
    pub pool: &'a str,
    /// The one that its node is in, which differs if the pools have changed under it.
    pub node_pool: &'a str,
    /// The card's product name. Empty if that is unknown.
    pub model: String,
    pub gpus: Gpus,
    /// The part of those that its tenant's own guarantee does not cover.
    pub borrowed: Gpus,
}

/// A guarantee covers its tenant's pods by class, `priority` and age, down to the part of a pod. So what
/// they borrow adds up to what the tenant does.
pub fn holdings<'a>(snapshot: &'a Snapshot<'a>) -> Holdings<'a> {
    let mut cluster = Cluster::new(snapshot);
    Open::take_over(&mut cluster);
    let (accounts, pools) = (&cluster.accounts, &cluster.rooms.pools);
    let mut left = BTreeMap::new();
    for (account, leaf) in accounts.all.iter().zip(0..).filter(|(account, _)| account.children.is_empty()) {
        left.extend(account.pools.iter().map(|(&pool, balance)| ((leaf, pool), balance.guaranteed)));
    }
    let seats = cluster.seats.iter().zip(0..).filter_map(|(seat, pod)| Some((pod, seat.as_ref()?)));
    let mut seats: Vec<_> = seats.filter(|(_, seat)| seat.gpus > Gpus::ZERO).collect();
    seats.sort_by_key(|&(pod, seat): &(usize, _)| (cluster.leaves[pod], !seat.is_firm, snapshot.pods[pod].turn()));
    let mut holdings = Holdings::default();
    for (&(leaf, pool), &gpus) in left.iter().filter(|(_, gpus)| **gpus > Gpus::ZERO) {
        holdings.guarantees.push((accounts.all[leaf].tenant, pools[pool].name, gpus));
    }
    holdings.deleted = accounts.all.iter().filter(|it| it.deleted_at.is_some()).map(|it| it.tenant).collect();
    for (pod, seat) in seats {
        let leaf = cluster.leaves[pod];
        let borrowed = leaf.map_or(Gpus::ZERO, |leaf| {
            let left = left.entry((leaf, seat.pool)).or_default();
            let borrowed = seat.gpus.saturating_sub(*left);
            *left -= seat.gpus;
            borrowed
        });
        let device = seat.room.and_then(|room| cluster.rooms.all[room].node.inventory.devices().next());
        holdings.pods.push(Holding {
            pod: snapshot.pods[pod],
            tenant: leaf.map(|leaf| accounts.all[leaf].tenant),
            pool: pools[seat.pool].name,
            node_pool: pools[seat.room.map_or(seat.pool, |room| cluster.rooms.all[room].pool)].name,
            model: device.map(|(_, device)| device.card.product.clone()).unwrap_or_default(),
            gpus: seat.gpus,
            borrowed,
        });
    }
    holdings.capacity = pools.iter().filter(|pool| !pool.is_elastic).map(|pool| (pool.name, pool.capacity)).collect();
    holdings
}
