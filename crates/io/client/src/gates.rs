use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::names::annotation::{RELEASED, UNQUEUED};
use sublet_api::names::{GATE, QUEUED};
use sublet_runtime::{for_each_listed, patch, refusal_code};

/// Hands the pods that wait behind our gate to the stock scheduler, in one namespace or in all.
/// Returns how many there were.
pub async fn lift_gates(client: &Client, namespace: Option<&str>) -> kube::Result<usize> {
    let api = |namespace: Option<&str>| -> Api<Pod> {
        namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name))
    };
    // Removing by name leaves other gates alone, and needs no retry on a conflict.
    // Without the marks, the queue would later take these for pods from before its time, which it never evicts.
    let marks = json!({RELEASED: format!("{:.0}", jiff::Timestamp::now()), UNQUEUED: "true"});
    let lift = Patch::Strategic(
        json!({"metadata": {"annotations": marks}, "spec": {"schedulingGates": [{"$patch": "delete", "name": GATE}]}}),
    );
    let mut gated = Vec::new();
    let note = |pod: Pod| {
        if pod.spec.iter().flat_map(|spec| &spec.scheduling_gates).flatten().any(|gate| gate.name == GATE) {
            let has_notice = pod.status.as_ref().and_then(|status| status.reason.as_deref()) == Some(QUEUED);
            gated.push((pod.namespace(), pod.name_any(), has_notice));
        }
    };
    for_each_listed(&api(namespace), ListParams::default().fields("spec.nodeName="), note).await?;
    let mut lifted = 0;
    for (namespace, name, has_notice) in gated {
        let api = api(namespace.as_deref());
        let version = match patch(&api, &name, None, &lift).await {
            Err(error) if refusal_code(&error) == Some(404) => continue,
            patched => patched?,
        };
        lifted += 1;
        if has_notice {
            // If the scheduler was quicker, the kubelet clears it.
            clear_notice(&api, &name, &version).await.ok();
        }
    }
    Ok(lifted)
}

/// Keeps a pod that no longer waits from reading `Queued`, if it is still at this version.
pub async fn clear_notice(api: &Api<Pod>, name: &str, version: &str) -> kube::Result<()> {
    let cleared = json!({"metadata": {"resourceVersion": version}, "status": {"reason": null, "message": null}});
    patch(api, name, Some("status"), &Patch::Merge(cleared)).await.map(drop)
}
