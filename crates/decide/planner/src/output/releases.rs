//! Puts the workloads that start into the ledger.

use std::collections::BTreeMap;

use sublet_api::WaitReason;
use sublet_cluster::state::{Allocation, ClusterState};
use sublet_cluster::{AccountId, Capacity};

use crate::decisions::Decisions;
use crate::ledger::{Release, encoded_len};
use crate::timer::Timer;
use crate::workloads::Workloads;

/// A patch that has been failing for this many seconds no longer uses up the batch.
const IN_FLIGHT_SECONDS: u32 = 2;

/// Tenants fill a batch in turns, so that one's long list of starts does not delay another's only one. What does not
/// fit in the batch or in the ledger waits for the next pass.
pub(crate) fn record_releases(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    timer: &Timer,
    batch: usize,
) {
    let (now, mut started) = (state.now, std::mem::take(&mut workloads.started));
    let mut counts: BTreeMap<AccountId, usize> = BTreeMap::new();
    started.sort_by_cached_key(|&(id, _)| {
        let count = counts.entry(workloads.pending[id].account).or_default();
        std::mem::replace(count, *count + workloads.pending[id].pods.len())
    });
    decisions.reserve(counts.values().sum::<usize>().min(batch));
    let mut in_flight = decisions.in_flight.values().filter(|at| now < at.after(IN_FLIGHT_SECONDS)).count();
    for (id, replacement) in started {
        let workload = &mut workloads.pending[id];
        if in_flight < batch {
            let mut real = workload.pods.clone();
            real.retain(|pod| !state.summary(*pod).is_a_stand_in);
            real.sort_by_key(|&pod| &state.pod(pod).uid);
            let pods = real.iter().map(|&pod| (decisions.register(pod), state.pin(pod))).collect();
            let tied = |allocation: &Allocation| match allocation.capacity {
                Capacity::Guaranteed(cards) => Some(cards),
                _ => None,
            };
            let ties = state.allocations(real.iter().copied()).map(tied).collect();
            let release = Release { at: now, pods, ties, replacement, backfill: workload.backfill, abandoned: false };
            let claimed: Vec<_> = real.iter().filter_map(|&pod| Some((pod, state.claimed(pod)?))).collect();
            let for_devices: usize = claimed.iter().map(|(pod, it)| encoded_len(&(&state.pod(*pod).uid, it))).sum();
            let bytes = decisions.bytes + encoded_len(&release) + 1;
            if bytes + for_devices <= decisions.ledger.budget().for_releases() {
                in_flight += real.len();
                decisions.bytes = bytes;
                decisions.in_flight.extend(real.iter().map(|&pod| (pod, now)));
                decisions.ledger.releases.push(release);
                for (pod, claimed) in claimed {
                    decisions.note_claimed(pod, claimed);
                }
                continue;
            }
        }
        state.forget_all(&workload.pods);
        workload.stop(WaitReason::Starting);
        timer.wake_at(now.after(1));
    }
}
