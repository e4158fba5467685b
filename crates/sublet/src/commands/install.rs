use anyhow::Result;
use clap::Args;
use sublet_install::Endpoint;
use sublet_runtime::Target;

use crate::{Answer, output};

/// Install or upgrade the CRDs, roles and admission configuration
#[derive(Args)]
pub(crate) struct Install {
    /// Where the API server reaches `sublet serve`, such as https://127.0.0.1:8443
    /// [default: the Service sublet-webhook in sublet-system]
    #[arg(long)]
    url: Option<Endpoint>,
}

impl Install {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let endpoint = self.url.unwrap_or_default();
        sublet_install::install(&target.connect().await?, &endpoint).await?;
        let place = match &endpoint {
            Endpoint::Url(url) => format!("at {url}"),
            Endpoint::InCluster => "behind port 443 of the Service sublet-webhook in sublet-system".into(),
        };
        output::line(format!("Sublet is installed. Tenants take effect while `sublet serve` runs {place}."))?;
        Ok(Answer::Yes)
    }
}
