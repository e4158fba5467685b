use std::cell::Cell;
use std::task::Poll;

use sublet_cluster::Time;

/// Remembers the earliest deadline that a pass has waited for, so that the queue is woken then.
pub(crate) struct Timer {
    now: Time,
    wake: Cell<Option<Time>>,
}

impl Timer {
    pub(crate) fn new(now: Time) -> Self {
        Self { now, wake: Cell::new(None) }
    }

    /// As with a future, a deadline that is still pending arranges a wake-up.
    pub(crate) fn poll(&self, deadline: Time) -> Poll<()> {
        self.wake_at(deadline);
        if deadline <= self.now { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Does nothing for a time that has come.
    pub(crate) fn wake_at(&self, time: Time) {
        if time > self.now && self.wake.get().is_none_or(|wake| time < wake) {
            self.wake.set(Some(time));
        }
    }

    pub(crate) fn earliest(&self) -> Option<Time> {
        self.wake.get()
    }
}
