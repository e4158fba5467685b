//! The operator's part of a Tenant's status.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sublet_api::fleet::{ClusterBudget, ClusterReason};
use sublet_api::{ConditionReason, Tenant, TenantSpec, TenantStatus, Wall, virtual_cluster};
use sublet_runtime::condition;
use sublet_tenancy::{Blueprint, Id};

use crate::attempts::Outcome;
use crate::desired::Desired;

/// The status that a Tenant should have, given what came of its last writes.
pub(crate) fn of(tenant: &Tenant, desired: &Desired, outcomes: &[(&Id, &Outcome)]) -> TenantStatus {
    let (name, generation) = (tenant.name_any(), tenant.metadata.generation);
    let before = tenant.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let condition = |state, reason: &str, message| condition(before, generation, state, reason, message);
    let resolved = desired.tree.get(&name).cloned().unwrap_or_default();

    let blueprint = desired.tenants.get(&name).map(|rendered| &rendered.blueprint);
    let gap = blueprint.and_then(|blueprint| blueprint.gap(&desired.environment));
    let virtual_name = blueprint.map_or(name.as_str(), Blueprint::virtual_cluster);
    let failure = outcomes.iter().find_map(|(id, outcome)| match outcome {
        Outcome::Failed(error) => Some(format!("cannot write {id}: {error}")),
        _ => None,
    });
    let not_ready = (TenantStatus::READY, false);
    let mut conditions = vec![match (&resolved.fault, failure, gap, &resolved.in_force) {
        (Some(fault), _, _, Some(_)) => {
            condition(not_ready, fault.reason(), format!("{fault}. Its last good spec stays in force"))
        }
        (Some(fault), ..) => condition(not_ready, fault.reason(), fault.to_string()),
        (_, Some(failure), ..) => condition(not_ready, ConditionReason::ApplyFailed.code(), failure),
        (_, _, Some(gap), _) => condition(not_ready, gap.reason(), gap.to_string()),
        _ if desired.tenants.get(&name).is_some_and(|rendered| rendered.awaits_control_plane) => {
            let (namespace, pod) = (virtual_cluster::NAMESPACE, virtual_cluster::control_plane_pod(virtual_name));
            let message = match desired.environment.operator {
                Some(_) => {
                    format!("its control plane is not ready; kubectl -n {namespace} describe pod {pod} says why")
                }
                None => "its control plane is not ready; outside the sandbox it needs Sublet's chart or kustomization"
                    .into(),
            };
            condition(not_ready, ConditionReason::ControlPlaneNotReady.code(), message)
        }
        (.., Some(spec)) if let Some((reason, message)) = unready_cluster(tenant, spec) => {
            condition(not_ready, reason, message)
        }
        (.., spec) => {
            let loose = Wall::ALL.into_iter().filter(|wall| spec.as_ref().is_some_and(|s| !s.rules.enforces(*wall)));
            let message = match loose.map(Wall::name).collect::<Vec<_>>().join(", ") {
                loose if loose.is_empty() => "all walls are enforced".into(),
                loose => format!("these walls are not enforced: {loose}"),
            };
            condition((TenantStatus::READY, true), ConditionReason::InForce.code(), message)
        }
    }];
    if !resolved.narrowed.is_empty() {
        let message = format!("its parent cuts it back: {}", resolved.narrowed.join("; "));
        conditions.push(condition((TenantStatus::NARROWED, true), ConditionReason::WiderThanParent.code(), message));
    } else if !resolved.handed_over.is_empty() {
        conditions.push(condition(
            (TenantStatus::NARROWED, true),
            ConditionReason::TakenOver.code(),
            resolved.handed_over.join("; "),
        ));
    }
    let taken = outcomes.iter().find(|(_, outcome)| **outcome == Outcome::NameTaken).map(|(id, _)| id.to_string());
    if let Some(id) = taken.or_else(|| blueprint?.name_taken()) {
        let message = format!("{id} is the tenant's own, so it is not overwritten by the parent's; rename one");
        conditions.push(condition((TenantStatus::PROPAGATED, false), ConditionReason::NameTaken.code(), message));
    }
    let in_doubt = desired.in_doubt.get(&virtual_cluster::control_plane(virtual_name));
    if let Some(objects) = in_doubt.filter(|_| resolved.in_force.as_ref().is_some_and(TenantSpec::has_virtual_cluster))
    {
        let message = format!(
            "its virtual cluster has empty or older data, which does not know {} on the host. That work goes on, and \
             nothing is synced until sublet restore or sublet settle",
            objects.join(", ")
        );
        conditions.push(condition((TenantStatus::IN_DOUBT, true), ConditionReason::DataMissing.code(), message));
    }
    if desired.environment.bypass.covers(&name) {
        let message = "admission and the queue are switched off; sublet bypass off ends that".into();
        conditions.push(condition((TenantStatus::BYPASSED, true), ConditionReason::SwitchedOn.code(), message));
    }
    let usage = tenant.status.as_ref().map(|status| status.usage.clone()).unwrap_or_default();
    let shortages: Vec<_> = usage.pools.iter().filter_map(|pool| pool.shortage.as_ref()).collect();
    if let Some(first) = shortages.first() {
        let messages: Vec<_> = shortages.iter().map(|shortage| shortage.message.as_str()).collect();
        conditions.push(condition((TenantStatus::GUARANTEE_SHORT, true), &first.reason, messages.join("; ")));
    }
    let clusters = tenant.status.as_ref().map(|status| status.clusters.clone()).unwrap_or_default();
    TenantStatus {
        conditions,
        observed_generation: generation,
        in_force: resolved.in_force,
        clusters,
        usage,
        ..Default::default()
    }
}

/// The reason and the message for the first of its clusters that does not take it, by the fleet role's word.
fn unready_cluster<'a>(tenant: &'a Tenant, spec: &TenantSpec) -> Option<(&'a str, String)> {
    spec.clusters.iter().find_map(|ClusterBudget { name, .. }| {
        let mut standings = tenant.status.iter().flat_map(|status| &status.clusters);
        match standings.find(|it| it.name == *name && it.observed_generation == tenant.metadata.generation) {
            Some(standing) if standing.ready || standing.is_unavailable() => None,
            Some(standing) => Some((standing.reason.as_str(), format!("cluster {name}: {}", standing.message))),
            None => Some((
                ClusterReason::ClusterPending.code(),
                format!("cluster {name}: the fleet role has not acted on this spec yet"),
            )),
        }
    })
}

/// Fails if the spec has changed since `tenant` was read, and leaves the queue's part alone.
pub(crate) async fn write(client: &Client, tenant: &Tenant, status: &TenantStatus) -> kube::Result<()> {
    let operation = |op, path: &str, value: Value| json!({"op": op, "path": path, "value": value});
    let mut operations = vec![
        operation("test", "/metadata/uid", json!(tenant.metadata.uid)),
        operation("test", "/metadata/generation", json!(tenant.metadata.generation)),
    ];
    if tenant.status.is_none() {
        operations.push(operation("add", "/status", json!({})));
    }
    let fields = json!(status);
    for field in ["conditions", "observedGeneration", "inForce"] {
        operations.extend(fields.get(field).map(|value| operation("add", &format!("/status/{field}"), value.clone())));
    }
    let patch = Patch::<()>::Json(serde_json::from_value(operations.into()).map_err(kube::Error::SerdeError)?);
    Api::<Tenant>::all(client.clone()).patch_status(&tenant.name_any(), &PatchParams::default(), &patch).await?;
    Ok(())
}
