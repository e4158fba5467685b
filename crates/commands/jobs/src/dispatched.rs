//! Work that a hub has sent to member clusters. Its pods are read there, with the pass in its namespace.

use std::io;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use kube::Client;
use serde_json::Value;
use sublet_api::fleet::DispatchReason::{ClusterLeft, Finished, Queued, Running, Starting};
use sublet_api::fleet::{self, Placement};
use sublet_api::names::label;
use sublet_client::visit;
use sublet_runtime::refusal_code;
use sublet_workload::{stand_in, text};
use tokio::time::sleep;

use crate::Update;
use crate::ending::ending;
use crate::follow::follow_here;
use crate::ownership::Work;
use crate::warnings::Warnings;
use crate::why::look::get;
use crate::why::{Explanation, Reason, explain_dispatch, refused, why, work_named};

const WHILE_IT_IS_SENT: Duration = Duration::from_millis(300);
const WHILE_IT_RUNS: Duration = Duration::from_secs(3);

pub struct Located {
    /// The Job, as the cluster that was asked has it.
    pub job: Option<Value>,
    pub parts: Vec<Part>,
    /// A sentence for each member cluster that cannot be read.
    pub unread: Vec<String>,
    original: Option<Value>,
}

/// The pods in one cluster.
pub struct Part {
    pub client: Client,
    work: Work,
    cluster: Option<String>,
}

impl Part {
    pub fn pods(&self) -> &[Value] {
        &self.work.pods
    }
}

pub(crate) fn is_dispatched(object: &Value) -> bool {
    object["metadata"]["labels"][label::FLEET] == "true"
        && (object["spec"]["managedBy"] == fleet::MANAGER || stand_in::is_gated(&object["spec"]["template"]["spec"]))
}

/// What `NAME` or `KIND/NAME` stands for, wherever it runs.
pub async fn locate(client: &Client, namespace: &str, asked: &str) -> Result<Located> {
    let here = work_named(client, namespace, asked).await?;
    let Some(original) = here.owner.clone().filter(is_dispatched) else {
        let job = here.job().cloned();
        let parts = vec![Part { client: client.clone(), work: here, cluster: None }];
        return Ok(Located { job, parts, unread: Vec::new(), original: None });
    };
    let asked = format!("{}/{}", text(&original["kind"]), text(&original["metadata"]["name"]));
    let (mut parts, mut unread) = (Vec::new(), Vec::new());
    for cluster in Placement::of(&original).unwrap_or_default().clusters {
        match visit(client, namespace, &cluster).await {
            Ok(client) => {
                let work = work_named(&client, namespace, &asked).await.unwrap_or_default();
                parts.push(Part { client, work, cluster: Some(cluster) });
            }
            Err(error) => unread.push(format!("Cluster {cluster} cannot be read from here: {error:#}.")),
        }
    }
    Ok(Located { job: here.job().cloned(), parts, unread, original: Some(original) })
}

/// Where its pods say nothing or not all, the hub's own word comes first.
pub async fn why_anywhere(located: &Located, namespace: &str) -> Result<Explanation> {
    let mut whole = Explanation { findings: Vec::new(), tenant: None, line_length: 0 };
    for Part { client, work, cluster } in &located.parts {
        let Explanation { findings, tenant, line_length } = why(client, namespace, work).await?;
        // The hub suspends a copy for its own reasons.
        for mut finding in findings.into_iter().filter(|it| cluster.is_none() || it.reason != Reason::Suspended) {
            finding.cluster = cluster.clone().or(finding.cluster);
            whole.findings.push(finding);
        }
        (whole.tenant, whole.line_length) = (tenant, whole.line_length.max(line_length));
    }
    if let Some(of_hub) = located.original.as_ref().map(explain_dispatch) {
        let is_ordinary = matches!(of_hub.reason, Reason::Dispatch(Starting | Queued | Running | Finished));
        if !is_ordinary || whole.findings.is_empty() || !located.unread.is_empty() {
            whole.findings.insert(0, of_hub);
        }
    }
    Ok(whole)
}

/// Returns the Job's exit status: 0, or that of the first pod to fail, or else 1.
pub async fn follow(client: &Client, job: &Value, tell: &impl Fn(Update) -> io::Result<()>) -> Result<u8> {
    if !is_dispatched(job) {
        return follow_here(client, job, tell).await;
    }
    let mut hub = OnHub { client, job: job.clone(), said: String::new(), tell };
    let [namespace, name] = ["namespace", "name"].map(|field| text(&job["metadata"][field]));
    let (mut tried, mut visited) = (String::new(), None::<(String, Client)>);
    loop {
        let Some(placement) = hub.look().await? else {
            return Ok(tell(Update::Note(&format!("Job {name} has been deleted."))).map(|()| 1)?);
        };
        if let Some(cluster) = placement.clusters.first().filter(|_| placement.copy != tried) {
            let find = async {
                let member = match visited.take().filter(|(name, _)| name == cluster) {
                    Some((_, member)) => member,
                    None => visit(client, namespace, cluster).await?,
                };
                visited = Some((cluster.clone(), member.clone()));
                let copy = get::<Job>(&member, namespace, name).await.map_err(refused)?;
                anyhow::Ok((member, copy.filter(|copy| copy["metadata"]["uid"] == *placement.copy)))
            };
            match find.await {
                Ok((member, Some(copy))) if copy["spec"]["suspend"] != true => {
                    tried.clone_from(&placement.copy);
                    tell(Update::Note(&format!("Job {name} is in cluster {cluster}.")))?;
                    let ended = tokio::select! {
                        status = follow_here(&member, &copy, tell) => Some(status?),
                        moved = hub.until_it_leaves(&placement.copy) => moved.map(|()| None)?,
                    };
                    // If it was deleted there, the hub says what comes of that.
                    if let Some(status) = ended
                        && get::<Job>(&member, namespace, name).await.is_ok_and(|copy| copy.is_some())
                    {
                        return Ok(status);
                    }
                    continue;
                }
                Ok(_) => {}
                Err(error) => {
                    tried.clone_from(&placement.copy);
                    tell(Update::Note(&format!(
                        "Its output in cluster {cluster} cannot be read from here: {error:#}."
                    )))?;
                }
            }
        }
        if let Some(ending) = ending(&hub.job, &[], &Warnings::default()) {
            tell(Update::Note(&format!("Job {name} {ending}.")))?;
            return Ok(ending.exit_status());
        }
        let is_brief = matches!(explain_dispatch(&hub.job).reason, Reason::Unseen | Reason::Dispatch(Starting));
        sleep(if is_brief { WHILE_IT_IS_SENT } else { WHILE_IT_RUNS }).await;
    }
}

struct OnHub<'a, T> {
    client: &'a Client,
    job: Value,
    said: String,
    tell: &'a T,
}

impl<T: Fn(Update) -> io::Result<()>> OnHub<'_, T> {
    /// Tells what only the hub knows. `None` once the Job is deleted.
    async fn look(&mut self) -> Result<Option<Placement>> {
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|field| text(&self.job["metadata"][field]).to_owned());
        match get::<Job>(self.client, &namespace, &name).await {
            Ok(Some(job)) if job["metadata"]["uid"] == *uid => self.job = job,
            Ok(_) => return Ok(None),
            Err(error) if matches!(refusal_code(&error), Some(401 | 403)) => return Err(refused(error)),
            Err(_) => {}
        }
        let finding = explain_dispatch(&self.job);
        let words = finding.in_words(&name, 0);
        if finding.waits
            && !matches!(finding.reason, Reason::Unseen | Reason::Dispatch(Starting | Queued))
            && words != self.said
        {
            (self.tell)(Update::Note(&words))?;
            self.said = words;
        }
        Ok(Some(Placement::of(&self.job).unwrap_or_default()))
    }

    async fn until_it_leaves(&mut self, copy: &str) -> Result<()> {
        while self.look().await?.is_some_and(|now| now.copy == copy)
            && explain_dispatch(&self.job).reason != Reason::Dispatch(ClusterLeft)
        {
            sleep(WHILE_IT_RUNS).await;
        }
        Ok(())
    }
}
