use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use sublet_api::Tenant;
use sublet_runtime::{Target, may_list};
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
        let client = target.connect().await?;
        let is_refused = may_list::<Tenant>(&client, "").await.is_ok_and(|may| !may);
        ensure!(!is_refused, "doctor needs an admin's rights to read; as a member, try sublet status or sublet why");
        let findings = examine(&client).await;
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
