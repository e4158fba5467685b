//! Lends held room. Work whose limit ends before the room is needed goes first, and is not evicted for its owner.

use std::sync::Arc;

use sublet_api::WaitReason;
use sublet_cluster::Backfill;
use sublet_cluster::state::ClusterState;

use super::{Needed, Seats};
use crate::workloads::{PendingId, Progress, Workloads};

/// Takes the owners off the nodes that they need only later, and opens those to work that ends in time.
pub(crate) fn lend_in_time(state: &mut ClusterState, workloads: &mut Workloads) {
    let mut holds = Vec::new();
    for queue in workloads.queues.values_mut() {
        holds.extend(queue.holds.extract_if(.., |hold| hold.drains()));
    }
    for hold in holds {
        let owner = &mut workloads.pending[hold.owner];
        let needed_by = if let Needed::Later(Some(time)) = hold.needed { time } else { state.now };
        for node in state.forget_all(&owner.pods).into_iter().filter_map(|(_, allocation)| allocation.node) {
            let earliest = workloads.held_nodes.entry(node).or_insert(needed_by);
            *earliest = needed_by.min(*earliest);
            state.nodes.set_needed_by(node, Some(*earliest));
        }
        owner.progress = Progress::InLine;
        // Its equals have no room held.
        owner.equivalence = None;
    }
    workloads.failures.clear();
}

/// Opens them to all borrowers, among them the owners. Says whether there were any.
pub(crate) fn lend(state: &mut ClusterState, workloads: &mut Workloads) -> bool {
    lend_in_time(state, workloads);
    let nodes = std::mem::take(&mut workloads.held_nodes);
    for &node in nodes.keys() {
        state.nodes.set_needed_by(node, None);
    }
    !nodes.is_empty()
}

/// Work that was not in time for held room may now borrow that all the same.
pub(crate) fn forget_refusals(workloads: &mut Workloads) {
    let no_room = Arc::new(WaitReason::NoRoom);
    for workload in workloads.pending.iter_mut().filter(|workload| workload.progress == Progress::InLine) {
        if matches!(workload.reason(), Some(WaitReason::RoomHeld | WaitReason::RoomHeldUntil(_))) {
            workload.reason = Some(no_room.clone());
        }
    }
}

/// Whether any room is held until a known time, and some waiting work has a limit.
pub(crate) fn may_be_in_time(workloads: &Workloads) -> bool {
    let mut holds = workloads.queues.values().flat_map(|queue| &queue.holds);
    holds.any(|hold| hold.drains() && hold.needed != Needed::Later(None))
        && workloads.pending.iter().any(|it| it.progress == Progress::InLine && it.time_limit.is_some())
}

/// How a workload that has just been given borrowed room has passed the work ahead of it, if it has.
pub(crate) fn of(state: &ClusterState, workloads: &Workloads, id: PendingId) -> Option<Backfill> {
    let (queue, workload) = (workloads.queue_of(id), &workloads.pending[id]);
    let mut nodes = state.allocations(workload.pods.iter().copied()).filter_map(|allocation| allocation.node);
    let mut backfill = nodes.any(|node| workloads.held_nodes.contains_key(&node)).then_some(Backfill::InTime);
    for hold in queue.holds.iter().filter(|hold| workloads.pending[hold.owner].progress != Progress::Started) {
        let Seats::Budget(budget) = &hold.seats else { continue };
        if !budget.binds(workload.person(state)) || queue.line[..=budget.position].contains(&id) {
            continue;
        }
        if hold.is_over_in_time(state, workload) {
            backfill = backfill.or(Some(Backfill::InTimeForOwn));
        } else if hold.needed != Needed::Later(None) || backfill != Some(Backfill::InTime) {
            return Some(Backfill::Lent);
        }
    }
    backfill
}
