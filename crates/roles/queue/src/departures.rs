//! Tells the planner which pods have failed or were deleted since its last plan. The cache only drops those.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use sublet_cluster::{Departure, Pod, PodReader, Snapshot, deletions};

use crate::meter::end_of_containers;

/// A new leader takes a pod that failed within this time for one that the last leader has not seen fail.
const UNSEEN: SignedDuration = SignedDuration::from_secs(120);

#[derive(Default)]
pub(crate) struct Departures {
    /// These pods have ended by themselves. The key is the UID.
    ended: Mutex<HashMap<String, Ended>>,
    /// The stored ledger rests on this snapshot.
    last: Mutex<Option<Arc<Snapshot>>>,
    has_listed: AtomicBool,
}

struct Ended {
    pod: Arc<Pod>,
    has_failed: bool,
}

impl Departures {
    /// This is for a raw pod that the cache is about to drop. `before` is what the cache has had of it.
    pub(crate) fn note(&self, pod: &Value, before: Option<&Arc<Pod>>, reader: &mut PodReader) {
        let before = before.filter(|before| pod["metadata"]["uid"] == before.uid && before.is_queued());
        let is_unseen = || {
            !self.has_listed.load(Ordering::Relaxed)
                && end_of_containers(&pod["status"]).is_some_and(|end| Timestamp::now().duration_since(end) < UNSEEN)
        };
        let ended = match pod["status"]["phase"].as_str() {
            _ if !pod["metadata"]["deletionTimestamp"].is_null() => None,
            Some("Succeeded") => before.map(|pod| Ended { pod: pod.clone(), has_failed: false }),
            Some("Failed") if before.is_some() || is_unseen() => {
                reader.read_failed(pod).map(|pod| Ended { pod: Arc::new(pod), has_failed: true })
            }
            _ => None,
        };
        if let Some(ended) = ended {
            lock(&self.ended).insert(ended.pod.uid.clone(), ended);
        }
    }

    /// `pods` has to be read before this is called, since the cache drops a pod only after it was noted here.
    pub(crate) fn up_to(&self, pods: &[Arc<Pod>]) -> Vec<Departure> {
        self.has_listed.store(true, Ordering::Relaxed);
        let last = lock(&self.last).clone();
        let deleted = last.as_ref().map(|last| deletions(&last.pods, pods)).unwrap_or_default();
        let ended = lock(&self.ended);
        let mut found = Vec::new();
        for pod in deleted.into_iter().filter(|pod| !ended.contains_key(&pod.uid)) {
            found.push(Departure { pod: pod.clone(), has_failed: false });
        }
        for Ended { pod, .. } in ended.values().filter(|it| it.has_failed && !has(pods, &it.pod)) {
            found.push(Departure { pod: pod.clone(), has_failed: true });
        }
        // The latest attempt is the one whose place counts.
        found.sort_by_key(|it| std::cmp::Reverse(it.pod.released));
        found
    }

    /// The plan for this snapshot is stored, so its departures are not told again.
    pub(crate) fn confirm(&self, snapshot: &Arc<Snapshot>) {
        let mut ended = lock(&self.ended);
        for departure in &snapshot.departures {
            ended.remove(&departure.pod.uid);
        }
        ended.retain(|_, it| it.has_failed || has(&snapshot.pods, &it.pod));
        drop(ended);
        *lock(&self.last) = Some(snapshot.clone());
    }
}

fn has(pods: &[Arc<Pod>], pod: &Pod) -> bool {
    let position = pods.binary_search_by(|other| (&other.namespace, &other.name).cmp(&(&pod.namespace, &pod.name)));
    position.is_ok_and(|position| pods[position].uid == pod.uid)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
