use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::batch::v1::Job;
use kube::api::DeleteParams;
use kube::{Api, Client};
use serde_json::{Value, json};
use sublet_api::Kind;
use sublet_runtime::{RawApi, explain, refusal_code, webhook_refusal};
use sublet_workload::text;

use crate::why::look::tenant_of;
use crate::why::refused;
use crate::{Submission, compute_domain};

/// The objects, made to pass the Pod Security level of the namespace's tenant if there is a cluster to ask.
pub async fn prepare(client: Option<&Client>, namespace: &str, submission: &Submission) -> Result<Vec<Value>> {
    ensure!(sublet_api::is_subdomain(namespace), "{namespace:?} is not the name of a namespace");
    let tenant = match client {
        Some(client) => tenant_of(client, namespace).await,
        None => None,
    };
    let security = tenant.and_then(|tenant| Some(tenant.in_force()?.pod_security_in(namespace))).unwrap_or_default();
    let random = getrandom::u32().map_err(|error| anyhow!("cannot make up a name: {error}"))?;
    let mut objects = submission.objects(namespace, security, random)?;
    if let Some(client) = client
        && let Some(domain) = compute_domain::add_if_needed(client, &mut objects[0]).await
    {
        objects.push(domain);
    }
    Ok(objects)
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
    let Some(domain) = objects.get(2) else { return submit_job(client, objects).await };
    compute_domain::create(client, domain).await?;
    let submitted = submit_job(client, objects).await;
    if submitted.is_err() {
        compute_domain::delete(client, domain).await;
    }
    submitted
}

async fn submit_job(client: &Client, objects: &[Value]) -> Result<Submitted, Failure> {
    let namespace = text(&objects[0]["metadata"]["namespace"]);
    let (job, warnings) = RawApi::new(client, Kind::JOB, namespace).create_with_warnings(&objects[0]).await;
    let job = job?;
    let (name, uid) = (text(&job["metadata"]["name"]), &job["metadata"]["uid"]);
    let owners = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]);
    let add_the_rest = async {
        if let Some(mut service) = objects.get(1).cloned() {
            service["metadata"]["ownerReferences"] = owners.clone();
            RawApi::new(client, Kind::SERVICE, namespace).create(&service).await?;
        }
        if let Some(domain) = objects.get(2) {
            compute_domain::hand_over(client, domain, &owners).await?;
        }
        Ok::<_, kube::Error>(())
    };
    if let Err(error) = add_the_rest.await {
        Api::<Job>::namespaced(client.clone(), namespace).delete(name, &DeleteParams::background()).await.ok();
        return Err(error.into());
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
