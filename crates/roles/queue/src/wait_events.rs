//! An Event for each new reason why a pod waits. Some front ends, such as JupyterHub, show a pod's Events and no more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::Client;
use sublet_api::WorkloadClass;
use sublet_api::names::QUEUED;
use sublet_cluster::Pod;
use sublet_runtime::{Backoff, Cache, WarningEvent, explain};
use tokio::time::{Instant, sleep};

use crate::caches::CachedPod;
use crate::events::subject;
use crate::{in_time, now};

/// There are at most 20 Events a second in all.
const PAUSE: Duration = Duration::from_millis(250);
const AT_A_TIME: usize = 5;
/// A pod whose reason keeps changing is told less and less often.
const FOR_ONE_POD: Backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(300) };

/// The key is a pod's UID.
#[derive(Default)]
pub(crate) struct WaitEvents(Mutex<HashMap<String, Entry>>);

struct Entry {
    pod: Arc<Pod>,
    /// Only the latest reason is told.
    notice: String,
    is_told: bool,
    told: u32,
    next: Instant,
}

impl WaitEvents {
    pub(crate) fn note(&self, pod: &Arc<Pod>, notice: String) {
        let new = || Entry { pod: pod.clone(), notice: String::new(), is_told: false, told: 0, next: Instant::now() };
        let mut entries = self.lock();
        let entry = entries.entry(pod.uid.clone()).or_insert_with(new);
        if entry.notice != notice {
            (entry.notice, entry.is_told) = (notice, false);
        }
    }

    pub(crate) async fn tell(&self, client: &Client, pods: &Cache<Arc<CachedPod>>) {
        for round in 0_u64.. {
            sleep(PAUSE).await;
            let waits = |pod: &Pod| {
                let key = (pod.namespace.clone(), pod.name.clone());
                pods.read().get(&key).is_some_and(|cached| cached.pod.uid == pod.uid && cached.pod.waits())
            };
            if round % 40 == 0 {
                self.lock().retain(|_, entry| waits(&entry.pod));
            }
            for (pod, message) in self.take_due(waits) {
                let name = format!("{}.{QUEUED}.{}", pod.uid, now().0);
                let event = WarningEvent { name, subject: subject(&pod, None), reason: QUEUED.into(), message };
                if let Err(error) = in_time(event.make(client.clone())).await {
                    tracing::warn!(pod = pod.name, error = explain(&error), "cannot write the Event of a wait");
                }
            }
        }
    }

    /// Pods that a person is waiting for go before those of a large sweep.
    fn take_due(&self, waits: impl Fn(&Pod) -> bool) -> Vec<(Arc<Pod>, String)> {
        let (mut entries, now) = (self.lock(), Instant::now());
        let mut due: Vec<_> = entries.values_mut().filter(|entry| !entry.is_told && entry.next <= now).collect();
        let is_attended = |pod: &Pod| pod.owner.is_none() || pod.demand.class == Some(WorkloadClass::Interactive);
        let order = |entry: &&mut Entry| (!is_attended(&entry.pod), entry.told, entry.next);
        if due.len() > AT_A_TIME {
            due.select_nth_unstable_by_key(AT_A_TIME, order);
        }
        let mut taken = Vec::new();
        for entry in due.into_iter().take(AT_A_TIME) {
            entry.next = now + FOR_ONE_POD.pause(entry.told);
            entry.told += 1;
            entry.is_told = true;
            if waits(&entry.pod) {
                taken.push((entry.pod.clone(), entry.notice.clone()));
            }
        }
        taken
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
