use anyhow::Result;
use clap::Args;
use sublet_runtime::Target;

use crate::{Answer, output};

/// Hand the cluster back to stock Kubernetes; keeps namespaces, and works with `serve` dead
#[derive(Args)]
pub(crate) struct Uninstall {
    /// Also delete the CRDs, and with them every Tenant and its members' access
    #[arg(long)]
    purge: bool,
}

impl Uninstall {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let released = sublet_install::uninstall(&target.connect().await?, self.purge).await?;
        let kept = match self.purge {
            true => "Namespaces are kept, with their network policies and Pod Security.",
            false => "Namespaces, Tenants and members' access are kept; --purge removes the last two.",
        };
        output::line(format!("Sublet is uninstalled. Waiting pods handed to the scheduler: {released}.\n{kept}"))?;
        Ok(Answer::Yes)
    }
}
