use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use kube::Client;
use sublet_runtime::{Target, explained};

use crate::consent::Consent;
use crate::{Answer, output};

/// End the work that is in doubt after a loss of data, where it is not going to be restored
///
/// `sublet doctor` says what is in doubt. Until it is settled, that work goes on.
#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)))]
pub(crate) struct Settle {
    /// Take this tenant's virtual cluster as it is now, and delete what only the host has; volumes stay
    #[arg(long, value_name = "NAME", group = "what")]
    tenant: Option<String>,
    /// Delete this member's copies that have no original, or give up the work in it if its MemberCluster is missing
    #[arg(long, value_name = "NAME", group = "what")]
    cluster: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Settle {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let client = target.connect().await?;
        match &self.tenant {
            Some(tenant) => self.virtual_cluster(&client, tenant).await,
            None => self.member(&client, self.cluster.as_deref().unwrap_or_default()).await,
        }
    }

    async fn virtual_cluster(&self, client: &Client, tenant: &str) -> Result<Answer> {
        let doubts = sublet_vcluster::Doubts::of(client, tenant).await?;
        if doubts.objects.is_empty() {
            return output::line(format!("Nothing of tenant {tenant} is in doubt.")).map(|()| Answer::Yes);
        }
        if !self.consent.to_end("Settling", doubts.objects.clone())? {
            return Ok(self.consent.without_acting());
        }
        doubts.settle(client).await?;
        output::line(format!("The virtual cluster of tenant {tenant} goes on from its present data."))
            .map(|()| Answer::Yes)
    }

    async fn member(&self, client: &Client, cluster: &str) -> Result<Answer> {
        let all = sublet_fleet::doubts(client).await.map_err(explained).context("settling takes an admin's rights")?;
        let Some(doubts) = all.into_iter().find(|doubts| doubts.cluster == cluster) else {
            return output::line(format!("Nothing in cluster {cluster} is in doubt.")).map(|()| Answer::Yes);
        };
        if !self.consent.to_end("Settling", doubts.objects.clone())? {
            return Ok(self.consent.without_acting());
        }
        doubts.settle(client).await?;
        output::line(format!("Cluster {cluster} is settled.")).map(|()| Answer::Yes)
    }
}
