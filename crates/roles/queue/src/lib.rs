//! Runs the planner whenever something that it reads changes, and carries out its plans. Only the
//! leader runs this.
//!
//! Each round takes a snapshot, stores the plan's ledger, and only then writes to pods, each at its
//! version in that snapshot. So a leader that has been replaced either fails at the ledger, or writes
//! what its successor already counts on, or meets a pod that its successor has changed since.

mod autoscaling;
mod budgets;
mod caches;
mod calendar;
mod compute;
mod departures;
mod disruptions;
mod estimates;
mod events;
mod forecast;
mod last_capacity;
mod makers;
mod meter;
mod metrics;
mod notices;
mod offers;
mod orders;
mod relabels;
mod reminders;
mod staleness;
mod store;
mod usage;
mod wait_events;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use sublet_cluster::Time;
use sublet_runtime::Heartbeat;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::autoscaling::Wanted;
use crate::caches::Caches;
use crate::events::Warnings;
pub use crate::forecast::{CalendarChange, Forecast, forecast};
use crate::metrics::Work;
use crate::notices::Notices;
use crate::orders::Orders;
use crate::relabels::Relabels;
use crate::store::{Failure, Store};
use crate::usage::Reporter;

/// The most pods in flight. It bounds the ledger, and how long a newcomer waits behind a burst.
const BATCH: usize = 128;
/// So many evicted pods can wait to be taken out of their Jobs' counts.
const MAX_DISRUPTED: usize = 16_384;
/// What only informs people is worked out no more often than this.
const REPORT_PAUSE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(250);
/// Writes that fail for less time, as while an API server restarts, are no reason for an alarm.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// A new leader waits this long at most for its meter to say whether a budget was spent in its absence.
const METER_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Returns only when another leader has taken the ledger or the usage records. The client must not retry by itself.
pub async fn run(client: Client, heartbeat: Heartbeat) {
    // Before the pods are listed, so that the list is newer than all that the last leader knew.
    let mut store = Store::take_over(&client, &heartbeat).await;
    let (_staleness, watches) = (staleness::watch(&client).await, heartbeat.watches());
    let (disrupted, to_spare) = mpsc::channel(MAX_DISRUPTED);
    let mut caches = Caches::open(&client, &watches, disrupted).await;
    store.resume(now());
    let (mut orders, mut relabels, warnings) = (Orders::new(&client), Relabels::default(), Warnings::start(&client));
    let (reporter, notices) = (Reporter::start(&client, &caches.tenants), Notices::start(&client, &caches.pods));
    let (latest, mut watchers) = (watch::Sender::new(None), JoinSet::new());
    watchers.spawn(meter::run(client.clone(), caches.pods.clone(), latest.subscribe(), !store.is_new()));
    watchers.spawn(offers::run(client.clone(), latest.subscribe()));
    watchers.spawn(compute::watch(client.clone(), latest.subscribe()));
    watchers.spawn(disruptions::run(client.clone(), to_spare, latest.subscribe()));
    watchers.spawn(reminders::run(client.clone(), latest.subscribe()));
    watchers.spawn(last_capacity::run(client.clone(), latest.subscribe()));
    let wanted = watch::Sender::new(None);
    watchers.spawn(autoscaling::run(client.clone(), caches.autoscaling.observed.clone(), wanted.subscribe()));
    let (cordons, to_evict) = (watch::Sender::default(), watch::Sender::default());
    watchers.spawn(calendar::run(client.clone(), caches.tenants.clone(), latest.subscribe()));
    watchers.spawn(calendar::cordons::run(client.clone(), cordons.subscribe()));
    watchers.spawn(calendar::notices::run(client.clone(), to_evict.subscribe()));
    let (to_estimate, run_times) = (watch::Sender::new(None), watch::Sender::default());
    watchers.spawn(estimates::run(client.clone(), to_estimate.subscribe(), run_times.subscribe()));
    watchers.spawn(estimates::run_times::run(client.clone(), caches.finished.clone(), run_times));
    let (mut next_report, mut planned, led_since) = (Instant::now(), Duration::ZERO, Instant::now());
    loop {
        let placeholders = caches.autoscaling.observed.pods();
        caches.catch_up().await;
        heartbeat.beat();
        let started = Instant::now();
        let (is_fresh, snapshot) = (watches.are_fresh(), Arc::new(caches.snapshot(store.ledger())));
        if !snapshot.knows_the_hours {
            continue;
        }
        heartbeat.report("objects", snapshot.problems());
        heartbeat.report("orders", orders.problem(&snapshot));
        if !is_fresh || snapshot.cluster.settings.unknown().is_some() {
            latest.send_replace(None);
            to_estimate.send_replace(None);
            cordons.send_replace(Vec::new());
            timeout(Heartbeat::INTERVAL, watches.changed()).await.ok();
            sleep(RETRY).await;
            store.resume(now());
            continue;
        }
        if led_since.elapsed() < METER_TIMEOUT && caches.hours.are_in_doubt(&snapshot.cluster.tenants) {
            latest.send_replace(Some(snapshot));
            sleep(RETRY).await;
            continue;
        }
        let mut plan = block_in_place(|| sublet_planner::plan(&snapshot.cluster, store.ledger(), now(), BATCH));
        let cost = started.elapsed();
        planned += cost;
        metrics::count_work(Work::Planning, cost);
        // Under a stream of events, planning takes at most a third of a core.
        let rested = started + cost * 3;

        let (due, reports) = (orders.due(&plan.orders, &snapshot), started >= next_report);
        // Usage is recorded even while the ledger cannot be written.
        if reports {
            latest.send_replace(Some(snapshot.clone()));
        }
        let due_on_nodes = relabels.due(&plan.relabels);
        let will_act = !due.is_empty() || !due_on_nodes.is_empty();
        match store.commit(std::mem::take(&mut plan.ledger), will_act, reports).await {
            Ok(()) => {
                caches.departures.confirm(&snapshot.cluster);
                caches.makers.ask(store.ledger());
                relabels.carry_out(&client, due_on_nodes, &snapshot.cluster.settings.catalogue);
                cordons.send_replace(std::mem::take(&mut plan.cordons));
                let next = Some(Wanted {
                    requests: std::mem::take(&mut plan.node_requests),
                    nodes_to_clear: std::mem::take(&mut plan.nodes_to_clear),
                    shapes: snapshot.cluster.pools.autoscaling().clone(),
                    placeholders,
                });
                if *wanted.borrow() != next {
                    wanted.send_replace(next);
                }
                orders.carry_out(due).await;
            }
            Err(Failure::Deposed) => return tracing::error!("another leader has taken the ledger"),
            Err(Failure::Unreadable(_) | Failure::Api(_)) => {
                sleep(RETRY).await;
                continue;
            }
        }
        let mut wake = started + if plan.relabels.is_empty() { Heartbeat::INTERVAL } else { relabels::PAUSE };
        if reports {
            reporter.report(&plan, &snapshot.cluster);
            notices.post(&plan, &snapshot);
            warnings.post(&plan, &snapshot);
            to_evict
                .send_replace(calendar::notices::from_plan(std::mem::take(&mut plan.maintenance_notices), &snapshot));
            let input = estimates::Input::new(&plan, &snapshot.cluster, store.ledger(), planned);
            to_estimate.send_replace(Some(Arc::new(input)));
            metrics::show_plan(&plan, &snapshot);
            next_report = Instant::now() + REPORT_PAUSE;
        } else {
            wake = next_report;
        }
        if let Some(time) = plan.wake {
            wake = wake.min(Instant::now() + Duration::from_millis(time.since(now())).min(Heartbeat::INTERVAL));
        }
        tokio::select! {
            () = watches.changed() => {}
            () = orders.need_attention() => {}
            () = sleep_until(wake) => {}
            _ = watchers.join_next() => return,
        }
        if Instant::now() < rested {
            sleep_until(rested).await;
        }
    }
}

fn now() -> Time {
    Time(Timestamp::now().as_millisecond())
}

/// The client would wait for minutes on a connection that has died.
async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    sublet_runtime::within(REQUEST_TIMEOUT, request).await
}
