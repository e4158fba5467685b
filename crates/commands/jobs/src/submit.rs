use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, PostParams, Request};
use kube::{Api, Client};
use serde_json::{Value, from_value, json};
use sublet_runtime::{explain, refusal_code, request_with_warnings, webhook_refusal};
use sublet_workload::text;

use crate::Submission;
use crate::why::look::tenant_of;
use crate::why::refused;

/// The objects, made to pass the Pod Security level of the namespace's tenant if there is a cluster to ask.
pub async fn prepare(client: Option<&Client>, namespace: &str, submission: &Submission) -> Result<Vec<Value>> {
    ensure!(sublet_api::is_subdomain(namespace), "{namespace:?} is not the name of a namespace");
    let tenant = match client {
        Some(client) => tenant_of(client, namespace).await,
        None => None,
    };
    let security = tenant.and_then(|tenant| Some(tenant.in_force()?.pod_security_in(namespace))).unwrap_or_default();
    submission.objects(
        namespace,
        security,
        getrandom::u32().map_err(|error| anyhow!("cannot make up a name: {error}"))?,
    )
}

/// With the HTTP status, if the API server answered.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: Option<u16>,
    pub message: String,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        // A refusal has a line for each rule that is broken.
        let message = match &error {
            kube::Error::Api(status) if status.reason == "AlreadyExists" => {
                format!("{}; choose another name", status.message)
            }
            kube::Error::Api(status) => webhook_refusal(&status.message).unwrap_or(&status.message).into(),
            other => explain(other),
        };
        Self { code: refusal_code(&error), message }
    }
}

pub struct Submitted {
    pub job: Value,
    /// From admission.
    pub warnings: Vec<String>,
}

/// Makes all that `prepare` gave or none of it.
pub async fn submit(client: &Client, objects: &[Value]) -> Result<Submitted, Failure> {
    let (namespace, params) = (text(&objects[0]["metadata"]["namespace"]), PostParams::default());
    let jobs = Api::<Job>::namespaced(client.clone(), namespace);
    let request = Request::new(jobs.resource_url()).create(&params, objects[0].to_string().into());
    let (job, warnings) = request_with_warnings(client, request.map_err(kube::Error::BuildRequest)?).await;
    let job = job?;
    let (name, uid) = (text(&job["metadata"]["name"]), &job["metadata"]["uid"]);
    if let Some(mut service) = objects.get(1).cloned() {
        service["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]);
        let service: Service = from_value(service).map_err(kube::Error::SerdeError)?;
        if let Err(error) = Api::namespaced(client.clone(), namespace).create(&params, &service).await {
            jobs.delete(name, &DeleteParams::background()).await.ok();
            return Err(error.into());
        }
    }
    Ok(Submitted { job, warnings })
}

/// Deletes a Job with its pods and its Service.
pub async fn cancel(client: &Client, namespace: &str, name: &str) -> Result<()> {
    let name = name.strip_prefix("job/").unwrap_or(name);
    ensure!(sublet_api::is_subdomain(name), "{name:?} is not the name of a Job");
    let deleted = Api::<Job>::namespaced(client.clone(), namespace).delete_opt(name, &DeleteParams::background()).await;
    ensure!(
        deleted.map_err(refused)?.is_some(),
        "there is no Job {name} in the namespace {namespace}; sublet jobs lists them"
    );
    Ok(())
}
