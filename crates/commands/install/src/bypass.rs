//! The emergency switch. It is a label that the webhooks' selectors honour, so the webhook
//! configurations stay as Git has them.

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use sublet_api::Bypass;
use sublet_api::names::{self, label};
use sublet_runtime::{explain, store};

use crate::hand_over::{hand_over, namespaces_of, set_labels};
use crate::installed_version;

pub async fn bypass(client: &Client) -> kube::Result<Bypass> {
    let switch = switches(client).get_opt(names::BYPASS).await?;
    Ok(switch.and_then(|switch| switch.data).map(|data| Bypass::from_data(&data)).unwrap_or_default())
}

/// For one tenant or for all. Returns how many waiting pods it released.
pub async fn set_bypass(client: &Client, on: bool, tenant: Option<&str>) -> Result<usize> {
    ensure!(installed_version(client).await?.is_some(), "Sublet is not installed in this cluster");
    let failed = |error| anyhow!("cannot set the switch, which only an admin may: {}", explain(&error));
    let metadata = ObjectMeta { name: Some(names::BYPASS.into()), ..ObjectMeta::default() };
    let stored = switches(client).get_opt(names::BYPASS).await.map_err(failed)?;
    let mut switch = stored.unwrap_or(ConfigMap { metadata, ..ConfigMap::default() });
    let mut state = Bypass::from_data(switch.data.get_or_insert_default());

    let namespaces = namespaces_of(client, tenant).await?;
    match (tenant, on) {
        (None, true) => state.all = true,
        (None, false) => state = Bypass::default(),
        (Some(tenant), true) => {
            ensure!(!namespaces.is_empty(), "no namespace belongs to a tenant {tenant}; check the name");
            state.tenants.insert(tenant.into());
        }
        (Some(tenant), false) => {
            ensure!(!state.all, "the bypass is on for all tenants; run sublet bypass off without --tenant");
            ensure!(
                state.tenants.remove(tenant) || !namespaces.is_empty(),
                "there is no tenant {tenant}; check the name"
            );
        }
    }
    // First, so that an operator that runs does not undo what follows.
    switch.data = Some(state.to_data());
    store(&switches(client), &switch).await.map_err(failed)?;
    for namespace in namespaces.iter().filter(|namespace| namespace.labels().contains_key(label::BYPASS) != on) {
        set_labels(client, namespace, [(label::BYPASS, on.then_some("true"))]).await?;
    }
    if on { hand_over(client, tenant).await } else { Ok(0) }
}

fn switches(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE)
}
