//! Puts back the priority classes and the webhook configurations, without which no GPU pod can start.

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sublet_api::{Kind, names};
use sublet_runtime::{Heartbeat, Problem, dynamic_api, explained, refusal_code};
use tokio::time::{sleep, timeout};

use crate::install::markers;
use crate::{Endpoint, bypass, objects, webhooks};

/// An uninstall deletes these first, and the mark of the installation a moment later.
const GRACE: Duration = Duration::from_secs(3);

fn essentials(endpoint: &Endpoint) -> Vec<Value> {
    objects::priority_classes().into_iter().chain(webhooks::configurations(endpoint)).collect()
}

/// The API of an object, and the field selector that finds it there.
fn locate(client: &Client, object: &Value) -> (Api<DynamicObject>, String) {
    let [version, kind, name] = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
        .map(|field| field.as_str().unwrap_or_default());
    let (group, version) = version.split_once('/').unwrap_or_default();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    (dynamic_api(client, &resource, ""), format!("metadata.name={name}"))
}

fn problem(object: &Value, fix: String) -> Problem {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|field| field.as_str().unwrap_or_default());
    match kind {
        "PriorityClass" => Problem::new(
            "PriorityClassMissing",
            format!("the priority class {name} is missing, so its pods are refused"),
            fix,
        ),
        _ => Problem::new(
            "WebhookMissing",
            format!("the {kind} {name} is missing, so GPU pods are refused or go unchecked"),
            fix,
        ),
    }
}

/// Asks the API server, so it is true while `serve` is down too.
pub async fn missing_parts(client: &Client) -> kube::Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for object in essentials(&Endpoint::InCluster) {
        let (api, name) = locate(client, &object);
        if api.list_metadata(&ListParams::default().fields(&name)).await?.items.is_empty() {
            problems.push(problem(&object, "run sublet install, or upgrade the chart".into()));
        }
    }
    problems.extend(missing_kinds(client).await?);
    Ok(problems)
}

/// A `serve` that is newer than the installation waits for their lists.
async fn missing_kinds(client: &Client) -> kube::Result<Option<Problem>> {
    let served = match client.list_api_group_resources(Kind::TENANT.api_version).await {
        Err(error) if refusal_code(&error) == Some(404) => Vec::new(),
        served => served?.resources,
    };
    let kinds = sublet_api::crds().map(|crd| crd.spec.names.kind);
    let missing = Vec::from_iter(kinds.into_iter().filter(|kind| served.iter().all(|it| it.kind != *kind)));
    let cause = format!("the API server does not serve {}", missing.join(", "));
    Ok((!missing.is_empty()).then(|| Problem::new("KindMissing", cause, "run sublet install, or upgrade the chart")))
}

/// Never returns.
pub async fn restore(client: Client, heartbeat: Heartbeat) {
    let (watches, objects) = (heartbeat.watches(), essentials(&Endpoint::InCluster));
    let watch = |object| {
        let (api, name) = locate(&client, object);
        watches.cache(api, Config::default().fields(&name), |_| Some(()))
    };
    let caches: Vec<_> = objects.iter().map(watch).collect();
    let missing = || (0..objects.len()).filter(|&i| caches[i].is_fresh() && caches[i].read().is_empty());
    loop {
        heartbeat.beat();
        if missing().next().is_none() {
            heartbeat.report("parts", None);
            timeout(Heartbeat::INTERVAL, watches.changed()).await.ok();
            continue;
        }
        sleep(GRACE).await;
        let mut problems = Vec::new();
        for place in missing() {
            if let Err(error) =
                timeout(Heartbeat::INTERVAL, put_back(&client, place)).await.map_err(Into::into).flatten()
            {
                problems
                    .push(problem(&objects[place], format!("run sublet install; it is not restored, since {error:#}")));
            }
        }
        heartbeat.report("parts", problems);
    }
}

/// `place` is that in `essentials`.
async fn put_back(client: &Client, place: usize) -> Result<()> {
    ensure!(!bypass(client).await.map_err(explained)?.all, "the bypass is on");
    let Some(marker) = markers(client).get_opt(names::INSTALLATION).await.map_err(explained)? else { return Ok(()) };
    let url = marker.data.as_ref().and_then(|data| data.get("url"));
    let mut object = essentials(&url.map_or(Endpoint::InCluster, |url| Endpoint::Url(url.clone()))).remove(place);
    // Helm takes an object for its own only by these.
    let (mut labels, mut annotations) = (marker.labels().clone(), marker.annotations().clone());
    labels.retain(|key, _| key == "app.kubernetes.io/managed-by");
    annotations.retain(|key, _| key.starts_with("meta.helm.sh/"));
    if object["kind"] == "PriorityClass" && !annotations.is_empty() {
        annotations.insert("helm.sh/resource-policy".into(), "keep".into());
    }
    object["metadata"]["labels"] = json!(labels);
    for (key, value) in annotations {
        object["metadata"]["annotations"][key] = json!(value);
    }
    tracing::warn!(kind = object["kind"].as_str(), name = object["metadata"]["name"].as_str(), "restoring");
    objects::apply(client, [object]).await
}
