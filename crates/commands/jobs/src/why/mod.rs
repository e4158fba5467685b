//! Why work waits, and where it stands.

mod devices;
mod estimates;
mod finding;
pub(crate) mod look;
mod reason;

use anyhow::{Result, anyhow, ensure};
use kube::Client;
use serde_json::Value;
use sublet_api::Tenant;
use sublet_runtime::explain;

pub(crate) use self::estimates::is_news;
pub use self::finding::Finding;
use self::finding::group;
pub(crate) use self::finding::{explain_dispatch, explain_owner, explain_pod};
use self::look::{Line, find, last_eviction};
pub(crate) use self::reason::Reason;
use crate::ExpectedStart;
use crate::ownership::Work;
use crate::warnings::Warnings;

pub struct Explanation {
    /// Those that wait come first.
    pub findings: Vec<Finding>,
    pub tenant: Option<Tenant>,
    /// How many of the tenant's pods wait.
    pub line_length: usize,
}

/// What `NAME` or `KIND/NAME` stands for. It has pods, or an owner that could make them.
pub(crate) async fn work_named(client: &Client, namespace: &str, asked: &str) -> Result<Work> {
    let (kind, name) = kind_and_name(asked)?;
    let work = find(client, namespace, &kind, name).await.map_err(refused)?;
    ensure!(
        work.owner.as_ref().is_some_and(|owner| owner["spec"].is_object()) || !work.pods.is_empty(),
        "found no pod of {asked} in the namespace {namespace}; check the name and -n"
    );
    Ok(work)
}

pub(crate) async fn why(client: &Client, namespace: &str, work: &Work) -> Result<Explanation> {
    let (line, warnings) = tokio::join!(Line::of(client, namespace), Warnings::read(client, namespace));
    let line = line.map_err(refused)?;
    let mut findings = group(work.pods.iter().map(|pod| explain_pod(pod, &line.uids, &warnings)));
    for finding in &mut findings {
        finding.start = ExpectedStart(finding.place.map(|place| line.estimates[place - 1].clone()));
    }
    if let Some(first) = findings.first_mut().filter(|finding| finding.place.is_some())
        && let Some(pod) = work.pods.iter().find(|pod| pod["metadata"]["name"] == first.pods[0])
    {
        first.evicted = last_eviction(client, namespace, pod).await;
    }
    findings.extend(explain_owner(work, &warnings));
    Ok(Explanation { findings, line_length: line.uids.len(), tenant: line.tenant })
}

/// The kind is in lower case, or empty.
fn kind_and_name(asked: &str) -> Result<(String, &str)> {
    let (kind, name) = asked.split_once('/').unwrap_or(("", asked));
    ensure!(sublet_api::is_subdomain(name), "{name:?} is not the name of a pod or a Job");
    Ok((kind.to_lowercase(), name))
}

pub(crate) fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

pub(crate) fn refused(error: kube::Error) -> anyhow::Error {
    anyhow!("{}; name your tenant's namespace with -n", explain(&error))
}
