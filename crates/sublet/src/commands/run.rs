use anyhow::Result;
use clap::Args;
use kube::Client;
use serde_json::Value;
use sublet_jobs::{DryRun, ExpectedStart, Failure, Submission, Submitted, Update, follow, prepare, submit, try_out};
use sublet_runtime::{Target, termination};
use sublet_workload::text;

use crate::args::Namespace;
use crate::{Answer, output};

/// As a shell reports a command that Ctrl-C has ended, and one whose reader has gone.
const INTERRUPTED: u8 = 130;
const UNREAD: u8 = 141;

/// Run a command on GPUs: submit a Job, show its place in the queue, stream its output, and exit with its status
///
/// Needs no more than a member's rights. Exits with 1 if the Job is refused. Ctrl-C leaves it running.
#[derive(Args)]
#[command(after_help = "Example: sublet run --class training --gpus 8 --nodes 2 IMAGE -- torchrun train.py")]
pub(crate) struct Run {
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    submission: Submission,
    /// Print the YAML, and on standard error when it would start; submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the Job's name and return at once
    #[arg(short, long, conflicts_with = "dry_run")]
    detach: bool,
}

impl Run {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await;
        let namespace = self.namespace.resolve(client.as_ref().ok()).await?;
        let objects = prepare(client.as_ref().ok(), &namespace, &self.submission).await?;
        if self.dry_run {
            if let Err(error) = &client {
                eprintln!("warning: not fitted to the tenant's rules, since {error:#}");
            }
            let documents: Result<Vec<_>, _> = objects.iter().map(sublet_manifest::to_yaml).collect();
            output::line(documents?.join("---\n"))?;
            let DryRun { warnings, estimate } = match &client {
                Ok(client) => try_out(client, &objects[0]).await,
                Err(_) => DryRun::unknown("there is no cluster to ask"),
            };
            show_warnings(&warnings)?;
            output::update(Update::Note(&ExpectedStart(Some(estimate)).in_words().unwrap_or_default()))?;
            return Ok(Answer::Yes);
        }
        let (client, interrupted) = (client?, termination()?);
        let Submitted { job, warnings } = match submit(&client, &objects).await {
            Err(Failure { code: Some(403), message }) => {
                eprintln!("The Job is refused in the namespace {namespace}:\n{message}");
                if message.contains("[class-required]") {
                    eprintln!("Here, --class sets that label.");
                }
                return Ok(Answer::No);
            }
            submitted => submitted?,
        };
        show_warnings(&warnings)?;
        let name = text(&job["metadata"]["name"]);
        if self.detach {
            return output::line(name).map(|()| Answer::Yes);
        }
        eprintln!("Job {name} is submitted in the namespace {namespace}.");
        watch(&client, &job, interrupted).await
    }
}

/// Gives the Job's status. To stop before its end is never a success, since it may still fail.
pub(super) async fn watch(client: &Client, job: &Value, interrupted: impl Future<Output = ()>) -> Result<Answer> {
    let status = tokio::select! {
        status = follow(client, job, &output::update) => match status {
            Err(error) if output::is_closed(&error) => UNREAD,
            status => return status.map(Answer::Status),
        },
        () = interrupted => INTERRUPTED,
    };
    let which = format!("{} -n {}", text(&job["metadata"]["name"]), text(&job["metadata"]["namespace"]));
    let note = format!("\nIt goes on.\n  Follow it:  sublet logs -f {which}\n  End it:     sublet cancel {which}");
    // Standard error may be the same closed pipe.
    output::update(Update::Note(&note)).ok();
    Ok(Answer::Status(status))
}

fn show_warnings(warnings: &[String]) -> Result<()> {
    // Pod Security warns of all that the strictest level would refuse, and this pod is of our making.
    for warning in warnings.iter().filter(|warning| !warning.starts_with("would violate PodSecurity")) {
        output::update(Update::Note(&format!("warning: {warning}")))?;
    }
    Ok(())
}
