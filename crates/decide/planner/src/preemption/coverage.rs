//! Which running work a guarantee covers, and which is over its quota.
//!
//! Each guarantee is filled in the tenant's own order: class, `priority`, and then age. A gang that does not fit whole
//! is left out whole. What a tenant's own guarantee leaves out may be covered by an ancestor's, and then only its
//! relatives can reclaim it. That does not hold for a deleted tenant's work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use sublet_api::WorkloadClass;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, PoolId, Time};
use sublet_gpu::Gpus;
use typed_index_collections::TiVec;

use crate::workloads::{Admitted, AdmittedId, Status, Workloads};

/// A guarantee covers the workload with the lowest rank first. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_preemptible: bool,
    is_elastic: bool,
    may_borrow: bool,
    class: Option<WorkloadClass>,
    priority: Option<Reverse<i32>>,
    since: Option<Time>,
    id: AdmittedId,
}

impl Rank {
    fn of(state: &ClusterState, id: AdmittedId, workload: &Admitted) -> Self {
        let pods = || workload.pods.iter().copied();
        Self {
            is_preemptible: workload.is_preemptible(),
            is_elastic: workload.is_elastic,
            may_borrow: pods().all(|pod| state.demand(pod).demand.may_borrow || state.summary(pod).is_unqueued),
            // Otherwise a notebook would become a borrower, and so lose its place, as soon as training starts.
            class: workload.class.filter(|_| !workload.protects_interactive(state)),
            priority: pods().map(|pod| state.summary(pod).queue_key.priority).min(),
            since: workload.since,
            id,
        }
    }
}

/// Sets `covered_by` and `over_quota`, unless that has been done since the workloads were grouped.
pub(crate) fn compute(state: &ClusterState, workloads: &mut Workloads) {
    if workloads.over_quota.is_some() {
        return;
    }
    let mut filled: HashMap<(AccountId, PoolId), Gpus> = HashMap::new();
    let mut uncovered: TiVec<AccountId, Vec<AdmittedId>> = TiVec::new();
    for (account, _) in state.accounts.iter() {
        let own = workloads.admitted_ids_in(account).iter().copied();
        uncovered.push(own.filter(|&id| workloads.admitted[id].status != Status::Terminating).collect());
    }
    // Children come first, since they pass on what they cannot cover.
    for (account_id, account) in state.accounts.iter().rev() {
        let Some(parent) = account.parent() else { continue };
        let mut ids = std::mem::take(&mut uncovered[account_id]);
        ids.sort_by_cached_key(|&id| Rank::of(state, id, &workloads.admitted[id]));
        for id in ids {
            let workload = &workloads.admitted[id];
            let mut amounts: BTreeMap<PoolId, Gpus> = BTreeMap::new();
            for allocation in state.allocations(workload.pods.iter().copied()).filter(|it| it.has_gpus()) {
                *amounts.entry(allocation.pool).or_default() += allocation.gpus;
            }
            let fits = |(&pool, &gpus): (&PoolId, &Gpus)| {
                let held = filled.get(&(account_id, pool)).copied().unwrap_or_default();
                held + gpus <= state.accounts.balance(account_id, pool).protected()
            };
            let has_its_core = workload.core.is_none_or(|core| workloads.admitted[core].covered_by.is_some());
            if !workload.is_preemptible() || has_its_core && amounts.iter().all(fits) {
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
    let over_quota =
        workloads.admitted.iter_enumerated().filter(|(_, it)| it.covered_by != it.account || it.is_leaving());
    workloads.over_quota = Some(over_quota.map(|(id, _)| id).collect());
}
