//! Keeps evictions from going on in vain. A borrower that is reclaimed again and again pauses its borrowing. Work that
//! had others evicted, and then did not start, pauses its reclaims.

use std::hash::{DefaultHasher, Hash, Hasher};

use sublet_api::{EvictionReason, WaitReason};
use sublet_cluster::state::ClusterState;
use sublet_cluster::{Pod, PodId, Time, VolumeClaim};

use crate::decisions::Decisions;
use crate::timer::Timer;
use crate::workloads::Pending;

/// These are in seconds. A single reclaim brings no pause, since the work may well fit elsewhere.
const AFTER_RECLAIMS: [u32; 5] = [0, 30, 120, 480, 1920];
const AFTER_FAILED_STARTS: [u32; 4] = [600, 1200, 2400, 4800];
/// A node can fail, or a victim get stuck, so a few of a workload's nominations may come to nothing.
const AFTER_LOST_NOMINATIONS: [u32; 6] = [0, 0, 600, 1200, 2400, 4800];

/// Notes the evictions that are carried out now. One that is only decided may still be given up.
pub(crate) fn note_evictions(state: &ClusterState, decisions: &mut Decisions) {
    for id in decisions.eviction_ids() {
        let eviction = decisions.eviction(id);
        if eviction.abandoned || state.now < eviction.due {
            continue;
        }
        let nominee = eviction.nominee.as_ref().and_then(|uid| decisions.pod(uid));
        let victim =
            decisions.living(eviction).first().copied().filter(|_| eviction.cause == EvictionReason::Reclaimed);
        if let Some(pod) = nominee.map(|pod| state.pod(pod)) {
            let pause = decisions.ledger.reclaim_pauses.entry(pod.backoff_key());
            if pause.at < pod.created || pause.at == Time::default() {
                pause.at = state.now;
            }
        }
        // Pods that started before the last reclaim have not borrowed anew, so they do not count again.
        if let Some(pod) = victim.filter(|&pod| state.demand(pod).uses_gpus()) {
            let released = decisions.released_at(state, pod);
            let pause = decisions.ledger.borrowing_pauses.entry(state.pod(pod).backoff_key());
            if pause.count == 0 || released > Some(pause.at) {
                pause.at = state.now;
                pause.count_one(state.now, &AFTER_RECLAIMS);
            }
        }
    }
}

/// A released pod did not get going. If work was evicted for it, no more is for a while.
pub(crate) fn note_failed_start(state: &ClusterState, decisions: &mut Decisions, pods: &[PodId]) {
    let Some(&id) = pods.iter().min_by_key(|&&pod| state.pod(pod).created) else { return };
    let (pod, pauses) = (state.pod(id), &mut decisions.ledger.reclaim_pauses);
    let released = pod.released.unwrap_or(state.now);
    if pauses
        .get(&pod.backoff_key())
        .is_some_and(|it| (pod.created..=released).contains(&it.at) && it.until <= state.now)
    {
        let pause = pauses.entry(pod.backoff_key());
        pause.count_one(state.now, &AFTER_FAILED_STARTS);
        // The next try fills this in. Only a pod that waits is known with its claims and constraints.
        pause.circumstances = 0;
    }
}

/// So the planner settles, whatever makes it give up its nominations.
pub(crate) fn note_lost_nomination(state: &ClusterState, decisions: &mut Decisions, workload: &mut Pending) {
    let [own_key, _] = keys(state.pod(workload.pods[0]));
    let pause = decisions.ledger.reclaim_pauses.entry(own_key);
    pause.count_one(state.now, &AFTER_LOST_NOMINATIONS);
    pause.circumstances = circumstances(state, workload.pods[0]);
    workload.has_a_reclaim_pause |= state.now < pause.until;
}

/// A pause of reclaims is for one pod, or for all that take its place.
fn keys(pod: &Pod) -> [String; 2] {
    [format!("{}/{}", pod.namespace, pod.uid), pod.backoff_key()]
}

pub(crate) fn has_a_reclaim_pause(state: &ClusterState, decisions: &Decisions, pod: &Pod) -> bool {
    keys(pod).iter().filter_map(|key| decisions.ledger.reclaim_pauses.get(key)).any(|pause| state.now < pause.until)
}

/// Fails while nothing is to be evicted for a workload.
pub(crate) fn check_reclaims(
    state: &ClusterState,
    decisions: &mut Decisions,
    timer: &Timer,
    workload: &Pending,
) -> Result<(), WaitReason> {
    if !workload.has_a_reclaim_pause {
        return Ok(());
    }
    let present = circumstances(state, workload.pods[0]);
    for key in keys(state.pod(workload.pods[0])) {
        if decisions.ledger.reclaim_pauses.get(&key).is_none_or(|pause| pause.until <= state.now) {
            continue;
        }
        let pause = decisions.ledger.reclaim_pauses.entry(key);
        if pause.circumstances != 0 && pause.circumstances != present {
            pause.until = state.now;
            continue;
        }
        pause.circumstances = present;
        timer.wake_at(pause.until);
        return Err(WaitReason::ReclaimPaused { until: pause.until.into() });
    }
    Ok(())
}

/// What could make a pod start that did not: the nodes that suit it, and the volumes that its claims could get.
fn circumstances(state: &ClusterState, pod: PodId) -> u64 {
    let (mut hasher, listers) = (DefaultHasher::new(), &state.snapshot.listers);
    for node in state.nodes.ids().filter(|&node| state.nodes.suits(state.demand(pod), node)) {
        state.nodes[node].node.name.hash(&mut hasher);
    }
    for name in &state.pod(pod).volume_claims {
        if let Some(VolumeClaim::Pending { class }) = listers.volume_claims.get(&state.pod(pod).namespace, name) {
            listers.available_volumes(class).count().hash(&mut hasher);
        }
    }
    // JSON's numbers are safe up to 53 bits, and 0 stands for unknown.
    hasher.finish() >> 12 | 1
}
