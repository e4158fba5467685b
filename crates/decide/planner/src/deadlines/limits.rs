//! `evictOverLimit`: work above a lowered limit goes. The lowest class goes first, and in that the youngest.

use std::cmp::Reverse;

use sublet_api::EvictionReason;
use sublet_cluster::AccountId;
use sublet_cluster::state::ClusterState;
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::evictions::evict;
use crate::workloads::{AdmittedId, Status, Workloads};

pub(super) fn evict_over_limits(state: &ClusterState, workloads: &mut Workloads, decisions: &mut Decisions) {
    for (id, account) in state.accounts.iter() {
        if let Some(spec) = account.spec.as_ref().filter(|spec| spec.gpus.evict_over_limit)
            && let Some(limit) = spec.gpus.limit.filter(|limit| account.total > Gpus::cards(*limit))
        {
            evict_down_to(state, workloads, decisions, id, limit);
        }
    }
}

fn evict_down_to(
    state: &ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    account: AccountId,
    limit: u32,
) {
    let family = state.accounts.iter().filter(|(other, _)| state.accounts.is_under(*other, account));
    let mut ids: Vec<_> = family.flat_map(|(other, _)| workloads.admitted_ids_in(other)).copied().collect();
    ids.sort_by_key(|&id| {
        let workload = &workloads.admitted[id];
        (!workload.is_elastic, Reverse((workload.class, workload.since)))
    });
    let message = format!("Tenant {} holds more than its limit of {limit} GPUs.", state.accounts[account].tenant);
    let mut staying = gpus_that_stay(workloads, &ids);
    for id in ids {
        if staying <= Gpus::cards(limit) {
            return;
        }
        let workload = &workloads.admitted[id];
        if workload.status == Status::Running && workload.is_preemptible(state) {
            let (own, of_workers) = (workload.gpus, gpus_that_stay(workloads, &workload.workers));
            evict(state, workloads, decisions, id, EvictionReason::OverLimit, &message);
            // One that the ledger has no room for goes in a later pass, so no dearer one goes in its place.
            let workers_gone = of_workers.saturating_sub(gpus_that_stay(workloads, &workloads.admitted[id].workers));
            staying = staying.saturating_sub(own + workers_gone);
        }
    }
}

fn gpus_that_stay(workloads: &Workloads, ids: &[AdmittedId]) -> Gpus {
    ids.iter().map(|&id| &workloads.admitted[id]).filter(|workload| !workload.is_leaving()).map(|it| it.gpus).sum()
}
