use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;
use sublet_jobs::Summary;
use sublet_runtime::Target;

use crate::Answer;
use crate::args::Namespace;
use crate::output::{self, Format};

/// List the Jobs in a namespace, with why each waits and when it is expected to start
#[derive(Args)]
pub(crate) struct Jobs {
    /// List this kind of workload instead, such as jobset or lws, or only KIND/NAME
    #[arg(value_name = "KIND")]
    kind: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
    /// Print JSON or YAML instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Jobs {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await?;
        let namespace = self.namespace.resolve(Some(&client)).await?;
        let jobs = sublet_jobs::list(&client, &namespace, self.kind.as_deref()).await?;
        let cells = |job: Summary| {
            let [class, user] = [job.class, job.user].map(|cell| cell.unwrap_or_else(|| "-".into()));
            [
                job.name,
                format!("{:?}", job.state),
                class,
                job.gpus.to_string(),
                user,
                age(&job.created),
                Vec::from_iter(job.detail.into_iter().chain(job.start.in_brief(Timestamp::now()))).join("; "),
            ]
        };
        match self.output {
            Some(format) => output::value(&json!(jobs), format)?,
            None if let Some(kind) = self.kind.filter(|_| jobs.is_empty()) => {
                output::line(format!("There is nothing of the kind {kind} in the namespace {namespace}."))?
            }
            None if jobs.is_empty() => {
                output::line(format!("There is no Job in the namespace {namespace}; sublet run makes one."))?
            }
            None => {
                output::table(["NAME", "STATE", "CLASS", "GPUS", "USER", "AGE", "DETAIL"], jobs.into_iter().map(cells))?
            }
        }
        Ok(Answer::Yes)
    }
}

/// In the largest unit of which there are two.
fn age(created: &str) -> String {
    let seconds = created.parse().map_or(0, |created| Timestamp::now().duration_since(created).as_secs().max(0));
    let (length, unit) = [(86_400, "d"), (3600, "h"), (60, "m")]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
