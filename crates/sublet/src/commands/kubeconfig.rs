use anyhow::{Result, ensure};
use clap::Args;
use jiff::SignedDuration;
use sublet_api::virtual_cluster::{NAMESPACE, Pass, control_plane_pod};
use sublet_runtime::Target;
use sublet_vcluster::Access;

use crate::args::VirtualCluster;
use crate::output::Format;
use crate::{Answer, output};

/// Print a short-lived kubeconfig for a tenant's virtual cluster
///
/// Owners and editors are admins there, and viewers can read. It stops working when its holder leaves the Tenant.
#[derive(Args)]
pub(crate) struct Kubeconfig {
    #[command(flatten)]
    cluster: VirtualCluster,
    /// How long it works, from 10m to 12h
    #[arg(long, default_value = "1h")]
    duration: SignedDuration,
    #[arg(short, long, default_value = "yaml")]
    output: Format,
}

impl Kubeconfig {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (VirtualCluster { tenant, server }, seconds) = (self.cluster, self.duration.as_secs());
        ensure!((600..=Pass::LONGEST_SECONDS).contains(&seconds), "--duration can be from 10m to 12h");
        let access = Access::request(&target.connect().await?, &tenant, seconds).await?;
        let server = server.as_ref().unwrap_or(&access.report.server);
        output::value(&access.kubeconfig(server), self.output)?;
        if server.ends_with(&format!(".{NAMESPACE}.svc")) {
            let pod = control_plane_pod(&access.name);
            eprintln!(
                "This address works only inside the host. From outside, run kubectl -n {NAMESPACE} port-forward {pod} 6443, \
                 and add --server https://127.0.0.1:6443."
            );
        }
        Ok(Answer::Yes)
    }
}
