//! A pod that is written to. Each write carries the version that the last one left, so a chain of them
//! ends as soon as anyone else, such as a new leader, has touched the pod.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::core::Request;
use kube::{Api, Client};
use serde_json::{Value, json};
use sublet_api::names::{JOB_TRACKING, annotation};
use sublet_cluster::{Pod, PodState, Time};
use sublet_runtime::refusal_code;

use crate::caches::{CachedPod, QueueSnapshot, Tracking};
use crate::in_time;

pub(crate) struct Target {
    pub(super) api: Api<core::Pod>,
    cached: Arc<CachedPod>,
    /// `None` for a pod that is changed faster than we can follow. Then only its UID has to match.
    version: Option<String>,
    /// Its Job would read Complete without it.
    is_of_a_finishing_job: bool,
    /// Its Job tells an exit on the signal from the end of its work, and counts only the latter.
    is_judged_by_its_exit: bool,
}

impl Target {
    pub(crate) fn new(
        client: &Client,
        snapshot: &QueueSnapshot,
        cached: &Arc<CachedPod>,
        at_any_version: bool,
    ) -> Self {
        let (pod, cluster) = (&cached.pod, &snapshot.cluster);
        // A Job that is too new for the snapshot is taken at its author's word.
        let ignores_disruptions = || cluster.listers.job_of(pod).is_none_or(|job| job.ignores_disruptions);
        Self {
            api: Api::namespaced(client.clone(), &pod.namespace),
            cached: cached.clone(),
            version: (!at_any_version).then(|| cached.version.clone()),
            is_of_a_finishing_job: !pod.waits() && cluster.is_of_a_finishing_job(pod),
            is_judged_by_its_exit: pod.exit_0_is_done && ignores_disruptions(),
        }
    }

    pub(super) fn pod(&self) -> &Pod {
        &self.cached.pod
    }

    pub(super) fn deletion(&self, grace: u32) -> DeleteParams {
        let preconditions = Preconditions { uid: Some(self.pod().uid.clone()), resource_version: self.version.clone() };
        // With 0 the pod would vanish at once, and its GPUs would look free while its processes still held them.
        DeleteParams::default().grace_period(grace.max(1)).preconditions(preconditions)
    }

    /// The answer is the pod, which its owner can make unreadable.
    pub(super) async fn delete(&self, grace: u32) -> kube::Result<()> {
        let request = Request::new(self.api.resource_url()).delete(&self.pod().name, &self.deletion(grace));
        let client = self.api.clone().into_client();
        in_time(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await.map(drop)
    }

    pub(super) async fn patch(&mut self, patch: Value) -> kube::Result<()> {
        self.write(None, patch).await
    }

    pub(super) async fn patch_status(&mut self, status: Value) -> kube::Result<()> {
        self.write(Some("status"), json!({"status": status})).await
    }

    async fn write(&mut self, subresource: Option<&str>, patch: Value) -> kube::Result<()> {
        let patch = self.guarded(patch);
        let version = in_time(sublet_runtime::patch(&self.api, &self.pod().name, subresource, &patch)).await?;
        self.version = self.version.take().and(Some(version));
        Ok(())
    }

    /// Keeps its Job from counting its end, be that a failure or a success.
    pub(crate) async fn untrack(&mut self) -> kube::Result<()> {
        if self.cached.tracking != Tracking::Tracked || self.is_judged_by_its_exit {
            return Ok(());
        }
        let annotations = json!({annotation::UNTRACKED: "true"});
        self.patch(
            json!({"metadata": {"annotations": annotations, "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING]}}),
        )
        .await
    }

    /// Such a Job makes no pod again, so the only true end for it is a failure.
    pub(crate) async fn fail_a_finishing_job(&self, reason: &str, message: &str) -> kube::Result<()> {
        let Some(job) = self.pod().owner.as_ref().filter(|_| self.is_of_a_finishing_job) else { return Ok(()) };
        let condition = json!({
            "type": "FailureTarget",
            "status": "True",
            "reason": reason,
            "message": format!("{message} A Job without completions makes no pod again after its first success."),
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let patch = Patch::Strategic(json!({"metadata": {"uid": job.uid}, "status": {"conditions": [condition]}}));
        let api = Api::<Job>::namespaced(self.api.clone().into_client(), &self.pod().namespace);
        match in_time(sublet_runtime::patch(&api, &job.name, Some("status"), &patch)).await {
            // It has ended or gone meanwhile.
            Err(error) if matches!(refusal_code(&error), Some(404 | 409 | 422)) => Ok(()),
            patched => patched.map(drop),
        }
    }

    /// Whether an owner other than a Job could take its exit on the signal for a success.
    pub(super) fn is_judged_by_an_operator(&self) -> bool {
        self.cached.tracking == Tracking::Never && self.pod().owner.is_some() && !self.pod().is_a_copy
    }

    /// The kubelet reports a pod that is past its deadline as failed, whatever it exits with. This begins to stop it.
    pub(super) async fn expire(&mut self) -> kube::Result<()> {
        if !self.pod().restarts_always && matches!(self.pod().state, PodState::Bound(_)) {
            self.patch(json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
            self.version = None;
        }
        Ok(())
    }

    /// A dead node's kubelet cannot say so.
    pub(super) async fn declare_lost(&mut self) -> kube::Result<()> {
        let message = "Its node is not ready, and its grace period is over.";
        self.patch_status(
            json!({"phase": "Failed", "reason": "NodeLost", "message": message, "conditions": [disruption(message)]}),
        )
        .await
    }

    /// For a pod that stays after all, whose result would otherwise be lost.
    pub(super) async fn track_again(&mut self) -> kube::Result<()> {
        if self.cached.tracking == Tracking::Untracked { self.patch(self.tracked()).await } else { Ok(()) }
    }

    pub(super) async fn abandon(&mut self, mark: Time) -> kube::Result<()> {
        let mut patch = self.tracked();
        patch["metadata"]["annotations"][annotation::ABANDONED] = json!(mark.to_string());
        match self.patch(patch).await {
            // Nothing else would stop a late write to it, and until then it holds its room against everyone.
            Err(error) if is_for_size(&error) => {
                tracing::warn!(pod = %self, "deleting a pod that is too large to be written to");
                self.delete(self.pod().grace_seconds).await
            }
            patched => patched,
        }
    }

    fn tracked(&self) -> Value {
        match self.cached.tracking {
            Tracking::Untracked => {
                json!({"metadata": {"annotations": {annotation::UNTRACKED: null}, "finalizers": [JOB_TRACKING]}})
            }
            _ => json!({}),
        }
    }

    fn guarded(&self, mut patch: Value) -> Patch<Value> {
        match &self.version {
            Some(version) => patch["metadata"]["resourceVersion"] = json!(version),
            None => patch["metadata"]["uid"] = json!(self.pod().uid),
        }
        Patch::Strategic(patch)
    }
}

pub(super) fn disruption(message: &str) -> Value {
    json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "EvictionBySublet",
        "message": message,
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    })
}

/// A pod's annotations, and the pod as a whole, have a limit that its owner can fill.
pub(crate) fn is_for_size(error: &kube::Error) -> bool {
    let is_in = |message: &str| {
        ["metadata.annotations: Too long", "too large", "larger than max"].iter().any(|words| message.contains(words))
    };
    matches!(error, kube::Error::Api(status) if status.code == 413 || is_in(&status.message))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pod().namespace, self.pod().name)
    }
}
