use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, from_value, json};
use sublet_runtime::{explain, refusal_code};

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
    let security = tenant.and_then(|tenant| tenant.in_force()?.rules.pod_security).unwrap_or_default();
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
            kube::Error::Api(status) if status.code == 409 => format!("{}; choose another name", status.message),
            kube::Error::Api(status) => {
                status.message.split_once("denied the request: ").map_or(&*status.message, |(_, why)| why).into()
            }
            other => explain(other),
        };
        Self { code: refusal_code(&error), message }
    }
}

/// Makes all that `prepare` gave or none of it, and returns the Job.
pub async fn submit(client: &Client, objects: &[Value]) -> Result<Value, Failure> {
    let (job, params): (Job, _) =
        (from_value(objects[0].clone()).map_err(kube::Error::SerdeError)?, PostParams::default());
    let namespace = job.namespace().unwrap_or_default();
    let jobs = Api::<Job>::namespaced(client.clone(), &namespace);
    let job = jobs.create(&params, &job).await?;
    if let Some(mut service) = objects.get(1).cloned() {
        service["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": job.name_any(), "uid": job.uid()}]);
        let service: Service = from_value(service).map_err(kube::Error::SerdeError)?;
        if let Err(error) = Api::namespaced(client.clone(), &namespace).create(&params, &service).await {
            jobs.delete(&job.name_any(), &DeleteParams::background()).await.ok();
            return Err(error.into());
        }
    }
    Ok(json!(job))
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
