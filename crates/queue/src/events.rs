//! Events about pods. Each has a name that follows from what it says, so that it is told only once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use sublet_planner::{Concern, Owner, Plan, Pod};
use sublet_runtime::{explain, refusal_code};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::in_time;
use crate::view::Seen;

const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Announcement {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) subject: Owner,
    pub(crate) reason: String,
    pub(crate) message: String,
}

pub(crate) fn itself(pod: &Pod) -> Owner {
    Owner { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), uid: pod.uid.clone() }
}

impl Announcement {
    pub(crate) async fn make(self, client: Client) -> kube::Result<()> {
        let (Self { name, namespace, subject, reason, message }, now) = (self, Some(Time(Timestamp::now())));
        let event = Event {
            metadata: ObjectMeta { name: Some(name.to_lowercase()), ..Default::default() },
            involved_object: ObjectReference {
                api_version: Some(subject.api_version),
                kind: Some(subject.kind),
                namespace: Some(namespace.clone()),
                name: Some(subject.name),
                uid: Some(subject.uid),
                ..Default::default()
            },
            type_: Some("Warning".into()),
            reason: Some(reason),
            message: Some(message),
            source: Some(EventSource { component: Some("sublet".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Default::default()
        };
        match in_time(Api::<Event>::namespaced(client, &namespace).create(&PostParams::default(), &event)).await {
            Err(error) if refusal_code(&error) != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Tells of what the agents have found, at a limited rate and off the path of releases.
pub(crate) struct Warnings {
    latest: watch::Sender<BTreeMap<String, Announcement>>,
    _task: AbortOnDropHandle<()>,
}

impl Warnings {
    pub(crate) fn start(client: &Client) -> Self {
        let (latest, lists) = watch::channel(BTreeMap::new());
        Self { latest, _task: AbortOnDropHandle::new(tokio::spawn(tell(client.clone(), lists))) }
    }

    pub(crate) fn post(&self, plan: &Plan, seen: &Seen) {
        let all = plan.warnings.iter().map(|(pod, warning)| {
            let (reason, mut message) = (warning.concern.code(), warning.message.clone());
            if warning.concern == Concern::GpuMemoryExceeded {
                let grace = seen.settings.queue.gpu_memory_grace();
                message += &format!(" After {grace} s it may be evicted. Use less, or ask for more gpu-memory.");
            }
            let (name, namespace) = (format!("{}.{reason}.{}", pod.uid, warning.since.0), pod.namespace.clone());
            (name.clone(), Announcement { name, namespace, subject: itself(pod), reason, message })
        });
        self.latest.send_replace(all.collect());
    }
}

async fn tell(client: Client, mut lists: watch::Receiver<BTreeMap<String, Announcement>>) {
    let mut told = BTreeSet::new();
    while lists.changed().await.is_ok() {
        let mut untold: Vec<_> = {
            let current = lists.borrow_and_update();
            told.retain(|name| current.contains_key(name));
            current.values().filter(|one| !told.contains(&one.name)).cloned().collect()
        };
        // An eviction may follow soon on any but these, and they can be many.
        untold.sort_by_key(|one| one.reason == Concern::GpuIdle.code());
        for announcement in untold {
            let name = announcement.name.clone();
            match announcement.make(client.clone()).await {
                Ok(()) => _ = told.insert(name),
                Err(error) => {
                    tracing::warn!(error = explain(&error), "cannot write the Event of a warning");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
