//! Records on a node what its device plugin offers, where its labels do not say. Every role reads the node by that
//! while the plugin is down.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use sublet_gpu::LAST_CAPACITY;
use sublet_runtime::{explain, refusal_code};
use tokio::time::sleep;

use crate::caches::Latest;
use crate::in_time;

const PAUSE: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 8;

pub(crate) async fn run(client: Client, mut latest: Latest) {
    let api = Api::all(client);
    while let Ok(Some(snapshot)) = latest.wait_for(Option::is_some).await.map(|snapshot| snapshot.clone()) {
        let nodes = snapshot.cluster.nodes.iter();
        let due = Vec::from_iter(nodes.filter_map(|node| Some((node.name.clone(), node.capacity_to_record.clone()?))));
        drop(snapshot);
        stream::iter(due).for_each_concurrent(CONCURRENCY, |(node, record)| write(&api, node, record)).await;
        sleep(PAUSE).await;
    }
}

async fn write(api: &Api<Node>, node: String, record: String) {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {LAST_CAPACITY: record}}}));
    if let Err(error) = in_time(api.patch_metadata(&node, &PatchParams::default(), &patch)).await
        && refusal_code(&error) != Some(404)
    {
        tracing::warn!(node, error = explain(&error), "cannot record its capacity");
    }
}
