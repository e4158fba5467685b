use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;
use serde_json::Value;
use sublet_gpu::{Catalogue, GpuNode, Inventory};
use sublet_workload::{Resources, items};

/// What the planner needs of a node. Heartbeats do not change it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Those that keep new pods off.
    pub taints: Vec<Taint>,
    /// Ready, not cordoned, not being deleted, and not in the middle of a change to its MIG layout.
    pub schedulable: bool,
    pub allocatable: Resources,
    pub inventory: Inventory,
}

impl Node {
    pub fn from_object(node: &Value, catalogue: &Catalogue) -> Self {
        let (metadata, spec, status) = (&node["metadata"], &node["spec"], &node["status"]);
        let GpuNode { name, labels, allocatable, inventory } = GpuNode::from_object(node, catalogue);
        let mut taints = Vec::<Taint>::deserialize(&spec["taints"]).unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        // As for the scheduler, a node that has reported nothing is kept clear by its taints alone.
        let down = items(&status["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] != "True");
        // Until that is done, the devices of the old layout stay in its status.
        let changing = labels.get("nvidia.com/mig.config.state").is_some_and(|s| s == "pending" || s == "rebooting");
        Self {
            name,
            schedulable: !down && !changing && spec["unschedulable"] != true && metadata["deletionTimestamp"].is_null(),
            inventory,
            labels,
            taints,
            allocatable,
        }
    }
}
