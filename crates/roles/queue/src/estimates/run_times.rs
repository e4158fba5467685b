//! Notes how long finished work has run, and stores that so that it outlives the leader.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::names::{RUN_TIMES, SYSTEM_NAMESPACE};
use sublet_cluster::Snapshot;
use sublet_planner::RunTimes;
use sublet_runtime::{explain, refusal_code};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use crate::caches::Latest;
use crate::metrics::{Work, count_work};
use crate::{in_time, now};

const KEY: &str = "run-times.json";
const BETWEEN_WRITES: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);
/// A small cluster's every snapshot is looked at, so that short runs are not missed.
const PAUSE_FOR_EACH_POD: Duration = Duration::from_micros(20);

pub(crate) async fn run(client: Client, latest: Latest, run_times: watch::Sender<RunTimes>) {
    let api = Api::<ConfigMap>::namespaced(client, SYSTEM_NAMESPACE);
    let found = loop {
        match in_time(api.get_opt(RUN_TIMES)).await {
            Ok(found) => break found,
            Err(error) => tracing::warn!(error = explain(&error), "cannot read the run times"),
        }
        sleep(RETRY).await;
    };
    if let Some(text) = found.and_then(|map| map.data?.remove(KEY)) {
        match serde_json::from_str(&text) {
            Ok(stored) => _ = run_times.send_replace(stored),
            Err(error) => tracing::warn!(%error, "the stored run times cannot be read, and are learnt anew"),
        }
    }
    tokio::select! {
        () = store(&api, run_times.subscribe()) => {}
        () = observe(latest, &run_times) => {}
    }
}

async fn observe(mut latest: Latest, run_times: &watch::Sender<RunTimes>) {
    let mut before: Option<Arc<Snapshot>> = None;
    loop {
        // After a time without a snapshot, nothing says when a pod has ended.
        let (started, after) = (Instant::now(), latest.borrow_and_update().as_ref().map(|it| it.cluster.clone()));
        if let Some((before, after)) = before.as_ref().zip(after.as_ref()) {
            block_in_place(|| run_times.send_if_modified(|all| all.observe(before, after, now())));
        }
        let pods = after.as_ref().map_or(0, |snapshot| snapshot.pods.len());
        before = after;
        count_work(Work::Estimates, started.elapsed());
        sleep(PAUSE_FOR_EACH_POD.mul_f64(pods as f64)).await;
        if latest.changed().await.is_err() {
            return;
        }
    }
}

/// A replaced leader's late write would lose a minute's runs at most, so no write carries a version.
async fn store(api: &Api<ConfigMap>, mut run_times: watch::Receiver<RunTimes>) {
    while run_times.changed().await.is_ok() {
        let data = [(KEY.into(), json!(*run_times.borrow_and_update()).to_string())].into();
        let metadata = ObjectMeta { name: Some(RUN_TIMES.into()), ..ObjectMeta::default() };
        let (map, params) = (ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }, PostParams::default());
        let outcome = match in_time(api.replace(RUN_TIMES, &params, &map)).await {
            Err(error) if refusal_code(&error) == Some(404) => in_time(api.create(&params, &map)).await,
            outcome => outcome,
        };
        if let Err(error) = outcome {
            tracing::warn!(error = explain(&error), "cannot store the run times");
            run_times.mark_changed();
        }
        sleep(BETWEEN_WRITES).await;
    }
}
