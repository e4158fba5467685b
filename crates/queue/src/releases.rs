//! Releases that are decided but not yet seen through the watch.
//!
//! Each patch carries the version of the pod that it was planned for. So the pod's next version
//! either is our patch or makes our patch impossible. Until the watch shows that version the pod is
//! counted as released, and the same patch can be sent again safely.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use sublet_planner::{Pod, Release, State};
use sublet_runtime::{Key, explain, refusal_code};
use tokio::time::{Instant, timeout};

use crate::view::SeenPod;

const AT_ONCE: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(1);
const RETRY_REFUSED: Duration = Duration::from_secs(10);

struct InFlight {
    version: String,
    /// The pod as it will be.
    released: Arc<Pod>,
    patch: Value,
    progress: Progress,
}

#[derive(Clone, Copy)]
enum Progress {
    /// Never sent, or sent with no sure answer.
    SendAt(Instant),
    Answered,
    /// Something else forbids the patch. The pod holds no room, and is planned anew afterwards.
    RefusedUntil(Instant),
}

pub(crate) struct Releases {
    client: Client,
    in_flight: BTreeMap<Key, InFlight>,
}

impl Releases {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), in_flight: BTreeMap::new() }
    }

    pub(crate) fn forget_settled(&mut self, pods: &BTreeMap<Key, SeenPod>) {
        self.in_flight.retain(|key, release| {
            pods.get(key).is_some_and(|seen| seen.version.as_ref() == Some(&release.version))
                && !matches!(release.progress, Progress::RefusedUntil(at) if at <= Instant::now())
        });
    }

    /// The pod as the planner has to see it, if at all.
    pub(crate) fn as_planned(&self, key: &Key, seen: &SeenPod) -> Option<Arc<Pod>> {
        match self.in_flight.get(key) {
            None => Some(seen.pod.clone()),
            Some(InFlight { progress: Progress::RefusedUntil(_), .. }) => None,
            Some(release) => Some(release.released.clone()),
        }
    }

    pub(crate) fn record(&mut self, releases: &[Release], pods: &BTreeMap<Key, SeenPod>) {
        for Release { pod, pin } in releases {
            let key = (pod.namespace.clone(), pod.name.clone());
            let version = pods.get(&key).and_then(|seen| seen.version.clone());
            let (Some(version), State::Waiting(constraints)) = (version, &pod.state) else { continue };
            let mut spec = pin.as_ref().map_or(json!({}), |pin| pin.spec_patch(constraints));
            // In this version ours is the only gate.
            spec["schedulingGates"] = Value::Null;
            let release = InFlight {
                patch: json!({"metadata": {"resourceVersion": version}, "spec": spec}),
                released: Arc::new(Pod { state: State::Released(pin.clone()), ..Pod::clone(pod) }),
                progress: Progress::SendAt(Instant::now()),
                version,
            };
            self.in_flight.insert(key, release);
        }
    }

    pub(crate) async fn send(&mut self) {
        let (client, now) = (&self.client, Instant::now());
        let due = self.in_flight.iter_mut().filter(|(_, r)| matches!(r.progress, Progress::SendAt(at) if at <= now));
        let sends: Vec<_> = due.map(|(key, release)| send(client, key, release)).collect();
        stream::iter(sends).for_each_concurrent(AT_ONCE, |send| send).await;
    }

    pub(crate) fn next_retry(&self) -> Option<Instant> {
        let due = |release: &InFlight| match release.progress {
            Progress::SendAt(at) | Progress::RefusedUntil(at) => Some(at),
            Progress::Answered => None,
        };
        self.in_flight.values().filter_map(due).min()
    }
}

async fn send(client: &Client, (namespace, name): &Key, release: &mut InFlight) {
    let api = Api::<core::Pod>::namespaced(client.clone(), namespace);
    let sent = timeout(TIMEOUT, api.patch_metadata(name, &PatchParams::default(), &Patch::Merge(&release.patch))).await;
    release.progress = match sent {
        Ok(Ok(_)) => {
            tracing::info!(namespace, name, to = ?release.released.state, "released");
            Progress::Answered
        }
        Ok(Err(error)) if matches!(refusal_code(&error), Some(404 | 409)) => Progress::Answered,
        Ok(Err(error)) => {
            tracing::warn!(namespace, name, error = explain(&error), "cannot release a pod");
            match refusal_code(&error) {
                Some(400 | 403 | 422) => Progress::RefusedUntil(Instant::now() + RETRY_REFUSED),
                _ => Progress::SendAt(Instant::now() + RETRY),
            }
        }
        Err(_) => Progress::SendAt(Instant::now()),
    };
}
