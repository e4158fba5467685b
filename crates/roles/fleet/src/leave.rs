//! Takes a member out of the fleet. It needs neither `serve` nor the member to answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::fleet::Departure;
use sublet_api::{JobProgress, Kind, MemberCluster, Tenant, fleet, names, virtual_cluster};
use sublet_client::Connection;
use sublet_runtime::{Raw, RawApi, dynamic_api, explain, explained, for_each_listed, within};
use sublet_workload::text;

use crate::Credential;
use crate::dispatch::{LONGEST_INDEXES, ORIGINAL};
use crate::placed::{self, Placed};

const TIMEOUT: Duration = Duration::from_secs(10);

pub enum LeaveResult {
    Clean,
    LeftBehind {
        why: String,
        /// Shell commands with which the member's owner can do the rest.
        script: String,
    },
}

pub struct Leaving {
    hub: Client,
    name: String,
    credential: Result<Credential>,
}

fn on_hub(error: kube::Error) -> anyhow::Error {
    anyhow!("the hub refuses: {}", explain(&error))
}

/// A Job or a Deployment in the member.
struct Found {
    has_started: bool,
    progress: JobProgress,
}

/// All that the hub has in a member.
struct Inventory {
    client: Client,
    namespaces: Vec<String>,
    copies: BTreeMap<(Kind, String, String), Found>,
}

impl Leaving {
    /// `None` if the hub has no trace of such a member.
    pub async fn new(hub: &Client, name: &str) -> Result<Option<Self>> {
        let credential = Credential::of(hub, name).await;
        let is_known = credential.is_ok()
            || Api::<MemberCluster>::all(hub.clone()).get_opt(name).await.map_err(on_hub)?.is_some()
            || placed::all(hub).await.map_err(on_hub)?.iter().any(|work| work.is_in(name));
        Ok(is_known.then(|| Self { hub: hub.clone(), name: name.into(), credential }))
    }

    async fn inventory(&self) -> Result<Inventory> {
        let credential = self.credential.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Inventory::take(Connection::new(&credential.access)?.client, &credential.share).await.map_err(explained)
    }

    /// A line for each piece of work that leaving would end. A Job that has not started is not among them.
    pub async fn endings(&self) -> Result<Vec<String>> {
        let (mut inventory, mut lines) = (self.inventory().await.ok(), Vec::new());
        for mut work in placed::all(&self.hub).await.map_err(on_hub)?.into_iter().filter(|work| work.is_in(&self.name))
        {
            amend(&mut work, inventory.as_ref());
            inventory.as_mut().map(|it| it.copies.remove(&(work.kind, work.namespace.clone(), work.name.clone())));
            let then = match work.kind {
                Kind::JOB if !work.placement.started || work.placement.progress.outcome.is_some() => continue,
                Kind::JOB if work.may_fail_over => "starts again in another member",
                Kind::JOB => "fails",
                Kind::DEPLOYMENT if inventory.is_none() && !work.may_fail_over => "is not placed again",
                Kind::DEPLOYMENT => "loses its pods there until another member takes them",
                _ => "is deleted",
            };
            lines.push(format!("{work}, which {then}"));
        }
        for ((kind, namespace, name), found) in inventory.into_iter().flat_map(|it| it.copies) {
            let what =
                if found.progress.outcome.is_some() { "the logs of the finished" } else { "the member's copy of" };
            lines.push(format!("{what} {} {namespace}/{name}", kind.name));
        }
        Ok(lines)
    }

    pub async fn carry_out(self) -> Result<LeaveResult> {
        let Self { hub, name, credential } = &self;
        // First, so that the fleet role puts nothing back.
        Api::<MemberCluster>::all(hub.clone()).delete_opt(name, &DeleteParams::background()).await.map_err(on_hub)?;
        let share = credential.as_ref().map_or("fleet", |credential| &credential.share);
        let cleared = async {
            let inventory = self.inventory().await?;
            inventory.clear(share).await.map_err(explained)?;
            anyhow::Ok(inventory)
        };
        let (inventory, how, result) = match cleared.await {
            Ok(inventory) => (Some(inventory), Departure::Cleared, LeaveResult::Clean),
            Err(error) => (
                None,
                Departure::Abandoned,
                LeaveResult::LeftBehind { why: format!("{error:#}"), script: by_hand(share) },
            ),
        };
        placed::mark_left(hub, name, how, |work| amend(work, inventory.as_ref())).await.map_err(on_hub)?;
        clear_hub(hub, name).await.map_err(on_hub)?;
        Ok(result)
    }
}

/// The member knows better than the record, which lags. Without its word, the work may have started.
fn amend(work: &mut Placed, inventory: Option<&Inventory>) {
    let key = (work.kind, work.namespace.clone(), work.name.clone());
    let Some(found) = inventory.and_then(|inventory| inventory.copies.get(&key)) else {
        work.placement.started = true;
        return;
    };
    work.placement.started |= found.has_started;
    if found.progress.is_ahead_of(&work.placement.progress) {
        work.placement.progress = found.progress.clone().clipped(LONGEST_INDEXES);
    }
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

impl Inventory {
    async fn take(client: Client, share: &str) -> kube::Result<Self> {
        let offer =
            within(TIMEOUT, Api::<Tenant>::all(client.clone()).get(share)).await?.status.and_then(|it| it.offer);
        let namespaces = offer.unwrap_or_default().tenants.into_values().flat_map(|tenant| tenant.namespaces);
        let mut this = Self { client, namespaces: namespaces.collect(), copies: BTreeMap::new() };
        for namespace in &this.namespaces {
            let (api, ours) = (
                |kind: Kind| dynamic_api(&this.client, &kind.resource(), namespace),
                ListParams::default().labels(ORIGINAL),
            );
            let mut started = BTreeSet::new();
            let note = |pod: kube::api::DynamicObject| started.extend(pod.labels().get(ORIGINAL).cloned());
            for_each_listed(&api(Kind::POD), ours.clone().fields("spec.nodeName!="), note).await?;
            for kind in [Kind::JOB, Kind::DEPLOYMENT] {
                let note = |copy| {
                    let copy = Raw::json(copy);
                    let (metadata, progress) = (&copy["metadata"], JobProgress::of(&copy));
                    let has_started =
                        started.contains(text(&metadata["labels"][ORIGINAL])) || progress != JobProgress::default();
                    this.copies.insert(
                        (kind, namespace.clone(), text(&metadata["name"]).into()),
                        Found { has_started, progress },
                    );
                };
                for_each_listed(&api(kind), ours.clone(), note).await?;
            }
        }
        Ok(this)
    }

    /// Namespaces and volumes stay, as they do when any Tenant is deleted.
    async fn clear(&self, share: &str) -> kube::Result<()> {
        let api = |kind: Kind, namespace| dynamic_api(&self.client, &kind.resource(), namespace);
        let background = DeleteParams::background();
        // These go first with their pods, or they would start on the GPUs that the others free.
        for ((kind, namespace, name), _) in
            self.copies.iter().filter(|((kind, ..), it)| *kind == Kind::JOB && !it.has_started)
        {
            within(TIMEOUT, api(*kind, namespace).delete_opt(name, &background)).await?;
        }
        for namespace in &self.namespaces {
            let waiting = ListParams::default().labels(ORIGINAL).fields("spec.nodeName=");
            within(TIMEOUT * 6, api(Kind::POD, namespace).delete_collection(&background, &waiting)).await?;
        }
        for namespace in &self.namespaces {
            for (kind, label) in COPIED {
                let ours = ListParams::default().labels(label);
                within(TIMEOUT * 6, api(kind, namespace).delete_collection(&background, &ours)).await?;
            }
        }
        within(TIMEOUT, Api::<Tenant>::all(self.client.clone()).delete(share, &background)).await.map(drop)
    }
}

pub(crate) async fn clear_hub(hub: &Client, name: &str) -> kube::Result<()> {
    let (nodes, node) = (RawApi::new(hub, Kind::NODE, ""), fleet::virtual_node(name));
    if nodes.get_opt(&node).await?.is_some_and(|node| crate::node::stands_for(&node, name)) {
        nodes.delete(&node, &DeleteParams::default()).await.ok();
    }
    let secrets = |namespace: &str| Api::<Secret>::namespaced(hub.clone(), namespace);
    let named = ListParams::default().fields(&format!("metadata.name={}", fleet::VIEWER_TOKENS));
    for viewer_tokens in Api::<Secret>::all(hub.clone()).list(&named).await? {
        let (api, data) =
            (secrets(&viewer_tokens.namespace().unwrap_or_default()), viewer_tokens.data.unwrap_or_default());
        match (data.contains_key(name), data.len()) {
            (false, _) => {}
            (true, 1) => drop(api.delete_opt(fleet::VIEWER_TOKENS, &DeleteParams::default()).await?),
            (true, _) => drop(
                api.patch(fleet::VIEWER_TOKENS, &PatchParams::default(), &Patch::Merge(json!({"data": {name: null}})))
                    .await?,
            ),
        }
    }
    secrets(fleet::NAMESPACE).delete_opt(name, &DeleteParams::default()).await.map(drop)
}
