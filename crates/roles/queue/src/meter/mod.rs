//! Records usage, off the path of releases. One loop follows the watch of pods, and another stores what has changed.

mod record_store;
mod tenures;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use sublet_api::UsageSettings;
use sublet_cluster::Snapshot;
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::holdings;
use sublet_runtime::{Cache, Heartbeat, Journal, explain};
use sublet_usage::{Meter, Timelines, timelines};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use self::record_store::RecordStore;
use self::tenures::Tenures;
pub(crate) use self::tenures::end_of_containers;
use crate::caches::{CachedPod, Latest, QueueSnapshot};
use crate::metrics::show_holdings;

/// Between two looks: at least the first, and in a large cluster more.
const LOOK_PAUSE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
/// A process that oversleeps by this much was paused, and has seen changes late.
const LONGEST_BLINK: Duration = Duration::from_secs(2);
/// For each record of a round of writes. It is short, since a crash loses the starts that are not stored yet.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(5);
const WATERMARK_PAUSE: Duration = Duration::from_secs(15);
/// Pods that ended this long before a recovery's start still tell that they were not deleted.
const LOOK_BACK: SignedDuration = SignedDuration::from_secs(10);

type Pods = Arc<Cache<Arc<CachedPod>>>;

/// Returns only when another leader has taken the records. `had_a_ledger` is false after an uninstall.
pub(crate) async fn run(client: Client, pods: Pods, latest: Latest, had_a_ledger: bool) {
    let (mut record_store, meter) = loop {
        match RecordStore::take_over(&client).await {
            Ok(taken) => break taken,
            Err(error) => tracing::error!("usage is not being recorded: {error:#}"),
        }
        sleep(RETRY).await;
    };
    let meter = Mutex::new(meter);
    // Before the first record, there is no time that could have been missed.
    let was_gated = had_a_ledger || record_store.watermark().is_none();
    let follower =
        Follower { client, pods, meter: &meter, recoveries: None, was_gated, settings: record_store.settings() };
    tokio::select! {
        () = follower.run(latest.clone()) => {}
        () = store(&meter, &mut record_store, latest) => tracing::error!("another leader has taken the usage records"),
    }
}

struct Follower<'a> {
    client: Client,
    pods: Pods,
    meter: &'a Mutex<Meter>,
    /// The watch's count at the last look. `None` while changes may have been missed since then.
    recoveries: Option<u64>,
    /// Whether Sublet's gate has held tenants' pods back since that look.
    was_gated: bool,
    /// Those of that look. Prices that were set since then must not reach back.
    settings: Option<UsageSettings>,
}

impl Follower<'_> {
    async fn run(mut self, mut latest: Latest) {
        let mut heard = Instant::now();
        while let Ok(is_new) = latest.has_changed() {
            let (started, snapshot) = (Instant::now(), latest.borrow_and_update().clone());
            if is_new {
                heard = started;
            }
            // A queue that makes no plans may not see the cluster either.
            match (snapshot.filter(|_| heard.elapsed() < Heartbeat::INTERVAL * 3 / 2), self.pods.journal()) {
                (Some(snapshot), Some(journal)) => self.look(&snapshot, is_new, journal).await,
                _ => self.recoveries = None,
            }
            let (pause, asleep) = ((started.elapsed() * 20).clamp(LOOK_PAUSE[0], LOOK_PAUSE[1]), Instant::now());
            sleep(pause).await;
            if asleep.elapsed() > pause + LONGEST_BLINK {
                self.recoveries = None;
                // The watch has a backlog to read.
                sleep(LONGEST_BLINK).await;
            }
        }
    }

    async fn look(&mut self, snapshot: &QueueSnapshot, is_new: bool, journal: Journal<Arc<CachedPod>>) {
        let (now, confirmed, recoveries) = (journal.at, journal.confirmed, Some(journal.recoveries));
        if self.recoveries != recoveries {
            let since = lock(self.meter).settled().saturating_sub(LOOK_BACK).unwrap_or_default();
            self.recoveries = None;
            match Tenures::stated(&self.client, journal.current, since).await {
                Ok(tenures) => {
                    let is_complete = |tenant: &str| self.was_gated && snapshot.is_gated(tenant);
                    let earlier = self.settings.as_ref().unwrap_or(&snapshot.cluster.settings.usage);
                    measure(snapshot, earlier, &tenures, |all| lock(self.meter).recover(now, all, is_complete));
                    measure(snapshot, &snapshot.cluster.settings.usage, &tenures, |all| {
                        lock(self.meter).look(now, Some(all))
                    });
                    (self.recoveries, self.was_gated) = (recoveries, true);
                }
                Err(error) => tracing::warn!(error = explain(&error), "cannot list the pods that have ended"),
            }
        } else if is_new || !journal.changes.is_empty() || self.has_passed_a_date(snapshot, now) {
            measure(snapshot, &snapshot.cluster.settings.usage, &Tenures::watched(journal), |all| {
                lock(self.meter).look(now, Some(all))
            });
        } else {
            lock(self.meter).look(now, None);
        }
        let mut meter = lock(self.meter);
        if self.recoveries.is_some() {
            meter.settle(confirmed);
            self.settings = Some(snapshot.cluster.settings.usage.clone());
        }
        for (tenant, spec) in &snapshot.cluster.tenants {
            meter.note_parent(tenant, spec.parent.as_deref());
        }
    }

    /// Whether a reservation has started or ended since the last look, which no watch shows.
    fn has_passed_a_date(&self, snapshot: &QueueSnapshot, now: Timestamp) -> bool {
        let dates = snapshot.cluster.calendar.reservations.iter().flat_map(|it| [it.period.start, it.period.end]);
        let since = lock(self.meter).looked()..=now;
        dates.map(Timestamp::from).any(|date| since.contains(&date))
    }
}

fn measure(snapshot: &QueueSnapshot, settings: &UsageSettings, tenures: &Tenures, record: impl FnOnce(&Timelines)) {
    block_in_place(|| {
        // The pods that have ended since the last look held GPUs for a part of the time too.
        let with_ended = Snapshot { pods: tenures.pods(), ..Snapshot::clone(&snapshot.cluster) };
        let state = ClusterState::new(&Arc::new(with_ended), crate::now());
        let mut holdings = holdings(&state);
        record(&timelines(&holdings, settings, |pod| tenures.of(pod)));
        holdings.pods.retain(|holding| tenures.of(holding.pod).end == Timestamp::MAX);
        show_holdings(&holdings);
    });
}

async fn store(meter: &Mutex<Meter>, record_store: &mut RecordStore, latest: Latest) {
    let mut next_watermark = Instant::now();
    loop {
        // The first change after a quiet time is stored at once, so that a crash finds it there.
        sleep(LOOK_PAUSE[0]).await;
        let (changes, time) = lock(meter).take_changes();
        let settings = latest.borrow().as_ref().map(|snapshot| snapshot.cluster.settings.usage.clone());
        let has_new_settings = settings.is_some_and(|settings| record_store.set_settings(settings));
        let has_moved_on =
            next_watermark <= Instant::now() && record_store.watermark() < Some(time) && lock(meter).is_running();
        let (count, is_due) = (changes.len(), !changes.is_empty() || has_new_settings || has_moved_on);
        let failed = record_store.store(changes).await;
        if is_due && failed.is_empty() {
            record_store.advance_watermark(time).await;
            next_watermark = Instant::now() + WATERMARK_PAUSE;
        } else if is_due && next_watermark <= Instant::now() {
            lock(meter).renew_all();
            next_watermark = Instant::now() + WATERMARK_PAUSE;
        }
        let pause = if failed.is_empty() { PAUSE_FOR_EACH.mul_f64(count as f64).min(LONGEST_PAUSE) } else { RETRY };
        for change in failed {
            lock(meter).put_back(change);
        }
        if record_store.is_lost() {
            return;
        }
        record_store.prune(Timestamp::now()).await;
        sleep(pause).await;
    }
}

fn lock(meter: &Mutex<Meter>) -> MutexGuard<'_, Meter> {
    meter.lock().unwrap_or_else(PoisonError::into_inner)
}
