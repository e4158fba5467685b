use std::net::SocketAddr;

use anyhow::{Result, ensure};
use clap::Args;
use sublet_console::Access;
use sublet_runtime::{Health, Target, termination};

use crate::listen::{Monitoring, bind};
use crate::{Answer, output};

/// Serve a web page of the GPUs, the queue and recent trouble, with a form that submits jobs
///
/// It shows and does only what the viewer's own Kubernetes rights allow.
#[derive(Args)]
pub(crate) struct Console {
    /// Where to listen; port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:8765", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Serve many viewers, each by the bearer token that an authenticating proxy passes on
    #[arg(long)]
    behind_proxy: bool,
    #[command(flatten)]
    monitoring: Monitoring,
}

impl Console {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (terminated, is_local) = (termination()?, self.listen.ip().is_loopback());
        ensure!(
            is_local || self.behind_proxy,
            "with your own rights it listens only on loopback; use 127.0.0.1, or --behind-proxy"
        );
        let serve = async {
            let (listener, client) = (bind(self.listen, "--listen").await?, target.connect().await?);
            let access = if self.behind_proxy { Access::by_token(target).await? } else { Access::by_key(&client)? };
            let (address, key) =
                (listener.local_addr()?, access.key().map(|key| format!("#{key}")).unwrap_or_default());
            let routes = sublet_console::routes(client, access).await?;
            self.monitoring.start(&Health::default()).await?;
            output::start_log();
            output::line(format!("The console is at http://{address}/{key}"))?;
            anyhow::Ok(axum::serve(listener, routes).await?)
        };
        tokio::select! {
            failed = serve => failed?,
            () = terminated => {}
        }
        Ok(Answer::Yes)
    }
}
