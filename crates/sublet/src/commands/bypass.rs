use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use sublet_runtime::Target;

use crate::{Answer, output};

/// The emergency switch: leave tenants' GPU pods to stock Kubernetes; works with `serve` dead
#[derive(Args)]
pub(crate) struct Bypass {
    position: Position,
    /// Only this tenant's own namespaces [default: all tenants]
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Position {
    /// Lift the webhooks, the backstop quota and waiting pods' gates
    On,
    /// Put them back; pods that started meanwhile are counted
    Off,
}

impl Bypass {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (tenant, on) = (self.tenant.as_deref(), self.position == Position::On);
        ensure!(tenant.is_none_or(sublet_api::is_subdomain), "--tenant takes the name of a Tenant");
        let released = sublet_install::set_bypass(&target.connect().await?, on, tenant).await?;
        let whom = tenant.unwrap_or("all tenants");
        output::line(match on {
            true => format!(
                "The bypass is on for {whom}. Waiting pods handed to the scheduler: {released}.\n\
                 No GPU limit holds, and new pods need their own toleration for GPU nodes."
            ),
            false => format!("The bypass is off for {whom}. New pods need sublet serve to run."),
        })?;
        Ok(Answer::Yes)
    }
}
