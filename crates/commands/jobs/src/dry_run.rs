//! When a Job would start, if it were submitted now.

use std::time::Duration;

use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sublet_api::names::label;
use sublet_api::{Estimate, Kind, StartEstimate, StartEstimateSpec};
use sublet_runtime::{RawApi, explain, refusal_code, webhook_refusal, within};
use sublet_workload::{Template, text};
use tokio::time::{sleep, timeout};

use crate::submission::JOB_NAME;

const POLL: Duration = Duration::from_millis(200);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// `job` is the first of what `prepare` gave.
pub async fn estimate_start(client: &Client, job: &Value) -> Estimate {
    let ask = async { ask_the_queue(client, job, admitted_pod(client, job).await?).await };
    ask.await.unwrap_or_else(Estimate::unknown)
}

/// One of the Job's pods as admission would change it, or the reason why the queue would see none.
async fn admitted_pod(client: &Client, job: &Value) -> Result<Value, String> {
    if job["metadata"]["labels"][label::FLEET] == "true" {
        return Err("the member cluster is chosen only when it is submitted".into());
    }
    let [namespace, name] = ["namespace", "name"].map(|field| text(&job["metadata"][field]));
    let mut job = job.clone();
    // The only claim is that of a ComputeDomain's channel, whose template does not exist yet.
    let spec = &mut job["spec"]["template"]["spec"];
    (spec["resourceClaims"], spec["containers"][0]["resources"]["claims"]) = (Value::Null, Value::Null);
    let try_out = async |kind, object: &Value| {
        within(REQUEST_TIMEOUT, RawApi::new(client, kind, namespace).dry_run().create(object)).await
    };

    // A gang's size is judged only on its Job. That the name is taken says nothing of the start.
    if let Err(error) = try_out(Kind::JOB, &job).await
        && refusal_code(&error) != Some(409)
    {
        return Err(not_admitted(&error));
    }
    let mut pod = job["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["generateName"] = json!(format!("{name}-"));
    pod["metadata"]["labels"][JOB_NAME] = json!(name);
    let mut pod = try_out(Kind::POD, &pod).await.map_err(|error| not_admitted(&error))?;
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
