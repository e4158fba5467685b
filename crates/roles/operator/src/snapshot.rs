//! One consistent look at the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_api::autoscaling::Autoscaling;
use sublet_api::{GpuPool, Pools, Settings, Tenant, Validate};
use sublet_gpu::NodeHardware;
use sublet_tenancy::{Cluster, Id};

use crate::live::Live;

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) tenants: BTreeMap<String, Arc<Tenant>>,
    pub(crate) pools: BTreeMap<String, GpuPool>,
    pub(crate) autoscaling: Arc<Autoscaling>,
    pub(crate) settings: Option<Settings>,
    pub(crate) nodes: Vec<Arc<NodeHardware>>,
    /// Every namespace, and the objects that carry our label.
    pub(crate) objects: BTreeMap<Id, Live>,
    /// Complete only after `derive_cluster`.
    pub(crate) cluster: Cluster,
}

impl Snapshot {
    /// Fills in the part of `cluster` that follows from the other fields.
    pub(crate) fn derive_cluster(&mut self) {
        let environment = &mut self.cluster.environment;
        if let Some(settings) = &self.settings {
            environment.settings = settings.spec.clone();
            let problem = settings.validate().into_iter().next();
            environment.settings_problem = problem.map(|wrong| wrong.to_string());
        }
        environment.pools = Pools::new(self.pools.values()).with_autoscaling(self.autoscaling.clone());
        for (name, _) in self.nodes.iter().flat_map(|node| node.inventory.devices()) {
            if !environment.gpu_resources.contains(name) {
                environment.gpu_resources.insert(name.into());
            }
        }
    }
}
