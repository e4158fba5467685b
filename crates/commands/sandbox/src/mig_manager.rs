//! Does on the simulated nodes what NVIDIA's mig-manager, feature discovery and the device plugin would
//! when the label `nvidia.com/mig.config` changes. It knows the layouts that NVIDIA ships.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use sublet_gpu::mig::{CONFIG, Geometry, Layout, STATE, STRATEGY};
use sublet_gpu::resource::{self, GPU, MIG_PREFIX};
use sublet_gpu::{Catalogue, Inventory, Quantity, quantities};
use sublet_runtime::{Raw, Watches};
use sublet_workload::{Template, text};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::kubelet::SIMULATED;
use crate::nodes::{devices, offer};

/// On a node: how long each of the two steps of a change takes.
const TAKES: &str = "sandbox.sublet.dev/mig-takes";
/// On a node: the layout that fails there.
const FAILS: &str = "sandbox.sublet.dev/mig-fails";
/// Set on a node: the layout that its cards have, while the label may ask for another.
const APPLIED: &str = "sandbox.sublet.dev/mig-applied";

/// Never returns.
pub(crate) async fn run(client: Client) {
    let watches = Watches::default();
    let selector = Config::default().labels(&format!("{SIMULATED},{CONFIG}"));
    let wanted = watches.cache(Raw::api::<Node>(&client), selector, |node| node.labels().get(CONFIG).cloned());
    let mut known: BTreeMap<String, (String, Option<AbortOnDropHandle<()>>)> = BTreeMap::new();
    loop {
        watches.changed().await;
        let mut before = std::mem::take(&mut known);
        for ((_, node), layout) in wanted.read().iter() {
            let task = match before.remove(node) {
                Some((old, _)) if old != *layout => {
                    let (client, node) = (client.clone(), node.clone());
                    Some(AbortOnDropHandle::new(tokio::spawn(async move {
                        if let Err(error) = change(&client, &node, &old).await {
                            tracing::warn!(node, "cannot change its layout: {error:#}");
                        }
                    })))
                }
                same => same.and_then(|(_, task)| task),
            };
            known.insert(node.clone(), (layout.clone(), task));
        }
    }
}

async fn change(client: &Client, name: &str, label_before: &str) -> Result<()> {
    let (api, params) = (Raw::api::<Node>(client), PatchParams::default());
    let write = async |patch: Value| api.patch(name, &params, &Patch::Merge(patch)).await.map(drop);
    let node = Raw::json(api.get(name).await?);
    let (labels, annotations) = (&node["metadata"]["labels"], &node["metadata"]["annotations"]);
    let (wanted, applied) = (text(&labels[CONFIG]), annotations[APPLIED].as_str().unwrap_or(label_before));
    let answer = |state: &str| json!({"metadata": {"labels": {STATE: state}, "annotations": {APPLIED: applied}}});
    if wanted == applied {
        return Ok(write(answer("success")).await?);
    }
    let takes =
        text(&annotations[TAKES]).parse().map_or(Duration::from_secs(1), |time: SignedDuration| time.unsigned_abs());
    write(answer("pending")).await?;
    sleep(takes).await;

    let running =
        ListParams::default().fields(&format!("spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed"));
    let mut pods = Raw::api::<Pod>(client).list(&running).await?.items.into_iter().map(Raw::json);
    let is_busy = pods.any(|pod| Template::of_pod(&pod).request().keys().any(|name| resource::is_gpu(name)));
    let Some(mut after) = describe(&node, applied, wanted).filter(|_| !is_busy && annotations[FAILS] != wanted) else {
        return Ok(write(answer("failed")).await?);
    };
    after["metadata"]["labels"][STATE] = json!("success");
    after["metadata"]["annotations"][APPLIED] = json!(wanted);
    write(json!({"metadata": after["metadata"]})).await?;
    sleep(takes).await;
    let status = Patch::Merge(json!({"status": after["status"]}));
    api.patch_status(name, &params, &status).await.map(drop).context("cannot offer the new devices")
}

/// The patch of a node's labels and status for a layout. As on a real node, former names stay in its status at 0.
fn describe(node: &Value, applied: &str, wanted: &str) -> Option<Value> {
    let labels: BTreeMap<String, String> = serde_json::from_value(node["metadata"]["labels"].clone()).ok()?;
    let capacity = quantities(&node["status"]["capacity"]);
    let card =
        Inventory::new(&labels.iter().collect(), &capacity, &Catalogue::default()).devices().next()?.1.card.clone();
    let (geometry, is_mixed) = (Geometry::of(&card)?, labels.get(STRATEGY)? == "mixed");
    let layout =
        |name| geometry.stock_layouts().into_iter().chain([Layout::whole()]).find(|layout| layout.name == name);
    let on_each_card = if is_mixed { 1 } else { layout(applied)?.slices.values().sum::<u32>().max(1) };
    let cards = labels.get(&format!("{GPU}.count"))?.parse::<u32>().ok()? / on_each_card;
    let (layout, mebibytes) = (layout(wanted)?, |memory: Option<Quantity>| u32::try_from(memory?.mebibytes()).ok());

    let stale = labels.keys().filter(|key| key.starts_with(MIG_PREFIX));
    let mut after = json!({"metadata": {"labels": stale.map(|key| (key, Value::Null)).collect::<Value>()}});
    capacity.keys().filter(|name| resource::is_gpu(name)).for_each(|name| offer(&mut after, name, 0));
    devices(&mut after, GPU, &card.product, mebibytes(card.facts.memory)?, cards, layout.is_whole().into());
    for (profile, count) in &layout.slices {
        let name = if is_mixed { format!("{MIG_PREFIX}{profile}") } else { GPU.into() };
        let product = format!("{}-MIG-{profile}", card.product);
        devices(&mut after, &name, &product, mebibytes(geometry.memory(profile))?, cards * count, 1);
    }
    (is_mixed || layout.slices.len() < 2).then_some(after)
}
