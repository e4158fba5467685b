//! What the agent's report says against a node. The kubelet picks the card, so each one that it could
//! hand out has to do. A pod that has left the room, if only on trial, has taken its memory with it.

use sublet_api::{GpuDevice, GpuNode, GpuUser};
use sublet_gpu::Quantity;

use super::Cluster;
use crate::Wait;

impl Cluster<'_> {
    pub(super) fn check_cards(&self, pod: usize, room: usize) -> Result<(), Wait> {
        let (wanted, node) = (self.pods[pod].demand.constraints.needs.memory(), &self.rooms.all[room].node.name);
        for (device, count, slots) in self.troubled_for(pod, room) {
            if device.fault.is_some() {
                return Err(Wait::UnhealthyGpu(node.clone()));
            }
            let Some(wanted) = wanted else { continue };
            let others = self.newcomers(room, device).into_iter().take(slots.saturating_sub(count) as usize);
            let needed = others.fold(wanted.times(count.min(slots)), |sum, other| sum + other);
            if self.taken(room, device) + needed > device.memory {
                return Err(Wait::GpuMemory { node: node.clone(), wanted });
            }
        }
        Ok(())
    }

    /// Whether a pod that does not say how much memory it needs could get a card that has less than it should.
    pub(crate) fn risks_a_used_card(&self, pod: usize, room: usize) -> bool {
        self.troubled_for(pod, room).next().is_some() && self.pods[pod].demand.constraints.needs.memory().is_none()
    }

    /// Whether a process that was given no GPU has one in use.
    pub(crate) fn has_strangers(&self, room: usize) -> bool {
        let mut troubled = self.rooms.all[room].report.iter().flat_map(|report| &report.troubled);
        troubled.any(|device| {
            let is_used_unheld = device.pods.is_empty() && device.used_memory >= GpuNode::PRECISION;
            is_used_unheld || !device.other_memory.is_zero() || device.pods.iter().any(|user| user.slots == 0)
        })
    }

    pub(crate) fn has_a_fault(&self, room: usize) -> bool {
        self.rooms.all[room].report.iter().flat_map(|report| &report.troubled).any(|device| device.fault.is_some())
    }

    /// Each that the pod could be given, with how many it asks for and how many slots are free.
    fn troubled_for(&self, pod: usize, room: usize) -> impl Iterator<Item = (&GpuDevice, u64, u64)> {
        self.rooms.all[room].report.iter().flat_map(|report| &report.troubled).filter_map(move |device| {
            let count = self.count_of(pod, device)?;
            let held: u64 = device.pods.iter().filter(|user| self.is_in(room, user)).map(|u| u64::from(u.slots)).sum();
            Some((device, count, u64::from(device.slots).checked_sub(held).filter(|slots| *slots > 0)?))
        })
    }

    fn count_of(&self, pod: usize, device: &GpuDevice) -> Option<u64> {
        self.shape(pod).devices.iter().find(|(name, ..)| Some(*name) == device.resource.as_deref()).map(|d| d.2)
    }

    fn is_in(&self, room: usize, user: &GpuUser) -> bool {
        self.rooms.all[room].pods.iter().any(|&pod| self.pods[pod].uid == user.uid)
    }

    /// What is in use, or promised to pods that have yet to use it.
    fn taken(&self, room: usize, device: &GpuDevice) -> Quantity {
        let (here, gone): (Vec<_>, Vec<_>) = device.pods.iter().partition(|user| self.is_in(room, user));
        let claimed = |user: &GpuUser| user.used_memory.max(user.allowed_memory.unwrap_or_default());
        let known = here.iter().fold(device.other_memory, |sum, user| sum + claimed(user));
        // The driver does not put all memory down to a process. The rest is taken to go with the last holder.
        if gone.iter().any(|user| user.slots > 0) && here.iter().all(|user| user.slots == 0) {
            return known;
        }
        known.max(gone.iter().fold(device.used_memory, |left, user| left.saturating_sub(user.used_memory)))
    }

    /// The memory that each slot needs which is placed on the node and not yet in the report, the largest first.
    fn newcomers(&self, room: usize, device: &GpuDevice) -> Vec<Quantity> {
        let room = &self.rooms.all[room];
        let is_new = |pod: &&usize| room.report.is_some_and(|report| !report.holders.contains(&self.pods[**pod].uid));
        let slots = |&pod: &usize| {
            let wanted = self.pods[pod].demand.constraints.needs.memory()?;
            Some(std::iter::repeat_n(wanted, self.count_of(pod, device)?.min(device.slots.into()) as usize))
        };
        let mut wanted: Vec<_> = room.pods.iter().filter(is_new).filter_map(slots).flatten().collect();
        wanted.sort_by(|a, b| b.cmp(a));
        wanted
    }
}
