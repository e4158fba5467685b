use serde_json::Value;

use crate::mig::{Layout, Partitioning, RECORD};
use crate::{Catalogue, Inventory, Labels, Resources, quantities};

/// The label of a node that stands for one of the fleet's member clusters.
pub const VIRTUAL: (&str, &str) = ("sublet.dev/virtual-node", "true");

/// What a node is, whether or not it is up. Its inventory is empty if it has no GPUs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeHardware {
    pub name: String,
    pub labels: Labels,
    pub allocatable: Resources,
    pub inventory: Inventory,
    pub mig: Option<Partitioning>,
}

impl NodeHardware {
    /// A node whose layout Sublet is changing reads as it will be.
    pub fn from_object(node: &Value, catalogue: &Catalogue) -> Self {
        let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
        // Feature discovery may rewrite this every minute.
        let lasting = labels.filter(|(key, _)| *key != "nvidia.com/gfd.timestamp");
        let labels: Labels = lasting.filter_map(|(key, value)| Some((key, value.as_str()?))).collect();
        let allocatable = quantities(&node["status"]["allocatable"]);
        let mut capacity = allocatable.clone();
        capacity.extend(quantities(&node["status"]["capacity"]));
        // It stands for another cluster, whose GPUs are not this one's to give.
        let is_virtual = labels.get(VIRTUAL.0) == Some(VIRTUAL.1);
        let mut this = Self {
            name: node["metadata"]["name"].as_str().unwrap_or_default().into(),
            inventory: if is_virtual { Inventory::default() } else { Inventory::new(&labels, &capacity, catalogue) },
            labels,
            allocatable,
            mig: None,
        };
        this.mig = Partitioning::of(&this, node["metadata"]["annotations"][RECORD].as_str(), catalogue);
        let coming = this.mig.as_ref().and_then(Partitioning::changing_to);
        coming.and_then(|layout| this.with_layout(layout, catalogue)).unwrap_or(this)
    }

    pub fn with_layout(&self, layout: &Layout, catalogue: &Catalogue) -> Option<Self> {
        let predicted = self.mig.as_ref()?.predict(layout, &self.labels, &self.allocatable, catalogue);
        Some(Self { name: self.name.clone(), ..predicted })
    }
}
