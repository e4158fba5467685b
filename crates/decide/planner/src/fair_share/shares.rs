//! Each tenant's fair share of a pool: its guarantee, and its weight's part of the rest, as far as it has work for them.
//!
//! Shares go by present demand alone, and an eviction leaves that as it is. So no two tenants take turns evicting each
//! other.

use std::cell::OnceCell;

use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, PoolId};
use sublet_gpu::Gpus;
use typed_index_collections::TiVec;

use crate::workloads::{Progress, Workloads};

/// They are worked out when they are first needed.
#[derive(Default)]
pub(crate) struct FairShares(OnceCell<TiVec<PoolId, OnceCell<TiVec<AccountId, Gpus>>>>);

/// It is in whole devices, since nobody can be given a part of one.
pub(crate) fn share(state: &ClusterState, workloads: &Workloads, account: AccountId, pool: PoolId) -> Gpus {
    let pools = workloads.shares.0.get_or_init(|| vec![OnceCell::new(); state.nodes.pools.len()].into());
    pools[pool].get_or_init(|| divide(state, &demands(state, workloads, pool), pool))[account]
}

pub(crate) fn is_below_share(state: &ClusterState, workloads: &Workloads, account: AccountId, pool: PoolId) -> bool {
    state.accounts.balance(account, pool).used < share(state, workloads, account, pool)
}

/// Whether an account has less of its guarantee than all can have, in a pool that is too small for the guarantees.
pub(crate) fn is_below_proportion(state: &ClusterState, account: AccountId, pool: PoolId) -> bool {
    let balance = state.accounts.balance(account, pool);
    balance.in_guarantee < balance.proportion
}

/// What each account holds or waits for, up to its limits.
fn demands(state: &ClusterState, workloads: &Workloads, pool: PoolId) -> TiVec<AccountId, Gpus> {
    let mut demands: TiVec<AccountId, Gpus> = state.accounts.iter().map(|_| Gpus::ZERO).collect();
    for (&account, queue) in workloads.queues.iter().filter(|(_, queue)| queue.pools.contains(&pool)) {
        let line = queue.line.iter().map(|&id| &workloads.pending[id]);
        let wanting = line.filter(|it| it.progress == Progress::InLine && it.uses_gpus && it.borrows_now());
        let possible = wanting.filter_map(|it| it.least_gpus(state, pool));
        demands[account] = possible.filter(|gpus| *gpus <= state.nodes.pools[pool].capacity).sum();
    }
    // Children come first, since a parent wants what they do.
    for (id, account) in state.accounts.iter().rev() {
        let used = state.accounts.balance(id, pool).used;
        if account.children.is_empty() {
            demands[id] += used;
        }
        if let Some(budget) = account.spec.as_ref().map(|spec| &spec.gpus) {
            let elsewhere = account.total.saturating_sub(used);
            let in_all = budget.limit.map(|limit| Gpus::cards(limit).saturating_sub(elsewhere));
            let in_pool = budget.pools.get(&state.nodes.pools[pool].name).and_then(|it| it.limit).map(Gpus::cards);
            demands[id] = in_all.into_iter().chain(in_pool).fold(demands[id], Gpus::min);
        }
        if let Some(parent) = account.parent() {
            let own = demands[id];
            demands[parent] += own;
        }
    }
    demands
}

fn divide(state: &ClusterState, demands: &TiVec<AccountId, Gpus>, pool: PoolId) -> TiVec<AccountId, Gpus> {
    let mut shares: TiVec<AccountId, Gpus> = demands.iter().map(|_| Gpus::ZERO).collect();
    let all = state.accounts.balance(AccountId::ROOT, pool);
    shares[AccountId::ROOT] = all.used + state.nodes.pools[pool].idle.saturating_sub(all.unlent());
    for (id, account) in state.accounts.iter() {
        let (mut rest, mut wanting) = (shares[id], Vec::new());
        for &child in &account.children {
            shares[child] = demands[child].min(state.accounts.balance(child, pool).claim());
            rest = rest.saturating_sub(shares[child]);
            let weight = u64::from(state.accounts[child].weight());
            if weight > 0 && demands[child] > shares[child] {
                wanting.push((demands[child].saturating_sub(shares[child]), weight, child));
            }
        }
        // Those that want least for their weight come first, and leave the others what they do not take.
        wanting.sort_by_key(|(more, weight, _)| more.parts() / weight);
        let mut weights: u64 = wanting.iter().map(|(_, weight, _)| weight).sum();
        for (more, weight, child) in wanting {
            let extra = more.min(rest.scaled(Gpus::from_parts(weight), Gpus::from_parts(weights)));
            shares[child] += extra;
            rest -= extra;
            weights -= weight;
        }
    }
    let device = state.nodes.smallest_device(pool);
    shares.into_iter().map(|share| device.times(share.holds(device))).collect()
}
