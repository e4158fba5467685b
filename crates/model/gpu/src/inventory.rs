//! What a node offers. `nvidia.com/gpu: 1` can be a card, a MIG instance, a time slice or an MPS
//! share, and only the node's labels say which: NVIDIA's, or else its cloud's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cloud::CloudGpus;
use crate::device::{is_discovered, label};
use crate::mig::{CONFIG, Geometry, Layout};
use crate::resource::{self, GPU, MIG_PREFIX, SHARED_GPU, SHARED_SUFFIX};
use crate::{Card, Catalogue, Device, Gpus, Labels, Nvlink, Resources, Sharing, Version};

/// A node's devices, in the order of their resource names. Most have one, for which a map would keep room for eleven.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inventory {
    devices: Box<[(String, Device)]>,
    /// A card of a DRA driver's can be there both whole and in slices, so this is not always the sum.
    total: Gpus,
    source: Source,
}

/// Who hands out a node's GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    #[default]
    DevicePlugin,
    /// A name can then be there twice, for two models of card. A shared device stands for a share of any size.
    Dra,
}

impl Source {
    pub fn name(self) -> &'static str {
        if self == Self::Dra { "dra" } else { "device-plugin" }
    }

    pub fn is_the_plugin(&self) -> bool {
        *self == Self::DevicePlugin
    }
}

impl Inventory {
    /// `capacity` is the node's, and not its allocatable: a card that is unhealthy now is still there.
    pub fn new(labels: &Labels, capacity: &Resources, catalogue: &Catalogue) -> Self {
        Self::with_last(labels, capacity, &Resources::new(), catalogue)
    }

    /// `last` is the capacity that the node had while its device plugin ran.
    pub(crate) fn with_last(labels: &Labels, capacity: &Resources, last: &Resources, catalogue: &Catalogue) -> Self {
        let mut counts = counts_in(capacity, labels, catalogue);
        // The kubelet zeroes the capacity while the device plugin is down.
        if counts.is_empty() {
            counts = counts_while_down(labels, last, catalogue);
        }
        let device = |(name, count): (String, u64)| (name.clone(), Device::read(&name, count, labels, catalogue));
        Self::of_plugin(counts.into_iter().map(device).collect())
    }

    fn of_plugin(devices: Box<[(String, Device)]>) -> Self {
        let total = devices.iter().map(|(_, device)| device.value.times(device.count)).sum();
        Self { devices, total, source: Source::DevicePlugin }
    }

    pub(crate) fn of_dra(devices: Vec<(String, Device)>, total: Gpus) -> Self {
        Self { devices: devices.into(), total, source: Source::Dra }
    }

    #[inline]
    pub fn source(&self) -> Source {
        self.source
    }

    /// For a node that does not exist yet, and will be like those that do.
    pub fn served_by(self, source: Source) -> Self {
        Self { source, ..self }
    }

    /// The labels by which feature discovery would describe these devices. It need not run beside a DRA driver.
    pub fn as_labels(&self) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::new();
        for (name, Device { card, memory, count, .. }) in self.devices().filter(|(name, _)| *name != SHARED_GPU) {
            if !resource::is_gpu(name) {
                continue;
            }
            labels.insert(format!("{name}.count"), count.to_string());
            labels.extend(memory.map(|memory| (format!("{name}.memory"), memory.mebibytes().to_string())));
            labels.insert(format!("{GPU}.product"), card.product.clone());
            labels.insert(format!("{GPU}.family"), card.family.clone());
            for (key, version) in [("gpu.compute", card.capability), ("cuda.runtime-version", card.cuda)] {
                if let Some(Version(major, minor)) = version {
                    labels.insert(format!("nvidia.com/{key}.major"), major.to_string());
                    labels.insert(format!("nvidia.com/{key}.minor"), minor.to_string());
                }
            }
        }
        labels
    }

    /// The product name of its cards. It is empty if there are none.
    pub fn model(&self) -> &str {
        self.devices().next().map_or("", |(_, device)| &device.card.product)
    }

    pub fn devices(&self) -> impl Iterator<Item = (&str, &Device)> {
        self.devices.iter().map(|(name, device)| (name.as_str(), device))
    }

    pub fn get(&self, resource: &str) -> Option<&Device> {
        self.devices().find(|(name, _)| *name == resource).map(|(_, device)| device)
    }

    pub fn is_empty(&self) -> bool {
        self.devices.is_empty()
    }

    /// Whether both offer the same numbers of the same parts of cards, whatever their memory.
    pub fn is_cut_like(&self, other: &Self) -> bool {
        fn cut<'a>((name, device): (&'a str, &Device)) -> (&'a str, Sharing, Gpus, u64) {
            (name, device.sharing, device.value, device.count)
        }
        self.devices().map(cut).eq(other.devices().map(cut))
    }

    pub fn total(&self) -> Gpus {
        self.total
    }

    /// As if it had only these of its devices. They cannot be read anew, since their number can say what they are.
    pub fn limited_to(&self, counts: &Resources) -> Self {
        let limited = |(name, device): &(String, Device)| {
            let count = counts.get(name).map(|count| count.units()).filter(|count| *count > 0)?;
            Some((name.clone(), Device { count, ..device.clone() }))
        };
        Self::of_plugin(self.devices.iter().filter_map(limited).collect())
    }

    /// With the links that were found on the node in place of the catalogue's. `None` if those are the same.
    pub fn with_links(&self, links: Nvlink) -> Option<Self> {
        self.devices().any(|(_, device)| device.card.facts.nvlink != Some(links)).then(|| {
            let mut linked = self.clone();
            linked.devices.iter_mut().for_each(|(_, device)| device.card.facts.nvlink = Some(links));
            linked
        })
    }

    /// What a request counts here. A name that the node lacks is valued by the name alone.
    pub fn value_of(&self, request: &Resources, catalogue: &Catalogue) -> Gpus {
        let counted = request.iter().filter(|(name, _)| catalogue.counts(name));
        let unit = |name: &str| self.get(name).map_or_else(|| catalogue.unit_by_name(name), |device| device.value);
        counted.map(|(name, count)| unit(name).times(count.units())).sum()
    }
}

impl Catalogue {
    /// What a request counts before it has a node, when only the names of its resources are known.
    pub fn value_by_name(&self, request: &Resources) -> Gpus {
        let counted = request.iter().filter(|(name, _)| self.counts(name));
        counted.map(|(name, count)| self.unit_by_name(name).times(count.units())).sum()
    }

    fn unit_by_name(&self, resource: &str) -> Gpus {
        Device::read(resource, 0, &Labels::default(), self).value
    }
}

/// The part of a node's capacity to record in place of `last`. `None` if an outage would read the same without it.
pub(crate) fn capacity_to_record(
    labels: &Labels,
    capacity: &Resources,
    last: &Resources,
    catalogue: &Catalogue,
) -> Option<BTreeMap<String, u64>> {
    let counts = counts_in(capacity, labels, catalogue);
    if counts.is_empty() || counts_while_down(labels, last, catalogue) == counts {
        return None;
    }
    (counts_while_down(labels, capacity, catalogue) == counts).then_some(counts)
}

fn counts_in(capacity: &Resources, labels: &Labels, catalogue: &Catalogue) -> BTreeMap<String, u64> {
    let counted = capacity.iter().filter(|(name, _)| catalogue.counts(name) && !lingers(name, labels));
    counted.map(|(name, count)| (name.clone(), count.units())).filter(|(_, count)| *count > 0).collect()
}

fn counts_while_down(labels: &Labels, last: &Resources, catalogue: &Catalogue) -> BTreeMap<String, u64> {
    let last = counts_in(last, labels, catalogue);
    if let Some(count) = count_by_cloud(labels, catalogue) {
        return if last.is_empty() { [(GPU.into(), count)].into() } else { last };
    }
    // Feature discovery goes on while the plugin is down, so it is the newer where they disagree.
    let labelled = counts_by_labels(labels);
    if labelled.iter().all(|(name, count)| last.get(name) == Some(count)) { last } else { labelled }
}

/// The name of a former MIG layout stays in a node's status, but not in its labels.
fn lingers(name: &str, labels: &Labels) -> bool {
    name.starts_with(MIG_PREFIX)
        && !label(labels, GPU, "product").is_empty()
        && (labels.keys().any(|key| key.starts_with(MIG_PREFIX))
            || labels.get(CONFIG).is_some_and(|config| config == Layout::whole().name))
        && label(labels, name.trim_end_matches(SHARED_SUFFIX), "count").is_empty()
}

fn counts_by_labels(labels: &Labels) -> BTreeMap<String, u64> {
    let names = labels.keys().filter_map(|key| key.strip_suffix(".count"));
    let mut names: Vec<_> = names.filter(|name| resource::is_gpu(name)).collect();
    // With mixed MIG, `gpu.count` is of the cards that were cut up.
    if names.len() > 1 {
        names.retain(|name| *name != GPU);
    }
    let count = |name: &str| {
        let number = |key| label(labels, name, key).parse::<u64>().ok();
        let replicas = number("replicas").unwrap_or(1);
        let renamed = replicas > 1 && !label(labels, name, "product").ends_with("-SHARED");
        let count = number("count")?.checked_mul(replicas).filter(|count| *count > 0)?;
        Some((if renamed { format!("{name}{SHARED_SUFFIX}") } else { name.to_owned() }, count))
    };
    names.into_iter().filter_map(count).collect()
}

/// How many `nvidia.com/gpu` a node will offer, where its cloud knows that better than feature discovery.
fn count_by_cloud(labels: &Labels, catalogue: &Catalogue) -> Option<u64> {
    let cloud = CloudGpus::of(labels)?;
    if cloud.partition.is_none() && cloud.shares.is_none() {
        return cloud.cards.filter(|_| !is_discovered(labels));
    }
    let geometry = Geometry::of(&Card::new(labels, catalogue));
    let partitions = cloud.partition.and_then(|profile| geometry?.most_of(profile)).unwrap_or(1);
    let clients = cloud.shares.map_or(1, |(_, clients)| clients);
    // Its running pods must not count as whole cards meanwhile, so one card is assumed if need be.
    Some(cloud.cards.unwrap_or(1).saturating_mul(u64::from(partitions) * u64::from(clients)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Quantity;

    /// Each device as `NAME COUNT SHARING VALUE MEMORY`. Labels and capacity are `key=value` words.
    fn devices(labels: &str, capacity: &str) -> Vec<String> {
        let pairs = |text: &str| {
            let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
            pairs.map(|(key, value)| (format!("nvidia.com/{key}"), value.to_owned())).collect::<Labels>()
        };
        let capacity = pairs(capacity).iter().map(|(name, count)| (name.into(), count.parse().unwrap())).collect();
        let describe = |(name, device): (&str, &Device)| {
            let memory = device.memory.map_or("?".into(), Quantity::rounded);
            format!("{} {} {} {} {memory}", &name[11..], device.count, device.sharing.name(), device.value)
        };
        Inventory::new(&pairs(labels), &capacity, &Catalogue::default()).devices().map(describe).collect()
    }

    #[test]
    fn one_name_has_four_meanings() {
        let sliced = "gpu.product=Tesla-T4-SHARED gpu.replicas=4 gpu.memory=16106127360";
        for (labels, expected) in [
            ("gpu.product=NVIDIA-H100-80GB-HBM3 gpu.replicas=1", "gpu 8 whole 1 79.6Gi"),
            ("gpu.product=A100-SXM4-40GB-MIG-2g.10gb gpu.memory=9984", "gpu 8 mig 0.29 9.7Gi"),
            (sliced, "gpu 8 time-sliced 0.25 3.6Gi"),
            (&format!("{sliced} gpu.sharing-strategy=mps"), "gpu 8 mps 0.25 3.6Gi"),
        ] {
            assert_eq!(devices(labels, "gpu=8"), [expected]);
        }
    }

    #[test]
    fn renamed_and_mixed_resources_are_valued_by_their_own_labels() {
        let renamed = devices("gpu.product=Tesla-T4 gpu.replicas=4", "gpu=0 gpu.shared=8");
        assert_eq!(renamed, ["gpu.shared 8 time-sliced 0.25 3.6Gi"]);
        let mixed = "gpu.product=NVIDIA-A30 mig-1g.6gb.count=4 mig-1g.6gb.memory=5952";
        assert_eq!(devices(mixed, "mig-1g.6gb=4 mig-4g.24gb=1"), ["mig-1g.6gb 4 mig 0.25 5.8Gi"]);
        let whole_again = "gpu.product=NVIDIA-A30 mig.config=all-disabled";
        assert_eq!(devices(whole_again, "gpu=1 mig-1g.6gb=4"), ["gpu 1 whole 1 24Gi"]);
        let both = devices("mig-1g.5gb.replicas=2", "mig-1g.5gb.shared=14");
        assert_eq!(both, ["mig-1g.5gb.shared 14 time-sliced 0.07 ?"]);
    }

    #[test]
    fn a_node_whose_plugin_is_down_is_known_by_its_labels() {
        assert_eq!(devices("gpu.product=NVIDIA-L4 gpu.count=2", "gpu=0"), ["gpu 2 whole 1 22.4Gi"]);
        let renamed = devices("gpu.product=Tesla-T4 gpu.count=2 gpu.replicas=4", "");
        assert_eq!(renamed, ["gpu.shared 8 time-sliced 0.25 3.6Gi"]);
        assert_eq!(devices("gpu.count=1 mig-1g.5gb.count=7", ""), ["mig-1g.5gb 7 mig 0.14 ?"]);
        assert_eq!(devices("gpu.product=A100-MIG-INVALID gpu.count=0 gpu.replicas=0", "gpu=0"), [""; 0]);
    }

    #[test]
    fn missing_or_odd_labels_mean_whole_cards() {
        assert_eq!(devices("", "gpu=1 mlnxnics=8"), ["gpu 1 whole 1 ?"]);
        assert_eq!(devices("gpu.replicas=many gpu.memory=80GB", "gpu=1"), ["gpu 1 whole 1 74.5Gi"]);
        assert_eq!(devices("gpu.memory=81920MiB", "gpu=1"), ["gpu 1 whole 1 80Gi"]);
    }
}
