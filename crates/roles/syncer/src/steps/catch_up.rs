//! After a restore, the guest's controllers ask again for work that has finished since, or that runs already. Each new
//! pod is checked for that before it gets a copy.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use sublet_api::names::JOB_TRACKING;
use sublet_api::virtual_cluster::{ORIGINAL, OWNER};
use sublet_api::{JobProgress, Kind};
use sublet_runtime::Next;
use sublet_workload::{end_job, items, text};

use crate::cached::CachedObject;
use crate::hardware;
use crate::step::{Step, has_ended, is_deleted};
use crate::translate::keys;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// `None` if the pod is to get a copy.
pub(super) async fn check(step: &Step, pod: &Value) -> kube::Result<Option<Next>> {
    let Some(owner) = items(&pod["metadata"]["ownerReferences"]).iter().find(|it| it["controller"] == true) else {
        return Ok(None);
    };
    if let Some(next) = skip_finished_work(step, pod, owner).await? {
        return Ok(Some(next));
    }
    if step.syncer.is_rewound() { take_back(step, pod, owner).await } else { Ok(None) }
}

async fn skip_finished_work(step: &Step, pod: &Value, owner: &Value) -> kube::Result<Option<Next>> {
    let records = step.syncer.job_records.as_ref().filter(|_| owner["kind"] == Kind::JOB.name);
    let records = records.filter(|_| sublet_api::is_subdomain(text(&owner["name"])));
    let Some(records) = records.filter(|records| records.has_earlier()) else { return Ok(None) };
    let (jobs, name) = (step.syncer.guest_api(Kind::JOB, &step.pair.namespace), text(&owner["name"]));
    let Some(mut job) = jobs.get_opt(name).await? else { return Ok(None) };
    let Some(recorded) = records.earlier(&job) else { return Ok(None) };
    let (present, mut recorded) = (JobProgress::of(&job), recorded.clone());
    if recorded.outcome.is_none() && recorded.completed_indexes.is_empty() {
        recorded.succeeded = recorded.succeeded.saturating_sub(yet_to_count(step, &job));
    }
    if recorded.is_ahead_of(&present) {
        for (field, value) in recorded.as_status().as_object().into_iter().flatten() {
            job["status"][field] = value.clone();
        }
        if let Some(outcome) = recorded.outcome {
            let (message, now) = ("it had ended before its cluster was restored", format!("{:.0}", Timestamp::now()));
            end_job(&mut job["status"], outcome, "EndedBeforeRestore", message, &now);
        }
        jobs.status().replace(name, &job).await?;
        return discard(step, pod).await.map(Some);
    }
    let index = text(&pod["metadata"]["annotations"][INDEX]).parse().ok();
    if recorded.outcome.is_some() || index.is_some_and(|index| recorded.has_finished(index)) {
        return discard(step, pod).await.map(Some);
    }
    // Its controller is about to delete the pods that it no longer needs.
    let left = job["spec"]["completions"].as_u64().unwrap_or(u64::MAX).saturating_sub(present.succeeded);
    Ok((job["status"]["active"].as_u64() > Some(left)).then_some(Next::Soon))
}

/// Each has its name. They are cloned, so that the cache's lock is not held while they are looked at.
fn pod_copies(step: &Step) -> Vec<(String, Arc<CachedObject>)> {
    let copies = step.pair.namespace_cache.copies(Kind::POD).read();
    copies.iter().map(|((_, name), copy)| (name.clone(), copy.clone())).collect()
}

/// The Job's pods that have succeeded on the host, and that its controller will still add to `succeeded`.
fn yet_to_count(step: &Step, job: &Value) -> u64 {
    let mut count = items(&job["status"]["uncountedTerminatedPods"]["succeeded"]).len() as u64;
    for (name, copy) in pod_copies(step) {
        let original = step.syncer.originals.find(Kind::POD, &step.pair.namespace, &name);
        let Some(original) = original.filter(|original| original.uid == copy.original).map(|it| it.json()) else {
            continue;
        };
        let is_its_own = original["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"];
        let is_tracked = items(&original["metadata"]["finalizers"]).iter().any(|it| it == JOB_TRACKING);
        let is_listed =
            items(&job["status"]["uncountedTerminatedPods"]["succeeded"]).contains(&original["metadata"]["uid"]);
        if is_its_own && is_tracked && !is_listed && copy.json()["status"]["phase"] == "Succeeded" {
            count += 1;
        }
    }
    count
}

/// The controller of a copy that runs, if that would make another in its place.
fn replacing_owner(copy: &Value) -> Option<(Kind, Value)> {
    let owner: Value = serde_json::from_str(text(&copy["metadata"]["annotations"][OWNER])).ok()?;
    let kind = [Kind::JOB, Kind::REPLICA_SET].into_iter().find(|kind| owner["kind"] == kind.name)?;
    (copy["spec"]["nodeName"].is_string() && !has_ended(copy) && !is_deleted(copy)).then_some((kind, owner))
}

/// A CronJob's Jobs end in their scheduled minute.
fn may_be_scheduled(kind: Kind, owner: &Value) -> bool {
    let end = text(&owner["name"]).rsplit('-').next().unwrap_or_default();
    kind == Kind::JOB && end.len() >= 8 && end.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a copy without an original may yet be asked for again.
pub(super) async fn is_awaited(step: &Step, orphan: &Value) -> kube::Result<bool> {
    let Some((kind, owner)) = replacing_owner(orphan).filter(|_| step.syncer.is_rewound()) else { return Ok(false) };
    if step.pair.namespace.is_empty() || step.pair.original.is_some() {
        return Ok(false);
    }
    let found = step.syncer.guest_api(kind, &step.pair.namespace).get_opt(text(&owner["name"])).await?;
    Ok(found.is_some_and(|found| found["metadata"]["uid"] == owner["uid"]) || may_be_scheduled(kind, &owner))
}

/// Replaces a new pod with one that has the name of a copy which runs in its place already.
async fn take_back(step: &Step, pod: &Value, owner: &Value) -> kube::Result<Option<Next>> {
    let (syncer, namespace) = (&step.syncer, &step.pair.namespace);
    let is_its_own = |(kind, its): (Kind, Value)| {
        its["uid"] == owner["uid"] || its["name"] == owner["name"] && may_be_scheduled(kind, &its)
    };
    let orphans =
        pod_copies(step).into_iter().filter(|(name, _)| syncer.originals.find(Kind::POD, namespace, name).is_none());
    let runs_in_its_place = |copy: &Value| {
        replacing_owner(copy).is_some_and(is_its_own)
            && copy["metadata"]["annotations"][INDEX] == pod["metadata"]["annotations"][INDEX]
    };
    let Some(copy) = orphans.map(|(_, copy)| copy.json()).find(runs_in_its_place) else { return Ok(None) };

    let mut again = json!({"metadata": {"name": copy["metadata"]["name"]}, "spec": pod["spec"]});
    for field in ["generateName", "labels", "annotations", "ownerReferences", "finalizers"] {
        again["metadata"][field] = pod["metadata"][field].clone();
    }
    again["metadata"]["annotations"][keys::TAKES_BACK] = copy["metadata"]["uid"].clone();
    // Of two pods for one place, a controller keeps the one that has a node.
    again["spec"]["nodeName"] = copy["spec"]["nodeName"].clone();
    hardware::ensure_node(syncer, text(&copy["spec"]["nodeName"])).await?;
    step.original_api().create(&again).await?;
    discard(step, pod).await.map(Some)
}

pub(super) fn takes_back(original: &Value, copy: &Value) -> bool {
    original["metadata"]["annotations"][keys::TAKES_BACK] == copy["metadata"]["uid"]
}

/// Gives a copy to the pod that `take_back` has made for it.
pub(super) async fn relabel(step: &Step, original: &Value, copy: &Value) -> kube::Result<Next> {
    // Its tokens are bound to the pod that is gone.
    if let Some(name) =
        step.pair.copy.as_ref().and_then(|copy| copy.tokens.as_ref()).filter(|_| step.pair.tokens.is_some())
    {
        let due = json!({"metadata": {"annotations": {keys::STAMP: ""}}});
        step.syncer.host_api(Kind::SECRET, &step.pair.namespace_cache.name).patch(name, &due).await?;
    }
    let metadata = json!({"uid": copy["metadata"]["uid"], "labels": {ORIGINAL: original["metadata"]["uid"]}});
    step.patch_copy(&json!({"metadata": metadata})).await.map(|_| Next::Done)
}

/// Deletes a pod that has never run, in such a way that its Job counts no failure.
async fn discard(step: &Step, pod: &Value) -> kube::Result<Next> {
    let uid = text(&pod["metadata"]["uid"]);
    let untracked = json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}});
    step.patch_original(&untracked).await?;
    step.delete_original(pod, Some(0)).await
}
