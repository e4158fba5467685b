//! The StartEstimates as they are stored, without their specs. Members write those, and they may be large.

use kube::api::{DeleteParams, ObjectMeta, Patch, Preconditions};
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde_json::json;
use sublet_api::{StartEstimate, StartEstimateStatus, WorkloadEstimate};
use sublet_cluster::Time;
use sublet_runtime::{Cache, Key, Watches, refusal_code};

use crate::{in_time, now};

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = StartEstimate)]
struct WithoutSpec {
    metadata: ObjectMeta,
    #[serde(default)]
    status: StartEstimateStatus,
}

#[derive(Clone, PartialEq)]
pub(super) struct Stored {
    pub(super) uid: String,
    pub(super) created: Time,
    /// A member's finalizer keeps it.
    pub(super) is_deleted: bool,
    pub(super) status: StartEstimateStatus,
}

pub(super) fn watch(client: &Client, watches: &Watches) -> Cache<Stored> {
    watches.custom(client, |WithoutSpec { metadata, status }| {
        let (uid, created) = (metadata.uid?, metadata.creation_timestamp?.0.into());
        Some(Stored { uid, created, is_deleted: metadata.deletion_timestamp.is_some(), status })
    })
}

/// With a UID, it writes only to that very object.
pub(super) async fn write_status(
    client: &Client,
    (namespace, name): &Key,
    uid: Option<&str>,
    workloads: &[WorkloadEstimate],
) -> kube::Result<()> {
    let mut patch = json!({"status": {"at": now().to_string(), "workloads": workloads}});
    if let Some(uid) = uid {
        patch["metadata"] = json!({"uid": uid});
    }
    let api = Api::<StartEstimate>::namespaced(client.clone(), namespace);
    in_time(sublet_runtime::patch(&api, name, Some("status"), &Patch::Merge(patch))).await.map(drop)
}

pub(super) async fn delete(client: &Client, (namespace, name): &Key, uid: &str) -> kube::Result<()> {
    let params = DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
    match in_time(Api::<WithoutSpec>::namespaced(client.clone(), namespace).delete(name, &params)).await {
        Err(error) if !matches!(refusal_code(&error), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}
