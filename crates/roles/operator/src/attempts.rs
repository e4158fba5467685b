//! What came of the last write to each object that still differs, and when to try again.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use sublet_runtime::Backoff;
use sublet_tenancy::Id;
use tokio::time::Instant;

use crate::changes::Action;
use crate::live::Fingerprint;

/// The first pause is also how long the watch may take to show a write.
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(16) };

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
    earlier_tries: u32,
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
            Some(attempt) => Some(RETRY.pause(attempt.earlier_tries).saturating_sub(attempt.at.elapsed())),
        }
    }

    pub(crate) fn outcome(&self, id: &Id) -> Option<&Outcome> {
        self.0.get(id).map(|attempt| &attempt.outcome)
    }

    pub(crate) fn record(&mut self, id: Id, action: Action, outcome: Outcome) {
        let earlier_tries = self.0.get(&id).map_or(0, |last| last.earlier_tries.saturating_add(1));
        self.0.insert(id, Attempt { action, outcome, earlier_tries, at: Instant::now() });
    }
}
