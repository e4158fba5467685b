use anyhow::{Result, ensure};
use clap::Args;
use sublet_runtime::Target;

use crate::args::Namespace;
use crate::{Answer, output};

/// End Jobs, waiting or running, and delete them with their logs
#[derive(Args)]
pub(crate) struct Cancel {
    /// Their names
    #[arg(required = true, value_name = "JOB")]
    names: Vec<String>,
    #[command(flatten)]
    namespace: Namespace,
}

impl Cancel {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await?;
        let (namespace, mut done, mut failures) =
            (self.namespace.resolve(Some(&client)).await?, Vec::new(), Vec::new());
        // A slip in one name is no reason for the others to go on running.
        for name in &self.names {
            match sublet_jobs::cancel(&client, &namespace, name).await {
                Ok(()) => done.push(format!("Job {name} is cancelled in the namespace {namespace}.")),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        let printed = done.iter().try_for_each(output::line);
        ensure!(failures.is_empty(), "{}", failures.join("\nerror: "));
        printed.map(|()| Answer::Yes)
    }
}
