//! Has the Job controller look again at a Job that stays short of pods.
//!
//! That controller makes no more pods for a Job until it has seen the last that it made. One that is evicted while it has
//! no watch, as after a restart of the API server, it never sees. It gives up after five minutes, but notices so only
//! when the Job next changes.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::api::Patch;
use kube::{Api, Client};
use serde_json::json;
use sublet_api::names::annotation;
use sublet_cluster::views::understaffed_jobs;
use sublet_runtime::{Key, explain, refusal_code};
use tokio::time::{Instant, sleep};

use crate::caches::Latest;
use crate::{in_time, now};

/// A little more than the Job controller's.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(305);
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
const BETWEEN_WRITES: Duration = Duration::from_millis(100);

pub(crate) async fn run(client: Client, mut latest: Latest) {
    // A new leader cannot know for how long a Job has been short.
    let (mut due, mut timeout) = (BTreeMap::<Key, Instant>::new(), Duration::ZERO);
    while let Ok(Some(snapshot)) = latest.wait_for(Option::is_some).await.map(|snapshot| snapshot.clone()) {
        let first = Instant::now() + std::mem::replace(&mut timeout, CONTROLLER_TIMEOUT);
        let jobs =
            understaffed_jobs(&snapshot.cluster).into_iter().map(|(namespace, name)| (namespace.into(), name.into()));
        due = jobs.map(|job: Key| (job.clone(), due.get(&job).copied().unwrap_or(first))).collect();
        drop(snapshot);
        for (job, at) in due.iter_mut().filter(|(_, at)| **at <= Instant::now()) {
            remind(&client, job).await;
            *at = Instant::now() + CONTROLLER_TIMEOUT;
            sleep(BETWEEN_WRITES).await;
        }
        sleep(BETWEEN_LOOKS).await;
    }
}

/// Through its status, which needs no right to its spec, and passes no webhook.
async fn remind(client: &Client, (namespace, name): &Key) {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation::REMINDED: now().to_string()}}}));
    let (api, job) = (Api::<Job>::namespaced(client.clone(), namespace), format!("{namespace}/{name}"));
    match in_time(sublet_runtime::patch(&api, name, Some("status"), &patch)).await {
        Ok(_) => tracing::info!(job, "reminded the Job controller"),
        Err(error) if refusal_code(&error) == Some(404) => {}
        Err(error) => tracing::warn!(job, error = explain(&error), "cannot remind the Job controller"),
    }
}
