//! Which borrowed work a guarantee covers by number. Only guaranteed work, and relatives, can have that evicted.
//!
//! What guaranteed work leaves of a guarantee is filled in the tenant's own order: class, `priority`, and then age. A
//! gang that does not fit whole is left out whole. What a tenant's own guarantee leaves out may be covered by an
//! ancestor's. That does not hold for a deleted tenant's work.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use sublet_cluster::state::{Balance, ClusterState};
use sublet_cluster::{AccountId, PoolId};
use sublet_gpu::Gpus;
use typed_index_collections::TiVec;

use crate::capacity::Rank;
use crate::workloads::{AdmittedId, Status, Workloads};

/// Sets `covered_by` and `over_quota`, unless that has been done since the workloads were grouped.
pub(crate) fn compute(state: &ClusterState, workloads: &mut Workloads) {
    if workloads.over_quota.is_some() {
        return;
    }
    let mut filled: HashMap<(AccountId, PoolId), Gpus> = HashMap::new();
    let mut uncovered: TiVec<AccountId, Vec<AdmittedId>> = state.accounts.iter().map(|_| Vec::new()).collect();
    let mut over_quota = Vec::new();
    for (id, account) in state.accounts.iter() {
        filled.extend(account.pools.iter().map(|(&pool, balance)| ((id, pool), balance.in_guarantee)));
    }
    for (id, workload) in workloads.admitted.iter_mut_enumerated() {
        let is_guaranteed = workload.is_guaranteed(state);
        workload.covered_by = workload.account.filter(|_| is_guaranteed);
        if !is_guaranteed || workload.is_leaving() {
            over_quota.push(id);
        }
        let Some(account) = workload.account else { continue };
        if workload.status != Status::Terminating && !is_guaranteed && workload.gpus > Gpus::ZERO {
            uncovered[account].push(id);
        } else if workload.status == Status::Terminating && is_guaranteed {
            for allocation in state.allocations(workload.pods.iter().copied()) {
                for &above in &state.accounts[account].path {
                    *filled.entry((above, allocation.pool)).or_default() -= allocation.gpus;
                }
            }
        }
    }
    // Children come first, since they pass on what they cannot cover.
    for (account_id, account) in state.accounts.iter().rev() {
        let Some(parent) = account.parent() else { continue };
        let mut ids = std::mem::take(&mut uncovered[account_id]);
        let has_room = |(&pool, balance): (&PoolId, &Balance)| filled[&(account_id, pool)] < balance.covered();
        if !account.pools.iter().any(has_room) {
            uncovered[parent].extend(ids.into_iter().filter(|&id| !workloads.admitted[id].is_orphaned));
            continue;
        }
        ids.sort_by_cached_key(|&id| Rank::of(state, id, &workloads.admitted[id]));
        for id in ids {
            let workload = &workloads.admitted[id];
            let mut amounts: BTreeMap<PoolId, Gpus> = BTreeMap::new();
            for allocation in state.allocations(workload.pods.iter().copied()).filter(|it| it.has_gpus()) {
                *amounts.entry(allocation.pool).or_default() += allocation.gpus;
            }
            let fits = |(&pool, &gpus): (&PoolId, &Gpus)| {
                let held = filled.get(&(account_id, pool)).copied().unwrap_or_default();
                held + gpus <= state.accounts.balance(account_id, pool).covered()
            };
            let has_its_core = workload.core.is_none_or(|core| workloads.admitted[core].covered_by.is_some());
            if has_its_core && amounts.iter().all(fits) {
                for &above in &account.path {
                    for (&pool, &gpus) in &amounts {
                        *filled.entry((above, pool)).or_default() += gpus;
                    }
                }
                workloads.admitted[id].covered_by = Some(account_id);
            } else if !workload.is_orphaned {
                uncovered[parent].push(id);
            }
        }
    }
    workloads.over_quota = Some(over_quota);
}
