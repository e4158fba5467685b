//! Who holds which GPUs.

use std::collections::BTreeMap;
use std::ops::Range;

use sublet_gpu::Gpus;

use crate::objects::Pod;
use crate::state::ClusterState;
use crate::time::Time;

#[derive(Default)]
pub struct Holdings<'a> {
    /// Each tenant's pods are in the order in which its guarantee covers them.
    pub pods: Vec<Holding<'a>>,
    /// Each has a tenant and a pool. A parent's guarantee is without its children's, and each is without reservations.
    pub guarantees: Vec<(&'a str, &'a str, Gpus)>,
    /// Each reservation adds so many GPUs to such a guarantee, or takes them off it, for a time.
    pub reservations: Vec<(&'a str, &'a str, i64, Range<Time>)>,
    /// The Tenants of these tenants are deleted.
    pub deleted: Vec<&'a str>,
    /// Each pool has this many GPUs on nodes that can take pods.
    pub capacity: Vec<(&'a str, Gpus)>,
}

pub struct Holding<'a> {
    pub pod: &'a Pod,
    /// This is `None` in a namespace of no tenant.
    pub tenant: Option<&'a str>,
    /// The pod counts in this pool.
    pub pool: &'a str,
    /// Its node is in this pool, which differs if the pools have changed under it.
    pub node_pool: &'a str,
    /// This is the card's product name, or empty if that is unknown.
    pub model: String,
    pub gpus: Gpus,
    /// Its tenant's own guarantee does not cover this part of `gpus`.
    pub borrowed: Gpus,
}

/// A guarantee covers its tenant's pods by class, `priority` and age, down to the part of a pod. So what the pods
/// borrow adds up to what their tenant does.
pub fn holdings(state: &ClusterState) -> Holdings<'_> {
    let (accounts, pools) = (&state.accounts, &state.nodes.pools);
    let (mut holdings, mut left) = (Holdings::default(), BTreeMap::new());
    for (id, account) in accounts.iter() {
        if account.deleted_at.is_some() {
            holdings.deleted.push(&account.tenant);
        }
        for (&pool, balance) in account.pools.iter().filter(|_| account.children.is_empty()) {
            left.insert((id, pool), balance.stated);
            if balance.standing > Gpus::ZERO {
                holdings.guarantees.push((&account.tenant, &pools[pool].name, balance.standing));
            }
        }
    }
    for reservation in &state.snapshot.calendar.reservations {
        for (tenant, gpus) in reservation.own_changes(&state.snapshot) {
            holdings.reservations.push((tenant, &reservation.pool, gpus, reservation.period.clone()));
        }
    }
    let mut holders = Vec::new();
    for (id, _) in state.snapshot.pods_with_ids() {
        if let Some(allocation) = state.allocation(id).filter(|allocation| allocation.has_gpus()) {
            holders.push((state.account_of(id), allocation, state.summary(id).queue_key, id));
        }
    }
    holders.sort_by_key(|&(account, allocation, key, _)| (account, !allocation.is_non_preemptible, key));
    for (account, allocation, _, id) in holders {
        let mut borrowed = Gpus::ZERO;
        if let Some(account) = account {
            let left = left.entry((account, allocation.pool)).or_default();
            borrowed = allocation.gpus.saturating_sub(*left);
            *left -= allocation.gpus;
        }
        let node = allocation.node.map(|node| &state.nodes[node]);
        let picked = state
            .picks(id)
            .and_then(|(_, devices, all)| all.picks().find_map(|it| devices.all[it.device].gpu.as_ref()));
        let device = picked.or_else(|| Some(node?.node.inventory.devices().next()?.1));
        holdings.pods.push(Holding {
            pod: state.pod(id),
            tenant: account.map(|account| accounts[account].tenant.as_str()),
            pool: &pools[allocation.pool].name,
            node_pool: &pools[node.map_or(allocation.pool, |info| info.pool)].name,
            model: device.map(|device| device.card.product.clone()).unwrap_or_default(),
            gpus: allocation.gpus,
            borrowed,
        });
    }
    holdings.capacity = pools.iter().map(|pool| (&*pool.name, pool.capacity)).collect();
    holdings
}
