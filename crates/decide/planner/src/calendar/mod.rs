//! What the date decides: reservations, maintenance windows and the month's GPU-hours.
//!
//! The cluster's state already has the guarantees and the nodes as they are at its time. These modules do what has to
//! happen ahead of a date, or only to new work.

pub(crate) mod budgets;
pub(crate) mod maintenance;
pub(crate) mod preview;
pub(crate) mod reservations;

use sublet_cluster::state::NEAR_MAINTENANCE_SECONDS;
use sublet_cluster::{Snapshot, Time};

/// The times at which the calendar changes what may run where.
pub(crate) fn turning_points(snapshot: &Snapshot) -> Vec<Time> {
    let mut times = Vec::new();
    for reservation in &snapshot.calendar.reservations {
        times.extend([reservation.prepares_from(snapshot), reservation.period.start, reservation.period.end]);
    }
    for window in &snapshot.calendar.windows {
        times.extend([window.period.start.before(NEAR_MAINTENANCE_SECONDS), window.period.start, window.period.end]);
    }
    times
}
