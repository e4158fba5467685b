use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_api::names::{GATE, QUEUED};

use crate::refusal_code;

/// Hands the pods that wait behind our gate to the stock scheduler, in one namespace or in all.
/// Returns how many there were.
pub async fn lift_gates(client: &Client, namespace: Option<&str>) -> kube::Result<usize> {
    let api = |namespace: Option<&str>| -> Api<Pod> {
        namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name))
    };
    // Removing by name leaves other gates alone, and needs no retry on a conflict.
    let lift = Patch::Strategic(json!({"spec": {"schedulingGates": [{"$patch": "delete", "name": GATE}]}}));
    let is_gated =
        |pod: &&Pod| pod.spec.iter().flat_map(|spec| &spec.scheduling_gates).flatten().any(|gate| gate.name == GATE);
    let (mut lifted, mut page) = (0, ListParams::default().fields("spec.nodeName=").limit(250));
    loop {
        let pods = api(namespace).list(&page).await?;
        for pod in pods.iter().filter(is_gated) {
            let (api, name) = (api(pod.namespace().as_deref()), pod.name_any());
            let pod = match api.patch(&name, &PatchParams::default(), &lift).await {
                Err(error) if refusal_code(&error) == Some(404) => continue,
                patched => patched?,
            };
            lifted += 1;
            if pod.status.as_ref().and_then(|status| status.reason.as_deref()) == Some(QUEUED) {
                // If the scheduler was quicker, the kubelet clears it.
                clear_notice(&api, &name, &pod.resource_version().unwrap_or_default()).await.ok();
            }
        }
        match pods.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => page = page.continue_token(&token),
            None => return Ok(lifted),
        }
    }
}

/// Keeps a pod that no longer waits from reading `Queued`, if it is still at this version.
pub async fn clear_notice(api: &Api<Pod>, name: &str, version: &str) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": version}, "status": {"reason": null, "message": null}});
    api.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
