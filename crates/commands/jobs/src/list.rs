use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use kube::Client;
use kube::api::{ApiResource, ListParams};
use serde::Serialize;
use serde_json::Value;
use sublet_api::fleet::{DispatchReason, Placement};
use sublet_api::names::{GATE, annotation, label};
use sublet_gpu::resource;
use sublet_runtime::{Raw, dynamic_api, for_each_listed};
use sublet_workload::{Template, items, text};

use crate::dispatched::is_dispatched;
use crate::follow::{Ending, ending};
use crate::submission::JOB_NAME;
use crate::why::look::list_pods;
use crate::why::{Reason, explain_dispatch, explain_pod, has_ended, refused};

#[derive(Clone, Copy, Debug, Serialize)]
pub enum JobState {
    Queued,
    Starting,
    Running,
    Suspended,
    Unreachable,
    Succeeded,
    Failed,
}

#[derive(Serialize)]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub state: JobState,
    /// Why it waits, or how it failed.
    pub detail: Option<String>,
    pub class: Option<String>,
    /// Over all its pods. A slice counts as one.
    pub gpus: u64,
    pub user: Option<String>,
    pub created: String,
    /// The member cluster that it was sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
}

/// The oldest first.
pub async fn list(client: &Client, namespace: &str) -> Result<Vec<Summary>> {
    let (api, mut jobs) = (dynamic_api(client, &ApiResource::erase::<Job>(&()), namespace), Vec::new());
    for_each_listed(&api, ListParams::default(), |job| jobs.push(Raw::json(job))).await.map_err(refused)?;
    let mut pods =
        list_pods(client, namespace, ListParams::default().labels(JOB_NAME), |_| true).await.map_err(refused)?;
    fn owner(pod: &Value) -> &str {
        items(&pod["metadata"]["ownerReferences"]).first().map_or("", |owner| text(&owner["uid"]))
    }
    pods.sort_by(|a, b| owner(a).cmp(owner(b)));
    let mut all: Vec<_> = jobs
        .iter()
        .map(|job| {
            let uid = text(&job["metadata"]["uid"]);
            summarise(
                job,
                &pods[pods.partition_point(|pod| owner(pod) < uid)..pods.partition_point(|pod| owner(pod) <= uid)],
            )
        })
        .collect();
    all.sort_by(|a, b| (&a.created, &a.name).cmp(&(&b.created, &b.name)));
    Ok(all)
}

fn summarise(job: &Value, pods: &[Value]) -> Summary {
    let (metadata, template) = (&job["metadata"], Template::all_in(job).pop());
    let living = || pods.iter().filter(|pod| !has_ended(pod) && pod["metadata"]["deletionTimestamp"].is_null());
    let gated = living().find(|pod| Template::of_pod(pod).gates().any(|gate| gate == GATE));
    let (state, detail) = match (ending(job, pods), gated) {
        (Some(Ending::Succeeded), _) => (JobState::Succeeded, None),
        (Some(Ending::Failed { cause, .. }), _) => (JobState::Failed, Some(cause)),
        _ if job["spec"]["suspend"] == true => (JobState::Suspended, None),
        _ if is_dispatched(job) => {
            let said = explain_dispatch(job);
            let state = match said.reason {
                Reason::Dispatch(DispatchReason::Running) => JobState::Running,
                Reason::Dispatch(DispatchReason::Starting) => JobState::Starting,
                Reason::Dispatch(DispatchReason::Unreachable) => JobState::Unreachable,
                _ => JobState::Queued,
            };
            (state, Some(said.message))
        }
        _ if living().any(|pod| pod["status"]["phase"] == "Running") => (JobState::Running, None),
        (_, Some(pod)) => (JobState::Queued, Some(explain_pod(pod, &[text(&pod["metadata"]["uid"]).into()]).message)),
        _ => (JobState::Starting, living().next().map(|pod| explain_pod(pod, &[]).message)),
    };
    let request =
        template.iter().flat_map(Template::request).filter(|(name, _)| resource::looks_like_accelerator(name));
    let of_pod = pods.first().and_then(|pod| pod["metadata"]["labels"][label::CLASS].as_str());
    Summary {
        namespace: text(&metadata["namespace"]).into(),
        name: text(&metadata["name"]).into(),
        state,
        detail,
        class: of_pod.or_else(|| template.as_ref()?.label(label::CLASS)).map(String::from),
        gpus: request
            .fold(0, |sum: u64, (_, count)| sum.saturating_add(count.units()))
            .saturating_mul(job["spec"]["parallelism"].as_u64().unwrap_or(1)),
        user: metadata["annotations"][annotation::SUBMITTER].as_str().map(String::from),
        cluster: Placement::of(job).and_then(|mut placement| placement.clusters.pop()),
        created: text(&metadata["creationTimestamp"]).into(),
    }
}
