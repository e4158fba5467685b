use anyhow::Result;
use clap::Args;
use kube::ResourceExt;
use serde_json::json;
use sublet_api::PoolUsage;
use sublet_jobs::{Explanation, locate, why_anywhere};
use sublet_runtime::Target;

use crate::args::Namespace;
use crate::output::{self, Format};
use crate::{Answer, allowances};

/// Say why a pod or a workload waits, its place in line, when it is expected to start, and what would help
///
/// Needs no more than a member's rights. Exits with 1 while any of it waits.
#[derive(Args)]
pub(crate) struct Why {
    /// NAME, or KIND/NAME of a pod or any of its owners, as in job/NAME or lws/NAME
    #[arg(value_name = "POD|JOB")]
    name: String,
    #[command(flatten)]
    namespace: Namespace,
    /// Print JSON or YAML instead of text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Why {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await?;
        let namespace = self.namespace.resolve(Some(&client)).await?;
        let located = locate(&client, &namespace, &self.name).await?;
        located.unread.iter().for_each(|sentence| eprintln!("{sentence}"));
        let Explanation { findings, tenant, line_length } = why_anywhere(&located, &namespace).await?;
        let usage = tenant.as_ref().and_then(|tenant| tenant.status.as_ref()).map(|status| &status.usage);
        let tenant = tenant.as_ref().map(ResourceExt::name_any);
        if let Some(format) = self.output {
            let report = json!({
                "namespace": namespace,
                "tenant": tenant,
                "lineLength": line_length,
                "findings": findings,
                "pools": usage.map_or(&[][..], |usage| &usage.pools),
                "reservations": usage.map_or(&[][..], |usage| &usage.reservations),
                "budgets": usage.map_or(&[][..], |usage| &usage.budgets),
            });
            output::value(&report, format)?;
        } else {
            for finding in &findings {
                output::line(finding.in_words(&self.name, line_length))?;
            }
            if let (Some(tenant), Some(usage), true) =
                (&tenant, usage, findings.iter().any(|found| found.place.is_some()))
            {
                let (used, guaranteed, borrowed) = (usage.gpus, usage.guaranteed, usage.borrowed);
                output::line(format!(
                    "Tenant {tenant} holds {used} GPUs: it is guaranteed {guaranteed}, and borrows {borrowed}."
                ))?;
                if usage.kept > 0.0 {
                    output::line(format!("  {} more are kept for its retries and later stages.", usage.kept))?;
                }
                for pool in &usage.pools {
                    print_pool(pool)?;
                }
            }
            if let Some((tenant, usage)) = tenant.zip(usage) {
                allowances::in_words(&tenant, usage).iter().try_for_each(output::line)?;
            }
        }
        Ok(findings.iter().all(|finding| !finding.waits).into())
    }
}

fn print_pool(pool: &PoolUsage) -> Result<()> {
    let Some((free, most)) = pool.free.zip(pool.largest_on_one_node) else { return Ok(()) };
    let block = pool.largest_block.map(|gpus| format!(", at most {gpus} of them for one pod")).unwrap_or_default();
    output::line(format!(
        "Pool {} has {free} free GPUs, and at most {most} on one node. The tenant holds {} there, and is guaranteed {}{block}.",
        pool.name, pool.gpus, pool.guaranteed
    ))?;
    match &pool.shortage {
        Some(shortage) => output::line(format!("  The tenant is short: {}.", shortage.message)),
        None => Ok(()),
    }
}
