//! Missing is not deleted. A copy without an original is removed only if the guest's present data has known that
//! original. Empty or older data has not, and then the copy is in doubt.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sublet_api::Kind;
use tokio::time::Instant;

use crate::Syncer;
use crate::namespace_caches::HUB_KINDS;
use crate::step::Pair;

/// How long after a restore the guest's controllers get to ask again for the pods that run.
const CATCH_UP: Duration = Duration::from_secs(45);
const MAX_SESSIONS: usize = 256;
/// By then the hub's `knownUntil` vouches for its copy.
const REMEMBERED: Duration = Duration::from_secs(3600);
pub const MAX_NAMED: usize = 12;

/// Which writes a virtual cluster's data has had. It lies in that data, so an older volume has an older one. Each copy
/// says in which session it was made, and from which revision of its original.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// This start of the control plane. Later ones sort after it.
    pub session: String,
    /// The last revision of each earlier session. Copies that name none are of the session `""`.
    pub earlier: BTreeMap<String, u64>,
    /// The session in which it was restored, or its doubts were settled, until the host has followed.
    pub rewound_in: Option<String>,
}

impl History {
    /// For a start on data whose last write has this revision.
    pub fn begin(&mut self, session: String, revision: u64) {
        let ended = std::mem::replace(&mut self.session, session);
        self.include(ended, revision);
    }

    /// Takes this data for right, whatever is on the host.
    pub fn rewind(&mut self) {
        self.rewound_in = Some(self.session.clone());
    }

    /// A volume that was copied just after a restore has no say over what was made since.
    fn overrules(&self, (session, _): &(String, u64)) -> bool {
        self.rewound_in.as_ref().is_some_and(|rewound| *rewound == self.session || session < rewound)
    }

    fn covers(&self, (session, revision): &(String, u64)) -> bool {
        *session == self.session || self.earlier.get(session).is_some_and(|last| revision <= last)
    }

    fn include(&mut self, session: String, revision: u64) {
        if self.earlier.len() >= MAX_SESSIONS && !self.earlier.contains_key(&session) {
            self.earlier.pop_first();
        }
        let last = self.earlier.entry(session).or_default();
        *last = revision.max(*last);
    }
}

/// The originals that a hub has had lately, by UID.
#[derive(Default)]
pub struct Witnessed(BTreeMap<String, Instant>);

impl Witnessed {
    pub fn note(&mut self, uid: &str, now: Instant) {
        match self.0.get_mut(uid) {
            Some(last) => *last = now,
            None => _ = self.0.insert(uid.into(), now),
        }
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, last| now.duration_since(*last) < REMEMBERED);
    }

    /// Whether the hub has known the original of a copy that was made at this time.
    pub fn knows(&self, original: &str, made: Timestamp, known_until: Option<Timestamp>) -> bool {
        self.0.contains_key(original) || known_until.is_some_and(|until| made <= until)
    }
}

/// The copies in one namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    /// When the latest was made, by its cluster's clock.
    pub newest: Option<Timestamp>,
    /// Each as `KIND NAME`.
    pub in_doubt: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Evidence {
    pub(crate) history: History,
    witnessed: Witnessed,
    /// By host namespace. `None` until all of them have been looked at.
    pub(crate) census: Option<BTreeMap<String, Census>>,
    catches_up_until: Option<Instant>,
}

impl Evidence {
    pub(crate) fn new(history: History) -> Self {
        Self { history, ..Self::default() }
    }

    /// Marks the pairs that are in doubt. The originals' watches have to be fresh.
    pub(crate) fn review(&mut self, syncer: &Syncer, pairs: &mut [Pair], now: Instant) {
        let (orders, mut census) = (syncer.orders(), BTreeMap::<String, Census>::new());
        census.extend(
            syncer
                .namespace_caches
                .all()
                .iter()
                .filter(|it| it.is_fresh())
                .map(|it| (it.name.clone(), Census::default())),
        );
        // A virtual cluster's data is made again from its originals, and its claims are never deleted for being missing.
        let kinds = if orders.is_some() { &HUB_KINDS[..] } else { &[Kind::POD, Kind::SERVICE] };
        for pair in pairs.iter_mut().filter(|pair| kinds.contains(&pair.kind)) {
            if let Some(original) = pair.original.as_ref().filter(|_| orders.is_some()) {
                self.witnessed.note(&original.uid, now);
            }
            let Some(copy) = &pair.copy else { continue };
            let original = syncer.originals.find(pair.kind, &pair.namespace, &pair.name);
            let is_orphan = original.is_none_or(|it| pair.kind == Kind::POD && it.uid != copy.original);
            let is_known = match &orders {
                _ if copy.original.is_empty() || copy.has_never_run => true,
                Some(orders) => {
                    let known_until = orders.namespaces.get(&*pair.namespace).and_then(|wanted| wanted.known_until);
                    self.witnessed.knows(&copy.original, copy.created, known_until)
                }
                None => self.history.overrules(&copy.made_from) || self.history.covers(&copy.made_from),
            };
            pair.is_in_doubt = is_orphan && !is_known;
            if let Some(census) = census.get_mut(&pair.namespace_cache.name) {
                census.newest = census.newest.max(Some(copy.created));
                if pair.is_in_doubt {
                    census.in_doubt.push(format!("{} {}", pair.kind.name, pair.name));
                }
            }
        }
        self.witnessed.forget_old(now);
        self.census = Some(census);
        if orders.is_some() || pairs.iter().any(|pair| pair.is_in_doubt) {
            return;
        }
        // With nothing in doubt, this data answers for all that is on the host from now on.
        for copy in pairs.iter().filter(|pair| kinds.contains(&pair.kind)).filter_map(|pair| pair.copy.as_ref()) {
            if !self.history.covers(&copy.made_from) {
                self.history.include(copy.made_from.0.clone(), copy.made_from.1);
            }
        }
        if self.history.rewound_in.is_some() && now >= *self.catches_up_until.get_or_insert(now + CATCH_UP) {
            (self.history.rewound_in, self.catches_up_until) = (None, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_volume_does_not_cover_what_came_after_it() {
        let mut history = History { session: "1".into(), ..History::default() };
        let mut older = history.clone();
        history.begin("2".into(), 900);
        older.begin("3".into(), 500);
        let covered = |history: &History| {
            [("1", 500), ("1", 501), ("2", 950), ("", 0)].map(|(s, r)| history.covers(&(s.into(), r)))
        };
        assert_eq!((covered(&history), covered(&older)), ([true, true, true, false], [true, false, false, false]));
    }
}
