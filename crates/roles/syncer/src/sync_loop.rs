//! Decides which pair takes a step, and when: after a change on either side, or when its last step asked for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sublet_api::Kind;
use sublet_api::virtual_cluster::host_namespace;
use sublet_runtime::metrics::{Gauges, Histograms};
use sublet_runtime::{Due, Finished, Heartbeat, Outcome, WorkQueue, explain, refusal_code};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Syncer;
use crate::namespace_caches::{COPIED_KINDS, HUB_KINDS, NamespaceCache};
use crate::step::{Pair, Step};
use crate::steps;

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
const CONCURRENCY: usize = 16;
/// Between two passes, this many times the work of one.
const PAUSE_RATIO: u32 = 8;

/// The host namespace, the kind and the name on the host.
type Id = (String, Kind, String);

struct SyncLoop {
    syncer: Arc<Syncer>,
    queue: WorkQueue<Id>,
    opening: JoinSet<NamespaceCache>,
    /// Each granted namespace, with the task that has opened it or does so now.
    known: BTreeMap<String, AbortHandle>,
    started: Instant,
}

pub(crate) async fn run(syncer: Arc<Syncer>, heartbeat: Option<Heartbeat>) {
    let default = host_namespace(&syncer.name, "default");
    let mut sync_loop = SyncLoop {
        syncer: syncer.clone(),
        queue: WorkQueue::new(CONCURRENCY),
        opening: JoinSet::new(),
        known: BTreeMap::new(),
        started: Instant::now(),
    };
    let mut opened = None;
    loop {
        let start = Instant::now();
        sync_loop.follow_grants(opened.take());
        let wake = sync_loop.pass(start);
        if let Some(heartbeat) = heartbeat.as_ref().filter(|_| syncer.namespace_caches.get(&default).is_some()) {
            heartbeat.beat();
        }
        sleep(start.elapsed() * PAUSE_RATIO).await;
        tokio::select! {
            () = syncer.watches.changed() => {}
            () = sleep_until(wake) => {}
            Some(namespace_cache) = sync_loop.opening.join_next() => opened = namespace_cache.ok(),
            Some(ended) = sync_loop.queue.next_finished() => sync_loop.record(ended),
        }
        while let Some(ended) = sync_loop.queue.try_next_finished() {
            sync_loop.record(ended);
        }
    }
}

impl SyncLoop {
    fn follow_grants(&mut self, opened: Option<NamespaceCache>) {
        let Syncer { host, watches, namespace_caches, .. } = &*self.syncer;
        let orders = self.syncer.orders();
        let granted: BTreeSet<_> =
            orders.as_ref().map_or_else(|| namespace_caches.granted(), |it| it.namespaces.keys().cloned().collect());
        let kinds = if orders.is_some() { &HUB_KINDS[..] } else { &COPIED_KINDS };
        for (_, task) in self.known.extract_if(.., |name, _| !granted.contains(name)) {
            task.abort();
        }
        for name in &granted {
            let open = || self.opening.spawn(NamespaceCache::open(host.clone(), watches.clone(), name.clone(), kinds));
            self.known.entry(name.clone()).or_insert_with(open);
        }
        namespace_caches.update(opened, &granted);
    }

    /// Starts the steps that have waited longest, and returns when to look again.
    fn pass(&mut self, now: Instant) -> Instant {
        let mut wake = now + Heartbeat::INTERVAL;
        let knows_originals = self.syncer.originals.are_fresh() && self.syncer.namespace_caches.is_fresh();
        let mut pairs = Pair::all(&self.syncer);
        let may_act = knows_originals && self.review(&mut pairs, now);
        if self.syncer.orders.is_none() && (!may_act || self.syncer.is_rewound()) {
            wake = now + Duration::from_secs(1);
        }
        let keyed = pairs
            .into_iter()
            .map(|pair| ((pair.namespace_cache.name.clone(), pair.kind, pair.name.clone()), pair.versions(), pair));
        for Due { key, versions, item: pair, .. } in self.queue.due(keyed, now) {
            // A stale watch wakes us when it is fresh again.
            if may_act && pair.namespace_cache.is_fresh() && !self.queue.is_full() {
                let step = Step::new(&self.syncer, pair);
                let run = async move { Outcome { next: steps::take(&step).await, written: step.written(), value: () } };
                self.queue.start(key, versions, run);
            }
        }
        wake = self.queue.wake().map_or(wake, |at| wake.min(at));

        let behind = || self.queue.behind_since();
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
        let is_opening = self.known.keys().any(|name| syncer.namespace_caches.get(name).is_none());
        if is_virtual && evidence.census.is_none() && is_opening && self.started.elapsed() < TO_OPEN {
            return false;
        }
        evidence.review(syncer, pairs, now);
        !is_virtual || pairs.iter().all(|pair| !pair.is_in_doubt)
    }

    fn record(&self, Finished { key: (namespace, kind, name), outcome, delay }: Finished<Id, ()>) {
        if let Err(error) = &outcome.next
            && !matches!(refusal_code(error), Some(404 | 409))
        {
            tracing::warn!(namespace, kind = kind.name, name, error = explain(error), "cannot sync");
        }
        if let Some(delay) = delay
            && self.syncer.orders.is_none()
        {
            DELAYS.observe([&self.syncer.tenant, kind.name], &BUCKETS, delay.as_secs_f64());
        }
    }
}
