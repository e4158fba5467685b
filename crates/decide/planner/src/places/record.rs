//! Puts the places that stay open into the next ledger.

use std::collections::{BTreeMap, BTreeSet};

use sublet_cluster::state::ClusterState;
use sublet_cluster::{PodId, Snapshot, Time};

use super::vacancies::{add, allowance_key, is_a_successor};
use super::{Places, running_gang};
use crate::decisions::Decisions;
use crate::ledger::{Cause, IdleAllowance, Seat, Shape, Vacancy, encoded_len};
use crate::plan::Order;
use crate::timer::Timer;
use crate::workloads::{Progress, Workloads};

const MAX_ALLOWANCES: usize = 256;

impl Places {
    /// This comes after the releases, and needs the stand-ins' allocations.
    pub(crate) fn record(&self, state: &ClusterState, workloads: &Workloads, decisions: &mut Decisions, timer: &Timer) {
        let mut vacancies = Vec::from_iter(self.vacancies.iter().map(|open| open.vacancy.clone()));
        for place in &self.all {
            if place.heir.is_some_and(|id| workloads.pending[id].progress == Progress::Started) {
                continue;
            }
            let mut seat = place.seat.clone();
            if decisions.displaced.contains(&place.stand_in) {
                seat = Seat::default();
                // The work that needs it can start in the next pass.
                timer.wake_at(Time(state.now.0 + 1));
            } else if let Some(allocation) = state.allocation(place.stand_in) {
                seat.capacity = Some(allocation.capacity);
            }
            vacancies[place.vacancy].seats.push(seat);
        }
        vacancies.extend(later_stages(state, workloads, decisions));

        let evicted = evicted_gangs(state, decisions);
        let is_evicted =
            |it: &Vacancy| evicted.contains(&it.shape.key()) && running_gang(state, workloads, it).is_none();
        vacancies.retain(|vacancy| !vacancy.seats.is_empty() && !is_evicted(vacancy));
        // Guarantees are the last to be dropped for want of room.
        vacancies.sort_by_key(|vacancy| !vacancy.seats.iter().any(Seat::is_guaranteed));
        let (mut bytes, budget) = (0, decisions.ledger.budget().for_vacancies());
        vacancies.retain(|vacancy| {
            bytes += encoded_len(vacancy) + 1;
            bytes <= budget
        });
        decisions.ledger.idle_allowances = self.allowances_after(&decisions.stored.vacancies, &vacancies, state.now);
        decisions.ledger.vacancies = vacancies;
    }

    /// A workload has left what its places had left when they were filled or given up. So work that crashes for ever
    /// keeps GPUs idle no longer than it runs.
    fn allowances_after(&self, before: &[Vacancy], after: &[Vacancy], now: Time) -> BTreeMap<String, IdleAllowance> {
        let has_room =
            |it: &&Vacancy| it.cause != Cause::LaterStage && it.seats.iter().any(|seat| seat.capacity.is_some());
        let staying: BTreeSet<_> = after.iter().filter(has_room).map(|it| (it.shape.key(), it.since)).collect();
        let mut allowances = self.allowances.clone();
        for closed in before.iter().filter(has_room).filter(|it| !staying.contains(&(it.shape.key(), it.since))) {
            let seconds = (closed.until.since(now) / 1000).try_into().unwrap_or(u32::MAX);
            allowances.insert(allowance_key(&closed.shape), IdleAllowance { seconds, at: now });
        }
        while allowances.len() > MAX_ALLOWANCES
            && let Some((key, _)) = allowances.iter().max_by_key(|(_, allowance)| allowance.seconds)
        {
            allowances.remove(&key.clone());
        }
        allowances
    }

    /// A successor that has to wait stands in line where the pod before it stood.
    pub(crate) fn turns<'a>(&self, snapshot: &'a Snapshot, workloads: &Workloads) -> Vec<Order<'a>> {
        let mut turns = BTreeMap::new();
        for place in &self.all {
            if let Some(heir) = place.heir.filter(|&id| workloads.pending[id].progress != Progress::Started) {
                turns.entry(heir).or_insert(self.vacancy_of(place));
            }
        }
        let mut orders = Vec::new();
        for (heir, vacancy) in turns {
            for pod in workloads.pending[heir].pods.iter().filter_map(|&pod| snapshot.real_pod(pod)) {
                if is_a_successor(pod, vacancy) && vacancy.turn < pod.created {
                    orders.push(Order::KeepTurn { pod, turn: vacancy.turn });
                }
            }
        }
        orders
    }
}

/// The places of the stand-ins that have started with their gangs in this pass.
fn later_stages(state: &ClusterState, workloads: &Workloads, decisions: &Decisions) -> Vec<Vacancy> {
    let mut all = Vec::new();
    if state.snapshot.stand_ins.is_empty() {
        return all;
    }
    for workload in workloads.pending.iter().filter(|workload| workload.progress == Progress::Started) {
        let is_kept = |pod: &&PodId| state.summary(**pod).is_a_stand_in && !decisions.displaced.contains(pod);
        let mut own = Vec::new();
        for &id in workload.pods.iter().filter(is_kept) {
            let (pod, Some(allocation)) = (state.pod(id), state.allocation(id)) else { continue };
            let Some(shape) = Shape::of(pod, Some(state.nodes.pools[allocation.pool].name.clone())) else { continue };
            let node = allocation.node.map(|node| state.nodes[node].node.name.clone());
            let vacancy = Vacancy {
                shape,
                cause: Cause::LaterStage,
                turn: pod.turn.unwrap_or(pod.created),
                released: Some(state.now),
                since: state.now,
                until: state.now.after(state.snapshot.settings.queue.ready_timeout()),
                is_reserved: state.is_reserved(id),
                seats: vec![Seat { node, capacity: Some(allocation.capacity) }],
            };
            add(&mut own, vacancy);
        }
        all.append(&mut own);
    }
    all
}

/// The workloads of which a gang's pod is being evicted now.
fn evicted_gangs<'s>(state: &'s ClusterState, decisions: &Decisions) -> BTreeSet<(&'s str, &'s str)> {
    let is_due = |&(&pod, &eviction): &(&PodId, &_)| {
        state.summary(pod).is_in_a_gang && decisions.eviction(eviction).due <= state.now
    };
    let pods = decisions.evicting.iter().filter(is_due).map(|(&pod, _)| state.pod(pod));
    let needed = pods.filter(|pod| pod.membership.as_ref().is_some_and(|it| !it.fails_alone));
    needed.filter_map(|pod| Some((pod.namespace.as_str(), pod.workload()?))).collect()
}
