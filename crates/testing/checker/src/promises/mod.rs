//! Judges each step of a world by what the queue promises.

mod budgets;
mod maintenance;
mod owed;
mod reservations;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::owed::{fits_on_idle_gpus, is_within_own_cluster, reservations_for};
pub use self::reservations::ReservationFate;
use self::reservations::ReservationRecord;
use crate::dra;
use crate::raw::GRACE_SECONDS;
use crate::scenario::{CARD, Class, Scenario, Workload};
use crate::world::{Changes, Phase, Queue, Run, World};

/// This is the default of `minRunSeconds`.
const MIN_RUN_SECONDS: u32 = 60;
/// No promise is broken by being this late.
const SLACK_SECONDS: u32 = 15;
/// A reclaim may take this long.
const RECLAIM_SECONDS: u32 = MIN_RUN_SECONDS + GRACE_SECONDS + SLACK_SECONDS;
/// Work may be made to pause for this long after its first eviction, and for four times as long after each further one.
const FIRST_PAUSE_SECONDS: u32 = 75;
const MAX_PAUSE_SECONDS: u32 = 7200;
const HOURS: u32 = 3;
const MAX_PASSES_A_SECOND: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Promise {
    /// No node is overfilled, no limit is passed, no pod is in a pool that is closed to it, no borrower
    /// mixes real-time work with training, no card is claimed twice, and the queue comes to rest.
    Safety,
    /// Promise 1: work that would start on its tenant's own cluster starts here in time.
    StartsAsOnItsOwnCluster,
    /// Promise 2: work that has started within its guarantee is not evicted for others.
    IsNotEvicted,
    /// Promise 2: it keeps its GPUs while a pod that has failed is made again.
    KeepsItsPlaceForARetry,
    /// Promise 2: it has GPUs for its later stages.
    KeepsItsPlaceForALaterStage,
    /// Promise 3: no work waits beside idle GPUs that it fits and may use.
    UsesIdleGpus,
    /// Promise 3: other work starts where a victim was, or where work has ended by itself at that moment.
    EvictsNothingInVain,
    /// A reservation is accepted if it can be kept by number, and only then.
    AcceptsWhatItCanKeep,
    /// A reservation's waiting work starts at its start, unless its status says that it is short, and that has a cause.
    KeepsAReservation,
    /// Only a later window, or work that was guaranteed before it was made, leaves a reservation short.
    IsShortOnlyForACause,
    /// No work is guaranteed by a reservation before its start or after its end, and that end kills none.
    KeepsToAReservationsDates,
    /// A window's nodes are empty from its start to its end, and open again afterwards.
    EmptiesAWindowsNodes,
    /// A window evicts only work that would run into it, and no sooner than it has to. Work that may not borrow does
    /// not start where a window would evict it.
    EvictsLittleForAWindow,
    /// No person holds more than `maxPerUser`.
    CapsEachPerson,
    /// Once a budget is spent, new work borrows or waits.
    KeepsToABudget,
}

pub struct Outcome {
    /// This has the first violation of each promise.
    pub violations: BTreeMap<Promise, Violation>,
    pub reservations: Vec<ReservationFate>,
}

#[derive(Debug)]
pub struct Violation {
    pub second: u32,
    pub message: String,
}

#[derive(Clone, Default)]
struct Record {
    /// It started within its guarantee, and no higher class of its own tenant has come since.
    is_guaranteed: bool,
    /// It has been labelled as guaranteed, and nothing has happened since that lets that be taken back.
    is_protected: bool,
    has_started: bool,
    /// A pod of it may have become guaranteed during a reservation of its tenant's.
    has_had_a_reservation: bool,
    /// Its first pod started when its tenant's budget was spent.
    began_over_budget: bool,
    evictions: u32,
    paused_until: u32,
    /// A pod without GPUs was bound while it lacked a pod. No queue can stop that, so it may need a reclaim.
    has_an_intruder: bool,
    /// Since when it should have been running, by each promise.
    overdue_since: BTreeMap<Promise, u32>,
}

struct Judge {
    records: Vec<Record>,
    /// Each has a victim's workload, its nodes, and the time by which other work should be on one of them.
    victims: Vec<(usize, Vec<usize>, u32)>,
    reservations: Vec<ReservationRecord>,
    /// Each tenant's budget was found spent at this time.
    spent_at: Vec<Option<u32>>,
    /// Victims were told to go at these times.
    reclaims: Vec<u32>,
    violations: BTreeMap<Promise, Violation>,
}

/// Plays a scenario to its end.
pub fn play(scenario: &Scenario, queue: &mut impl Queue) -> Outcome {
    let mut world = World::new(scenario);
    let mut judge = Judge {
        records: vec![Record::default(); scenario.workloads.len()],
        victims: Vec::new(),
        reservations: vec![ReservationRecord::default(); scenario.reservations.len()],
        spent_at: vec![None; scenario.tenants.len()],
        reclaims: Vec::new(),
        violations: BTreeMap::new(),
    };
    let mut passes = 0;
    while let Some(next) = world.next_event().into_iter().chain(judge.next_deadline(&world)).min()
        && next < HOURS * 3600
    {
        passes = if next > world.now() { 0 } else { passes + 1 };
        if passes > MAX_PASSES_A_SECOND {
            judge.report(&world, Promise::Safety, "the queue does not come to rest".into());
            break;
        }
        let changes = world.step(next.max(world.now()), queue);
        judge.check_safety(&world);
        judge.check_reservations(&world, &changes, queue);
        judge.check_windows(&world, &changes);
        judge.check_caps(&world);
        judge.check_budgets(&world, &changes);
        judge.check_evictions(&world, &changes, queue);
        for number in 0..world.runs.len() {
            judge.check_waiting(&world, number, queue);
        }
    }
    Outcome { violations: judge.violations, reservations: judge.reservations.iter().map(|it| it.fate).collect() }
}

fn allowance(promise: Promise) -> u32 {
    match promise {
        Promise::StartsAsOnItsOwnCluster | Promise::KeepsAReservation => RECLAIM_SECONDS,
        _ => SLACK_SECONDS,
    }
}

impl Judge {
    fn report(&mut self, world: &World, promise: Promise, message: String) {
        self.violations.entry(promise).or_insert(Violation { second: world.now(), message });
    }

    /// Whether none of a workload's pods had ever started before this step.
    fn is_new(&self, number: usize) -> bool {
        !self.records[number].has_started && self.records[number].evictions == 0
    }

    fn next_deadline(&self, world: &World) -> Option<u32> {
        let overdue = self.records.iter().flat_map(|record| &record.overdue_since);
        let deadlines = overdue.map(|(promise, since)| since + allowance(*promise));
        let deadlines = deadlines.chain(self.victims.iter().map(|(.., deadline)| *deadline));
        // The judge looks at each date, whether or not the queue asks for a pass then.
        let reservations = world.calendar.reservations.iter().flat_map(|(_, it)| [it.start, it.end]);
        let windows = world.calendar.windows.iter().flat_map(|it| [maintenance::empty_from(it), it.end]);
        deadlines.chain(reservations).chain(windows).filter(|deadline| *deadline > world.now()).min()
    }

    fn check_safety(&mut self, world: &World) {
        let scenario = world.scenario;
        for (number, node) in scenario.nodes.iter().enumerate() {
            if world.free_on(number).is_none() {
                self.report(world, Promise::Safety, format!("node {number} is overfilled"));
            }
            if world.slots_on(number).any(|(run, _)| !scenario.may_use(run.workload, node.pool)) {
                self.report(world, Promise::Safety, format!("node {number} has a pod that may not use its pool"));
            }
        }
        if let Some(fault) = dra::fault(&world.raw) {
            self.report(world, Promise::Safety, fault);
        }
        for (number, tenant) in scenario.tenants.iter().enumerate() {
            if tenant.limit.is_some_and(|limit| world.held_by(number) > limit * CARD) {
                self.report(world, Promise::Safety, format!("tenant {number} is above its limit"));
            }
        }
    }

    fn check_evictions(&mut self, world: &World, changes: &Changes, queue: &mut impl Queue) {
        for (record, run) in self.records.iter_mut().zip(&world.runs) {
            let outranks = |other: &Run| {
                let (its, own) = (other.workload, run.workload);
                other.is_active() && its.is_queued() && its.tenant == own.tenant && its.class < own.class
            };
            let is_outranked = world.runs.iter().any(outranks);
            record.is_guaranteed &= !is_outranked;
            record.is_protected =
                (record.is_protected || run.is_running() && run.is_labelled_guaranteed) && !is_outranked;
        }
        // Nobody could know that a window or a loan would be made while a victim stops.
        let windows = world.calendar.windows.iter().map(|it| it.made);
        let mut made = windows.chain(world.calendar.reservations.iter().map(|(_, it)| it.made));
        if made.any(|made| made == world.now()) {
            self.victims.retain(|(.., deadline)| *deadline >= world.now() + RECLAIM_SECONDS);
        }
        for of_one in changes.evictions.chunk_by(|a, b| a.run == b.run) {
            let (number, reason) = (of_one[0].run, &of_one[0].reason);
            if ["Reclaimed", "Preempted"].contains(&reason.as_str()) {
                self.reclaims.push(world.now());
                if self.records[number].is_guaranteed || self.records[number].is_protected {
                    self.report(world, Promise::IsNotEvicted, format!("workload {number} is evicted: {reason}"));
                }
                let nodes = of_one.iter().filter_map(|eviction| eviction.node).collect();
                self.victims.push((number, nodes, world.now() + RECLAIM_SECONDS));
            }
            let earlier = self.records[number].evictions;
            let paused_until = world.now() + (FIRST_PAUSE_SECONDS << (2 * earlier.min(8))).min(MAX_PAUSE_SECONDS);
            self.records[number] = Record { evictions: earlier + 1, paused_until, ..Record::default() };
        }
        for &(number, node) in &changes.starts {
            // Nobody can know that other work will end while a victim stops, and leave a better place.
            let is_lucky = changes.freed.contains(&node);
            // A victim may also have gone to bring its family under a limit, so its own tenant's start counts anywhere.
            // So does the start of its person's work under the same cap.
            let makes_use = |victim: usize, nodes: &[usize]| {
                number != victim
                    && (nodes.contains(&node)
                        || is_lucky
                        || share_a_limit(world.scenario, world.runs[number].workload, world.runs[victim].workload))
            };
            self.victims.retain(|(victim, nodes, _)| !makes_use(*victim, nodes));
            let run = &world.runs[number];
            for (record, other) in self.records.iter_mut().zip(&world.runs) {
                record.has_an_intruder |= !run.workload.is_queued() && record.is_guaranteed && !other.is_running();
            }
            if world.is_borrowed(number)
                && world.slots_on(node).any(|(other, _)| are_rivals(other.workload, run.workload))
            {
                self.report(world, Promise::Safety, format!("workload {number} borrows beside its rival class"));
            }
            if !std::mem::replace(&mut self.records[number].has_started, true) {
                self.records[number].is_guaranteed = self.starts_within_a_guarantee(world, number, queue);
            }
        }
        if let Some((victim, ..)) = self.victims.iter().find(|(.., deadline)| *deadline <= world.now()) {
            self.report(
                world,
                Promise::EvictsNothingInVain,
                format!("nothing has started where workload {victim} was"),
            );
        }
    }

    fn starts_within_a_guarantee(&mut self, world: &World, number: usize, queue: &mut impl Queue) -> bool {
        let mut reservations = reservations_for(world, number);
        reservations.retain(|&it| world.scenario.reservations[it].is_active_at(world.now()));
        // Work may give up its guaranteed place to keep off a node that is going to close.
        !maintenance::may_meet_a_window(world, world.runs[number].workload)
            && (is_within_own_cluster(world, number)
                || reservations.into_iter().any(|it| !self.is_excused(world, it, queue)))
    }

    fn check_waiting(&mut self, world: &World, number: usize, queue: &mut impl Queue) {
        let (run, record, now) = (&world.runs[number], &self.records[number], world.now());
        let mut owed = Vec::new();
        let mut reservations = Vec::new();
        let is_whole =
            run.slots.iter().all(|slot| !matches!(slot.phase, Phase::Absent(Some(_)) | Phase::Terminating { .. }));
        if run.is_waiting() && is_whole && run.workload.is_queued() {
            if record.is_guaranteed {
                owed.push(if run.has_failed {
                    Promise::KeepsItsPlaceForARetry
                } else {
                    Promise::KeepsItsPlaceForALaterStage
                });
            }
            if !record.has_started && is_within_own_cluster(world, number) {
                owed.push(Promise::StartsAsOnItsOwnCluster);
            }
            if now >= record.paused_until && fits_on_idle_gpus(world, number) {
                owed.push(Promise::UsesIdleGpus);
            }
            if !record.has_started {
                reservations = self.reservations_owed_to(world, number, queue);
            }
        }
        let first_start = reservations.iter().map(|&it| world.scenario.reservations[it].start).min();
        if first_start.is_some() {
            owed.push(Promise::KeepsAReservation);
        }
        self.records[number].overdue_since.retain(|promise, _| owed.contains(promise));
        self.records[number].has_an_intruder &= !run.is_running();
        for promise in owed {
            let record = &mut self.records[number];
            let is_for_its_place =
                matches!(promise, Promise::KeepsItsPlaceForARetry | Promise::KeepsItsPlaceForALaterStage);
            let due =
                if is_for_its_place && record.has_an_intruder { now + MIN_RUN_SECONDS + GRACE_SECONDS } else { now };
            let since = record.overdue_since.entry(promise).or_insert(due);
            // The victims' minimum run time has to be over by the reservation's start.
            if let Some(start) = first_start.filter(|_| promise == Promise::KeepsAReservation) {
                *since = start.saturating_sub(MIN_RUN_SECONDS).max(*since);
            }
            let since = *since;
            if now >= since + allowance(promise) {
                if promise == Promise::KeepsAReservation {
                    self.note_broken(&reservations);
                }
                let reason = world.wait_reason(number);
                self.report(world, promise, format!("workload {number} has been due since second {since}: {reason}"));
            }
        }
    }
}

fn share_a_limit(scenario: &Scenario, a: &Workload, b: &Workload) -> bool {
    let caps_both = |head: usize| scenario.tenants[head].max_per_user.is_some() && scenario.is_under(b.tenant, head);
    a.tenant == b.tenant || a.person == b.person && scenario.lineage(a.tenant).any(caps_both)
}

/// Real-time work and training share a node only for a guarantee.
fn are_rivals(a: &Workload, b: &Workload) -> bool {
    [a, b].iter().all(|it| it.is_queued())
        && [a.class.min(b.class), a.class.max(b.class)] == [Class::RealTime, Class::Training]
}
