//! What a node offers. `nvidia.com/gpu: 1` can be a card, a MIG instance, a time slice or an MPS
//! share, and only the labels of NVIDIA's feature discovery say which.

use std::collections::BTreeMap;

use crate::resource::{self, GPU, SHARED_SUFFIX};
use crate::{Gpus, Quantity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    Whole,
    Mig,
    Mps,
    TimeSliced,
}

/// One kind of device on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub sharing: Sharing,
    /// What one counts against a budget.
    pub value: Gpus,
    pub count: u64,
}

/// A node's devices, by resource name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory(BTreeMap<String, Device>);

impl Inventory {
    pub fn new(labels: &BTreeMap<String, String>, allocatable: &BTreeMap<String, Quantity>) -> Self {
        let offered = allocatable.iter().filter(|(name, _)| resource::is_gpu(name));
        Self(offered.map(|(name, count)| (name.clone(), device(name, count.units(), labels))).collect())
    }

    /// Includes names that are advertised with a count of 0, as while the device plugin restarts.
    pub fn devices(&self) -> impl Iterator<Item = (&str, &Device)> {
        self.0.iter().map(|(name, device)| (name.as_str(), device))
    }

    pub fn get(&self, resource: &str) -> Option<&Device> {
        self.0.get(resource)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn total(&self) -> Gpus {
        self.0.values().map(|device| device.value.times(device.count)).sum()
    }

    /// What a request counts here. A name that the node lacks is valued by the name alone.
    pub fn value_of(&self, request: &BTreeMap<String, Quantity>) -> Gpus {
        let unit = |name: &str| match self.0.get(name) {
            Some(device) => device.value,
            None => device(name, 0, &BTreeMap::new()).value,
        };
        let gpus = request.iter().filter(|(name, _)| resource::is_gpu(name));
        gpus.map(|(name, count)| unit(name).times(count.units())).sum()
    }
}

fn device(name: &str, count: u64, labels: &BTreeMap<String, String>) -> Device {
    let base = name.strip_suffix(SHARED_SUFFIX).unwrap_or(name);
    let label = |of: &str, key: &str| labels.get(&format!("{of}.{key}")).map_or("", String::as_str);
    let product = label(GPU, "product");

    let profile = resource::mig_profile(base).or_else(|| Some(product.split_once("-MIG-")?.1));
    let replicas: u32 = label(base, "replicas").parse().unwrap_or(1);
    // When a shared resource is renamed, what stays under the old name is not shared.
    let shared = name != base
        || match label(base, "product") {
            "" => replicas > 1,
            product => product.ends_with("-SHARED"),
        };

    let sharing = match (shared, profile) {
        (true, _) if label(base, "sharing-strategy") == "mps" => Sharing::Mps,
        (true, _) => Sharing::TimeSliced,
        (false, Some(_)) => Sharing::Mig,
        (false, None) => Sharing::Whole,
    };
    let slices_in_card = if product.split('-').any(|word| word == "A30") { 4 } else { 7 };
    let part = match profile.and_then(compute_slices) {
        Some(slices) => Gpus::cards(slices.min(slices_in_card)).divided_by(slices_in_card),
        None => Gpus::cards(1),
    };
    Device { sharing, value: if shared { part.divided_by(replicas) } else { part }, count }
}

/// The 3 of `3g.40gb`, or the 1 of the split instance `1c.3g.40gb`.
fn compute_slices(profile: &str) -> Option<u32> {
    profile.split(['g', 'c']).next()?.parse().ok().filter(|slices| *slices > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(name: &str, labels: &[(&str, &str)]) -> (Sharing, String) {
        let labels = labels.iter().map(|(k, v)| (format!("nvidia.com/{k}"), (*v).to_owned()));
        let device = device(&format!("nvidia.com/{name}"), 1, &labels.collect());
        (device.sharing, device.value.to_string())
    }

    #[test]
    fn one_name_has_four_meanings() {
        let whole = [("gpu.product", "NVIDIA-H100-80GB-HBM3"), ("gpu.replicas", "1")];
        assert_eq!(only("gpu", &whole), (Sharing::Whole, "1".into()));
        let mig = [("gpu.product", "A100-SXM4-40GB-MIG-2g.10gb")];
        assert_eq!(only("gpu", &mig), (Sharing::Mig, "0.29".into()));
        let sliced = [("gpu.product", "Tesla-T4-SHARED"), ("gpu.replicas", "4")];
        assert_eq!(only("gpu", &sliced), (Sharing::TimeSliced, "0.25".into()));
        let mps = [sliced[0], sliced[1], ("gpu.sharing-strategy", "mps")];
        assert_eq!(only("gpu", &mps), (Sharing::Mps, "0.25".into()));
    }

    #[test]
    fn renamed_and_mixed_resources_are_valued_by_their_own_labels() {
        let renamed = [("gpu.product", "Tesla-T4"), ("gpu.replicas", "4")];
        assert_eq!(only("gpu.shared", &renamed), (Sharing::TimeSliced, "0.25".into()));
        assert_eq!(only("gpu", &renamed), (Sharing::Whole, "1".into()));
        assert_eq!(only("mig-1g.6gb", &[("gpu.product", "NVIDIA-A30")]), (Sharing::Mig, "0.25".into()));
        let both = [("mig-1g.5gb.replicas", "2")];
        assert_eq!(only("mig-1g.5gb.shared", &both), (Sharing::TimeSliced, "0.07".into()));
    }

    #[test]
    fn missing_or_odd_labels_mean_whole_cards() {
        assert_eq!(only("gpu", &[]), (Sharing::Whole, "1".into()));
        assert_eq!(only("gpu", &[("gpu.replicas", "many")]), (Sharing::Whole, "1".into()));
        assert_eq!(only("mig-0g.x", &[]), (Sharing::Mig, "1".into()));
    }
}
