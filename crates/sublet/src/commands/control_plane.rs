use std::net::SocketAddr;

use anyhow::Result;
use clap::Subcommand;
use sublet_runtime::{Health, Target, termination};
use sublet_vcluster::Options;

use crate::listen::{Monitoring, bind};
use crate::{Answer, output};

/// The two containers of ours in the pod of a virtual control plane
#[derive(Subcommand)]
pub(crate) enum ControlPlane {
    Prepare {
        #[arg(long)]
        name: String,
        #[arg(long)]
        api_port: u16,
        #[arg(long)]
        dns_port: u16,
    },
    Sync {
        #[arg(long)]
        tenant: String,
        #[arg(long)]
        name: String,
        #[arg(long)]
        server: String,
        #[arg(long)]
        snapshots: String,
        #[arg(long)]
        listen: SocketAddr,
        #[command(flatten)]
        monitoring: Monitoring,
    },
}

impl ControlPlane {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (terminated, health) = (termination()?, Health::default());
        output::start_log();
        let run = async {
            match self {
                Self::Prepare { name, api_port, dns_port } => sublet_vcluster::prepare(&name, api_port, dns_port).await,
                Self::Sync { tenant, name, server, snapshots, listen, monitoring } => {
                    let heartbeat = health.register("syncer");
                    monitoring.start(&health).await?;
                    let options =
                        Options { tenant, name, server, snapshots, listener: bind(listen, "--listen").await? };
                    sublet_vcluster::sync(target, options, heartbeat).await
                }
            }
        };
        tokio::select! {
            ended = run => ended.map(|()| Answer::Yes),
            // Half a restore must not pass for a whole one.
            () = terminated => Ok(Answer::No),
        }
    }
}
