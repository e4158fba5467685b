//! Leaves tenants' GPU pods to stock Kubernetes, once the webhooks no longer see them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use kube::api::{ApiResource, DeleteParams, ListParams, PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use sublet_api::names::{self, annotation, label};
use sublet_client::lift_gates;
use sublet_runtime::{dynamic_api, eventually, explain, refusal_code};

/// The API server goes on calling a webhook for a moment after it is told not to.
const TIMEOUT: Duration = Duration::from_secs(300);

/// For one tenant or for all. Returns how many waiting pods it released.
pub(crate) async fn hand_over(client: &Client, tenant: Option<&str>) -> Result<usize> {
    let namespaces = namespaces_of(client, tenant).await?;
    // Where the webhook stood in for Pod Security, Kubernetes has to take over again.
    for namespace in &namespaces {
        let level = namespace.annotations().get(annotation::POD_SECURITY).map(String::as_str);
        if level.is_some() && level != namespace.labels().get(label::POD_SECURITY_ENFORCE).map(String::as_str) {
            set_labels(client, namespace, [(label::POD_SECURITY_ENFORCE, level)]).await?;
        }
    }
    let places: Vec<_> = match tenant {
        Some(_) => namespaces.iter().map(|namespace| namespace.metadata.name.as_deref()).collect(),
        None => vec![None],
    };
    let backstops = named(names::BACKSTOP_QUOTA).labels(&of_tenant(tenant));
    let mut released = 0;
    // Until a round finds nothing: requests in flight can still add a gate or a quota.
    eventually(TIMEOUT, async || {
        let (before, quotas) = (released, delete_all::<ResourceQuota>(client, &backstops).await?);
        for place in &places {
            let lifted = lift_gates(client, *place).await;
            released += lifted.map_err(|error| anyhow!("cannot lift the gates: {}", explain(&error)))?;
        }
        ensure!(
            quotas == 0 && released == before,
            "gates or backstop quotas keep coming back; stop serve and try again"
        );
        Ok(())
    })
    .await?;
    Ok(released)
}

pub(crate) async fn namespaces_of(client: &Client, tenant: Option<&str>) -> Result<Vec<PartialObjectMeta<Namespace>>> {
    let found =
        Api::<Namespace>::all(client.clone()).list_metadata(&ListParams::default().labels(&of_tenant(tenant))).await;
    Ok(found.map_err(|error| anyhow!("cannot list the namespaces: {}", explain(&error)))?.items)
}

/// `None` removes a label. Under the operator's name, so that it takes these for its own.
pub(crate) async fn set_labels<const N: usize>(
    client: &Client,
    namespace: &PartialObjectMeta<Namespace>,
    labels: [(&str, Option<&str>); N],
) -> Result<()> {
    let params = PatchParams { field_manager: Some(names::FIELD_MANAGER.into()), ..PatchParams::default() };
    let (name, patch) = (namespace.name_any(), Patch::Merge(json!({"metadata": {"labels": BTreeMap::from(labels)}})));
    match Api::<Namespace>::all(client.clone()).patch_metadata(&name, &params, &patch).await {
        Err(error) if refusal_code(&error) != Some(404) => {
            Err(anyhow!("cannot label namespace {name}: {}", explain(&error)))
        }
        _ => Ok(()),
    }
}

fn of_tenant(tenant: Option<&str>) -> String {
    tenant.map_or(label::TENANT.into(), |tenant| format!("{}={tenant}", label::TENANT))
}

pub(crate) fn managed() -> ListParams {
    ListParams::default().labels(label::MANAGED)
}

pub(crate) fn named(name: &str) -> ListParams {
    managed().fields(&format!("metadata.name={name}"))
}

pub(crate) async fn delete_all<K: Resource<DynamicType = ()>>(client: &Client, which: &ListParams) -> Result<usize> {
    let resource = ApiResource::erase::<K>(&());
    let failed = |error| anyhow!("cannot delete {}: {}", resource.plural, explain(&error));
    let found = dynamic_api(client, &resource, "").list_metadata(which).await.map_err(failed)?;
    for object in &found {
        let api = dynamic_api(client, &resource, &object.namespace().unwrap_or_default());
        api.delete_opt(&object.name_any(), &DeleteParams::default()).await.map_err(failed)?;
    }
    Ok(found.items.len())
}
