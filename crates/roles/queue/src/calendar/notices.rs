//! Tells pods and their owners ahead of time that a maintenance window will evict them, at a limited rate.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use sublet_cluster::{Pod, Time};
use sublet_planner::MaintenanceNotice;
use sublet_runtime::{WarningEvent, explain, is_refusal};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::caches::{QueueSnapshot, fingerprint};
use crate::events::subject;
use crate::{in_time, now};

const REASON: &str = "MaintenanceAhead";
/// The first Event may have expired by then.
const REMINDER_SECONDS: u32 = 1800;
const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After so many, it goes on by the newest plan.
const BATCH: usize = 500;

pub(crate) struct Notice {
    pod: Arc<Pod>,
    at: Time,
    message: String,
}

pub(crate) fn from_plan(notices: Vec<MaintenanceNotice>, snapshot: &QueueSnapshot) -> Arc<[Notice]> {
    let owned =
        |MaintenanceNotice { pod, at, message }| Some(Notice { pod: snapshot.find(pod)?.pod.clone(), at, message });
    notices.into_iter().filter_map(owned).collect()
}

pub(crate) async fn run(client: Client, mut lists: watch::Receiver<Arc<[Notice]>>) {
    let mut told = HashSet::new();
    while lists.changed().await.is_ok() {
        let (started, notices) = (Instant::now(), lists.borrow_and_update().clone());
        let untold = block_in_place(|| untold(&notices, &mut told, now()));
        let cost = started.elapsed();
        if untold.len() >= BATCH {
            lists.mark_changed();
        }
        for event in untold {
            let name = fingerprint(&event.name);
            match in_time(event.make(client.clone())).await {
                Err(error) if !is_refusal(&error) => {
                    tracing::warn!(error = explain(&error), "cannot give notice of maintenance");
                    lists.mark_changed();
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
                _ => _ = told.insert(name),
            }
            sleep(PAUSE).await;
        }
        sleep(cost * 20).await;
    }
}

/// The next batch, with the soonest eviction first. It drops from `told` what is no longer to be told.
fn untold(notices: &[Notice], told: &mut HashSet<u64>, now: Time) -> Vec<WarningEvent> {
    let (mut notices, mut current, mut untold) = (Vec::from_iter(notices), HashSet::new(), Vec::new());
    notices.sort_by_key(|notice| notice.at);
    for Notice { pod, at, message } in notices {
        let stage = if at.before(REMINDER_SECONDS) <= now { "soon" } else { "later" };
        let owners = pod.owner.iter().chain(pod.top_owner()).map(Some);
        for owner in [None].into_iter().chain(owners) {
            // A pod hears again if its window moves. An owner hears once of all its pods that go together.
            let name = match owner {
                None => format!("{}.{REASON}.{stage}.{:x}", pod.uid, fingerprint(message)),
                Some(owner) => format!("{:x}.{REASON}.{stage}.{}", fingerprint(&owner.uid), at.0),
            };
            if current.insert(fingerprint(&name)) && !told.contains(&fingerprint(&name)) && untold.len() < BATCH {
                let at = Timestamp::from(*at);
                let message = format!(
                    "{message} Pod {} will be evicted at about {at:.0}, unless it has ended. That costs no retry.",
                    pod.name
                );
                untold.push(WarningEvent { name, subject: subject(pod, owner), reason: REASON.into(), message });
            }
        }
    }
    told.retain(|name| current.contains(name));
    untold
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_cluster::PodReader;

    use super::*;

    #[test]
    fn each_pod_and_their_owner_hear_at_first_and_once_more_in_the_last_half_hour() {
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
        let notices = ["a", "b"].map(|name| {
            let metadata = json!({"name": name, "uid": name, "ownerReferences": [owner]});
            let pod = PodReader::default().read(&json!({"metadata": metadata, "spec": {"nodeName": "n"}}));
            Notice { pod: Arc::new(pod.unwrap()), at: Time(0).after(7200), message: String::new() }
        });
        let mut told = HashSet::new();
        let subjects = [0, 5399, 5400, 7000].map(|seconds| {
            let events = untold(&notices, &mut told, Time(0).after(seconds));
            told.extend(events.iter().map(|event| fingerprint(&event.name)));
            String::from_iter(events.into_iter().filter_map(|event| event.subject.name))
        });
        assert_eq!(subjects, ["ajb", "", "ajb", ""]);
    }
}
