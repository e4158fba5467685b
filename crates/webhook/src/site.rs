//! Keeps what holds for the whole cluster ready, so that no review has to look at a node.

use std::sync::Arc;
use std::time::Instant;

use kube::Client;
use sublet_api::{GpuPool, Pools, Settings, names};
use sublet_gpu::{NodeHardware, Nvlink};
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
        let (pools, links) = (watches.pools(client), watches.links(client));
        let mut nodes = Nodes::with_gpus(client, &watches);
        tokio::join!(pools.synced(), links.synced(), nodes.follow(&settings));
        let (sender, latest) = watch::channel(summarise(&settings, &pools, &nodes, &links));
        let task = tokio::spawn(async move {
            loop {
                watches.changed().await;
                nodes.follow(&settings).await;
                let start = Instant::now();
                sender.send_replace(summarise(&settings, &pools, &nodes, &links));
                tokio::time::sleep(start.elapsed() * REST).await;
            }
        });
        Self { latest, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn current(&self) -> Arc<Site> {
        self.latest.borrow().clone()
    }
}

fn summarise(
    settings: &Mirror<Settings>,
    pools: &Mirror<GpuPool>,
    nodes: &Nodes<Arc<NodeHardware>>,
    links: &Mirror<Nvlink>,
) -> Arc<Site> {
    let settings = settings.get(names::SETTINGS).map(|settings| settings.spec).unwrap_or_default();
    let pools = Pools::new(pools.read().values());
    let as_found = |node: &Arc<NodeHardware>| {
        let inventory = links.get(&node.name).and_then(|links| node.inventory.with_links(links));
        inventory.map_or_else(|| node.clone(), |inventory| Arc::new(NodeHardware { inventory, ..(**node).clone() }))
    };
    let found: Vec<_> = nodes.read().values().map(as_found).collect();
    let hardware = Hardware::new(found.iter().map(AsRef::as_ref), &pools, nodes.catalogue());
    Arc::new(Site { settings, pools, hardware })
}
