//! A copy is deleted only on its original's express word, which a finalizer holds for us. One whose original is
//! merely missing, as after a restore, is kept, and the next claim of that name gets its volume.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use sublet_api::virtual_cluster::ORIGINAL;
use sublet_runtime::Next;
use sublet_workload::{items, text};

use super::LOOK_AGAIN;
use crate::step::{Step, is_deleted};
use crate::storage;
use crate::translate::{self, keys};

/// Kubernetes keeps this one on a claim while a pod uses it.
const IN_USE: &str = "kubernetes.io/pvc-protection";

/// A free volume is bound at once, and at the latest in the volume controller's next round.
const TO_BIND: SignedDuration = SignedDuration::from_secs(20);

pub(super) async fn step(step: &Step) -> kube::Result<Next> {
    let Some(mut original) = step.pair.original.as_ref().map(|cached| cached.json()) else { return Ok(Next::Done) };
    let has = |finalizer: &str| items(&original["metadata"]["finalizers"]).iter().any(|other| other == finalizer);
    let patch = |field: &str| json!({"metadata": {"uid": original["metadata"]["uid"], field: [keys::FINALIZER]}});
    if is_deleted(&original) {
        if has(keys::FINALIZER) && !has(IN_USE) {
            // The watch may not show a copy that was made a moment ago. And after a restore, the name may be a later claim's.
            let copy = step.get_copy().await?;
            if copy.is_none_or(|copy| copy["metadata"]["labels"][ORIGINAL] != original["metadata"]["uid"]) {
                step.patch_original(&patch("$deleteFromPrimitiveList/finalizers")).await?;
                return Ok(Next::Done);
            }
            step.delete_copy(None).await?;
        }
        return Ok(Next::Done);
    }
    if !has(keys::FINALIZER) {
        step.patch_original(&patch("finalizers")).await?;
        return Ok(Next::Done);
    }
    let Some(copy) = step.pair.copy.as_ref().map(|cached| cached.json()) else {
        let (mut copy, is_unpinned) = (translate::copy(&original, &step.target()), is_unpinned(&original));
        if is_unpinned {
            copy["spec"]["volumeName"].take();
        } else if step.syncer.is_rewound() && original["status"]["phase"] == "Bound" {
            copy["metadata"]["annotations"][keys::RESTORED] = json!("true");
        } else if original["status"]["phase"] == "Bound" && step.get_copy().await?.is_none() {
            step.warn("its claim on the host has gone; unless its volume is bound again, delete it and create it anew")
                .await;
            original["status"]["phase"] = json!("Lost");
            step.replace_original_status(&original).await?;
        }
        return within_budget(step, &copy, step.create_copy(copy.clone())).await;
    };
    let awaits_its_volume =
        copy["metadata"]["annotations"][keys::RESTORED].is_string() && copy["status"]["phase"] == "Pending";
    let made = step.pair.copy.as_ref().map(|copy| copy.created).unwrap_or_default();
    if awaits_its_volume && Timestamp::now().duration_since(made) > TO_BIND {
        return unpin(step, &original).await;
    }
    if copy["metadata"]["labels"][ORIGINAL] != original["metadata"]["uid"] {
        step.patch_copy(&json!({"metadata": {"labels": {ORIGINAL: original["metadata"]["uid"]}}})).await?;
    }

    let volume = &copy["spec"]["volumeName"];
    if original["spec"]["volumeName"].is_null() && volume.is_string() {
        original["spec"]["volumeName"] = volume.clone();
        original = step.replace_original(&original).await?;
    }
    if original["status"] != copy["status"] {
        original["status"] = copy["status"].clone();
        step.replace_original_status(&original).await?;
    }
    let size = |claim: &Value| claim["spec"]["resources"]["requests"].clone();
    if size(&original) == size(&copy) {
        return Ok(if awaits_its_volume { LOOK_AGAIN } else { Next::Done });
    }
    let mut grown = copy;
    grown["spec"]["resources"]["requests"] = size(&original);
    let patch = json!({"spec": {"resources": {"requests": size(&original)}}});
    within_budget(step, &grown, step.patch_copy(&patch)).await
}

fn is_unpinned(original: &Value) -> bool {
    original["metadata"]["annotations"][keys::UNPINNED] == original["metadata"]["uid"]
}

/// For a claim that was deleted after a snapshot, so that its volume is gone or released. It gets another.
async fn unpin(step: &Step, original: &Value) -> kube::Result<Next> {
    let (uid, volume) = (&original["metadata"]["uid"], text(&original["spec"]["volumeName"]));
    step.warn(&format!(
        "it was deleted after the snapshot, and its volume {volume} cannot be bound again; it gets another, without that data"
    ))
    .await;
    step.patch_original(&json!({"metadata": {"uid": uid, "annotations": {keys::UNPINNED: uid}}})).await?;
    step.delete_copy(None).await
}

async fn within_budget(
    step: &Step,
    copy: &Value,
    write: impl Future<Output = kube::Result<Value>>,
) -> kube::Result<Next> {
    let _turn = step.syncer.claiming.lock().await;
    if let Some(refusal) = storage::overdraft(&step.syncer, copy).await? {
        step.warn(&refusal).await;
        return Ok(Next::After(Duration::from_secs(10)));
    }
    write.await.map(|_| Next::Done)
}
