//! Sends work to members, and brings its status back. Each piece takes one step at a time: after a change to it or to
//! its copies, or when its last step asked for it.
//!
//! ```text
//! watches --snapshot--> items --decide, choose--> action --act--> either API server
//! ```

mod act;
mod cached;
mod choose;
mod companions;
mod copy;
mod decide;
mod snapshot;
mod status;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use sublet_api::Kind;
use sublet_runtime::metrics::Gauges;
use sublet_runtime::{Due, Finished, Heartbeat, Next, Outcome, Versions, WorkQueue, explain, refusal_code};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::act::{Learnt, Step};
pub(crate) use self::cached::{Copies, ORIGINAL};
use self::cached::{StandIn, Workload};
use self::choose::Chooser;
pub(crate) use self::copy::LONGEST_INDEXES;
use self::decide::{Action, Item, decide, shares};
use self::snapshot::{FleetSnapshot, Id, Retained};
use crate::Fleet;

static WORK: Gauges<2> = Gauges::new(
    "sublet_fleet_work",
    ["cluster", "state"],
    "Unfinished Jobs, Deployments and pods in each member, waiting or started. Those that have none have no cluster.",
);

const CONCURRENCY: usize = 32;
/// Between two passes, this many times the work of one.
const PAUSE_RATIO: u32 = 8;
/// How long a member's no is remembered.
const REFUSAL: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Memory {
    /// Each with the UID and the generation that it was for.
    refusals: BTreeMap<String, (String, (String, u64), Instant)>,
    lost: Option<String>,
    /// Where it is being sent, until the watch shows the record.
    bound_for: Option<(String, u64)>,
}

struct Dispatcher {
    fleet: Arc<Fleet>,
    memories: BTreeMap<Id, Memory>,
    queue: WorkQueue<Id, Step>,
}

/// Never returns.
pub(crate) async fn run(fleet: Arc<Fleet>, heartbeat: Heartbeat) {
    let originals =
        [Kind::JOB, Kind::DEPLOYMENT, Kind::POD].map(|kind| (kind, Workload::watch(&fleet.hub, &fleet.watches, kind)));
    let stand_ins = StandIn::watch(&fleet.hub, &fleet.watches);
    // Before that, every copy would look like an orphan.
    join_all(originals.iter().map(|(_, cache)| cache.synced())).await;
    let (mut changes, mut retained) = (fleet.changes.subscribe(), Retained::default());
    let mut dispatcher = Dispatcher { fleet, memories: BTreeMap::new(), queue: WorkQueue::new(CONCURRENCY) };
    loop {
        heartbeat.beat();
        if !dispatcher.fleet.is_informed() {
            timeout(Heartbeat::INTERVAL, changes.changed()).await.ok();
            continue;
        }
        let start = Instant::now();
        let snapshot = FleetSnapshot::new(&dispatcher.fleet, &originals, &stand_ins, &mut retained);
        snapshot.give_orders();
        let wake = dispatcher.pass(snapshot, start);
        sleep(start.elapsed() * PAUSE_RATIO).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(wake) => {}
            Some(ended) = dispatcher.queue.next_finished() => dispatcher.record(ended),
        }
        while let Some(ended) = dispatcher.queue.try_next_finished() {
            dispatcher.record(ended);
        }
    }
}

impl Dispatcher {
    /// Starts the steps that have waited longest, and returns when to look again.
    fn pass(
        &mut self,
        FleetSnapshot { settings, tenants, member_snapshots, links, items, epoch }: FleetSnapshot,
        now: Instant,
    ) -> Instant {
        let fleet = self.fleet.clone();
        let mut chooser = Chooser::new(&member_snapshots, &tenants, &settings.fleet, &fleet.identity, Timestamp::now());
        let mut due = self.queue.due(items.iter().map(|(id, item)| (id.clone(), versions(item, epoch), item)), now);
        self.memories.retain(|id, _| self.queue.contains(id));
        let (mut gangs, mut counts) = (BTreeMap::new(), Vec::new());
        for (id, item) in &items {
            let memory = self.memories.entry(id.clone()).or_default();
            if let Some(work) = item.work.as_ref().filter(|work| !work.is_over) {
                memory.bound_for.take_if(|(_, decided_at)| *decided_at != work.stored.version);
                let (clusters, since) = match (&memory.bound_for, &work.placement) {
                    (Some((cluster, _)), _) => (std::slice::from_ref(cluster), None),
                    (None, placement) => {
                        placement.as_ref().map_or((&[][..], None), |it| (&it.clusters[..], Some(it.since)))
                    }
                };
                for (cluster, pods) in clusters.iter().zip(shares(work.pods, clusters.len())) {
                    chooser.count(&item.namespace, work, cluster, pods, since);
                    gangs.extend(work.gang.as_ref().map(|gang| ((&item.namespace, gang), cluster.clone())));
                }
                let state = if work.has_started { "started" } else { "waiting" };
                let recorded = work.placement.iter().flat_map(|placement| &placement.clusters).map(String::as_str);
                counts.extend(recorded.chain(clusters.is_empty().then_some("")).map(|cluster| ([cluster, state], 1.0)));
            }
        }
        WORK.replace(counts);

        due.sort_by_key(|due| (due.since, due.item.work.as_ref().map(|work| work.stored.version)));
        for Due { key: id, versions, item, .. } in due {
            if self.queue.is_full() {
                break;
            }
            let gang = item.work.as_ref().and_then(|work| work.gang.as_ref()).map(|gang| (&item.namespace, gang));
            let mut item = item.clone();
            let memory = self.memories.entry(id.clone()).or_default();
            if let Some(work) = item.work.clone() {
                let is_current = |(_, about, at): &(_, (String, u64), Instant)| {
                    *about == (work.stored.uid.clone(), work.generation) && now < *at + REFUSAL
                };
                memory.refusals.retain(|_, refusal| is_current(refusal));
                item.refusals =
                    memory.refusals.iter().map(|(cluster, (words, ..))| (cluster.clone(), words.clone())).collect();
                item.is_lost =
                    work.placement.as_ref().is_some_and(|placement| memory.lost.as_ref() == Some(&placement.copy));
                item.gang_is_in = gang.and_then(|gang| gangs.get(&gang).cloned());
                for (cluster, link) in
                    links.iter().filter(|(name, _)| work.placement.as_ref().is_some_and(|it| it.has(name)))
                {
                    let uses = item.uses();
                    let stale = link.syncer.stale_data(&item.namespace, &uses);
                    item.lacks.extend(stale.map(|(kind, name)| (cluster.clone(), format!("{} {name}", kind.name))));
                }
            }
            memory.bound_for = None;
            let action = decide(&item, &chooser);
            if let (Action::Send { cluster, .. } | Action::Admit { cluster }, Some(work)) = (&action, &item.work) {
                chooser.count(&item.namespace, work, cluster, work.pods, None);
                gangs.extend(gang.map(|gang| (gang, cluster.clone())));
                memory.bound_for = Some((cluster.clone(), work.stored.version));
            }
            if let Action::Rest(next) = action {
                self.queue.skip(id, versions, next, now);
                continue;
            }
            let mut step = Step { hub: self.fleet.hub.clone(), links: links.clone(), item, learnt: Learnt::default() };
            self.queue.start(id, versions, async move {
                let next = match step.take(action).await {
                    // Another step on what the watches showed before these writes would only repeat them.
                    Ok(Next::Soon) if step.learnt.written != [0; 2] => Ok(Next::After(Duration::from_secs(2))),
                    next => next,
                };
                Outcome { next, written: step.learnt.written, value: step }
            });
        }
        let latest = now + Heartbeat::INTERVAL;
        self.queue.wake().map_or(latest, |at| at.min(latest))
    }

    fn record(&mut self, Finished { key: id, outcome, .. }: Finished<Id, Step>) {
        let Step { item, learnt, .. } = outcome.value;
        if let Err(error) = &outcome.next
            && !matches!(refusal_code(error), Some(404 | 409))
        {
            let Item { kind, namespace, name, .. } = &item;
            tracing::warn!(kind = kind.name, namespace, name, error = explain(error), "cannot dispatch");
        }
        let Some(memory) = self.memories.get_mut(&id) else { return };
        if let Some(((cluster, words), work)) = learnt.refusal.zip(item.work) {
            memory.refusals.insert(cluster, (words, (work.stored.uid.clone(), work.generation), Instant::now()));
        }
        memory.lost = learnt.lost.or(memory.lost.take());
    }
}

/// The original's, that of a Job's copy, and one for all the rest.
fn versions(item: &Item, epoch: u64) -> Versions {
    let mut rest = DefaultHasher::new();
    (epoch, &item.signs, &item.in_doubt, item.companions.as_ref().map(|it| it.version)).hash(&mut rest);
    item.stand_ins.iter().for_each(|pod| pod.stored.version.hash(&mut rest));
    item.companion_copies.values().flat_map(|all| all.values()).for_each(|copy| copy.stored.version.hash(&mut rest));
    item.copies.iter().for_each(|(cluster, copy)| (cluster, copy.stored.version).hash(&mut rest));
    let cluster = item.work.as_ref().and_then(|work| work.placement.as_ref()?.clusters.first());
    let copy = cluster.and_then(|cluster| item.copies.get(cluster)).map_or(0, |copy| copy.stored.version);
    [item.work.as_ref().map_or(0, |work| work.stored.version), copy, rest.finish()]
}
