//! What a Job would be warned of, and when it would start, if it were submitted now.

use std::time::Duration;

use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sublet_api::names::label;
use sublet_api::{Estimate, Kind, StartEstimate, StartEstimateSpec};
use sublet_runtime::{RawApi, explain, refusal_code, webhook_refusal, within};
use sublet_workload::{Template, text};
use tokio::time::{sleep, timeout};

use crate::compute_domain;
use crate::submission::JOB_NAME;

const POLL: Duration = Duration::from_millis(200);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct DryRun {
    /// From admission.
    pub warnings: Vec<String>,
    pub estimate: Estimate,
}

impl DryRun {
    /// For a Job that admission has not seen, or has refused.
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { warnings: Vec::new(), estimate: Estimate::unknown(reason) }
    }
}

/// `job` is the first of what `prepare` gave.
pub async fn try_out(client: &Client, job: &Value) -> DryRun {
    if job["metadata"]["labels"][label::FLEET] == "true" {
        return DryRun::unknown("the member cluster is chosen only when it is submitted");
    }
    // The only claim is that of a ComputeDomain's channel, whose template does not exist yet.
    let mut job = job.clone();
    let spec = &mut job["spec"]["template"]["spec"];
    let has_a_domain = !spec["resourceClaims"].take().is_null();
    spec["containers"][0]["resources"]["claims"] = Value::Null;

    let mut warnings = match admit_job(client, &job).await {
        Ok(warnings) => warnings,
        Err(error) => return DryRun::unknown(not_admitted(&error)),
    };
    if has_a_domain {
        warnings.retain(|warning| !compute_domain::is_asked_for(warning));
    }
    let ask = async { ask_the_queue(client, &job, admitted_pod(client, &job).await?).await };
    DryRun { warnings, estimate: ask.await.unwrap_or_else(Estimate::unknown) }
}

/// Returns the warnings. A gang's size is judged only on its Job.
async fn admit_job(client: &Client, job: &Value) -> kube::Result<Vec<String>> {
    let jobs = RawApi::new(client, Kind::JOB, text(&job["metadata"]["namespace"])).dry_run();
    let admit = async {
        match jobs.create_with_warnings(job).await {
            // That the name is taken says nothing of the start.
            (Err(error), _) if refusal_code(&error) != Some(409) => Err(error),
            (_, warnings) => Ok(warnings),
        }
    };
    within(REQUEST_TIMEOUT, admit).await
}

/// One of the Job's pods as admission would change it, or the reason why the queue would see none.
async fn admitted_pod(client: &Client, job: &Value) -> Result<Value, String> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&job["metadata"][field]));
    let mut pod = job["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["generateName"] = json!(format!("{name}-"));
    pod["metadata"]["labels"][JOB_NAME] = json!(name);
    let pods = RawApi::new(client, Kind::POD, namespace).dry_run();
    let mut pod = within(REQUEST_TIMEOUT, pods.create(&pod)).await.map_err(|error| not_admitted(&error))?;
    if !Template::of_pod(&pod).has_the_queues_gate() {
        return Err("no queue of this cluster would hold it back".into());
    }
    // The queue lends more readily to a pod that an owner makes again.
    let uid = pod["metadata"]["uid"].clone();
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true}]);
    if let Some(metadata) = pod["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    Ok(pod)
}

fn not_admitted(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if let Some(refusal) = webhook_refusal(&status.message) => {
            format!("it would be refused: {}", refusal.replace('\n', " ").trim_end_matches('.'))
        }
        _ => format!("it cannot be tried out ({})", explain(error)),
    }
}

async fn ask_the_queue(client: &Client, job: &Value, pod: Value) -> Result<Estimate, String> {
    let api = Api::<StartEstimate>::namespaced(client.clone(), text(&job["metadata"]["namespace"]));
    let pods = job["spec"]["parallelism"].as_u64().and_then(|count| count.try_into().ok());
    let mut question = StartEstimate::new("", StartEstimateSpec { pod, pods });
    (question.metadata.name, question.metadata.generate_name) = (None, Some("dry-run-".into()));
    let created = within(REQUEST_TIMEOUT, api.create(&PostParams::default(), &question)).await;
    let name = created.map_err(|error| format!("the queue cannot be asked ({})", explain(&error)))?.name_any();
    let answer = async {
        loop {
            sleep(POLL).await;
            let status = api.get(&name).await.ok().and_then(|found| found.status);
            if let Some(answer) = status.and_then(|mut status| status.workloads.pop()) {
                return answer.estimate;
            }
        }
    };
    let answer = timeout(ANSWER_TIMEOUT, answer).await;
    within(REQUEST_TIMEOUT, api.delete(&name, &DeleteParams::default())).await.ok();
    answer.map_err(|_| format!("the queue has not answered within {} s", ANSWER_TIMEOUT.as_secs()))
}
