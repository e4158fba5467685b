//! What the hub cannot tell by itself: whether a copy's original was deleted or lost, and whether a member that is
//! missing has gone for good. The work goes on until an admin settles it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::fleet::{self, Departure, Doubt, MemberClusterStatus};
use sublet_api::{MemberCluster, TenantStatus};
use sublet_runtime::{condition, explain};
use sublet_syncer::{Census, MAX_NAMED};

use crate::placed::{self, Placed};

/// `known_until` moves on only while nothing is in doubt, so that it never comes to cover a copy that is.
pub(crate) fn note(status: &mut MemberClusterStatus, cluster: &MemberCluster, census: BTreeMap<String, Census>) {
    for (namespace, Census { newest, mut in_doubt }) in census {
        status.in_doubt.remove(&namespace);
        match newest {
            None => _ = status.known_until.remove(&namespace),
            Some(newest) if in_doubt.is_empty() => {
                let known = status.known_until.entry(namespace).or_insert(Time(newest));
                known.0 = known.0.max(newest);
            }
            Some(newest) => {
                let count = in_doubt.len().try_into().unwrap_or(u32::MAX);
                in_doubt.truncate(MAX_NAMED);
                status.in_doubt.insert(namespace, Doubt { objects: in_doubt, count, until: Time(newest) });
            }
        }
    }
    let before = status.conditions.clone();
    status.conditions.retain(|it| it.type_ != TenantStatus::IN_DOUBT);
    if !status.in_doubt.is_empty() {
        let doubts = Doubts::of_copies(cluster.clone(), status);
        let message = format!("{}. To settle that, {}", doubts.describe(), doubts.fix());
        status.conditions.push(condition(
            &before,
            cluster.metadata.generation,
            (TenantStatus::IN_DOUBT, true),
            "NoOriginal",
            message,
        ));
    }
}

/// About one member.
pub struct Doubts {
    pub cluster: String,
    /// Each as `KIND NAMESPACE/NAME`.
    pub objects: Vec<String>,
    /// `None` where that is missing.
    member: Option<MemberCluster>,
}

/// Needs an admin's rights.
pub async fn doubts(hub: &Client) -> kube::Result<Vec<Doubts>> {
    let members = Api::<MemberCluster>::all(hub.clone()).list(&ListParams::default()).await?.items;
    let names: BTreeSet<_> = members.iter().map(ResourceExt::name_any).collect();
    let mut missing = BTreeMap::<String, Vec<String>>::new();
    for work in placed::all(hub).await? {
        for cluster in work.clusters().filter(|cluster| !names.contains(*cluster)) {
            missing.entry(cluster.clone()).or_default().push(work.to_string());
        }
    }
    let mut all =
        Vec::from_iter(missing.into_iter().map(|(cluster, objects)| Doubts { cluster, objects, member: None }));
    for member in members {
        if let Some(status) = member.status.clone().filter(|status| !status.in_doubt.is_empty()) {
            all.push(Doubts::of_copies(member, &status));
        }
    }
    Ok(all)
}

impl Doubts {
    fn of_copies(member: MemberCluster, status: &MemberClusterStatus) -> Self {
        let mut objects = Vec::new();
        for (namespace, doubt) in &status.in_doubt {
            objects.extend(doubt.objects.iter().map(|object| object.replacen(' ', &format!(" {namespace}/"), 1)));
            let more = (doubt.count as usize).saturating_sub(doubt.objects.len());
            if more > 0 {
                objects.push(format!("{more} more in {namespace}"));
            }
        }
        Self { cluster: member.name_any(), objects, member: Some(member) }
    }

    pub fn describe(&self) -> String {
        let (cluster, mut named) = (&self.cluster, self.objects[..self.objects.len().min(MAX_NAMED)].join(", "));
        if self.objects.len() > MAX_NAMED {
            named += " and more";
        }
        match self.member {
            Some(_) => format!(
                "cluster {cluster} has copies whose originals this hub has never seen, and they go on running: {named}"
            ),
            None => format!("the MemberCluster {cluster} is missing, and this work may still run there: {named}"),
        }
    }

    pub fn fix(&self) -> String {
        let cluster = &self.cluster;
        match self.member {
            Some(_) => {
                format!("create the originals again, or delete the copies with sublet settle --cluster {cluster}")
            }
            None => format!(
                "run sublet fleet join {cluster} again, or give the work up with sublet settle --cluster {cluster}"
            ),
        }
    }

    /// Takes the copies' originals for deleted, or a missing member for gone.
    pub async fn settle(&self, hub: &Client) -> Result<()> {
        let on_hub = |error| anyhow!("the hub refuses: {}", explain(&error));
        let Some(member) = &self.member else {
            // Nobody has seen what happened there, so any of it may have started.
            let mark = |work: &mut Placed| work.placement.started = true;
            placed::mark_left(hub, &self.cluster, Departure::Cleared, mark).await.map_err(on_hub)?;
            return crate::leave::clear_hub(hub, &self.cluster).await.map_err(on_hub);
        };
        let in_doubt = member.status.iter().flat_map(|status| &status.in_doubt);
        let until: BTreeMap<_, _> = in_doubt.map(|(namespace, doubt)| (namespace, &doubt.until)).collect();
        let patch = Patch::Merge(json!({"metadata": {"annotations": {fleet::SETTLED: json!(until).to_string()}}}));
        let api = Api::<MemberCluster>::all(hub.clone());
        api.patch_metadata(&self.cluster, &PatchParams::default(), &patch).await.map(drop).map_err(on_hub)
    }
}
