//! The ports of the commands that keep running.

use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use clap::Args;
use sublet_runtime::Health;
use tokio::net::TcpListener;

pub(crate) async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what listens there or choose another {flag}")
        }
        _ => anyhow!("cannot listen on {address} ({error}); choose another {flag}"),
    })
}

#[derive(Args)]
pub(crate) struct Monitoring {
    /// An address for /metrics, /healthz, /livez and /readyz over plain HTTP [default: none]
    #[arg(long, value_name = "IP:PORT")]
    monitoring_listen: Option<SocketAddr>,
}

impl Monitoring {
    /// Serves until the process ends.
    pub(crate) async fn start(&self, health: &Health) -> Result<()> {
        if let Some(address) = self.monitoring_listen {
            tokio::spawn(axum::serve(bind(address, "--monitoring-listen").await?, health.routes()).into_future());
        }
        Ok(())
    }
}
