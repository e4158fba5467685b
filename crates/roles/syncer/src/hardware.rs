//! Shows the guest its tenant's nodes and storage classes. A tenant may read those only by name, so they are polled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::{DeleteParams, ListParams};
use serde_json::Value;
use sublet_api::Kind;
use sublet_runtime::{NamedRights, explain, refusal_code};
use sublet_workload::text;

use crate::{Syncer, translate};

const PERIOD: Duration = Duration::from_secs(10);
/// Of those that the guest has already. With more nodes than this, each is looked at less often.
const NODES_A_ROUND: usize = 100;
const CONCURRENCY: usize = 4;

pub(crate) async fn run(syncer: &Syncer) {
    let mut cursor = String::new();
    loop {
        let (nodes, classes) = tokio::join!(nodes(syncer, &mut cursor), storage_classes(syncer));
        if let Err(error) = nodes.and(classes) {
            tracing::warn!(error = explain(&error), "cannot show the nodes and storage classes");
        }
        tokio::time::sleep(PERIOD).await;
    }
}

/// A pod on a node that does not exist has no logs, and is collected.
pub(crate) async fn ensure_node(syncer: &Syncer, name: &str) -> kube::Result<()> {
    if syncer.originals.nodes.get(name).is_some() {
        return Ok(());
    }
    match show_node(syncer, name).await {
        Err(error) if refusal_code(&error) == Some(409) => Ok(()),
        shown => shown,
    }
}

async fn nodes(syncer: &Syncer, cursor: &mut String) -> kube::Result<()> {
    let mut wanted = NamedRights::of(&syncer.host).await?.nodes;
    if let Some(pods) = syncer.originals.of(Kind::POD) {
        wanted.extend(
            pods.read()
                .values()
                .filter(|pod| !pod.node.is_empty() && !pod.stamp.is_empty())
                .map(|pod| pod.node.clone()),
        );
    }
    let shown: BTreeSet<_> = syncer.originals.nodes.read().keys().map(|(_, name)| name.clone()).collect();
    for name in shown.difference(&wanted) {
        syncer.guest_api(Kind::NODE, "").delete(name, &DeleteParams::default()).await?;
    }
    let (earlier, later): (Vec<_>, Vec<_>) = (&shown & &wanted).into_iter().partition(|name| name <= cursor);
    let turn: Vec<_> = later.into_iter().chain(earlier).take(NODES_A_ROUND).collect();
    *cursor = turn.last().cloned().unwrap_or_default();
    let shows = (&wanted - &shown).into_iter().chain(turn).map(|name| async move { show_node(syncer, &name).await });
    stream::iter(shows).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await.into_iter().collect()
}

async fn show_node(syncer: &Syncer, name: &str) -> kube::Result<()> {
    let guest = syncer.guest_api(Kind::NODE, "");
    let node = match syncer.host_api(Kind::NODE, "").get(name).await {
        Err(error) if matches!(refusal_code(&error), Some(403 | 404)) => translate::unknown_node(name),
        node => node?,
    };
    let node = translate::node(&node);
    match syncer.originals.nodes.get(name) {
        None => drop(guest.create(&node).await?),
        Some(shown) if shown == translate::digest(&node) => {}
        Some(_) => {
            guest.replace(name, &node).await?;
            guest.status().replace(name, &node).await?;
        }
    }
    Ok(())
}

async fn storage_classes(syncer: &Syncer) -> kube::Result<()> {
    let host = syncer.host_api(Kind::STORAGE_CLASS, "");
    let guest = syncer.guest_api(Kind::STORAGE_CLASS, "");
    let mut allowed = Vec::new();
    match &syncer.namespace_caches.spec().rules.storage.classes {
        None => allowed = host.list(&ListParams::default()).await?,
        Some(classes) => {
            for name in classes.keys() {
                allowed.extend(host.get_opt(name).await?);
            }
        }
    }
    let by_name = |classes: &[Value]| -> BTreeMap<_, _> {
        classes
            .iter()
            .map(|class| (text(&class["metadata"]["name"]).to_owned(), translate::storage_class(class)))
            .collect()
    };
    let wanted = by_name(&allowed);
    let shown = by_name(&guest.list(&ListParams::default()).await?);
    // Most of a class cannot be changed.
    for name in shown.keys().filter(|name| wanted.get(*name) != shown.get(*name)) {
        guest.delete(name, &DeleteParams::default()).await?;
    }
    for (_, class) in wanted.iter().filter(|(name, class)| shown.get(*name) != Some(class)) {
        guest.create(class).await?;
    }
    Ok(())
}
