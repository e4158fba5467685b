//! Gives places to the pods that they were kept for, before any other work has its turn.

use std::collections::BTreeMap;
use std::ops::Range;

use sublet_api::{EvictionReason, WaitReason, WorkloadClass};
use sublet_cluster::state::{Allocation, ClusterState, QuotaMode, Reach, Trial};
use sublet_cluster::{Capacity, PodId};
use sublet_gpu::Gpus;

use super::{Place, Places, running_gang};
use crate::admission::Admission;
use crate::decisions::Decisions;
use crate::evictions::evict;
use crate::ledger::{Cause, Seat};
use crate::rights::{self, Right, Yielders};
use crate::start::{admit, has_room, try_to_start};
use crate::timer::Timer;
use crate::workloads::{Pending, PendingId, Progress, Status, Workloads};
use crate::{placement, preferences};

/// A workload that has been given its places, and cannot start in them.
pub(super) struct Heir {
    id: PendingId,
    /// Its guaranteed stand-ins had these allocations.
    guaranteed: Vec<(PodId, Allocation)>,
    /// It has found no room, and the stand-ins count against the guarantee again.
    keeps_its_guarantee: bool,
}

impl Places {
    /// A gang whose missing pods do not come would hold its other GPUs idle for ever. Says whether it evicts any.
    pub(crate) fn evict_incomplete_gangs(
        &self,
        state: &ClusterState,
        workloads: &mut Workloads,
        decisions: &mut Decisions,
        timer: &Timer,
    ) -> bool {
        let (settings, mut has_evicted) = (&state.snapshot.settings.queue, false);
        for open in self.vacancies.iter().filter(|open| open.is_missed && !settings.pause_evictions) {
            let (vacancy, seconds) = (&open.vacancy, settings.ready_timeout());
            if timer.poll(vacancy.since.after(seconds)).is_pending() {
                continue;
            }
            let Some(id) = running_gang(state, workloads, vacancy) else { continue };
            let gang = &workloads.admitted[id];
            // A service that was whole may well go on serving without one of its pods.
            let may_serve = gang.class == Some(WorkloadClass::RealTime) && vacancy.cause != Cause::LaterStage;
            if gang.status == Status::Running && gang.since.is_some() && !may_serve {
                let what = if vacancy.cause == Cause::LaterStage {
                    "did not follow"
                } else {
                    "was not replaced, or found no room,"
                };
                let message = format!("A pod of its gang {what} within {seconds} s.");
                if evict(state, workloads, decisions, id, EvictionReason::NotReady, &message) {
                    decisions.back_off(
                        state.pod(workloads.admitted[id].pods[0]),
                        EvictionReason::NotReady,
                        30,
                        Vec::new(),
                    );
                    has_evicted = true;
                }
            }
        }
        has_evicted
    }

    /// Starts each waiting workload that fits its places, right there.
    pub(crate) fn hand_over(&mut self, state: &mut ClusterState, workloads: &mut Workloads, decisions: &mut Decisions) {
        self.protect(state, workloads);
        let mut ranges = BTreeMap::<_, Range<usize>>::new();
        for (position, place) in self.all.iter().enumerate() {
            ranges.entry(self.vacancy_of(place).shape.key()).or_insert(position..position).end = position + 1;
        }
        let mut accounts =
            Vec::from_iter(ranges.keys().filter_map(|(namespace, _)| state.accounts.of_namespace(namespace)));
        accounts.sort_unstable();
        accounts.dedup();
        let mut candidates = Vec::new();
        for &id in accounts.iter().filter_map(|account| workloads.queues.get(account)).flat_map(|queue| &queue.line) {
            let pod = state.pod(workloads.pending[id].pods[0]);
            if let Some(range) = pod.workload().and_then(|workload| ranges.get(&(pod.namespace.as_str(), workload))) {
                candidates.push((id, range.clone()));
            }
        }
        for (id, range) in candidates {
            let open: Vec<_> = range.filter(|&position| self.all[position].heir.is_none()).collect();
            if !open.is_empty() && workloads.pending[id].progress == Progress::InLine && workloads.check_gang(state, id)
            {
                self.hand_to(state, workloads, decisions, id, &open);
            }
        }
        workloads.failures.clear();
    }

    /// No other work counts on the room of a pod that is stopping in a guaranteed place. And a gang is not promoted while
    /// some of its places are borrowed.
    fn protect(&self, state: &ClusterState, workloads: &mut Workloads) {
        let kept = self.all.iter().filter(|place| place.seat.is_guaranteed() && is_stopping(state, place));
        let mut kept: Vec<_> = kept.filter_map(|place| place.predecessor).collect();
        kept.sort_unstable();
        for workload in workloads.admitted.iter_mut().filter(|it| !kept.is_empty() && it.status == Status::Terminating)
        {
            workload.is_kept = kept.binary_search(&workload.pods[0]).is_ok();
        }
        for open in self.vacancies.iter().filter(|open| open.is_missed) {
            if let Some(gang) = running_gang(state, workloads, &open.vacancy) {
                workloads.admitted[gang].is_incomplete = true;
            }
        }
    }

    fn hand_to(
        &mut self,
        state: &mut ClusterState,
        workloads: &mut Workloads,
        decisions: &mut Decisions,
        id: PendingId,
        open: &[usize],
    ) {
        // A gang is guaranteed as a whole or not at all.
        let may_be_guaranteed = workloads.pending[id].gang.is_none_or(|gang| {
            workloads.admitted[gang].gpus == Gpus::ZERO || workloads.admitted[gang].is_guaranteed(state)
        });
        if let Some(taken) = self.take_seats(state, workloads, id, open, may_be_guaranteed) {
            for position in taken {
                self.all[position].heir = Some(id);
            }
            let mode = present_mode(state, &workloads.pending[id]);
            preferences::follow(state, workloads, id, &[], mode);
            return admit(state, workloads, decisions, id, mode);
        }

        let own = self.match_by_part(state, &workloads.pending[id], open);
        for &position in &own {
            self.all[position].heir = Some(id);
        }
        let is_guaranteed = may_be_guaranteed && own.iter().any(|&position| self.all[position].seat.is_guaranteed());
        let is_of_a_service = workloads.pending[id].is_of_a_service;
        // Where its node is being drained, a service does not wait for the old pod.
        let waits_for = |place: &Place| match is_of_a_service {
            true => awaits_its_predecessor(state, place),
            false => is_stopping(state, place),
        };
        if own.iter().any(|&position| waits_for(&self.all[position])) {
            return start_beside_or_wait(state, workloads, decisions, id, is_guaranteed);
        }

        let mut guaranteed = Vec::new();
        let mut had_room = false;
        for position in own {
            let place = &mut self.all[position];
            had_room |= place.seat.capacity.is_some();
            guaranteed.extend(state.forget(place.stand_in).filter(|_| is_guaranteed).map(|it| (place.stand_in, it)));
            let capacity = (is_guaranteed && place.seat.is_guaranteed()).then_some(Capacity::Guaranteed(0));
            if place.predecessor.is_none() {
                place.seat = Seat { node: None, capacity };
            }
        }
        if had_room {
            workloads.pending[id].is_an_heir = is_guaranteed;
            self.heirs.push(Heir { id, guaranteed, keeps_its_guarantee: false });
        }
    }

    /// Gives each pod the seat of a stand-in, or else changes nothing. Returns the places.
    fn take_seats(
        &self,
        state: &mut ClusterState,
        workloads: &Workloads,
        id: PendingId,
        open: &[usize],
        may_be_guaranteed: bool,
    ) -> Option<Vec<usize>> {
        let (workload, mut trial) = (&workloads.pending[id], Trial::begin(state));
        let (mut left, mut taken) = (Vec::from_iter(open.iter().rev().copied()), Vec::new());
        // The real pods go first, since only they have all their constraints.
        let mut pods = workload.pods.clone();
        pods.sort_by_key(|&pod| trial.summary(pod).is_a_stand_in);
        for pod in pods {
            let takes = |&position: &usize| {
                let place = &self.all[position];
                let shape = &self.vacancy_of(place).shape;
                let is_borrowed = trial.allocation(place.stand_in).is_some_and(|it| it.capacity == Capacity::Borrowed);
                // Work that may not borrow has a borrowed place once its reservation is over, and goes on in that.
                let may_borrow = workload.may_borrow || !shape.may_borrow && is_borrowed;
                shape.part() == trial.pod(pod).part()
                    && take_seat(&mut trial, workloads, id, pod, place, Allowed { may_be_guaranteed, may_borrow })
                        .is_some()
            };
            if let Some(found) = left.iter().rposition(takes) {
                taken.push(left.remove(found));
            } else if trial.demand(pod).uses_gpus() {
                return None;
            } else {
                let allocation = placement::request(&trial, workload, pod, QuotaMode::Borrowing).allocate(&trial, None);
                trial.assume(pod, allocation.ok()?);
            }
        }
        if taken.is_empty() {
            return None;
        }
        trial.commit();
        Some(taken)
    }

    /// Each pod gets a place of its stage and its role, if there is one. Those with room come first.
    fn match_by_part(&self, state: &ClusterState, workload: &Pending, open: &[usize]) -> Vec<usize> {
        let mut wanted = BTreeMap::<_, usize>::new();
        for &pod in &workload.pods {
            *wanted.entry(state.pod(pod).part()).or_default() += 1;
        }
        let mut own = open.to_vec();
        own.sort_by_key(|&position| (self.all[position].seat.node.is_none(), self.all[position].predecessor.is_some()));
        own.retain(|&position| match wanted.get_mut(&self.vacancy_of(&self.all[position]).shape.part()) {
            Some(count @ 1..) => {
                *count -= 1;
                true
            }
            _ => false,
        });
        own
    }

    /// The workloads that could not start in their guaranteed places have the first turns. One that finds no room even so
    /// keeps its part of the guarantee.
    pub(crate) fn serve_heirs(
        &mut self,
        state: &mut ClusterState,
        workloads: &mut Workloads,
        decisions: &mut Decisions,
        timer: &Timer,
    ) {
        for heir in &mut self.heirs {
            let workload = &workloads.pending[heir.id];
            if workload.progress != Progress::InLine || !workload.is_an_heir || is_outranked(state, workloads, heir.id)
            {
                continue;
            }
            Admission::new(state, workloads, decisions, timer).serve_out_of_turn(heir.id);
            // A node may be given the layout that it needs, and that takes a workload which is in line.
            let has_layouts = |&pool: &_| state.nodes.groups_in(pool).any(|group| !group.layouts.is_empty());
            heir.keeps_its_guarantee = !heir.guaranteed.is_empty()
                && workloads.pending[heir.id].progress == Progress::InLine
                && !workloads.queue_of(heir.id).pools.iter().any(has_layouts);
            if heir.keeps_its_guarantee {
                heir.keep_guarantee(state, workloads);
            }
        }
    }

    /// Those that still wait borrow first. This comes after all guaranteed work's turns, which would only evict them.
    pub(crate) fn lend_to_heirs(
        &mut self,
        state: &mut ClusterState,
        workloads: &mut Workloads,
        decisions: &mut Decisions,
        timer: &Timer,
    ) {
        for heir in std::mem::take(&mut self.heirs) {
            let workload = &mut workloads.pending[heir.id];
            if !workload.borrows_now() || workload.progress != Progress::InLine && !heir.keeps_its_guarantee {
                continue;
            }
            workload.progress = Progress::InLine;
            state.forget_all(&Vec::from_iter(heir.guaranteed.iter().map(|(stand_in, _)| *stand_in)));
            Admission::new(state, workloads, decisions, timer).lend_out_of_turn(heir.id);
            if heir.keeps_its_guarantee && workloads.pending[heir.id].progress == Progress::InLine {
                heir.keep_guarantee(state, workloads);
            }
        }
    }
}

impl Heir {
    fn keep_guarantee(&self, state: &mut ClusterState, workloads: &mut Workloads) {
        for (stand_in, former) in self.guaranteed.iter().filter(|(_, it)| it.capacity.is_guaranteed()) {
            state.assume(*stand_in, Allocation { node: None, capacity: Capacity::Guaranteed(0), ..former.clone() });
        }
        workloads.pending[self.id].progress = Progress::Stopped;
    }
}

/// Whether the first in a workload's line is of a higher class, and has room or a right to it. It would evict the workload for that.
fn is_outranked(state: &mut ClusterState, workloads: &mut Workloads, id: PendingId) -> bool {
    let waits_for_gpus = |&other: &PendingId| {
        let other = &workloads.pending[other];
        other.uses_gpus && other.progress == Progress::InLine
    };
    let first = workloads.queue_of(id).line.iter().copied().find(waits_for_gpus);
    let Some(first) = first.filter(|&first| workloads.pending[first].class < workloads.pending[id].class) else {
        return false;
    };
    workloads.check_gang(state, first)
        && (rights::is_within(state, &workloads.pending[first], &workloads.queue_of(id).pools, QuotaMode::IN_BLOCKS)
            || has_room(state, workloads, first))
}

/// By which rights a pod may take a seat.
struct Allowed {
    may_be_guaranteed: bool,
    may_borrow: bool,
}

/// Returns `None`, and changes nothing, if the pod cannot have the seat.
fn take_seat(
    state: &mut ClusterState,
    workloads: &Workloads,
    id: PendingId,
    pod: PodId,
    place: &Place,
    Allowed { may_be_guaranteed, may_borrow }: Allowed,
) -> Option<()> {
    let (workload, former) = (&workloads.pending[id], state.allocation(place.stand_in)?.clone());
    let (demand, kept) = (state.demand(pod), state.demand(place.stand_in));
    let suits = former.node.map_or(!demand.uses_gpus(), |node| {
        state.nodes.suits(demand, node) && workloads.queue_of(id).pools.contains(&state.nodes[node].pool)
    });
    let is_guaranteed = may_be_guaranteed && former.capacity.is_guaranteed();
    if !suits || demand.demand.class != kept.demand.class || demand.uses_gpus() && !is_guaranteed && !may_borrow {
        return None;
    }
    // The place has been judged before. Only what the pod asks beyond it has to be safe for the blocks.
    let has_grown = demand.compute.iter().zip(&kept.compute).any(|(asked, kept)| asked > kept);
    let reach = if has_grown { Reach::Spare } else { Reach::Anywhere };
    let mut mode = QuotaMode::Borrowing;
    if is_guaranteed {
        let credit = state.accounts.balance(workload.account, former.pool).in_guarantee;
        mode = QuotaMode::Guaranteed { reach, mixes_classes: true, credit };
    }

    let mut trial = Trial::begin(state);
    trial.forget(place.stand_in);
    let mut allocation = placement::request(&trial, workload, pod, mode).allocate(&trial, former.node).ok()?;
    if allocation.gpus > former.gpus {
        return None;
    }
    if is_guaranteed {
        allocation.capacity = former.capacity;
    }
    trial.assume(pod, allocation);
    trial.commit();
    Some(())
}

/// The mode in which a workload holds its allocations. In the middle of a rollout it may be above the guarantee.
fn present_mode(state: &ClusterState, workload: &Pending) -> QuotaMode {
    let guaranteed = state.allocations(workload.pods.iter().copied()).find(|it| it.capacity.is_guaranteed());
    let Some(balance) = guaranteed.map(|it| state.accounts.balance(workload.account, it.pool)) else {
        return QuotaMode::Borrowing;
    };
    let credit = balance.in_guarantee.saturating_sub(balance.guaranteed);
    QuotaMode::Guaranteed { reach: Reach::Blocks, mixes_classes: false, credit }
}

/// Whether the pod that had a place still holds it, and can be counted on to leave.
fn is_stopping(state: &ClusterState, place: &Place) -> bool {
    place.predecessor.is_some_and(|pod| state.is_stopping(pod))
}

/// Whether the seat will be free for the next pod, too.
fn awaits_its_predecessor(state: &ClusterState, place: &Place) -> bool {
    let node = place.seat.node.as_ref().and_then(|name| state.nodes.named(name));
    is_stopping(state, place) && node.is_some_and(|node| state.nodes[node].is_open)
}

/// A workload whose place is about to be free evicts nothing, and gives up no guarantee to start sooner.
fn start_beside_or_wait(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    id: PendingId,
    is_guaranteed: bool,
) {
    let pools = workloads.queue_of(id).pools.clone();
    let workload = &mut workloads.pending[id];
    workload.is_an_heir = true;
    // Elsewhere it would leave a hole in one block, and break into another.
    if state.pod(workload.pods[0]).service().is_some_and(|service| service.rolls_in_place.is_some()) {
        return workload.stop(WaitReason::Replacing);
    }
    let mut rights = Vec::new();
    if is_guaranteed {
        rights = rights::to_be_guaranteed(state, workloads, decisions, id, &pools);
        rights.retain(|right| right.at_cost_of == Yielders::Borrowers);
    } else if workload.borrows_now() {
        rights.push(Right { modes: vec![QuotaMode::Borrowing], at_cost_of: Yielders::Borrowers });
    }
    for right in &rights {
        if pools.iter().any(|&pool| try_to_start(state, workloads, decisions, id, &[pool], right)) {
            return;
        }
    }
    workloads.pending[id].stop(WaitReason::Replacing);
}
