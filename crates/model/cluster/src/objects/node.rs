use std::sync::Arc;

use k8s_openapi::api::core::v1::Taint;
use serde_json::Value;
use sublet_api::names::annotation;
use sublet_gpu::dra::{Devices, Slice};
use sublet_gpu::mig::{self, Layout, Partitioning};
use sublet_gpu::{Catalogue, Inventory, Labels, NodeHardware, Quantity};
use sublet_workload::{NodeSelection, Resources, items};

use crate::time::Time;

const TAINTS_WHILE_DOWN: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// What the model needs of a node. Heartbeats do not change it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub created: Time,
    pub labels: Labels,
    /// These are the taints that keep new pods off.
    pub taints: Vec<Taint>,
    /// The node is ready, not cordoned and not being deleted, and nobody else is changing its MIG layout.
    pub schedulable: bool,
    pub is_cordoned: bool,
    /// The queue has cordoned it for a maintenance window, and lifts that afterwards.
    pub has_our_cordon: bool,
    /// Its kubelet is not ready, and so may never confirm that a pod has stopped.
    pub is_down: bool,
    pub allocatable: Resources,
    pub inventory: Inventory,
    pub capacity_to_record: Option<String>,
    pub mig: Option<Box<Partitioning>>,
    pub devices: Option<Arc<Devices>>,
}

impl Node {
    pub fn from_object(node: &Value, catalogue: &Catalogue) -> Self {
        let (metadata, status) = (&node["metadata"], &node["status"]);
        let hardware = NodeHardware::from_object(node, catalogue);
        let mut taints = hardware.taints.clone();
        // As for the scheduler, a node that has reported nothing is kept clear by its taints alone.
        let down = items(&status["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] != "True");
        // It is closed for now, and is counted on to come back, even from a reboot.
        let is_coming = hardware.mig.as_ref().is_some_and(|mig| mig.changing_to().is_some());
        taints.retain(|taint| !(is_coming && TAINTS_WHILE_DOWN.contains(&taint.key.as_str())));
        // Until a change is done, the devices of the old layout stay in its status.
        let is_usable = is_coming || !down && !mig::is_at_work(&hardware.labels);
        let schedulable = is_usable && !hardware.is_cordoned && metadata["deletionTimestamp"].is_null();
        let created = Time::read(&metadata["creationTimestamp"]).unwrap_or_default();
        let (is_cordoned, has_our_cordon) =
            (hardware.is_cordoned, metadata["annotations"][annotation::CORDONED] == "true");
        // Which work the node will take again does not depend on that.
        taints.retain(|taint| !(has_our_cordon && taint.key == "node.kubernetes.io/unschedulable"));
        Self { created, is_cordoned, has_our_cordon, is_down: down, ..Self::new(hardware, taints, schedulable) }
    }

    /// Whether it is ready, and has GPUs to hand out. A new node's driver takes minutes.
    pub fn is_up(&self) -> bool {
        let is_offered = |(name, _)| self.allocatable.get(name).is_some_and(|count: &Quantity| !count.is_zero());
        !self.is_down && self.inventory.devices().any(is_offered)
    }

    pub fn matches(&self, selection: &NodeSelection) -> bool {
        selection.matches(&self.name, |key| self.labels.get(key))
    }

    pub fn new(hardware: NodeHardware, taints: Vec<Taint>, schedulable: bool) -> Self {
        let NodeHardware { name, labels, allocatable, inventory, capacity_to_record, mig, devices, .. } = hardware;
        Self {
            name,
            created: Time::default(),
            labels,
            taints,
            schedulable,
            is_cordoned: false,
            has_our_cordon: false,
            is_down: false,
            allocatable,
            inventory,
            capacity_to_record,
            mig: mig.map(Box::new),
            devices,
        }
    }

    pub fn with_layout(&self, layout: &Layout, catalogue: &Catalogue) -> Option<Self> {
        let hardware = self.mig.as_ref()?.predict(layout, &self.labels, &self.allocatable, catalogue);
        let (name, devices) = (self.name.clone(), self.devices.clone());
        Some(Self {
            name,
            created: self.created,
            devices,
            ..Self::new(hardware, self.taints.clone(), self.schedulable)
        })
    }

    /// With what its ResourceSlices say.
    pub fn with_slices(&self, slices: &[Arc<Slice>], catalogue: &Catalogue) -> Self {
        let Self { name, created, labels, allocatable, inventory, mig, taints, schedulable, is_down, .. } =
            self.clone();
        let hardware =
            NodeHardware { name, labels, allocatable, inventory, mig: mig.map(|mig| *mig), ..NodeHardware::default() };
        let joined = Self::new(hardware.with_slices(slices, catalogue), taints, schedulable);
        let Self { is_cordoned, has_our_cordon, .. } = *self;
        let capacity_to_record = self.capacity_to_record.clone();
        Self { created, is_cordoned, has_our_cordon, is_down, capacity_to_record, ..joined }
    }
}
