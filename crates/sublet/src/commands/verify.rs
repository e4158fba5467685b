use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::json;
use sublet_runtime::{Target, termination};
use sublet_verify::{DEFAULT_IMAGE, Status, verify};
use tokio::signal::unix::{SignalKind, signal};

use crate::Answer;
use crate::output::{self, Format};

/// Prove that the walls hold, by trying each as a member of a throwaway tenant
///
/// Needs an admin's rights. Borrows idle GPUs for a moment, evicts nobody, and removes what it made.
/// Exits with 1 if a check fails.
#[derive(Args)]
pub(crate) struct Verify {
    /// The probes' image, which needs busybox's programs
    #[arg(long, default_value = DEFAULT_IMAGE)]
    image: String,
    /// Print this instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Form>,
    /// Also write a dated report for auditors to this file, in Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Json,
    Yaml,
    Junit,
    Markdown,
}

impl Verify {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (terminated, mut hang_up) = (termination()?, signal(SignalKind::hangup())?);
        let stop = async {
            tokio::select! {
                () = terminated => {}
                _ = hang_up.recv() => {}
            }
        };
        let report = verify(target, &self.image, stop).await?;
        report.left_behind.iter().for_each(|left| eprintln!("warning: {left}"));
        match self.output {
            Some(Form::Json) => output::value(&json!(report.outcomes), Format::Json)?,
            Some(Form::Yaml) => output::value(&json!(report.outcomes), Format::Yaml)?,
            Some(Form::Junit) => output::line(report.junit())?,
            Some(Form::Markdown) => output::line(report.markdown())?,
            None => {
                let rows = report
                    .outcomes
                    .iter()
                    .map(|found| [found.check.into(), found.status.name().into(), found.detail.clone()]);
                output::table(["CHECK", "STATUS", "DETAIL"], rows)?;
                output::line(format!("\n{}", report.summary()))?;
            }
        }
        if let Some(file) = &self.report {
            std::fs::write(file, report.markdown()).with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok((report.count(Status::Fail) == 0).into())
    }
}
