//! The queue's watches.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::Client;
use kube::runtime::watcher::Config;
use sublet_api::{GpuPool, Settings, Tenant, TenantSpec, Usage};
use sublet_planner::{Node, Pod, State};
use sublet_runtime::{Mirror, Nodes, Raw, Watches};

#[derive(PartialEq)]
pub(crate) struct SeenPod {
    pub(crate) pod: Arc<Pod>,
    /// Kept only while it waits, so that the status updates of running pods wake nobody.
    pub(crate) version: Option<String>,
}

#[derive(PartialEq)]
pub(crate) struct SeenTenant {
    pub(crate) spec: TenantSpec,
    pub(crate) usage: Usage,
}

pub(crate) struct View {
    pub(crate) pods: Mirror<SeenPod>,
    pub(crate) nodes: Nodes<Node>,
    pub(crate) tenants: Arc<Mirror<SeenTenant>>,
    pub(crate) pools: Mirror<GpuPool>,
    settings: Mirror<Settings>,
}

impl View {
    /// Returns once every list is complete: a plan made on less would overspend.
    pub(crate) async fn open(client: &Client, watches: &Watches) -> Self {
        let alive = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let pods = watches.mirror(Raw::api::<core::Pod>(client), alive, |mut object| {
            let version = object.metadata.resource_version.take();
            let pod = Pod::from_object(&Raw::json(object))?;
            let version = version.filter(|_| matches!(pod.state, State::Waiting(_)));
            Some(SeenPod { pod: Arc::new(pod), version })
        });
        let nodes = Nodes::new(client, watches, |node, catalogue| Some(Node::from_object(node, catalogue)));
        let settings = watches.custom(client, Some);
        let tenants = watches.custom(client, |tenant: Tenant| {
            let status = tenant.status?;
            Some(SeenTenant { spec: status.in_force?, usage: status.usage })
        });
        let pools = watches.pools(client);
        tokio::join!(pods.synced(), settings.synced(), tenants.synced(), pools.synced());
        Self { pods, nodes, tenants: Arc::new(tenants), pools, settings }
    }

    pub(crate) async fn catch_up(&mut self) {
        self.nodes.follow(&self.settings).await;
    }
}
