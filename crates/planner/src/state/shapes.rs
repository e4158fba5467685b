//! Each distinct demand, with its resources as indexes.

use std::cell::OnceCell;

use sublet_api::{Compute, WorkloadClass};
use sublet_gpu::{Catalogue, Gpus, Inventory, Quantity, Sharing, resource};

use super::Rooms;
use crate::Demand;
use crate::packing::{Size, WHOLE};

pub(crate) struct Shape<'a> {
    pub(crate) demand: &'a Demand,
    /// How many pods have it.
    pub(crate) count: u64,
    /// In thousandths, by the index of the resource.
    pub(super) amounts: Vec<(usize, i128)>,
    /// The devices among those: the name, the index, the number, and what one counts by its name alone.
    pub(crate) devices: Vec<(&'a str, usize, u64, Gpus)>,
    /// As `Compute::RESOURCES`.
    pub(crate) compute: [Quantity; 2],
    /// By pool: the kinds of node on which it could ever run.
    pub(super) kinds: Vec<OnceCell<Vec<usize>>>,
}

impl<'a> Shape<'a> {
    pub(crate) fn new(demand: &'a Demand, rooms: &Rooms, catalogue: &Catalogue) -> Self {
        let request = &demand.request;
        let device = |(name, count): (&'a String, &Quantity)| {
            let one = [(name.clone(), Quantity::from_units(1))].into();
            (name.as_str(), rooms.resource(name), count.units(), Inventory::default().value_of(&one, catalogue))
        };
        Self {
            demand,
            count: 0,
            amounts: request.iter().map(|(name, amount)| (rooms.resource(name), amount.millis() as i128)).collect(),
            devices: request.iter().filter(|(name, _)| catalogue.counts(name)).map(device).collect(),
            compute: Compute::RESOURCES.map(|name| request.get(name).copied().unwrap_or_default()),
            kinds: vec![OnceCell::new(); rooms.pools.len()],
        }
    }

    /// Whether the queue chooses its node. Only the scheduler knows where the devices of a claim are.
    pub(crate) fn is_placed(&self) -> bool {
        !self.devices.is_empty()
    }

    pub(crate) fn uses_gpus(&self) -> bool {
        self.is_placed() || !self.demand.claims.is_empty()
    }

    /// One resource name stands for different devices on different nodes.
    pub(crate) fn is_offered_by(&self, inventory: &Inventory) -> bool {
        let constraints = &self.demand.constraints;
        self.devices.iter().all(|&(name, _, count, _)| {
            let chosen = constraints.sharing.filter(|_| self.devices.len() == 1);
            let meant = chosen.or((name == resource::GPU).then_some(Sharing::Whole));
            inventory.get(name).is_some_and(|device| {
                meant.is_none_or(|meant| device.sharing == meant)
                    && self.demand.class.is_some_and(|class| class.may_use(device.sharing))
                    && constraints.needs.are_met_by(device, count)
            })
        })
    }

    /// Its class, as far as that decides whom it shares a node with.
    pub(crate) fn class_on_node(&self) -> Option<WorkloadClass> {
        self.demand.class.filter(|_| self.is_placed())
    }

    /// What it counts where nothing is known of its node.
    pub(crate) fn value_by_name(&self) -> Gpus {
        self.devices.iter().map(|&(.., count, each)| each.times(count)).sum()
    }

    /// The index of its first kind of device, and its size in those.
    pub(super) fn size(&self) -> Option<(usize, Size)> {
        let &(_, resource, devices, _) = self.devices.first()?;
        let [cpu, memory] = self.compute.map(|amount| amount.millis().try_into().unwrap_or(u64::MAX));
        Some((resource, Size { cpu, memory, devices, share: WHOLE }))
    }
}
