//! A tenant's guarantee over time, as reservations raise and lower it.

use k8s_openapi::jiff::Timestamp;
use sublet_api::{Booking, HourBudget};

use crate::Context;

/// What the Tenant's status says of reservations and GPU-hours, and when that is asked.
#[derive(Clone, Debug, Default)]
pub struct TenantCalendar {
    pub now: Timestamp,
    pub reservations: Vec<Booking>,
    pub budgets: Vec<HourBudget>,
}

impl TenantCalendar {
    /// The reservations that are not over. The status still lists others while the queue is down.
    pub(crate) fn open_reservations(&self) -> impl Iterator<Item = &Booking> {
        self.reservations.iter().filter(|booking| self.now < booking.end)
    }

    /// What the reservations in some pools add at one time.
    fn change_at(&self, time: Timestamp, pool: Option<&str>) -> i64 {
        let in_pool = self.open_reservations().filter(|booking| pool.is_none_or(|pool| pool == booking.pool));
        in_pool.filter(|booking| (booking.start..booking.end).contains(&time)).map(|booking| booking.gpus).sum()
    }

    /// It is never below 0, since the last reservation ends too.
    fn largest_change(&self, pool: Option<&str>) -> i64 {
        let times = self.open_reservations().flat_map(|booking| [booking.start.max(self.now), booking.end]);
        times.map(|time| self.change_at(time, pool)).max().unwrap_or(0)
    }
}

impl Context<'_> {
    pub(crate) fn guarantee_now(&self, pool: &str) -> u32 {
        let calendar = &self.lookups.calendar;
        changed(self.spec.gpus.guaranteed_in(pool), calendar.change_at(calendar.now, Some(pool)))
    }

    /// The most that the tenant is guaranteed in a pool at one time, now or later.
    pub(crate) fn peak_guarantee(&self, pool: &str) -> u32 {
        changed(self.spec.gpus.guaranteed_in(pool), self.lookups.calendar.largest_change(Some(pool)))
    }

    pub(crate) fn peak_guarantee_in_all(&self) -> u32 {
        changed(self.spec.gpus.guaranteed_in_all(), self.lookups.calendar.largest_change(None))
    }
}

fn changed(guaranteed: u32, change: i64) -> u32 {
    i64::from(guaranteed).saturating_add(change).max(0).try_into().unwrap_or(u32::MAX)
}
