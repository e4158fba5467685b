//! Takes a member out of the fleet. It needs neither `serve` nor the member to answer.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sublet_api::{MemberCluster, Tenant, fleet, names, virtual_cluster};
use sublet_runtime::{Connection, dynamic_api, explain, explained, within};
use sublet_syncer::remote::{Kind, Remote, Verb};

use crate::Credential;
use crate::dispatch::ORIGINAL;

const PATIENCE: Duration = Duration::from_secs(10);

pub enum Farewell {
    NoSuchMember,
    Clean,
    LeftBehind {
        why: String,
        /// Shell commands with which the member's owner can do the rest.
        script: String,
    },
}

pub async fn leave(hub: &Client, name: &str) -> Result<Farewell> {
    let on_hub = |error| anyhow!("the hub refuses: {}", explain(&error));
    let credential = Credential::of(hub, name).await;
    // First, so that the fleet role puts nothing back.
    let cluster = Api::<MemberCluster>::all(hub.clone()).delete_opt(name, &DeleteParams::background()).await;
    if cluster.map_err(on_hub)?.is_none() && credential.is_err() {
        return Ok(Farewell::NoSuchMember);
    }
    let farewell = match credential {
        Ok(credential) => match clear_member(&credential).await {
            Ok(()) => Farewell::Clean,
            Err(error) => Farewell::LeftBehind { why: format!("{error:#}"), script: by_hand(&credential.share) },
        },
        Err(error) => Farewell::LeftBehind { why: format!("{error:#}"), script: by_hand("fleet") },
    };
    clear_hub(hub, name).await.map_err(on_hub)?;
    Ok(farewell)
}

/// Each with the label that a copy has.
const COPIED: [(Kind, &str); 6] = [
    (Kind::JOB, ORIGINAL),
    (Kind::DEPLOYMENT, ORIGINAL),
    (Kind::SERVICE_ACCOUNT, ORIGINAL),
    (Kind::POD, virtual_cluster::ORIGINAL),
    (Kind::CONFIG_MAP, virtual_cluster::ORIGINAL),
    (Kind::SECRET, virtual_cluster::ORIGINAL),
];

/// Only in the share's namespaces: another hub's copies have the same labels.
fn by_hand(share: &str) -> String {
    let delete = |kinds: &[(Kind, &str)]| {
        let plurals = Vec::from_iter(kinds.iter().map(|(kind, _)| kind.plural)).join(",");
        format!("  kubectl delete {plurals} -n \"$ns\" -l {}\n", kinds[0].1)
    };
    format!(
        "for ns in $(kubectl get namespaces -l {}={share} -o jsonpath='{{.items[*].metadata.name}}'); do\n{}done\n\
         kubectl delete tenant {share} --ignore-not-found",
        names::label::SHARE,
        String::from_iter(COPIED.chunk_by(|a, b| a.1 == b.1).map(delete)),
    )
}

/// Namespaces and volumes stay, as they do when any Tenant is deleted.
async fn clear_member(credential: &Credential) -> Result<()> {
    let client = Connection::new(&credential.access)?.client;
    let (tenants, background) = (Api::<Tenant>::all(client.clone()), DeleteParams::background());
    let clear = async {
        let offer = within(PATIENCE, tenants.get(&credential.share)).await?.status.and_then(|status| status.offer);
        for namespace in offer.unwrap_or_default().tenants.values().flat_map(|tenant| &tenant.namespaces) {
            for (kind, label) in COPIED {
                let (api, ours) =
                    (dynamic_api(&client, &kind.resource(), namespace), ListParams::default().labels(label));
                within(PATIENCE * 6, api.delete_collection(&background, &ours)).await?;
            }
        }
        within(PATIENCE, tenants.delete(&credential.share, &background)).await.map(drop)
    };
    clear.await.map_err(explained)
}

async fn clear_hub(hub: &Client, name: &str) -> kube::Result<()> {
    let (remote, node) = (Remote(hub.clone()), Kind::NODE.path("", &fleet::virtual_node(name)));
    if remote.get(&node).await?.is_some_and(|node| crate::node::stands_for(&node, name)) {
        remote.call(Verb::Delete, &node, &Value::Null).await.ok();
    }
    let secrets = |namespace: &str| Api::<Secret>::namespaced(hub.clone(), namespace);
    let named = ListParams::default().fields(&format!("metadata.name={}", fleet::PASSES));
    for passes in Api::<Secret>::all(hub.clone()).list(&named).await? {
        let (api, data) = (secrets(&passes.namespace().unwrap_or_default()), passes.data.unwrap_or_default());
        match (data.contains_key(name), data.len()) {
            (false, _) => {}
            (true, 1) => drop(api.delete_opt(fleet::PASSES, &DeleteParams::default()).await?),
            (true, _) => drop(
                api.patch(fleet::PASSES, &PatchParams::default(), &Patch::Merge(json!({"data": {name: null}}))).await?,
            ),
        }
    }
    secrets(fleet::NAMESPACE).delete_opt(name, &DeleteParams::default()).await.map(drop)
}
