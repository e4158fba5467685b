//! Keeps each tenant's objects as `sublet-tenancy` renders them: applies what is missing or has
//! drifted, prunes what is no longer asked for, and writes nothing otherwise. Never writes a spec,
//! and never deletes a namespace or a volume. Only the leader runs this.
//!
//! ```text
//! watches --observe--> Snapshot --desired--> Desired --changes--> Changes --round--> API server
//!                                                                         `-preview-> `sublet plan`
//! ```

mod attempts;
mod breaches;
mod caretaker;
mod changes;
mod desired;
mod handover;
mod live;
mod namespaces;
mod observe;
mod pools;
mod preview;
mod recount;
mod round;
mod settings;
mod snapshot;
mod status;
mod volumes;
mod warnings;
mod write;

use std::time::Duration;

pub use breaches::Breach;
use kube::Client;
pub use preview::{Difference, Preview, Proposal, preview};
use sublet_runtime::Heartbeat;
use tokio::time::{sleep, timeout};

/// Lets a burst of events become one round.
const SETTLE: Duration = Duration::from_millis(20);

/// Never returns.
pub async fn run(client: Client, heartbeat: Heartbeat) {
    let watches = heartbeat.watches();
    let _recount = recount::start(&client, heartbeat.watches());
    let _handover = handover::start(&client, heartbeat.watches());
    let mut observer = observe::Caches::open(&client, &watches, live::Detail::Fingerprint);
    let mut rounds = round::Rounds::new(&client);
    loop {
        observer.catch_up().await;
        heartbeat.beat();
        let next = if watches.are_fresh() { rounds.run(&observer).await } else { None };
        let pause = next.unwrap_or(Heartbeat::INTERVAL);
        if !pause.is_zero() {
            timeout(pause, watches.changed()).await.ok();
            sleep(SETTLE).await;
        }
    }
}
