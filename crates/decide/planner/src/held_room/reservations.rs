//! Keeps work that has waited long from starving: smaller work just stops passing it. A reservation is worked out anew
//! in each pass. It stays put because its nodes only get emptier.

use sublet_api::WaitReason;
use sublet_cluster::PoolId;
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_gpu::Gpus;

use crate::preemption::find_victims;
use crate::timer::Timer;
use crate::workloads::{Pending, PendingId, Status, Workloads};

/// Each search looks at all that runs, and each reservation keeps GPUs idle.
const MAX_SEARCHES_A_ROUND: usize = 8;

pub(crate) fn has_waited_long(state: &ClusterState, timer: &Timer, workload: &Pending) -> bool {
    timer.poll(workload.since.after(state.snapshot.settings.queue.hold_room_after())).is_ready()
}

/// The reservations of one round.
pub(crate) struct Reservations<'p> {
    timer: &'p Timer,
    searches_left: usize,
}

impl<'p> Reservations<'p> {
    pub(crate) fn new(timer: &'p Timer) -> Self {
        Self { timer, searches_left: MAX_SEARCHES_A_ROUND }
    }

    /// Reserves the room that the fewest GPUs' work stands in the way of. Says whether it did.
    pub(crate) fn try_to_reserve(
        &mut self,
        state: &mut ClusterState,
        workloads: &mut Workloads,
        id: PendingId,
        pools: &[PoolId],
        mode: QuotaMode,
    ) -> bool {
        let workload = &workloads.pending[id];
        let has_idle_gpus = pools.iter().any(|&pool| state.nodes.pools[pool].idle > Gpus::ZERO);
        let is_blocked =
            workload.reason().is_some_and(WaitReason::is_for_room) && !workloads.queue_of(id).has_a_reservation;
        if !has_idle_gpus || !is_blocked || self.searches_left == 0 || !has_waited_long(state, self.timer, workload) {
            return false;
        }
        self.searches_left -= 1;
        let mut ending = Vec::new();
        for (other_id, other) in workloads.admitted.iter_enumerated() {
            if Some(other_id) != workload.gang && other.will_end(state) {
                let gpus = if other.status == Status::Running { other.gpus } else { Gpus::ZERO };
                ending.push((gpus, other_id));
            }
        }
        let Some(found) = find_victims(state, &workloads.admitted, workload, pools, mode, ending, None) else {
            return false;
        };
        state.assume_all(found.allocations);
        workloads.hold_room_for(id, WaitReason::Draining);
        workloads.queue_of_mut(id).has_a_reservation = true;
        true
    }
}
