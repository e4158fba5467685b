use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{Catalogue, Inventory, Resources, quantities};

/// What a node is, whether or not it is up. Its inventory is empty if it has no GPUs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuNode {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub allocatable: Resources,
    pub inventory: Inventory,
}

impl GpuNode {
    pub fn from_object(node: &Value, catalogue: &Catalogue) -> Self {
        let mut labels: BTreeMap<String, String> =
            BTreeMap::deserialize(&node["metadata"]["labels"]).unwrap_or_default();
        // Feature discovery may rewrite this every minute.
        labels.remove("nvidia.com/gfd.timestamp");
        let allocatable = quantities(&node["status"]["allocatable"]);
        let mut capacity = allocatable.clone();
        capacity.extend(quantities(&node["status"]["capacity"]));
        Self {
            name: node["metadata"]["name"].as_str().unwrap_or_default().into(),
            inventory: Inventory::new(&labels, &capacity, catalogue),
            labels,
            allocatable,
        }
    }
}
