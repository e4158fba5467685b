//! Who holds which GPUs, counted as the queue counts them, for those who only watch.

use std::collections::BTreeMap;

use sublet_gpu::Gpus;

use super::open::Open;
use crate::state::Cluster;
use crate::{Pod, Snapshot};

#[derive(Default)]
pub struct Holdings<'a> {
    pub pods: Vec<Holding<'a>>,
    /// By tenant and pool: what a tenant leaves of its guarantee. A parent's is without its children's.
    pub unused: Vec<(&'a str, &'a str, Gpus)>,
    /// By pool, on the nodes that can take pods.
    pub capacity: Vec<(&'a str, Gpus)>,
}

pub struct Holding<'a> {
    pub pod: &'a Pod,
    /// `None` in a namespace of no tenant.
    pub tenant: Option<&'a str>,
    pub pool: &'a str,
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
            model: device.map(|(_, device)| device.card.product.clone()).unwrap_or_default(),
            gpus: seat.gpus,
            borrowed,
        });
    }
    let unused = left.into_iter().map(|((leaf, pool), gpus)| (accounts.all[leaf].tenant, pools[pool].name, gpus));
    holdings.unused =
        unused.filter(|(tenant, _, gpus)| *gpus > Gpus::ZERO && snapshot.tenants.contains_key(tenant)).collect();
    holdings.capacity = pools.iter().filter(|pool| !pool.is_elastic).map(|pool| (pool.name, pool.capacity)).collect();
    holdings
}
