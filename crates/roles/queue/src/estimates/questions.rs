//! Each StartEstimate but `waiting` asks when a pod would start, as for `run --dry-run`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::{Api, Client};
use serde_json::Value;
use sublet_api::{Estimate, StartEstimate, StartEstimateSpec, WorkloadEstimate};
use sublet_cluster::{Pod, PodReader, Time};
use sublet_runtime::{Cache, Key, explain, refusal_code};
use tokio::time::sleep;

use super::stored::{self, Stored};
use crate::{in_time, now};

const LIFE_SECONDS: u32 = 60;
const BETWEEN_SWEEPS: Duration = Duration::from_secs(5);
const BETWEEN_DELETIONS: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Question {
    key: Key,
    uid: String,
    pub(super) asked: Time,
}

#[derive(Default)]
pub(super) struct Questions {
    /// These have had their answer, which the watch may not show yet.
    answered: BTreeSet<String>,
    /// When each namespace with questions last had an answer.
    served: BTreeMap<String, Time>,
}

impl Questions {
    /// Namespaces take turns, so that one's flood does not shut out the others.
    pub(super) fn next(&mut self, cache: &Cache<Stored>) -> Option<Question> {
        let (all, now) = (cache.read(), now());
        let open = all.iter().filter(|((_, name), it)| {
            name != StartEstimate::WAITING && it.status.at.is_none() && now < it.created.after(LIFE_SECONDS)
        });
        let uids = BTreeSet::from_iter(open.clone().map(|(_, it)| &it.uid));
        self.answered.retain(|uid| uids.contains(uid));
        self.served.retain(|_, at| now < at.after(LIFE_SECONDS));
        let open = open.filter(|(_, it)| !self.answered.contains(&it.uid));
        let (key, it) = open.min_by_key(|((namespace, _), it)| (self.served.get(namespace), it.created))?;
        Some(Question { key: key.clone(), uid: it.uid.clone(), asked: it.created })
    }

    /// A question gets one try, so that one which cannot be written to costs no more.
    pub(super) async fn answer(&mut self, client: &Client, question: Question, estimate: Estimate) {
        let workloads = [WorkloadEstimate { estimate, ..WorkloadEstimate::default() }];
        if let Err(error) = stored::write_status(client, &question.key, Some(&question.uid), &workloads).await
            && !matches!(refusal_code(&error), Some(404 | 409 | 422))
        {
            tracing::warn!(namespace = question.key.0, error = explain(&error), "cannot answer a StartEstimate");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        self.answered.insert(question.uid);
        self.served.insert(question.key.0, now());
    }
}

impl Question {
    /// Returns the pod and the size of its gang, or why there is no estimate.
    pub(super) async fn read(&self, client: &Client) -> Result<(Pod, u32), &'static str> {
        let (namespace, name) = &self.key;
        let found = in_time(Api::<StartEstimate>::namespaced(client.clone(), namespace).get(name)).await;
        read_spec(namespace, found.map_err(|_| "the queue cannot read the question")?.spec)
    }
}

/// The pod is put in the question's namespace, so nobody can ask in another tenant's name.
fn read_spec(
    namespace: &str,
    StartEstimateSpec { mut pod, pods }: StartEstimateSpec,
) -> Result<(Pod, u32), &'static str> {
    const NO_POD: &str = "spec.pod is not a pod";
    if !pod["spec"]["containers"].is_array() {
        return Err(NO_POD);
    }
    pod.get_mut("metadata").and_then(Value::as_object_mut).ok_or(NO_POD)?.insert("namespace".into(), namespace.into());
    let pod = PodReader::default().read(&pod).filter(Pod::waits).ok_or("such a pod does not wait in the queue")?;
    Ok((pod, pods.unwrap_or(1)))
}

/// Whoever asked may have gone without deleting the question.
pub(super) async fn sweep(client: &Client, cache: &Cache<Stored>) {
    loop {
        sleep(BETWEEN_SWEEPS).await;
        let mut old = Vec::new();
        for (key, it) in cache.read().iter() {
            if key.1 != StartEstimate::WAITING && !it.is_deleted && it.created.after(LIFE_SECONDS) <= now() {
                old.push((key.clone(), it.uid.clone()));
            }
        }
        for (key, uid) in old {
            if let Err(error) = stored::delete(client, &key, &uid).await {
                tracing::warn!(namespace = key.0, error = explain(&error), "cannot delete an old StartEstimate");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            sleep(BETWEEN_DELETIONS).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_api::names::GATE;

    use super::*;

    #[test]
    fn a_pod_is_read_in_the_namespace_of_its_question_and_only_if_it_would_wait() {
        let read =
            |pod| read_spec("own", StartEstimateSpec { pod, pods: None }).map(|(pod, count)| (pod.namespace, count));
        let gated = json!({"containers": [], "schedulingGates": [{"name": GATE}]});
        assert_eq!(read(json!({"metadata": {"namespace": "other"}, "spec": gated})), Ok(("own".into(), 1)));
        let ungated = json!({"metadata": {}, "spec": {"containers": []}});
        assert_eq!(read(ungated), Err("such a pod does not wait in the queue"));
        for odd in [Value::Null, json!({"metadata": 7, "spec": gated}), json!({"metadata": {}, "spec": "x"})] {
            assert_eq!(read(odd), Err("spec.pod is not a pod"));
        }
    }
}
