//! Records usage, off the path of releases. One loop follows the queue's snapshots, and another stores
//! what has changed.

mod shelf;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use sublet_runtime::Pulse;
use sublet_usage::{Meter, Rates};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use self::shelf::Shelf;
use crate::metrics::show_holdings;
use crate::view::{Latest, Seen};

/// Between two looks: at least the first, and in a large cluster more.
const LOOK_PAUSE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
/// Between two rounds of writes. With the next two, a report is at most a minute late.
const STORE_PAUSE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];
const PAUSE_FOR_EACH: Duration = Duration::from_millis(500);
const VOUCH_PAUSE: Duration = Duration::from_secs(15);

/// Returns only when another leader has taken the records.
pub(crate) async fn run(client: Client, latest: Latest) {
    let (mut shelf, meter) = loop {
        match Shelf::take_over(&client).await {
            Ok(taken) => break taken,
            Err(error) => tracing::error!("usage is not being recorded: {error:#}"),
        }
        sleep(STORE_PAUSE[0]).await;
    };
    let meter = Mutex::new(meter);
    tokio::select! {
        () = follow(&meter, latest) => {}
        () = store(&meter, &mut shelf) => tracing::error!("another leader has taken the usage records"),
    }
}

async fn follow(meter: &Mutex<Meter>, mut latest: Latest) {
    let mut heard = Instant::now();
    latest.mark_changed();
    while let Ok(is_new) = latest.has_changed() {
        let (started, now, seen) = (Instant::now(), Timestamp::now(), latest.borrow_and_update().clone());
        heard = if is_new { started } else { heard };
        // A queue that makes no plans may not see the cluster either.
        if let Some(seen) = seen.filter(|_| heard.elapsed() < Pulse::INTERVAL * 3 / 2) {
            let rates = is_new.then(|| block_in_place(|| measure(&seen)));
            lock(meter).look(now, rates);
        }
        sleep((started.elapsed() * 20).clamp(LOOK_PAUSE[0], LOOK_PAUSE[1])).await;
    }
}

fn measure(seen: &Seen) -> Rates {
    let snapshot = seen.snapshot(crate::now(), Default::default(), 0);
    let holdings = sublet_planner::holdings(&snapshot);
    show_holdings(&holdings);
    sublet_usage::rates(&holdings, &seen.settings.usage)
}

async fn store(meter: &Mutex<Meter>, shelf: &mut Shelf) {
    let (mut next_vouch, mut pause) = (Instant::now(), LOOK_PAUSE[0] * 2);
    loop {
        sleep(pause).await;
        let (changes, time) = lock(meter).take_changes();
        pause = PAUSE_FOR_EACH.mul_f64(changes.len() as f64).clamp(STORE_PAUSE[0], STORE_PAUSE[1]);
        let is_due = !changes.is_empty() || next_vouch <= Instant::now() && lock(meter).is_running();
        let failed = shelf.store(changes).await;
        if is_due && failed.is_empty() {
            shelf.vouch(time).await;
            next_vouch = Instant::now() + VOUCH_PAUSE;
        } else if is_due && next_vouch <= Instant::now() {
            lock(meter).renew_all();
            next_vouch = Instant::now() + VOUCH_PAUSE;
        }
        failed.into_iter().for_each(|change| lock(meter).put_back(change));
        if shelf.is_lost() {
            return;
        }
        shelf.prune(time).await;
    }
}

fn lock(meter: &Mutex<Meter>) -> MutexGuard<'_, Meter> {
    meter.lock().unwrap_or_else(PoisonError::into_inner)
}
