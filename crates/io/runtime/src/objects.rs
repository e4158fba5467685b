//! Writes objects of our own making, each of which names its kind.

use anyhow::{Context, Result};
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, TypeMeta};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;
use sublet_workload::text;

use crate::{dynamic_api, explained};

/// Server-side, taking over any field that another manager holds.
pub async fn apply(client: &Client, manager: &str, object: &Value) -> Result<()> {
    let (api, kind, name) = locate(client, object)?;
    let applied = api.patch_metadata(name, &PatchParams::apply(manager).force(), &Patch::Apply(object)).await;
    applied.map(drop).map_err(explained).with_context(|| format!("cannot apply {kind} {name}"))
}

/// One that is already gone counts as deleted.
pub async fn delete(client: &Client, object: &Value) -> Result<()> {
    let (api, kind, name) = locate(client, object)?;
    let deleted = api.delete_opt(name, &DeleteParams::default()).await;
    deleted.map(drop).map_err(explained).with_context(|| format!("cannot delete {kind} {name}"))
}

fn locate<'a>(client: &Client, object: &'a Value) -> Result<(Api<DynamicObject>, String, &'a str)> {
    let (kind, metadata) = (GroupVersionKind::try_from(TypeMeta::deserialize(object)?)?, &object["metadata"]);
    let api = dynamic_api(client, &ApiResource::from_gvk(&kind), text(&metadata["namespace"]));
    Ok((api, kind.kind, text(&metadata["name"])))
}
