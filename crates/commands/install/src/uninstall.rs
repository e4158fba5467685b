use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::flowcontrol::v1::FlowSchema;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::api::{DeleteParams, ListParams, PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::names::PLACEHOLDER_NAMESPACE;
use sublet_api::names::annotation::CORDONED;
use sublet_api::{Kind, Role, Tenant, TenantStatus};
use sublet_runtime::{RawApi, condition, dynamic_api, explained, for_each_listed, refusal_code};

use crate::hand_over::{delete_all, hand_over, managed, named};
use crate::{Endpoint, objects, webhooks};

/// Leaves the cluster to stock Kubernetes, and returns how many waiting pods that released.
///
/// Tenants, members' roles, the priority classes and the native walls stay, so teams go on working.
/// `purge` deletes all but the walls.
pub async fn uninstall(client: &Client, purge: bool) -> Result<usize> {
    // These come first: while they exist, nothing below works with `serve` dead.
    objects::delete(client, webhooks::configurations(&Endpoint::InCluster)).await?;
    // A live `serve` stops when this goes, and so puts neither those nor the quotas back.
    objects::delete(client, [objects::installation(&Endpoint::InCluster)]).await?;
    objects::delete(client, objects::guards()?.into_iter().rev()).await?;
    // In case it was quicker.
    objects::delete(client, webhooks::configurations(&Endpoint::InCluster)).await?;

    let released = hand_over(client, None).await?;
    withdraw_requests(client).await.map_err(explained).context("cannot withdraw the requests for nodes")?;
    lift_cordons(client).await.map_err(explained).context("cannot lift the cordons for maintenance")?;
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
        objects::delete(client, objects::fleet()?.into_iter().rev()).await?;
        objects::delete(client, objects::rights()?).await?;
        objects::delete(client, objects::priority_classes()).await?;
    } else {
        mark_tenants(client).await.map_err(explained).context("cannot say in the Tenants that Sublet is gone")?;
    }
    Ok(released)
}

/// They would go on buying nodes.
async fn withdraw_requests(client: &Client) -> kube::Result<()> {
    for kind in [Kind::PROVISIONING_REQUEST, Kind::POD, Kind::POD_TEMPLATE, Kind::RESOURCE_CLAIM_TEMPLATE] {
        let api = dynamic_api(client, &kind.resource(), PLACEHOLDER_NAMESPACE);
        if let Err(error) = api.delete_collection(&DeleteParams::default(), &ListParams::default()).await
            && refusal_code(&error) != Some(404)
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Nothing would lift them at their window's end.
async fn lift_cordons(client: &Client) -> kube::Result<()> {
    let (api, mut ours) = (Api::<PartialObjectMeta<Node>>::all(client.clone()), Vec::new());
    for_each_listed(&api, ListParams::default(), |node| {
        if node.annotations().get(CORDONED).is_some_and(|mark| mark == "true") {
            ours.push(node.name_any());
        }
    })
    .await?;
    let patch = json!({"metadata": {"annotations": {CORDONED: null}}, "spec": {"unschedulable": null}});
    for node in ours {
        if let Err(error) = RawApi::new(client, Kind::NODE, "").patch(&node, &patch).await
            && refusal_code(&error) != Some(404)
        {
            return Err(error);
        }
    }
    Ok(())
}

/// A member can read only their Tenant, which would go on looking ready.
async fn mark_tenants(client: &Client) -> kube::Result<()> {
    let (api, params) = (Api::<Tenant>::all(client.clone()), PatchParams::default());
    let mark = async {
        for tenant in api.list_metadata(&ListParams::default()).await? {
            let message = "Sublet is uninstalled, so nothing admits, queues or counts its work".into();
            let ready =
                condition(&[], tenant.metadata.generation, (TenantStatus::READY, false), "Uninstalled", message);
            let patch = Patch::Merge(json!({"status": {"conditions": [ready], "usage": null}}));
            api.patch_status(&tenant.name_any(), &params, &patch).await?;
        }
        Ok(())
    };
    mark.await.or_else(|error| if refusal_code(&error) == Some(404) { Ok(()) } else { Err(error) })
}
