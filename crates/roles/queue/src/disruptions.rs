//! Keeps a Job from counting a pod that someone else evicts, as a drain does. Its exit on the signal could otherwise read
//! as a success. The Job controller looks a second after a pod has changed, so this does not wait for a plan.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::Value;
use sublet_api::names::annotation::RELEASED;
use sublet_runtime::{explain, refusal_code};
use sublet_workload::{is_a_disruption, items};
use tokio::sync::mpsc;

use crate::caches::{CachedPod, Latest};
use crate::orders::Target;

const CONCURRENCY: usize = 16;

/// Whether a raw pod that the queue has released is being evicted.
pub(crate) fn is_disrupted(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
        && pod["metadata"]["annotations"][RELEASED].is_string()
        && items(&pod["status"]["conditions"]).iter().any(is_a_disruption)
}

pub(crate) async fn run(client: Client, mut pods: mpsc::Receiver<Arc<CachedPod>>, mut latest: Latest) {
    latest.wait_for(Option::is_some).await.ok();
    let spare = async |cached: Arc<CachedPod>| {
        let (pod, Some(snapshot)) = (&cached.pod, latest.borrow().clone()) else { return };
        if !snapshot.tenant_of.get(&pod.namespace).is_some_and(|tenant| snapshot.is_gated(tenant)) {
            return;
        }
        let mut target = Target::new(&client, &snapshot, &cached, true);
        let message = format!("Pod {} was evicted from its node.", pod.name);
        if let Err(error) = target.fail_a_finishing_job("Disrupted", &message).await.and(target.untrack().await)
            && !matches!(refusal_code(&error), Some(404 | 409))
        {
            tracing::warn!(pod = %target, error = explain(&error), "cannot keep a Job from counting an evicted pod");
        }
    };
    stream::poll_fn(|context| pods.poll_recv(context)).for_each_concurrent(CONCURRENCY, &spare).await;
}
