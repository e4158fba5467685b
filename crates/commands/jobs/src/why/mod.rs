//! Why work waits, and where it stands.

mod finding;
pub(crate) mod look;
mod reason;

use anyhow::{Result, anyhow, ensure};
use kube::Client;
use serde_json::Value;
use sublet_api::Tenant;
use sublet_runtime::explain;

pub use self::finding::Finding;
pub(crate) use self::finding::{explain_dispatch, explain_pod};
use self::finding::{explain_idle_job, group};
use self::look::{Line, find, last_eviction, last_refusal};
pub(crate) use self::reason::Reason;

pub struct Explanation {
    /// Those that wait come first.
    pub findings: Vec<Finding>,
    pub tenant: Option<Tenant>,
    /// How many of the tenant's pods wait.
    pub line_length: usize,
}

/// The pods that `NAME` or `KIND/NAME` stands for, and the Job if it is one's. One of the two is there.
pub(crate) async fn work_named(client: &Client, namespace: &str, asked: &str) -> Result<(Vec<Value>, Option<Value>)> {
    let (kind, name) = kind_and_name(asked)?;
    let (pods, job) = find(client, namespace, &kind, name).await.map_err(refused)?;
    ensure!(
        job.is_some() || !pods.is_empty(),
        "found no pod of {asked} in the namespace {namespace}; check the name and -n"
    );
    Ok((pods, job))
}

pub(crate) async fn why(client: &Client, namespace: &str, pods: &[Value], job: Option<&Value>) -> Result<Explanation> {
    let line = Line::of(client, namespace).await.map_err(refused)?;
    let mut findings = group(pods.iter().map(|pod| explain_pod(pod, &line.uids)));
    if let Some(first) = findings.first_mut().filter(|finding| finding.place.is_some())
        && let Some(pod) = pods.iter().find(|pod| pod["metadata"]["name"] == first.pods[0])
    {
        first.evicted = last_eviction(client, namespace, pod).await;
    }
    if let Some(job) = job.filter(|_| pods.iter().all(has_ended)) {
        findings.push(explain_idle_job(job, last_refusal(client, namespace, job).await));
    }
    Ok(Explanation { findings, line_length: line.uids.len(), tenant: line.tenant })
}

/// The kind is in the singular and in lower case, or empty.
pub(crate) fn kind_and_name(asked: &str) -> Result<(String, &str)> {
    let (kind, name) = asked.split_once('/').unwrap_or(("", asked));
    ensure!(sublet_api::is_subdomain(name), "{name:?} is not the name of a pod or a Job");
    Ok((kind.split('.').next().unwrap_or_default().to_lowercase().trim_end_matches('s').into(), name))
}

pub(crate) fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

pub(crate) fn refused(error: kube::Error) -> anyhow::Error {
    anyhow!("{}; name your tenant's namespace with -n", explain(&error))
}
