//! Marks the report of each agent that has stopped renewing its Lease. A heartbeat in the report itself
//! would be a write of it every few seconds, sent to all who watch it.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::json;
use sublet_api::GpuNode;
use sublet_api::names::AGENT_LEASE_PREFIX;
use sublet_api::names::SYSTEM_NAMESPACE;
use sublet_runtime::{Cache, Watches, expiry, explain, own_leases, refusal_code};
use tokio_util::task::AbortOnDropHandle;

use crate::in_time;

const PAUSE: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 16;

/// Returns after the first round, so that no plan rests on a report from before an outage.
pub(crate) async fn watch(client: &Client) -> AbortOnDropHandle<()> {
    let (watches, api) = (Watches::default(), Api::all(client.clone()));
    let leases = watches.cache(own_leases(client), Config::default(), |lease| expiry(&lease));
    let marks = watches.custom(client, |report: GpuNode| Some(report.status.map(|status| status.stale)));
    tokio::join!(leases.synced(), marks.synced());
    mark(&api, &leases, &marks).await;
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(PAUSE).await;
            mark(&api, &leases, &marks).await;
        }
    }))
}

async fn mark(api: &Api<GpuNode>, leases: &Cache<Timestamp>, marks: &Cache<Option<bool>>) {
    let now = Timestamp::now();
    let correction = |((_, node), mark): (&(String, String), &Option<bool>)| {
        let lease = (SYSTEM_NAMESPACE.to_owned(), format!("{AGENT_LEASE_PREFIX}{node}"));
        let is_stale = leases.read().get(&lease).is_none_or(|expiry| *expiry < now);
        (*mark != Some(is_stale)).then(|| (node.clone(), is_stale))
    };
    let corrections: Vec<_> = marks.read().iter().filter_map(correction).collect();
    let write = |(node, is_stale): (String, bool)| async move {
        let patch = Patch::Merge(json!({"status": {"stale": is_stale}}));
        match in_time(api.patch_status(&node, &PatchParams::default(), &patch)).await {
            Ok(_) if is_stale => tracing::warn!(node, "its agent is silent; going by its labels"),
            Err(error) if refusal_code(&error) != Some(404) => {
                tracing::warn!(node, error = explain(&error), "cannot say whether its report is stale");
            }
            _ => {}
        }
    };
    stream::iter(corrections).for_each_concurrent(CONCURRENCY, write).await;
}
