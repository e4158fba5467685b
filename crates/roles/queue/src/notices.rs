//! Writes on each pod that really waits why it does, at a limited rate and off the path of releases.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use kube::api::Patch;
use kube::{Api, Client};
use serde_json::json;
use sublet_api::names::QUEUED;
use sublet_api::{Notice, WaitReason};
use sublet_client::clear_notice;
use sublet_planner::Plan;
use sublet_runtime::{Cache, explain, refusal_code};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::caches::{CachedPod, QueueSnapshot, fingerprint};
use crate::wait_events::WaitEvents;
use crate::{in_time, now};

/// With `PAUSE`, at most 100 writes a second.
const CONCURRENCY: usize = 10;
const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// A pod whose notice is wrong, and why it waits if it still does.
type Correction = (Arc<CachedPod>, Option<Arc<WaitReason>>);

pub(crate) struct Notices {
    latest: watch::Sender<VecDeque<Correction>>,
    _task: AbortOnDropHandle<()>,
}

impl Notices {
    pub(crate) fn start(client: &Client, pods: &Arc<Cache<Arc<CachedPod>>>) -> Self {
        let (latest, lists) = watch::channel(VecDeque::new());
        let (client, pods) = (client.clone(), pods.clone());
        let task = tokio::spawn(async move {
            let events = WaitEvents::default();
            tokio::join!(write(&client, &pods, &events, lists), events.tell(&client, &pods));
        });
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    /// Pods that say nothing yet go first, and tenants take turns.
    pub(crate) fn post(&self, plan: &Plan, snapshot: &QueueSnapshot) {
        let mut wrong = Vec::new();
        for line in plan.waiting.values() {
            let waiting = line.iter().filter(|(_, wait)| **wait != WaitReason::Starting);
            let found = waiting.filter_map(|(pod, wait)| Some((snapshot.find(pod)?, wait)));
            let outdated =
                found.filter(|(pod, wait)| pod.notice.is_none_or(|shown| shown != fingerprint(&notice(wait))));
            wrong.extend(outdated.enumerate().map(|(turn, (pod, wait))| (turn, pod, Some(wait))));
        }
        let gone = &Arc::new(WaitReason::NoTenant);
        let no_tenant = fingerprint(&notice(gone));
        let orphans =
            snapshot.pods.iter().filter(|it| it.pod.waits() && !snapshot.tenant_of.contains_key(&it.pod.namespace));
        let untold = orphans.filter(|orphan| orphan.notice != Some(no_tenant));
        wrong.extend(untold.enumerate().map(|(turn, pod)| (turn, pod, Some(gone))));
        let started = snapshot.pods.iter().filter(|cached| cached.notice.is_some() && !cached.pod.waits());
        wrong.extend(started.enumerate().map(|(turn, pod)| (turn, pod, None)));
        wrong.sort_by_key(|(turn, pod, wait)| (pod.notice.is_some() && wait.is_some(), *turn));
        self.latest.send_replace(wrong.into_iter().map(|(_, pod, wait)| (pod.clone(), wait.cloned())).collect());
    }
}

fn notice(wait: &WaitReason) -> String {
    Notice { code: wait.code(), message: &sublet_api::clip(&wait.to_string()), help: wait.help() }.to_string()
}

async fn write(
    client: &Client,
    pods: &Cache<Arc<CachedPod>>,
    events: &WaitEvents,
    mut lists: watch::Receiver<VecDeque<Correction>>,
) {
    while lists.changed().await.is_ok() {
        let mut left = lists.borrow_and_update().clone();
        while !left.is_empty() && lists.has_changed().is_ok_and(|changed| !changed) {
            let (next, mut pause) = (left.drain(..left.len().min(CONCURRENCY)).collect::<Vec<_>>(), PAUSE);
            let outcomes = join_all(next.iter().map(|correction| correct(client, pods, events, correction))).await;
            for (correction, outcome) in next.into_iter().zip(outcomes) {
                match outcome {
                    Ok(true) => continue,
                    Err(error) if !matches!(refusal_code(&error), Some(404 | 409)) => {
                        tracing::warn!(
                            pod = correction.0.pod.name,
                            error = explain(&error),
                            "cannot say why a pod waits"
                        );
                        pause = PAUSE_AFTER_FAILURE;
                    }
                    _ => {}
                }
                left.push_back(correction);
            }
            sleep(pause).await;
        }
    }
}

/// Says whether that is settled.
async fn correct(
    client: &Client,
    pods: &Cache<Arc<CachedPod>>,
    events: &WaitEvents,
    (listed, wait): &Correction,
) -> kube::Result<bool> {
    let (namespace, name) = (&listed.pod.namespace, &listed.pod.name);
    let text = wait.as_deref().map(notice);
    let current = pods.read().get(&(namespace.clone(), name.clone())).cloned().filter(|cached| {
        cached.pod.uid == listed.pod.uid
            && cached.pod.waits() == wait.is_some()
            && cached.notice != text.as_deref().map(fingerprint)
    });
    let (Some(cached), api) = (current, Api::<core::Pod>::namespaced(client.clone(), namespace)) else {
        return Ok(true);
    };
    let Some(text) = text else { return in_time(clear_notice(&api, name, &cached.version)).await.map(|()| true) };
    // Most pods start within a second, and are not worth a write.
    if now() < cached.pod.created.after(1) {
        return Ok(false);
    }
    // kubectl shows our word only if both reasons are ours.
    let scheduled = json!({"type": "PodScheduled", "status": "False", "reason": QUEUED, "message": text});
    let status = json!({"reason": QUEUED, "message": text, "conditions": [scheduled]});
    let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": cached.version}, "status": status}));
    in_time(sublet_runtime::patch(&api, name, Some("status"), &patch)).await?;
    events.note(&cached.pod, text);
    Ok(true)
}
