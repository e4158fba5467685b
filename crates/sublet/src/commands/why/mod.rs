mod finding;
mod look;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use kube::ResourceExt;
use serde_json::json;
use sublet_runtime::{Target, explain};

use self::finding::{explain_idle_job, explain_pod, group};
use self::look::{Line, find, last_refusal};
use crate::Answer;
use crate::output::{self, Format};

/// Say why a pod or a Job waits, its place in line, and what would help
///
/// Needs no more than a member's rights. Exits with 1 while any of it waits.
#[derive(Args)]
pub(crate) struct Why {
    /// NAME, pod/NAME or job/NAME; also KIND/NAME of a gang's owner, as in pytorchjob/NAME
    #[arg(value_name = "POD|JOB")]
    name: String,
    /// Its namespace [default: that of the context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Print JSON or YAML instead of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Why {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (kind, name) = self.name.split_once('/').unwrap_or(("", &self.name));
        ensure!(sublet_api::is_subdomain(name), "{name:?} is not the name of a pod or a Job");
        let client = target.connect().await?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        ensure!(sublet_api::is_subdomain(namespace), "{namespace:?} is not the name of a namespace");
        let refused = |error: kube::Error| anyhow!("{}; name your tenant's namespace with -n", explain(&error));

        let kind = kind.split('.').next().unwrap_or_default().to_lowercase();
        let (pods, job) = find(&client, namespace, kind.trim_end_matches('s'), name).await.map_err(refused)?;
        let line = Line::of(&client, namespace).await.map_err(refused)?;
        let mut findings = group(pods.iter().map(|pod| explain_pod(pod, &line.uids)));
        match job {
            Some(job)
                if pods
                    .iter()
                    .all(|pod| pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed") =>
            {
                findings.push(explain_idle_job(&job, last_refusal(&client, namespace, &job).await))
            }
            None if pods.is_empty() => {
                bail!("found no pod of {} in the namespace {namespace}; check the name and -n", self.name)
            }
            _ => {}
        }

        let tenant = line.tenant.as_ref().map(ResourceExt::name_any);
        let usage = line.tenant.as_ref().and_then(|tenant| tenant.status.as_ref()).map(|status| &status.usage);
        if let Some(format) = self.output {
            let report =
                json!({"namespace": namespace, "tenant": tenant, "line_length": line.uids.len(), "findings": findings});
            output::value(&report, format)?;
        } else {
            for finding in &findings {
                output::line(finding.in_words(&self.name, line.uids.len()))?;
            }
            if let (Some(tenant), Some(usage), true) =
                (tenant, usage, findings.iter().any(|found| found.place.is_some()))
            {
                let (used, guaranteed, borrowed) = (usage.gpus, usage.guaranteed, usage.borrowed);
                output::line(format!(
                    "Tenant {tenant} holds {used} GPUs: it is guaranteed {guaranteed}, and borrows {borrowed}."
                ))?;
            }
        }
        Ok(findings.iter().all(|finding| !finding.waits).into())
    }
}
