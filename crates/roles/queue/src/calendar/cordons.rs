//! Cordons nodes for maintenance, and lifts those cordons. Each comes again in every plan until its node shows it.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::json;
use sublet_api::Kind;
use sublet_api::names::annotation::CORDONED;
use sublet_planner::Cordon;
use sublet_runtime::{RawApi, explain, refusal_code};
use tokio::sync::watch;
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(250);
const CONCURRENCY: usize = 8;
/// After so many, it goes on by the newest plan.
const BATCH: usize = 256;

pub(crate) async fn run(client: Client, mut wanted: watch::Receiver<Vec<Cordon>>) {
    let (api, mut next) = (&RawApi::new(&client, Kind::NODE, ""), 0);
    while let Ok(due) = wanted.wait_for(|all| !all.is_empty()).await.map(|all| all.clone()) {
        // Each batch begins elsewhere, so that nodes which cannot be written do not hold up the others.
        next = (next + BATCH) % due.len();
        let batch = Vec::from_iter(due.iter().cycle().skip(next).take(BATCH.min(due.len())).cloned());
        let carry_out = |cordon: Cordon| async move {
            if let Err(error) = write(api, &cordon).await
                && !matches!(refusal_code(&error), Some(404 | 409))
            {
                tracing::warn!(node = cordon.node, error = explain(&error), "cannot change its cordon");
                sleep(PAUSE * 8).await;
            }
        };
        stream::iter(batch).for_each_concurrent(CONCURRENCY, carry_out).await;
        sleep(PAUSE).await;
    }
}

/// It writes at the version that it has just read, so a cordon that an admin sets meanwhile stays theirs.
async fn write(api: &RawApi, &Cordon { ref node, is_on }: &Cordon) -> kube::Result<()> {
    let found = api.get(node).await?;
    let is_due = match is_on {
        true => found["spec"]["unschedulable"] != true,
        false => found["metadata"]["annotations"][CORDONED] == "true",
    };
    if is_due {
        let (version, mark) = (&found["metadata"]["resourceVersion"], is_on.then_some("true"));
        let metadata = json!({"resourceVersion": version, "annotations": {CORDONED: mark}});
        api.patch(node, &json!({"metadata": metadata, "spec": {"unschedulable": is_on.then_some(true)}})).await?;
        tracing::info!(node, cordoned = is_on, "changed its cordon for maintenance");
    }
    Ok(())
}
