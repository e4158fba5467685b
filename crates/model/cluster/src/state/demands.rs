//! Each distinct demand, with its resources as ids.

use std::cell::OnceCell;
use std::sync::Arc;

use sublet_api::{Compute, WorkloadClass};
use sublet_gpu::{Catalogue, Gpus, Inventory, Quantity, Sharing, resource};
use typed_index_collections::TiVec;

use crate::ids::{GroupId, PoolId, ResourceId};
use crate::objects::Demand;
use crate::packing::{Size, WHOLE};

#[derive(Clone)]
pub struct DemandInfo {
    pub demand: Arc<Demand>,
    /// This many pods have the demand.
    pub(super) pods: u64,
    /// Amounts are in thousandths.
    pub(super) amounts: Vec<(ResourceId, i128)>,
    /// These are the device plugin's resources among the amounts.
    pub devices: Vec<DeviceRequest>,
    /// These are in the order of `Compute::RESOURCES`.
    pub compute: [Quantity; 2],
    /// The pod could run on these groups of nodes, if they were empty.
    pub(super) groups: TiVec<PoolId, OnceCell<Vec<GroupId>>>,
}

#[derive(Clone)]
pub struct DeviceRequest {
    pub name: String,
    pub(super) resource: ResourceId,
    pub count: u64,
    /// One device counts this much where nothing is known of its node.
    pub(super) value_by_name: Gpus,
}

impl DemandInfo {
    pub(super) fn new(
        demand: &Arc<Demand>,
        id_of: impl Fn(&str) -> ResourceId,
        pools: usize,
        catalogue: &Catalogue,
    ) -> Self {
        let (mut amounts, mut devices) = (Vec::new(), Vec::new());
        for (name, amount) in &demand.request {
            amounts.push((id_of(name), amount.millis() as i128));
            if catalogue.counts(name) {
                let value_by_name = catalogue.value_by_name(&[(name.clone(), Quantity::from_units(1))].into());
                devices.push(DeviceRequest {
                    name: name.clone(),
                    resource: id_of(name),
                    count: amount.units(),
                    value_by_name,
                });
            }
        }
        Self {
            demand: demand.clone(),
            pods: 0,
            amounts,
            devices,
            compute: Compute::RESOURCES.map(|name| demand.request.get(name).copied().unwrap_or_default()),
            groups: vec![OnceCell::new(); pools].into(),
        }
    }

    /// Whether the queue chooses the pod's node. Only the scheduler knows where the devices of a DRA claim are.
    #[inline]
    pub fn needs_a_node(&self) -> bool {
        !self.devices.is_empty()
    }

    #[inline]
    pub fn uses_gpus(&self) -> bool {
        self.needs_a_node() || self.has_resource_claims()
    }

    #[inline]
    pub fn has_resource_claims(&self) -> bool {
        !self.demand.resource_claims.is_empty()
    }

    pub fn has_the_devices_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.devices.iter().map(|request| (request.resource, request.count)));
        own.eq(others)
    }

    pub fn has_pod_affinity(&self) -> bool {
        !self.demand.affinity.rules.is_empty()
    }

    /// One resource name stands for different devices on different nodes.
    pub fn is_offered_by(&self, inventory: &Inventory) -> bool {
        let constraints = &self.demand.constraints;
        self.devices.iter().all(|request| {
            let chosen = constraints.sharing.filter(|_| self.devices.len() == 1);
            let meant = chosen.or((request.name == resource::GPU).then_some(Sharing::Whole));
            inventory.get(&request.name).is_some_and(|device| {
                meant.is_none_or(|meant| device.sharing == meant)
                    && self.demand.class.is_some_and(|class| class.may_use(device.sharing))
                    && constraints.needs.are_met_by(device, request.count)
            })
        })
    }

    /// The pod's class, as far as that decides whom it shares a node with.
    pub(super) fn class_on_node(&self) -> Option<WorkloadClass> {
        self.demand.class.filter(|_| self.needs_a_node())
    }

    /// What its devices count where nothing is known of their node.
    pub fn value_by_name(&self) -> Gpus {
        self.devices.iter().map(|request| request.value_by_name.times(request.count)).sum()
    }

    /// Its first kind of device, and its size in those.
    pub(super) fn size(&self) -> Option<(ResourceId, Size)> {
        let request = self.devices.first()?;
        let [cpu, memory] = self.compute.map(|amount| amount.millis().try_into().unwrap_or(u64::MAX));
        Some((request.resource, Size { cpu, memory, devices: request.count, share: WHOLE }))
    }
}
