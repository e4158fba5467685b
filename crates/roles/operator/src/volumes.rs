//! Labels each volume with the tenant that uses it. The label outlives the claim, and the webhook and
//! an admission policy keep other tenants off a volume that has it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde_json::{Value, json};
use sublet_api::Wall;
use sublet_api::names::{annotation, label};
use sublet_runtime::Cache;
use sublet_tenancy::Tree;

#[derive(PartialEq)]
pub(crate) struct Volume {
    tenant: Option<String>,
    namespaces: Option<String>,
    claimed_from: Option<String>,
}

impl Volume {
    pub(crate) fn new(volume: PersistentVolume) -> Option<Self> {
        Some(Self {
            tenant: volume.labels().get(label::TENANT).cloned(),
            namespaces: volume.annotations().get(annotation::NAMESPACES).cloned(),
            claimed_from: volume.spec?.claim_ref.and_then(|claim| claim.namespace),
        })
    }
}

/// The patch for each volume whose label or annotation is out of date.
pub(crate) fn patches(volumes: &Cache<Volume>, tree: &Tree) -> Vec<(String, Value)> {
    let holders = tree.iter().flat_map(|(tenant, _)| tree.namespaces(tenant).iter().map(move |name| (name, tenant)));
    let holders: BTreeMap<_, _> = holders.collect();
    let patch = |volume: &Volume| {
        let claimant = volume.claimed_from.as_ref().and_then(|namespace| holders.get(namespace).copied());
        let tenant = claimant.or(volume.tenant.as_deref())?;
        let namespaces = tree.namespaces(tenant).join(",");
        let is_right = volume.tenant.as_deref() == Some(tenant) && volume.namespaces.as_ref() == Some(&namespaces);
        (tree.in_force(tenant)?.rules.enforces(Wall::Storage) && !is_right).then(|| {
            json!({"metadata": {"labels": {label::TENANT: tenant}, "annotations": {annotation::NAMESPACES: namespaces}}})
        })
    };
    volumes.read().iter().filter_map(|((_, name), volume)| Some((name.clone(), patch(volume)?))).collect()
}
