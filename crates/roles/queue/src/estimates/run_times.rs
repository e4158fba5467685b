//! Notes how long finished work has run, and stores that so that it outlives the leader.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use sublet_api::names::{RUN_TIMES, SYSTEM_NAMESPACE};
use sublet_cluster::{Pod, PodState, Time};
use sublet_planner::RunTimes;
use sublet_runtime::{explain, refusal_code};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{in_time, now};

const KEY: &str = "run-times.json";
const BETWEEN_WRITES: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const MAX_FINISHED: usize = 4096;

/// The pods that have just ended by themselves. One that was evicted or cancelled says nothing of its run time.
#[derive(Default)]
pub(crate) struct Finished(Mutex<Vec<(Arc<Pod>, Time)>>);

impl Finished {
    /// `before` is what the cache has had of the raw pod.
    pub(crate) fn note(&self, pod: &Value, before: &Arc<Pod>) {
        let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
            && pod["metadata"]["deletionTimestamp"].is_null()
            && pod["metadata"]["uid"] == before.uid;
        if has_ended && matches!(before.state, PodState::Bound(_)) && before.demand.class.is_some() {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if all.len() < MAX_FINISHED {
                all.push((before.clone(), now()));
            }
        }
    }
}

pub(crate) async fn run(client: Client, finished: Arc<Finished>, run_times: watch::Sender<RunTimes>) {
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
        () = observe(&finished, &run_times) => {}
    }
}

async fn observe(finished: &Finished, run_times: &watch::Sender<RunTimes>) {
    loop {
        let mut ended = std::mem::take(&mut *finished.0.lock().unwrap_or_else(PoisonError::into_inner));
        // A gang's pods end together, and are one run.
        let mut gangs = BTreeSet::new();
        ended.retain(|(pod, _)| pod.membership.is_none() || gangs.insert(pod.backoff_key()));
        for (pod, end) in ended {
            run_times.send_modify(|all| all.note(&pod, end));
        }
        sleep(BETWEEN_LOOKS).await;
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

#[cfg(test)]
mod tests {
    use sublet_cluster::PodReader;

    use super::*;

    #[test]
    fn only_a_pod_that_ends_by_itself_has_a_run_time() {
        let mut pod =
            json!({"metadata": {"uid": "a"}, "spec": {"nodeName": "n", "priorityClassName": "sublet-training"}});
        let (finished, before) = (Finished::default(), Arc::new(PodReader::default().read(&pod).unwrap()));
        let count_after = |pod: &Value| {
            finished.note(pod, &before);
            finished.0.lock().unwrap().len()
        };
        assert_eq!(count_after(&pod), 0);
        pod["status"]["phase"] = json!("Succeeded");
        assert_eq!(count_after(&pod), 1);
        pod["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");
        assert_eq!(count_after(&pod), 1);
    }
}
