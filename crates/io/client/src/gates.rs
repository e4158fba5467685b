use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch};
use kube::{Api, Client};
use serde_json::json;
use sublet_api::Kind;
use sublet_api::names::annotation::{RELEASED, UNQUEUED};
use sublet_api::names::{GATE, QUEUED};
use sublet_gpu::dra::OwnRequest;
use sublet_runtime::{Raw, dynamic_api, for_each_listed, patch, refusal_code};
use sublet_workload::{OwnClaim, Template, text};
use tokio::time::{Instant, sleep};

use crate::OwnObjects;

const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
const CLAIM_PAUSE: Duration = Duration::from_millis(50);

/// Hands the pods that wait behind our gate to the stock scheduler, in one namespace or in all.
/// Returns how many there were.
pub async fn lift_gates(client: &Client, namespace: Option<&str>) -> kube::Result<usize> {
    // Removing by name leaves other gates alone, and needs no retry on a conflict.
    // Without the marks, the queue would later take these for pods from before its time, which it never evicts.
    let marks = json!({RELEASED: format!("{:.0}", jiff::Timestamp::now()), UNQUEUED: "true"});
    let lift = Patch::Strategic(
        json!({"metadata": {"annotations": marks}, "spec": {"schedulingGates": [{"$patch": "delete", "name": GATE}]}}),
    );
    let mut unbound = Vec::new();
    let note = |pod| {
        let pod = Raw::json(pod);
        let (is_gated, claim) = (Template::of_pod(&pod).has_the_queues_gate(), OwnClaim::split(&pod).1);
        if is_gated || claim.is_some() {
            let [namespace, name, uid] = ["namespace", "name", "uid"].map(|it| text(&pod["metadata"][it]).to_owned());
            unbound.push((namespace, name, uid, claim, is_gated, pod["status"]["reason"] == QUEUED));
        }
    };
    let pods = dynamic_api(client, &Kind::POD.resource(), namespace.unwrap_or_default());
    for_each_listed(&pods, ListParams::default().fields("spec.nodeName=,status.phase=Pending"), note).await?;

    let mut lifted = 0;
    for (namespace, name, uid, claim, is_gated, has_notice) in unbound {
        let own = OwnObjects { client, namespace: &namespace, pod: &name, uid: &uid };
        let may_start = match claim {
            Some(claim) => claim_any_devices(&own, &claim).await?,
            None => true,
        };
        if !is_gated || !may_start {
            continue;
        }
        let api = Api::namespaced(client.clone(), &namespace);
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

/// Nobody will choose again for a pod, so its claim has to leave the choice to the scheduler. Returns `false` if the
/// claim is another pod's.
async fn claim_any_devices(own: &OwnObjects<'_>, claim: &OwnClaim) -> kube::Result<bool> {
    let (wanted, deadline) = (claim.any_devices(), Instant::now() + CLAIM_TIMEOUT);
    loop {
        let outcome = match own.claims().get_opt(&claim.name).await? {
            Some(found) if !own.owns(&found) => return Ok(false),
            Some(found) if found["status"]["allocation"].is_object() => return Ok(true),
            Some(found) if OwnRequest::all_in(&found) != wanted => {
                let [uid, version] = ["uid", "resourceVersion"].map(|field| text(&found["metadata"][field]));
                own.delete_claim(&claim.name, uid, version).await
            }
            _ => Ok(()),
        };
        match outcome.and(own.create_claim(&claim.name, &wanted).await) {
            // The former claim takes a moment to go.
            Err(error) if refusal_code(&error) == Some(409) && Instant::now() < deadline => sleep(CLAIM_PAUSE).await,
            // Its namespace is being deleted.
            Err(kube::Error::Api(status)) if status.message.contains("being terminated") => return Ok(false),
            outcome => return outcome.map(|()| true),
        }
    }
}

/// Keeps a pod that no longer waits from reading `Queued`, if it is still at this version.
pub async fn clear_notice(api: &Api<Pod>, name: &str, version: &str) -> kube::Result<()> {
    let cleared = json!({"metadata": {"resourceVersion": version}, "status": {"reason": null, "message": null}});
    patch(api, name, Some("status"), &Patch::Merge(cleared)).await.map(drop)
}
