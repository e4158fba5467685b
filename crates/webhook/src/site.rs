//! Keeps what holds for the whole cluster ready, so that no review has to look at a node.

use std::sync::Arc;
use std::time::Instant;

use kube::Client;
use sublet_api::{GpuPool, Pools, Settings, names};
use sublet_gpu::GpuNode;
use sublet_policy::{Hardware, Site};
use sublet_runtime::{Mirror, Nodes, Watches};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// While nodes keep changing, this many times the work of one summary passes between two.
const REST: u32 = 10;

pub(crate) struct Sites {
    latest: watch::Receiver<Arc<Site>>,
    _task: AbortOnDropHandle<()>,
}

impl Sites {
    pub(crate) async fn start(client: &Client) -> Self {
        let watches = Watches::default();
        let settings = watches.custom(client, Some);
        let pools = watches.pools(client);
        let mut nodes = Nodes::with_gpus(client, &watches);
        tokio::join!(pools.synced(), nodes.follow(&settings));
        let (sender, latest) = watch::channel(summarise(&settings, &pools, &nodes));
        let task = tokio::spawn(async move {
            loop {
                watches.changed().await;
                nodes.follow(&settings).await;
                let start = Instant::now();
                sender.send_replace(summarise(&settings, &pools, &nodes));
                tokio::time::sleep(start.elapsed() * REST).await;
            }
        });
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn current(&self) -> Arc<Site> {
        self.latest.borrow().clone()
    }
}

fn summarise(settings: &Mirror<Settings>, pools: &Mirror<GpuPool>, nodes: &Nodes<Arc<GpuNode>>) -> Arc<Site> {
    let settings = settings.get(names::SETTINGS).map(|settings| settings.spec).unwrap_or_default();
    let pools = Pools::new(pools.read().values());
    let hardware = Hardware::new(nodes.read().values().map(AsRef::as_ref), &pools, nodes.catalogue());
    Arc::new(Site { settings, pools, hardware })
}
