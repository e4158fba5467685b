//! `maxRunSeconds`. Guaranteed work keeps the time that it started with, if that was longer.

use sublet_cluster::state::ClusterState;
use sublet_cluster::{Terms, Time};

use crate::timer::Timer;
use crate::workloads::{Admitted, AdmittedId, Workloads};

fn present_limit(state: &ClusterState, workload: &Admitted) -> Option<u32> {
    state.max_run_seconds(workload.account?, workload.class?)
}

fn terms<'s>(state: &'s ClusterState, workload: &Admitted) -> impl Iterator<Item = &'s Terms> {
    workload.pods.iter().filter_map(|&pod| state.pod(pod).terms.as_ref())
}

/// Whether a workload's limit has been lowered, and it is not yet recorded as keeping its own.
pub(crate) fn may_be_spared(state: &ClusterState, workload: &Admitted) -> bool {
    let Some(seconds) = present_limit(state, workload) else { return false };
    terms(state, workload)
        .any(|terms| !terms.is_spared && terms.max_run_seconds.is_none_or(|promised| promised > seconds))
}

/// The message of its eviction, if a workload's time is up.
pub(super) fn check(state: &ClusterState, workloads: &Workloads, timer: &Timer, id: AdmittedId) -> Option<String> {
    // The present limit is the shortest that can apply, and spares most workloads the look at their terms.
    let workload = &workloads.admitted[id];
    if timer.poll(workload.since?.after(present_limit(state, workload)?)).is_pending() {
        return None;
    }
    let (end, message) = end(state, workloads, id)?;
    timer.poll(end).is_ready().then_some(message)
}

/// When a workload's time is up, and the message of its eviction then.
pub(crate) fn end(state: &ClusterState, workloads: &Workloads, id: AdmittedId) -> Option<(Time, String)> {
    let workload = &workloads.admitted[id];
    let (mut seconds, class, since) = (present_limit(state, workload)?, workload.class?, workload.since?);
    let is_spared = terms(state, workload).any(|terms| terms.is_spared);
    let limits = terms(state, workload).map(|terms| terms.max_run_seconds);
    let longest_promise = limits.max_by_key(|limit| limit.map_or(u64::MAX, u64::from));
    if let Some(promised) = longest_promise.filter(|promised| promised.is_none_or(|promised| promised > seconds))
        && state.accounts.spec(workload.account?)?.rules.evict_over_max_run != Some(true)
        && (is_spared || workload.is_guaranteed(state))
    {
        seconds = promised?;
    }
    Some((since.after(seconds), format!("It has run for {seconds} s, the longest that {class} work may.")))
}
