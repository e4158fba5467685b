use anyhow::Result;
use clap::Args;
use serde_json::json;
use sublet_runtime::Target;
use sublet_verify::doctor::{Status, examine};

use crate::Answer;
use crate::output::{self, Format};

/// Take a quick look at the cluster for what would undermine Sublet, and change nothing
///
/// Each finding comes with its fix. Exits with 1 if one is an error.
#[derive(Args)]
pub(crate) struct Doctor {
    /// Print JSON or YAML instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Doctor {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let findings = examine(&target.connect().await?).await;
        if let Some(format) = self.output {
            output::value(&json!(findings), format)?;
        } else {
            let rows = findings.iter().flat_map(|found| {
                let fix = found.fix.as_ref().map(|fix| [String::new(), String::new(), format!("Fix: {fix}.")]);
                [[found.check.into(), format!("{:?}", found.status).to_lowercase(), found.detail.clone()]]
                    .into_iter()
                    .chain(fix)
            });
            output::table(["CHECK", "STATUS", "DETAIL"], rows)?;
        }
        Ok(findings.iter().all(|found| found.status != Status::Error).into())
    }
}
