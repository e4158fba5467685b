use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::dra::{Devices, Slice, Usage};
use crate::inventory::capacity_to_record;
use crate::mig::{Layout, Partitioning, RECORD};
use crate::{Catalogue, Inventory, Labels, Resources, quantities};

/// The label of a node that stands for one of the fleet's member clusters.
pub const VIRTUAL: (&str, &str) = ("sublet.dev/virtual-node", "true");
/// The annotation that keeps a node's GPU capacity while its device plugin is down, as in `{"nvidia.com/gpu":4}`.
pub const LAST_CAPACITY: &str = "sublet.dev/last-capacity";

/// What a node is, whether or not it is up. Its inventory is empty if it has no GPUs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeHardware {
    pub name: String,
    pub labels: Labels,
    pub allocatable: Resources,
    pub inventory: Inventory,
    /// Its `LAST_CAPACITY` has to be set to this, or an outage of the device plugin would change its inventory.
    pub capacity_to_record: Option<String>,
    pub mig: Option<Partitioning>,
    /// DRA drivers have published these, be they GPUs or not.
    pub devices: Option<Arc<Devices>>,
    /// These are the taints that keep new pods off.
    pub taints: Vec<Taint>,
    pub is_cordoned: bool,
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
        // A virtual node stands for another cluster, whose GPUs are not this one's to give.
        let (inventory, to_record) = if labels.get(VIRTUAL.0) == Some(VIRTUAL.1) {
            (Inventory::default(), None)
        } else {
            let last = last_capacity(node);
            let to_record = capacity_to_record(&labels, &capacity, &last, catalogue);
            (Inventory::with_last(&labels, &capacity, &last, catalogue), to_record)
        };
        let mut taints = Vec::<Taint>::deserialize(&node["spec"]["taints"]).unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        let mut this = Self {
            name: node["metadata"]["name"].as_str().unwrap_or_default().into(),
            inventory,
            capacity_to_record: to_record.map(|counts| json!(counts).to_string()),
            labels,
            allocatable,
            mig: None,
            devices: None,
            taints,
            is_cordoned: node["spec"]["unschedulable"] == true,
        };
        this.mig = Partitioning::of(&this, node["metadata"]["annotations"][RECORD].as_str(), catalogue);
        let coming = this.mig.as_ref().and_then(Partitioning::changing_to);
        coming.and_then(|layout| this.with_layout(layout, catalogue)).unwrap_or(this)
    }

    /// Reads Nodes with their ResourceSlices. Anything else among `slices` is skipped.
    pub fn all<'a>(
        nodes: impl IntoIterator<Item = &'a Value>,
        slices: impl IntoIterator<Item = &'a Value>,
        catalogue: &Catalogue,
    ) -> Vec<Self> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for slice in slices.into_iter().filter_map(Slice::from_object) {
            by_node.entry(slice.node.clone()).or_default().push(Arc::new(slice));
        }
        let with_its_slices = |node: Self| {
            let slices = by_node.remove(&node.name).unwrap_or_default();
            node.with_slices(&slices, catalogue)
        };
        nodes.into_iter().map(|node| Self::from_object(node, catalogue)).map(with_its_slices).collect()
    }

    /// With what its ResourceSlices say. If the device plugin offers GPUs too, it is the one that hands them out.
    pub fn with_slices(mut self, slices: &[Arc<Slice>], catalogue: &Catalogue) -> Self {
        let Some(mut devices) = Devices::new(slices, &self.labels, catalogue) else { return self };
        if self.is_served() {
            devices.withhold_gpus();
        } else if let Some(inventory) = Some(devices.inventory()).filter(|it| !it.is_empty()) {
            // These names stand in no node's status, but let those who only count treat both kinds of node alike.
            self.allocatable.retain(|name, _| !catalogue.counts(name));
            self.allocatable.extend(devices.left(&Usage::new(&devices)));
            (self.inventory, self.mig) = (inventory, None);
        }
        Self { devices: Some(Arc::new(devices)), ..self }
    }

    /// Whether any of its GPUs can be handed out now.
    pub fn is_served(&self) -> bool {
        self.inventory.devices().any(|(name, _)| self.allocatable.get(name).is_some_and(|count| !count.is_zero()))
    }

    pub fn with_layout(&self, layout: &Layout, catalogue: &Catalogue) -> Option<Self> {
        let predicted = self.mig.as_ref()?.predict(layout, &self.labels, &self.allocatable, catalogue);
        Some(Self { name: self.name.clone(), ..predicted })
    }
}

fn last_capacity(node: &Value) -> Resources {
    let text = node["metadata"]["annotations"][LAST_CAPACITY].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
