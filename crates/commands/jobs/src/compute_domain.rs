//! The ComputeDomain that a job of several nodes needs where NVLink joins those.

use std::time::Duration;

use kube::Client;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};
use sublet_api::Kind;
use sublet_api::names::{NEEDS_A_DOMAIN, label};
use sublet_runtime::RawApi;
use sublet_workload::text;
use tokio::time::{sleep, timeout};

use crate::submit::Failure;

const POLL: Duration = Duration::from_millis(100);
const TEMPLATE_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether a warning of admission says that a Job needs a domain.
pub(crate) fn is_asked_for(warning: &str) -> bool {
    warning.contains(&format!("[{NEEDS_A_DOMAIN}]"))
}

/// Gives a Job the channel of a new domain, and returns that domain. Only admission knows which cards the Job would
/// get, so it is asked by a dry run.
pub(crate) async fn add_if_needed(client: &Client, job: &mut Value) -> Option<Value> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&job["metadata"][field]).to_owned());
    if job["spec"]["parallelism"].is_null() || job["metadata"]["labels"][label::FLEET].is_string() {
        return None;
    }
    RawApi::new(client, Kind::COMPUTE_DOMAIN, &namespace).list(&ListParams::default().limit(1)).await.ok()?;
    let (_, warnings) = RawApi::new(client, Kind::JOB, &namespace).dry_run().create_with_warnings(job).await;
    warnings.iter().find(|warning| is_asked_for(warning))?;

    let (pod, channel) = (&mut job["spec"]["template"]["spec"], format!("{name}-channel"));
    pod["resourceClaims"] = json!([{"name": "channel", "resourceClaimTemplateName": channel}]);
    pod["containers"][0]["resources"]["claims"] = json!([{"name": "channel"}]);
    Some(json!({
        "apiVersion": Kind::COMPUTE_DOMAIN.api_version,
        "kind": Kind::COMPUTE_DOMAIN.name,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": channel}}},
    }))
}

/// Returns once NVIDIA's controller has made the channel's template, without which the Job's pods would be refused.
pub(crate) async fn create(client: &Client, domain: &Value) -> Result<(), Failure> {
    let namespace = text(&domain["metadata"]["namespace"]);
    api_of(client, domain).create(domain).await?;
    let (api, name) = (
        RawApi::new(client, Kind::RESOURCE_CLAIM_TEMPLATE, namespace),
        text(&domain["spec"]["channel"]["resourceClaimTemplate"]["name"]),
    );
    let appears = async {
        while !api.get_opt(name).await.is_ok_and(|found| found.is_some()) {
            sleep(POLL).await;
        }
    };
    if timeout(TEMPLATE_TIMEOUT, appears).await.is_err() {
        delete(client, domain).await;
        let message =
            format!("its ComputeDomain got no claim template {name}; ask an admin whether NVIDIA's DRA driver runs");
        return Err(Failure { code: None, message });
    }
    Ok(())
}

/// It then goes when the Job does.
pub(crate) async fn hand_over(client: &Client, domain: &Value, owners: &Value) -> kube::Result<()> {
    let operations = json!([{"op": "add", "path": "/metadata/ownerReferences", "value": owners}]);
    api_of(client, domain).json_patch(text(&domain["metadata"]["name"]), &operations).await.map(drop)
}

pub(crate) async fn delete(client: &Client, domain: &Value) {
    api_of(client, domain).delete(text(&domain["metadata"]["name"]), &DeleteParams::default()).await.ok();
}

fn api_of(client: &Client, domain: &Value) -> RawApi {
    RawApi::new(client, Kind::COMPUTE_DOMAIN, text(&domain["metadata"]["namespace"]))
}
