//! How fresh one watch is. Only a word from the API server counts, so a dead connection cannot pass for a quiet one.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::Problem;

/// A watch that has had no word for this long is stale.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(28);

pub(crate) struct Freshness {
    /// Such as `pods`.
    resource: String,
    state: Mutex<State>,
}

struct State {
    /// Up to this time, all changes have been seen. At first, when the watch was opened.
    confirmed: Instant,
    /// Why changes may have been missed since then.
    doubt: Option<String>,
    /// How often it has become fresh.
    recoveries: u64,
}

impl Freshness {
    pub(crate) fn new(url: &str) -> Self {
        let state = State { confirmed: Instant::now(), doubt: Some("no list is complete yet".into()), recoveries: 0 };
        Self { resource: url.rsplit('/').next().unwrap_or_default().into(), state: Mutex::new(state) }
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.state().is_fresh()
    }

    pub(crate) fn confirmed(&self) -> Instant {
        self.state().confirmed
    }

    pub(crate) fn recoveries(&self) -> u64 {
        self.state().recoveries
    }

    /// Says whether it was stale until now.
    pub(crate) fn confirm(&self, until: Instant) -> bool {
        let mut state = self.state();
        let was_stale = !state.is_fresh();
        state.confirmed = state.confirmed.max(until);
        state.doubt = None;
        state.recoveries += u64::from(was_stale);
        was_stale
    }

    pub(crate) fn doubt(&self, reason: String) {
        self.state().doubt = Some(reason);
    }

    /// A short break, as when an API server restarts, is none.
    pub(crate) fn problem(&self) -> Option<Problem> {
        let state = self.state();
        let reason = state.doubt.as_deref().unwrap_or("the API server is silent");
        (state.confirmed.elapsed() >= LONGEST_SILENCE).then(|| {
            Problem::new(
                "StaleWatch",
                format!("its watch of {} is stale ({reason})", self.resource),
                "mend the way to the API server, or run sublet install if a right is missing",
            )
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_fresh(&self) -> bool {
        self.doubt.is_none() && self.confirmed.elapsed() < LONGEST_SILENCE
    }
}
