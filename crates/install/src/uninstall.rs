use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::api::flowcontrol::v1::FlowSchema;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::api::{ApiResource, DeleteParams, ListParams};
use kube::{Client, Resource, ResourceExt};
use sublet_api::Role;
use sublet_api::names::{self, label};
use sublet_runtime::{dynamic_api, eventually, explain, lift_gates};

use crate::{Endpoint, objects, webhooks};

/// The API server goes on enforcing a deleted webhook or policy for a moment.
const PATIENCE: Duration = Duration::from_secs(60);

/// Leaves the cluster to stock Kubernetes, and returns how many waiting pods that released.
///
/// Tenants, members' roles and the native walls stay, so teams go on working. `purge` also deletes
/// the CRDs, and with them every Tenant and its members' access.
pub async fn uninstall(client: &Client, purge: bool) -> Result<usize> {
    // These come first: while they exist, nothing below works with `serve` dead.
    objects::delete(client, webhooks::configurations(&Endpoint::InCluster)).await?;
    objects::delete(client, objects::guards()?.into_iter().rev()).await?;
    // A live `serve` stops when this goes, and so does not put the quotas back.
    objects::delete(client, [objects::installation()]).await?;

    let backstops = named(names::BACKSTOP_QUOTA);
    delete_all::<ResourceQuota>(client, &backstops).await?;
    let mut released = 0;
    // Until a round finds nothing: requests in flight can still add a gate or a quota.
    eventually(PATIENCE, async || {
        let lifted = lift_gates(client, None).await;
        let lifted = lifted.map_err(|error| anyhow!("cannot lift the gates: {}", explain(&error)))?;
        released += lifted;
        let found = lifted + delete_all::<ResourceQuota>(client, &backstops).await?;
        ensure!(found == 0, "gates or backstop quotas keep coming back; stop serve and run uninstall again");
        Ok(())
    })
    .await?;

    objects::delete(client, objects::priority_classes()).await?;
    objects::delete(client, objects::state()).await?;
    if purge {
        objects::delete(client, objects::crds()).await?;
        // The garbage collector would get to these too, but only once it has noticed the CRD.
        for role in Role::ALL {
            delete_all::<RoleBinding>(client, &named(&role.cluster_role())).await?;
        }
        delete_all::<ClusterRoleBinding>(client, &managed()).await?;
        delete_all::<ClusterRole>(client, &managed()).await?;
        delete_all::<FlowSchema>(client, &managed()).await?;
        objects::delete(client, objects::access()?).await?;
    }
    Ok(released)
}

fn managed() -> ListParams {
    ListParams::default().labels(label::MANAGED)
}

fn named(name: &str) -> ListParams {
    managed().fields(&format!("metadata.name={name}"))
}

async fn delete_all<K: Resource<DynamicType = ()>>(client: &Client, which: &ListParams) -> Result<usize> {
    let resource = ApiResource::erase::<K>(&());
    let failed = |error| anyhow!("cannot delete {}: {}", resource.plural, explain(&error));
    let found = dynamic_api(client, &resource, "").list_metadata(which).await.map_err(failed)?;
    for object in &found {
        let api = dynamic_api(client, &resource, &object.namespace().unwrap_or_default());
        api.delete_opt(&object.name_any(), &DeleteParams::default()).await.map_err(failed)?;
    }
    Ok(found.items.len())
}
