//! Work that was released, and has not got going in time.

use sublet_api::EvictionReason;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{Pin, Pod, PodId, PodState};

use crate::decisions::Decisions;
use crate::evictions::evict;
use crate::ledger::Eviction;
use crate::pauses;
use crate::timer::Timer;
use crate::workloads::{AdmittedId, Status, Workloads};

pub(super) struct Overdue {
    pub(super) cause: EvictionReason,
    pub(super) message: String,
    /// This is the first pause in seconds, and the nodes that the next try should avoid.
    pub(super) backoff: Option<(u32, Vec<String>)>,
}

/// Something refuses a release's patch. The pods of its gang that did start cannot stay without the others.
pub(super) fn give_up_releases(state: &ClusterState, decisions: &mut Decisions, timer: &Timer) {
    let settings = &state.snapshot.settings.queue;
    for position in 0..decisions.ledger.releases.len() {
        let release = &decisions.ledger.releases[position];
        if release.abandoned || timer.poll(release.at.after(settings.bind_timeout())).is_pending() {
            continue;
        }
        let gated = decisions.gated(release);
        let has_started = |uid: &&String| decisions.pod(uid).is_some_and(|pod| !gated.contains(&pod));
        let started: Vec<_> = release.pods.keys().filter(has_started).cloned().collect();
        let (stuck, cause) = (state.pod(gated[0]), EvictionReason::ReleaseFailed);
        decisions.ledger.releases[position].abandoned = true;
        pauses::note_failed_start(state, decisions, &gated);
        decisions.back_off(stuck, cause, 10, Vec::new());
        if !started.is_empty() && !settings.pause_evictions {
            let message = format!("The API server did not let pod {} of its gang be released.", stuck.name);
            decisions.add_eviction(Eviction {
                due: state.now,
                pods: started,
                cause,
                message,
                nominee: None,
                abandoned: false,
            });
        }
        decisions.frozen.extend(gated);
    }
}

pub(super) fn check(state: &ClusterState, workloads: &Workloads, timer: &Timer, id: AdmittedId) -> Option<Overdue> {
    workloads.admitted[id].pods.iter().find_map(|&pod| check_pod(state, workloads, timer, id, pod))
}

fn check_pod(
    state: &ClusterState,
    workloads: &Workloads,
    timer: &Timer,
    id: AdmittedId,
    pod_id: PodId,
) -> Option<Overdue> {
    let summary = state.summary(pod_id);
    if summary.is_bound && !summary.is_in_a_gang && !summary.is_replacement {
        return None;
    }
    let (pod, settings) = (state.pod(pod_id), &state.snapshot.settings.queue);
    let released = pod.released?;
    let has_waited = |seconds| timer.poll(released.after(seconds)).is_ready();
    if let PodState::Released(Some(pin)) = &pod.state {
        // A scheduler that is only slow, or an autoscaler, gets the longer time.
        let has_failed = pod.is_unschedulable && !matches!(pin, Pin::Pool(_));
        let seconds = if has_failed { settings.bind_timeout() } else { settings.ready_timeout() };
        if has_waited(seconds) {
            let nodes = state.allocation(pod_id).into_iter().flat_map(|allocation| allocation.nodes());
            let nodes: Vec<_> = nodes.map(|node| state.nodes[node].node.name.clone()).collect();
            let place = if nodes.is_empty() { "its node".into() } else { nodes.join(" or ") };
            let message = format!("The scheduler did not bind pod {} to {place} within {seconds} s.", pod.name);
            return Some(Overdue { cause: EvictionReason::NotBound, message, backoff: Some((1, nodes)) });
        }
    }
    // The scheduler would give it the room that a reclaim frees. Its owner makes another, which waits in line.
    if pod.is_unqueued && pod.is_unschedulable && pod.owner.is_some() && pod.state == PodState::Released(None) {
        let message = format!("Pod {} went around the queue, and has found no node.", pod.name);
        return Some(Overdue { cause: EvictionReason::NotBound, message, backoff: None });
    }
    let is_needed = pod.membership.as_ref().is_some_and(|it| it.size > 1) && !workloads.admitted[id].is_elastic;
    if is_needed && !pod.has_been_ready && has_waited(settings.ready_timeout()) {
        let message =
            format!("Pod {} of its gang did not become ready within {} s.", pod.name, settings.ready_timeout());
        let nodes = if let PodState::Bound(node) = &pod.state { vec![node.clone()] } else { Vec::new() };
        return Some(Overdue { cause: EvictionReason::NotReady, message, backoff: Some((30, nodes)) });
    }
    if pod.is_replacement
        && keeps_a_rollout_over_quota(state, workloads, id, pod)
        && has_waited(settings.replacement_time())
    {
        let seconds = settings.replacement_time();
        let message =
            format!("It passed its tenant's guarantee to replace a pod, and that one still runs after {seconds} s.");
        return Some(Overdue {
            cause: EvictionReason::ReplacementOverdue,
            message,
            backoff: Some((seconds, Vec::new())),
        });
    }
    None
}

/// Whether a replacement is the latest of a rollout that keeps work which may not borrow above the guarantee.
fn keeps_a_rollout_over_quota(state: &ClusterState, workloads: &Workloads, id: AdmittedId, pod: &Pod) -> bool {
    let workload = &workloads.admitted[id];
    let Some((account, allocation)) = workload.account.zip(state.allocation(workload.pods[0])) else { return false };
    let balance = state.accounts.balance(account, allocation.pool);
    if !allocation.is_non_preemptible || balance.non_preemptible <= balance.guaranteed {
        return false;
    }
    let mut has_an_older_revision = false;
    for &other_id in workloads.admitted_ids_in(account) {
        let other = &workloads.admitted[other_id];
        let sibling = state.pod(other.pods[0]);
        let is_of_its_service = (&sibling.namespace, sibling.service()) == (&pod.namespace, pod.service());
        if other_id != id && other.status == Status::Running && is_of_its_service {
            if sibling.released > pod.released {
                return false;
            }
            has_an_older_revision |= sibling.owner != pod.owner;
        }
    }
    has_an_older_revision
}

/// A gang whose replaced pod finds no place would hold its other GPUs idle for ever.
pub(super) fn evict_incomplete_gangs(
    state: &ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    timer: &Timer,
) {
    let seconds = state.snapshot.settings.queue.ready_timeout();
    for id in workloads.pending.keys() {
        let missing = &workloads.pending[id];
        let Some(gang_id) = missing.gang.filter(|_| missing.completes_the_gang) else { continue };
        let gang = &workloads.admitted[gang_id];
        if let Some(since) = gang.since.filter(|_| gang.status == Status::Running && gang.is_preemptible(state))
            && timer.poll(since.max(missing.since).after(seconds)).is_ready()
        {
            let message =
                format!("Pod {} of its gang found no place within {seconds} s.", state.pod(missing.pods[0]).name);
            evict(state, workloads, decisions, gang_id, EvictionReason::NotReady, &message);
        }
    }
}
