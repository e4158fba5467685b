use anyhow::Result;
use clap::Args;
use futures::future::try_join_all;
use sublet_jobs::{Located, locate, print_logs};
use sublet_runtime::{Target, termination};

use super::run::watch;
use crate::args::Namespace;
use crate::{Answer, output};

/// Print the output of all of a Job's pods, or of one pod
///
/// Exits with 1 if none has started yet, or if some output cannot be read.
#[derive(Args)]
pub(crate) struct Logs {
    /// NAME, job/NAME or pod/NAME
    #[arg(value_name = "JOB|POD")]
    name: String,
    #[command(flatten)]
    namespace: Namespace,
    /// Go on until it ends; a Job is followed through the queue too, and gives its exit status
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await?;
        let namespace = self.namespace.resolve(Some(&client)).await?;
        let Located { job, parts, unread, .. } = locate(&client, &namespace, &self.name).await?;
        if let Some(job) = job.filter(|_| self.follow) {
            return watch(&client, &job, termination()?).await;
        }
        unread.iter().for_each(|sentence| eprintln!("{sentence}"));
        let mut pods: Vec<_> =
            parts.iter().flat_map(|part| part.pods().iter().map(|pod| (&part.client, pod))).collect();
        let how = (self.follow, pods.len() > 1);
        pods.retain(|(_, pod)| pod["status"]["phase"] != "Pending");
        if pods.is_empty() && unread.is_empty() {
            eprintln!("No pod of it has started; sublet why {} -n {namespace} says more.", self.name);
        }
        let mut is_whole = !pods.is_empty() && unread.is_empty();
        // Pods that are followed never end in time for the next.
        for together in pods.chunks(if self.follow { usize::MAX } else { 1 }) {
            let each = together.iter().map(|(client, pod)| print_logs(client, pod, how, &output::update));
            is_whole &= !try_join_all(each).await?.contains(&false);
        }
        Ok(is_whole.into())
    }
}
