//! Judges which reservations are accepted, what their status says, and what happens at their ends.

use super::owed::reservations_for;
use super::{Judge, MIN_RUN_SECONDS, Promise};
use crate::calendar::Calendar;
use crate::raw;
use crate::scenario::{CARD, Reservation, Scenario, Window};
use crate::world::{Changes, Phase, Queue, World};

/// What has become of a reservation. If several apply, the last counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReservationFate {
    #[default]
    Refused,
    /// It was not short at its start, and no work that surely fits in it had to wait.
    KeptWithNobodyWaiting,
    /// Work waited for it, and started in time.
    Kept,
    ShortOfGuaranteedWork,
    ShortOfALaterWindow,
    Broken,
}

#[derive(Clone, Default)]
pub(super) struct ReservationRecord {
    pub(super) fate: ReservationFate,
    /// These workloads were guaranteed before it was made, and still are.
    earlier_work: Vec<usize>,
    /// It was last short for such a cause at this time.
    was_short_at: Option<u32>,
    has_started: bool,
    has_ended: bool,
}

impl ReservationRecord {
    fn note(&mut self, fate: ReservationFate) {
        self.fate = self.fate.max(fate);
    }
}

pub(super) fn is_later_window(window: &Window, reservation: &Reservation) -> bool {
    window.made > reservation.made && window.start < reservation.end && reservation.start < window.end
}

impl Judge {
    pub(super) fn check_reservations(&mut self, world: &World, changes: &Changes, queue: &mut impl Queue) {
        self.check_requests(world, changes);
        for (record, run) in self.records.iter_mut().zip(&world.runs) {
            let is_in_force = |it: &Reservation| {
                it.tenant == run.workload.tenant && it.start <= world.now() + MIN_RUN_SECONDS && world.now() < it.end
            };
            record.has_had_a_reservation |= world.calendar.reservations.iter().any(|(_, it)| is_in_force(it))
                && run.is_active()
                && !(record.is_protected && run.is_running());
        }
        for &(number, reservation) in &world.calendar.reservations {
            let record = &mut self.reservations[number];
            record.earlier_work.retain(|&it| world.runs[it].is_active() && world.runs[it].is_labelled_guaranteed);
            if reservation.end <= world.now() && !std::mem::replace(&mut record.has_ended, true) {
                self.note_end(world, reservation);
            } else if reservation.start <= world.now()
                && !std::mem::replace(&mut record.has_started, true)
                && queue.is_short(&world.raw, &raw::reservation(number, reservation))
                && !self.is_excused(world, number, queue)
            {
                self.note_broken(&[number]);
                self.report(world, Promise::IsShortOnlyForACause, format!("reservation {number} is short"));
            }
        }
        for (tenant, pool) in world.calendar.reservations.iter().map(|(_, it)| (it.tenant, it.pool)) {
            // Work may stay guaranteed across a gap between two reservations that is too short to be lent.
            let (now, reserved) = (world.now(), |time| world.calendar.reserved(tenant, pool, time));
            let bridged = reserved(now.saturating_sub(MIN_RUN_SECONDS)).min(reserved(now + MIN_RUN_SECONDS));
            let cards = world.scenario.tenants[tenant].guaranteed[pool] + reserved(now).max(bridged);
            if guaranteed_gpus(world, tenant, pool) > cards * CARD {
                let message = format!("tenant {tenant} has more than {cards} GPUs of guaranteed work");
                self.report(world, Promise::KeepsToAReservationsDates, message);
            }
        }
        // The judge of evictions in vain takes care of reclaims, and that of windows of maintenance.
        for eviction in &changes.evictions {
            let tenant = world.runs[eviction.run].workload.tenant;
            if world.calendar.reservations.iter().any(|(_, it)| it.tenant == tenant && it.end <= world.now())
                && !["Reclaimed", "Preempted", "Maintenance", "NotReady"].contains(&eviction.reason.as_str())
            {
                let message = format!("workload {} is evicted: {}", eviction.run, eviction.reason);
                self.report(world, Promise::KeepsToAReservationsDates, message);
            }
        }
    }

    fn check_requests(&mut self, world: &World, changes: &Changes) {
        for (position, &(number, is_accepted)) in changes.requests.iter().enumerate() {
            let (reservation, mut calendar) = (&world.scenario.reservations[number], world.calendar.clone());
            calendar.reservations.retain(|(other, _)| changes.requests[position..].iter().all(|(it, _)| it != other));
            calendar.reservations.push((number, reservation));
            if is_accepted != can_be_kept(world.scenario, &calendar, reservation) {
                let message = format!("reservation {number} is {}", if is_accepted { "accepted" } else { "refused" });
                self.report(world, Promise::AcceptsWhatItCanKeep, message);
            }
            if is_accepted {
                self.reservations[number].note(ReservationFate::KeptWithNobodyWaiting);
                self.reservations[number].earlier_work.clone_from(&changes.guaranteed_before);
            }
        }
    }

    /// Its tenant's work may become borrowed now, unless that was guaranteed without any reservation.
    fn note_end(&mut self, world: &World, reservation: &Reservation) {
        for (record, run) in self.records.iter_mut().zip(&world.runs) {
            if run.workload.tenant == reservation.tenant && record.has_had_a_reservation {
                record.is_guaranteed &= run.is_running() && run.is_labelled_guaranteed;
                record.is_protected &= run.is_running() && run.is_labelled_guaranteed;
            }
        }
    }

    /// Whether a reservation's status says that it is short, and there is such a cause as lets it be.
    pub(super) fn is_excused(&mut self, world: &World, number: usize, queue: &mut impl Queue) -> bool {
        let (reservation, record) = (&world.scenario.reservations[number], &mut self.reservations[number]);
        let windows = world.calendar.windows_during(reservation.pool, world.now()..reservation.end);
        let is_in_its_pool = |&other: &usize| {
            let run = &world.runs[other];
            let may_be_there = |node: Option<usize>| match node {
                Some(node) => world.scenario.nodes[node].pool == reservation.pool,
                None => world.scenario.may_use(run.workload, reservation.pool),
            };
            run.slots.iter().any(|slot| may_be_there(slot.node()))
        };
        let fate = if windows.iter().any(|window| is_later_window(window, reservation)) {
            ReservationFate::ShortOfALaterWindow
        } else if record.earlier_work.iter().any(is_in_its_pool) {
            ReservationFate::ShortOfGuaranteedWork
        } else {
            return false;
        };
        let is_short = queue.is_short(&world.raw, &raw::reservation(number, reservation));
        if is_short && reservation.start <= world.now() {
            record.note(fate);
            record.was_short_at = Some(world.now());
        }
        is_short
    }

    /// The reservations by which a waiting workload has to start.
    pub(super) fn reservations_owed_to(&mut self, world: &World, number: usize, queue: &mut impl Queue) -> Vec<usize> {
        let mut owed = reservations_for(world, number);
        owed.retain(|&it| !self.is_excused(world, it, queue) && !self.has_split_blocks(world, it));
        for &it in &owed {
            self.reservations[it].note(ReservationFate::Kept);
        }
        owed
    }

    /// Whether work still runs that became guaranteed by a reservation while that was short. It had no whole blocks to go to,
    /// and is not moved once there are some.
    fn has_split_blocks(&self, world: &World, number: usize) -> bool {
        let (reservation, record) = (&world.scenario.reservations[number], &self.reservations[number]);
        let own = world.runs.iter().filter(|it| it.workload.tenant == reservation.tenant && it.is_labelled_guaranteed);
        let mut running = own.flat_map(|run| &run.slots).filter(|slot| slot.node().is_some());
        record.was_short_at.is_some_and(|time| running.any(|slot| slot.started <= time))
    }

    pub(super) fn note_broken(&mut self, reservations: &[usize]) {
        for &number in reservations {
            self.reservations[number].note(ReservationFate::Broken);
        }
    }
}

/// The calendar has the reservation already.
fn can_be_kept(scenario: &Scenario, calendar: &Calendar, reservation: &Reservation) -> bool {
    let Reservation { tenant, pool, .. } = *reservation;
    let holds_at = |time: u32| {
        let in_all: u32 = (0..scenario.pools.len()).map(|pool| calendar.guarantee(tenant, pool, time)).sum();
        calendar.has_enough(pool, time, &calendar.windows_during(pool, time..time + 1))
            && reservation.from.iter().all(|(lender, _)| calendar.unlent(*lender, pool, time).is_some())
            && scenario.tenants[tenant].limit.is_none_or(|limit| in_all <= limit)
    };
    let period = reservation.start.max(reservation.made)..reservation.end;
    scenario.is_open_to(pool, tenant) && calendar.moments(period).into_iter().all(holds_at)
}

/// The GPUs of a tenant's running pods in a pool that are labelled as guaranteed.
fn guaranteed_gpus(world: &World, tenant: usize, pool: usize) -> u32 {
    let mut gpus = 0;
    for run in world.runs.iter().filter(|run| run.workload.tenant == tenant && run.is_labelled_guaranteed) {
        for slot in &run.slots {
            if matches!(slot.phase, Phase::Running(node) if world.scenario.nodes[node].pool == pool) {
                gpus += run.workload.request(slot.stage).gpus();
            }
        }
    }
    gpus
}
