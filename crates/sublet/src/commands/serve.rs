use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use kube::Client;
use sublet_runtime::{Health, Leadership, Target, termination};
use sublet_webhook::Webhook;
use tokio::net::TcpListener;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;

use crate::{Answer, output};

/// Run the webhook, the operator and the queue
#[derive(Args)]
pub(crate) struct Serve {
    /// The address for admission, /healthz and /readyz, all over TLS
    #[arg(long, default_value = "0.0.0.0:8443", value_name = "IP:PORT")]
    listen: SocketAddr,
}

impl Serve {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        let (terminated, health) = (termination()?, Health::default());
        tokio::pin!(terminated);
        let start = async {
            let listener = listen(self.listen).await?;
            let client = target.connect().await?;
            let installed = sublet_install::installed_version(&client).await?.is_some();
            ensure!(installed, "Sublet is not installed in this cluster; run sublet install first");
            let for_queue = target.connect_without_retries().await?;
            output::start_log();
            Ok((Webhook::start(&client, &health).await?, listener, client, for_queue))
        };
        let (webhook, listener, client, for_queue) = tokio::select! {
            started = start => started?,
            () = &mut terminated => return Ok(Answer::Yes),
        };
        tracing::info!(address = %self.listen, "serving");

        let stopped = SetOnce::new();
        let lead = async {
            let stop = async {
                tokio::select! {
                    () = terminated => tracing::info!("stopping on a signal"),
                    () = sublet_install::uninstalled(&client) => tracing::info!("stopping, since Sublet is uninstalled"),
                }
            };
            let led = lead(&client, for_queue, &health, stop).await;
            stopped.set(()).ok();
            Ok(led)
        };
        let (led, ()) = tokio::try_join!(lead, webhook.serve(listener, async { *stopped.wait().await }))?;
        Ok(led.inspect_err(|error| tracing::error!("stopping: {error:#}")).is_ok().into())
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what listens there or choose another --listen")
        }
        _ => anyhow!("cannot listen on {address} ({error}); choose another --listen"),
    })
}

/// Every replica serves admission, and one at a time runs the roles that write.
async fn lead(client: &Client, for_queue: Client, health: &Health, stop: impl Future<Output = ()>) -> Result<()> {
    tokio::pin!(stop);
    let mut leadership = tokio::select! {
        leadership = Leadership::acquire(client) => leadership,
        () = &mut stop => return Ok(()),
    };
    tracing::info!("leading");
    let mut roles = JoinSet::new();
    roles.spawn(sublet_operator::run(client.clone(), health.register("operator")));
    roles.spawn(sublet_queue::run(for_queue, health.register("queue")));
    let outcome = tokio::select! {
        () = stop => Ok(()),
        lost = leadership.hold() => Err(lost),
        ended = roles.join_next() => Err(anyhow!("a role has ended: {ended:?}")),
    };
    roles.shutdown().await;
    leadership.resign().await;
    outcome
}
