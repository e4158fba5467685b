//! Has Kubernetes count a tenant's quota again after it has been charged.
//!
//! The API server charges a quota before it stores an object, and gives nothing back if that fails, as for a repeated
//! name. A count by the quota controller can also miss an object that is being made. That controller corrects either only
//! every five minutes, or when `spec.hard` changes. So we add a key that limits nothing, and take it away again.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::Patch;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde_json::json;
use sublet_api::names::label;
use sublet_gpu::{Resources, quantities};
use sublet_runtime::{Key, Watches, explain, patch, refusal_code, within};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

pub(crate) const KEY: &str = "sublet.dev/recount";
/// A count would miss a create that is charged and not stored yet, so it waits until none is under way.
const QUIET: Duration = Duration::from_secs(2);
/// A busy namespace is never quiet.
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// A create fails if it meets four writes of its quota in a row, so ours keep apart.
const PAUSE: Duration = Duration::from_millis(500);
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) fn start(client: &Client, watches: Watches) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(run(client.clone(), watches)))
}

#[derive(PartialEq)]
struct Use {
    amounts: Resources,
    /// When one of them last rose.
    charged: Instant,
}

fn read(quota: ResourceQuota, last: Option<&Use>) -> Option<Use> {
    let amounts = quantities(&json!(quota.status?.used));
    let before = |name: &String| last.and_then(|last| last.amounts.get(name)).copied().unwrap_or_default();
    let has_risen = amounts.iter().any(|(name, amount)| *amount > before(name));
    // Until something is charged, there is nothing to correct.
    let charged = if has_risen { Instant::now() } else { last?.charged };
    Some(Use { amounts, charged })
}

async fn run(client: Client, watches: Watches) {
    let quotas = watches.cache_with_last(Api::all(client.clone()), Config::default().labels(label::MANAGED), read);
    quotas.synced().await;
    // For each quota, the charge that it has been counted again after.
    let mut counted: BTreeMap<Key, Instant> = quotas.read().iter().map(|(key, it)| (key.clone(), it.charged)).collect();
    let mut waiting_since: BTreeMap<Key, Instant> = BTreeMap::new();
    loop {
        let mut due: Vec<_> = quotas.read().iter().map(|(key, it)| (key.clone(), it.charged)).collect();
        due.retain(|(key, charged)| counted.get(key) != Some(charged));
        if due.is_empty() {
            counted.retain(|key, _| quotas.read().contains_key(key));
            waiting_since.clear();
            watches.changed().await;
        }
        due.retain(|(key, charged)| {
            let since = *waiting_since.entry(key.clone()).or_insert(*charged);
            charged.elapsed() >= QUIET || since.elapsed() >= LONGEST_WAIT
        });
        let mut begun = Vec::new();
        for (key, charged) in due {
            if set_key(&client, &key, Some("0")).await {
                begun.push((key, charged));
            }
        }
        sleep(PAUSE).await;
        for (key, charged) in begun {
            if set_key(&client, &key, None).await {
                waiting_since.remove(&key);
                counted.insert(key, charged);
            }
        }
    }
}

/// Says whether that is done, or no longer needed.
async fn set_key(client: &Client, (namespace, name): &Key, value: Option<&str>) -> bool {
    let api = Api::<ResourceQuota>::namespaced(client.clone(), namespace);
    let change = Patch::Merge(json!({"spec": {"hard": {KEY: value}}}));
    match within(WRITE_TIMEOUT, patch(&api, name, None, &change)).await {
        Err(error) if refusal_code(&error) != Some(404) => {
            tracing::warn!(namespace, error = explain(&error), "cannot have a quota counted again");
            false
        }
        _ => true,
    }
}
