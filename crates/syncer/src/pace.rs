//! Decides which pair takes a step, and when: after a change on either side, or when its last step asked for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sublet_api::virtual_cluster::host_namespace;
use sublet_runtime::metrics::{Gauges, Histograms};
use sublet_runtime::{Pulse, explain, refusal_code};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::places::Place;
use crate::remote::{Kind, Remote};
use crate::step::{Pair, Step};
use crate::steps;
use crate::{Next, Progress, Syncer};

static LAG: Gauges<1> =
    Gauges::new("sublet_syncer_lag_seconds", ["tenant"], "How long the oldest change has waited to be carried across.");
static PENDING: Gauges<1> =
    Gauges::new("sublet_syncer_pending_objects", ["tenant"], "Objects with a change that is not carried across yet.");
static DELAYS: Histograms<2> = Histograms::new(
    "sublet_syncer_delay_seconds",
    ["tenant", "kind"],
    "From seeing a change to having carried it across.",
);
const BUCKETS: [f64; 7] = [0.01, 0.1, 0.5, 2.0, 10.0, 60.0, 300.0];

/// After this long, a namespace that does not open no longer holds up the others.
const TO_OPEN: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;
/// Between two passes, this many times the work of one.
const REST: u32 = 8;

/// The host namespace, the kind and the name on the host.
type Id = (String, Kind, String);
type Outcome = (Id, kube::Result<Next>, [u64; 2]);

struct Pace {
    syncer: Arc<Syncer>,
    progress: BTreeMap<Id, Progress>,
    steps: JoinSet<Outcome>,
    opening: JoinSet<Place>,
    /// Each granted namespace, with the task that has opened it or does so now.
    known: BTreeMap<String, AbortHandle>,
    started: Instant,
}

pub(crate) async fn run(syncer: Arc<Syncer>, pulse: Option<Pulse>) {
    let default = host_namespace(&syncer.name, "default");
    let (progress, steps, opening, known) = Default::default();
    let mut pace = Pace { syncer: syncer.clone(), progress, steps, opening, known, started: Instant::now() };
    let mut opened = None;
    loop {
        let start = Instant::now();
        pace.follow_grants(opened.take());
        let wake = pace.pass(start);
        if let Some(pulse) = pulse.as_ref().filter(|_| syncer.places.get(&default).is_some()) {
            pulse.beat();
        }
        sleep(start.elapsed() * REST).await;
        tokio::select! {
            () = syncer.watches.changed() => {}
            () = sleep_until(wake) => {}
            Some(place) = pace.opening.join_next() => opened = place.ok(),
            Some(ended) = pace.steps.join_next() => pace.record(ended),
        }
        while let Some(ended) = pace.steps.try_join_next() {
            pace.record(ended);
        }
    }
}

impl Pace {
    fn follow_grants(&mut self, opened: Option<Place>) {
        let Syncer { host, watches, places, .. } = &*self.syncer;
        let orders = self.syncer.orders();
        let granted: BTreeSet<_> =
            orders.as_ref().map_or_else(|| places.granted(), |it| it.namespaces.keys().cloned().collect());
        let kinds = if orders.is_some() { &Kind::OF_A_HUB[..] } else { &Kind::COPIED };
        self.known.extract_if(.., |name, _| !granted.contains(name)).for_each(|(_, task)| task.abort());
        for name in &granted {
            let open = || self.opening.spawn(Place::open(Remote(host.0.clone()), watches.clone(), name.clone(), kinds));
            self.known.entry(name.clone()).or_insert_with(open);
        }
        places.update(opened, &granted);
    }

    /// Starts the steps that have waited longest, and returns when to look again.
    fn pass(&mut self, now: Instant) -> Instant {
        let (mut before, mut due, mut wake) = (std::mem::take(&mut self.progress), Vec::new(), now + Pulse::INTERVAL);
        let knows_originals = self.syncer.originals.are_fresh() && self.syncer.places.is_fresh();
        let mut pairs = Pair::all(&self.syncer);
        let may_act = knows_originals && self.review(&mut pairs, now);
        if self.syncer.orders.is_none() && (!may_act || self.syncer.is_rewound()) {
            wake = now + Duration::from_secs(1);
        }
        for pair in pairs {
            let id = (pair.place.name.clone(), pair.kind, pair.name.clone());
            let mut progress = before.remove(&id).unwrap_or_default();
            match progress.next(pair.versions(), now) {
                // A watch wakes us when it is fresh again.
                Some(at) if at <= now && !(may_act && pair.place.is_fresh()) => {}
                Some(at) if at <= now => due.push((progress.behind_since().unwrap_or(at), id.clone(), pair)),
                Some(at) => wake = wake.min(at),
                None => {}
            }
            self.progress.insert(id, progress);
        }
        self.progress.extend(before.into_iter().filter(|(_, progress)| progress.is_running()));

        due.sort_by_key(|(since, ..)| *since);
        for (_, id, pair) in due.into_iter().take(AT_ONCE.saturating_sub(self.steps.len())) {
            self.progress.entry(id.clone()).or_default().start(pair.versions());
            let step = Step::new(&self.syncer, pair);
            self.steps.spawn(async move { (id, steps::take(&step).await, step.written()) });
        }

        let behind = || self.progress.values().filter_map(Progress::behind_since);
        if self.syncer.orders.is_none() {
            let tenant = [self.syncer.tenant.as_str()];
            LAG.replace([(tenant, behind().min().map_or(0.0, |since| (now - since).as_secs_f64()))]);
            PENDING.replace([(tenant, behind().count() as f64)]);
        }
        behind().next().map_or(wake, |_| wake.min(now + Duration::from_secs(1)))
    }

    /// Whether steps may be taken. A virtual cluster's data has to know all of its work on the host, or its controllers
    /// would start that again.
    fn review(&self, pairs: &mut [Pair], now: Instant) -> bool {
        let (syncer, is_virtual) = (&self.syncer, self.syncer.orders.is_none());
        let mut evidence = syncer.evidence();
        let is_opening = self.known.keys().any(|name| syncer.places.get(name).is_none());
        if is_virtual && evidence.census.is_none() && is_opening && self.started.elapsed() < TO_OPEN {
            return false;
        }
        evidence.review(syncer, pairs, now);
        !is_virtual || pairs.iter().all(|pair| !pair.is_in_doubt)
    }

    fn record(&mut self, ended: Result<Outcome, tokio::task::JoinError>) {
        let (id, outcome, written) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let (namespace, kind, name) = &id;
        if let Err(error) = &outcome
            && !matches!(refusal_code(error), Some(404 | 409))
        {
            tracing::warn!(namespace, kind = kind.name, name, error = explain(error), "cannot sync");
        }
        let delay = self.progress.get_mut(&id).and_then(|progress| progress.record(&outcome, written, Instant::now()));
        delay
            .filter(|_| self.syncer.orders.is_none())
            .inspect(|delay| DELAYS.observe([&self.syncer.tenant, kind.name], &BUCKETS, delay.as_secs_f64()));
    }
}
