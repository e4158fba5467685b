//! What came of the last write to each object that still differs, and when to try again.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use sublet_tenancy::Id;
use tokio::time::Instant;

use crate::changes::Action;
use crate::live::Fingerprint;

/// How long the watch may take to show a write, and the first pause after a failure.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(16);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// With the object as the API server then had it, if it still exists.
    Done(Option<Fingerprint>),
    /// A member's own object has the name that a copy needs.
    NameTaken,
    Failed(String),
}

struct Attempt {
    action: Action,
    outcome: Outcome,
    pause: Duration,
    at: Instant,
}

#[derive(Default)]
pub(crate) struct Attempts(HashMap<Id, Attempt>);

impl Attempts {
    /// Forgets all but the attempts at these changes.
    pub(crate) fn keep_only(&mut self, changes: &BTreeMap<&str, Vec<(&Id, Action)>>) {
        let open: HashMap<_, _> = changes.values().flatten().copied().collect();
        self.0.retain(|id, attempt| open.get(id) == Some(&attempt.action));
    }

    /// How long until a change is due. `None` if it is as done as it can be: someone else's webhook
    /// alters the object, and writing it again would not help.
    pub(crate) fn due_in(&self, id: &Id, live: Option<Fingerprint>) -> Option<Duration> {
        match self.0.get(id) {
            None => Some(Duration::ZERO),
            Some(attempt) if live.is_some() && attempt.outcome == Outcome::Done(live) => None,
            Some(attempt) => Some(attempt.pause.saturating_sub(attempt.at.elapsed())),
        }
    }

    pub(crate) fn outcome(&self, id: &Id) -> Option<&Outcome> {
        self.0.get(id).map(|attempt| &attempt.outcome)
    }

    pub(crate) fn record(&mut self, id: Id, action: Action, outcome: Outcome) {
        let pause = self.0.get(&id).map_or(FIRST_PAUSE, |last| LAST_PAUSE.min(last.pause * 2));
        self.0.insert(id, Attempt { action, outcome, pause, at: Instant::now() });
    }
}
