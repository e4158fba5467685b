//! The smallest card or slice that fits a pod. It is chosen at creation, since a gated pod's
//! resources are frozen.

use std::collections::{BTreeMap, BTreeSet};

use sublet_api::Compute;
use sublet_api::names::annotation::SERVED_BY;
use sublet_gpu::dra::MAX_DEVICES;
use sublet_gpu::{Device, Gpus, Need, Quantity, Sharing, Source, blocks_of, resource};
use sublet_workload::{ResourceClaimRef, Resources, items};

use super::choice::{Choice, Misfit, Offer, OtherSource};
use super::{GroupSummary, Hardware};
use crate::changes::tolerations;
use crate::pod::Pod;
use crate::rules::shares;

impl<'a> Pod<'a> {
    /// The device that it gets. `None` if it requests none, or nothing is known of the nodes.
    pub(crate) fn fit(&self) -> &Result<Option<Choice<'a>>, Misfit> {
        self.choice.get_or_init(|| match self.context.cluster_info.hardware.choose(self) {
            Err(_) if self.may_get_a_first_node() => Ok(None),
            outcome => outcome,
        })
    }

    /// Whether it could have a node added to an elastic pool of which nothing is known yet.
    fn may_get_a_first_node(&self) -> bool {
        let (context, pools) = (self.context, &self.context.cluster_info.pools);
        let is_for_it = |pool: &&str| {
            let is_declared = pools.spec(pool).is_some_and(|spec| spec.elastic.is_some());
            (is_declared || context.peak_guarantee(pool) > 0)
                && self.names_pool(pool)
                && pools.is_open_to(pool, context.lineage)
                && self.class().is_none_or(|class| pools.runs(pool, class))
        };
        let is_unknown = |pool| pools.growth(pool).is_some() && pools.shapes(pool, self.catalogue()).is_empty();
        pools.names().filter(is_for_it).any(is_unknown)
    }

    pub(crate) fn choice(&self) -> Option<&Choice<'a>> {
        self.fit().as_ref().ok()?.as_ref()
    }

    /// The least that it can count against a budget, with the claims that pass `which`.
    pub(crate) fn value(&self, which: impl Fn(&ResourceClaimRef) -> bool) -> Gpus {
        let by_name = |gpus: &Resources| self.catalogue().value_by_name(gpus);
        let requested = self.choice().map_or_else(
            || {
                // Only a node's labels say how small a part of a card these are.
                let mut sure = self.gpus.clone();
                sure.retain(|name, _| !(name.ends_with(".shared") || name == resource::GPU && self.may_get_a_slice()));
                by_name(&sure)
            },
            |choice| choice.value,
        );
        let claimed = self.claims.iter().filter(|(claim, _)| which(claim)).filter_map(|(_, found)| *found);
        requested + claimed.map(|devices| self.least_value(&devices.gpus)).sum()
    }

    /// What it counts without the claims that other pods may share.
    pub(crate) fn own_value(&self) -> Gpus {
        self.value(|claim| claim.kind == ResourceClaimRef::TEMPLATE)
    }

    /// This is for the GPUs of a claim. Only a card's memory says how small a part of it a share is.
    pub(crate) fn least_value(&self, claimed: &Resources) -> Gpus {
        let mut gpus = claimed.clone();
        gpus.remove(resource::SHARED_GPU);
        self.catalogue().value_by_name(&gpus)
    }
}

impl Hardware {
    pub(crate) fn choose<'a>(&'a self, pod: &Pod) -> Result<Option<Choice<'a>>, Misfit> {
        if self.0.is_empty() || pod.gpus.is_empty() {
            return Ok(None);
        }
        let (context, class) = (pod.context, pod.class());
        let pools = &context.cluster_info.pools;
        let is_open = |shape: &&GroupSummary| {
            pools.is_open_to(&shape.group.pool, context.lineage)
                && class.is_none_or(|class| pools.runs(&shape.group.pool, class))
        };
        let mut open: Vec<_> = self.0.iter().filter(is_open).collect();
        if !open.is_empty() && !open.iter().any(|shape| pod.names_pool(&shape.group.pool)) {
            return Err(Misfit::pool(pod, &open));
        }
        open.retain(|shape| pod.names_pool(&shape.group.pool));
        let selected: Vec<_> = open.iter().copied().filter(|shape| shape.may_match(pod.spec())).collect();
        // The label may be that of a node that is yet to come, so it is no reason to refuse.
        let selects_nothing = selected.is_empty();
        let shapes = if selects_nothing { &open } else { &selected };

        let mut offers = Offers(shapes.iter().flat_map(|shape| offers_of(shape, pod)).collect());
        if offers.0.is_empty() {
            return Err(Misfit::not_offered(pod, shapes));
        }
        let may_use = |name: &str, device: &Device| {
            let is_meant = name != resource::GPU || device.sharing == Sharing::Whole || pod.may_get_a_slice();
            is_meant && class.is_none_or(|class| class.may_use(device.sharing))
        };
        // The card first, so that one which is only there in slices is not said to be missing.
        let (of_slice, of_card): (Vec<_>, Vec<_>) =
            pod.needs().all.iter().partition(|need| matches!(need, Need::Memory(_)));
        of_card.into_iter().try_for_each(|need| offers.keep_meeting(pod, need))?;
        offers.keep_devices(|name, device, _| may_use(name, device), |left| Misfit::sharing(pod, left))?;
        of_slice.into_iter().try_for_each(|need| offers.keep_meeting(pod, need))?;
        let has_enough = |offer: &Offer| offer.devices.iter().all(|(_, device, count)| *count <= device.count);
        if !offers.0.iter().any(|offer| offer.shape.is_open_ended) {
            offers.keep_devices(|_, device, count| count <= device.count, |left| Misfit::count(pod, left))?;
        }
        offers.0.retain(|offer| offer.shape.is_open_ended || has_enough(offer));
        offers.keep(|offer| offer.fits_in_a_claim(), |_| Misfit::claim_size(pod))?;
        for resource in Compute::RESOURCES {
            let Some(&asked) = pod.request.get(resource) else { continue };
            let fits = |offer: &Offer| {
                offer.shape.is_open_ended || offer.shape.compute.get(resource).is_none_or(|(_, most)| asked <= *most)
            };
            offers.keep(fits, |left| Misfit::compute(pod, resource, asked, left))?;
        }
        // If it would fail on all of them, a rule of its own says so, which an admin can waive.
        let works = |offer: &Offer| !offer.devices.iter().any(|(name, device, _)| shares::fails_on(pod, name, device));
        if offers.0.iter().any(works) {
            offers.0.retain(works);
        }

        let (source, other_source) = offers.choose_source(pod);
        offers.0.retain(|offer| offer.source() == source);
        // A slice that it could only borrow is worse than a card of its own.
        let rank = |offer: &&Offer<'a>| {
            let size = (offer.lacks_margin(pod), offer.memory(), offer.value());
            (!offer.is_within_budget(pod), offer.cover(pod), size, offer.kind())
        };
        let Some(best) = offers.0.iter().min_by_key(rank).cloned() else { return Ok(None) };
        let (sharing, name) = best.kind();
        // On DRA nodes the queue chooses the kind, when the pod starts.
        offers.0.retain(|offer| source == Source::Dra || offer.kind() == best.kind());
        let renamed = Some(name).filter(|name| source == Source::DevicePlugin && !pod.gpus.contains_key(*name));
        Ok(Some(Choice {
            source,
            other_source,
            renamed,
            sharing,
            value: best.value(),
            selects_nothing,
            offers: offers.0,
        }))
    }
}

fn offers_of<'a>(shape: &'a GroupSummary, pod: &Pod) -> Vec<Offer<'a>> {
    let inventory = &*shape.group.inventory;
    let is_dra = inventory.source() == Source::Dra;
    // No node hands out some GPUs through the plugin and others through claims. Our own claims are NVIDIA's alone.
    let can_serve = if is_dra { pod.gpus.keys().all(|name| resource::is_gpu(name)) } else { !pod.has_gpu_claims() };
    if !can_serve {
        return Vec::new();
    }
    let offer = |(name, device): (&'a str, &'a Device), count: &Quantity| {
        let memory = pod.needs().memory().filter(|_| is_dra && name == resource::SHARED_GPU);
        Offer { shape, devices: vec![(name, device, count.units())], share: memory.and_then(|it| device.share_for(it)) }
    };
    // A placeholder asks for devices by their name.
    let is_by_name = is_dra && shape.labels.is_none();
    if let Some(count) = pod.gpus.get(resource::GPU).filter(|_| pod.may_get_a_slice() && !is_by_name) {
        // No card is worth cutting for a slice that is all of it.
        let is_worth_it = |device: &Device| !shape.is_on_demand || device.value < Gpus::cards(1);
        let devices = inventory.devices().filter(|(name, device)| resource::is_gpu(name) && is_worth_it(device));
        return devices.map(|device| offer(device, count)).collect();
    }
    if pod.gpus.len() == 1 {
        return inventory.devices().filter_map(|device| Some(offer(device, pod.gpus.get(device.0)?))).collect();
    }
    let as_asked = inventory.devices().filter_map(|(name, device)| Some((name, device, pod.gpus.get(name)?.units())));
    let mut devices: Vec<_> = as_asked.collect();
    devices.dedup_by_key(|(name, ..)| *name);
    Vec::from_iter((devices.len() == pod.gpus.len()).then_some(Offer { shape, devices, share: None }))
}

/// When the tenant's guarantee has room for an offer. Work that may borrow does not wait for a reservation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    Now,
    Later,
    None,
}

struct Offers<'a>(Vec<Offer<'a>>);

impl Offers<'_> {
    /// A pod's spec fixes whether the device plugin or a DRA driver serves it, so that is decided now.
    fn choose_source(&self, pod: &Pod) -> (Source, OtherSource) {
        if self.0.iter().all(|offer| offer.source() == self.0[0].source()) {
            return (self.0[0].source(), OtherSource::NotAtAll);
        }
        let written = items(&pod.spec()["tolerations"]).iter().cloned().chain(tolerations::needed(pod));
        let tolerations: Vec<_> = written.filter_map(|it| serde_json::from_value(it).ok()).collect();
        let drawbacks = |offer: &Offer| {
            let (guarantee, is_elastic) = (Gpus::cards(offer.guarantee(pod)), offer.shape.labels.is_none());
            let budgets = (!offer.is_within_budget(pod), offer.cover(pod), guarantee == Gpus::ZERO);
            // A node whose DRA driver has yet to start reads by its labels as one of the plugin's.
            (!offer.shape.is_open_for(&tolerations), budgets, is_elastic, offer.value())
        };
        let [(of_plugin, on_plugin), (of_dra, on_dra)] = [Source::DevicePlugin, Source::Dra].map(|source| {
            let own = || self.0.iter().filter(|offer| offer.source() == source);
            let least = own().map(drawbacks).min();
            (least, Choice::places_on(own().filter(|offer| Some(drawbacks(offer)) == least), pod, &[]))
        });
        let (takes_dra, other) = match pod.context.lookups.turn {
            _ if of_plugin != of_dra => (of_dra < of_plugin, OtherSource::Worse),
            // Admission sees a pod several times.
            _ if pod.is_real
                && let Some(chosen) = pod.annotation(SERVED_BY) =>
            {
                (chosen == Source::Dra.name(), OtherSource::Worse)
            }
            // A gang's pods have to agree, and do not know of each other.
            _ if !pod.is_real || pod.membership().is_some() => (on_dra > on_plugin, OtherSource::Worse),
            None => (on_dra > on_plugin, OtherSource::AsWell),
            // Of any run of pods, each kind gets the part that it has of the places.
            Some(turn) => {
                let due = |turn: u128| turn * u128::from(on_dra) / (u128::from(on_dra) + u128::from(on_plugin)).max(1);
                (due(u128::from(turn) + 1) > due(turn.into()), OtherSource::AsWell)
            }
        };
        (if takes_dra { Source::Dra } else { Source::DevicePlugin }, other)
    }

    /// If none would be left, explains the misfit by those that came nearest: the ones left so far.
    fn keep(&mut self, fits: impl Fn(&Offer) -> bool, explain: impl FnOnce(&[Offer]) -> Misfit) -> Result<(), Misfit> {
        if !self.0.iter().any(&fits) {
            return Err(explain(&self.0));
        }
        self.0.retain(fits);
        Ok(())
    }

    fn keep_meeting(&mut self, pod: &Pod, need: &Need) -> Result<(), Misfit> {
        self.keep_devices(|_, device, count| need.is_met_by(device, count), |left| Misfit::need(pod, need, left))
    }

    fn keep_devices(
        &mut self,
        fits: impl Fn(&str, &Device, u64) -> bool,
        explain: impl FnOnce(&[Offer]) -> Misfit,
    ) -> Result<(), Misfit> {
        self.keep(|offer| offer.devices.iter().all(|&(name, device, count)| fits(name, device, count)), explain)
    }
}

impl<'a> Offer<'a> {
    fn value(&self) -> Gpus {
        let each = |device: &Device| self.share.map_or(device.value, |(_, value)| value);
        self.devices.iter().map(|(_, device, count)| each(device).times(*count)).sum()
    }

    fn source(&self) -> Source {
        self.shape.group.inventory.source()
    }

    fn fits_in_a_claim(&self) -> bool {
        let count = self.devices.iter().fold(0, |sum: u64, (.., count)| sum.saturating_add(*count));
        self.source() == Source::DevicePlugin || count <= MAX_DEVICES
    }

    fn lacks_margin(&self, pod: &Pod) -> bool {
        pod.needs().memory().is_some_and(|memory| self.devices.iter().any(|(_, it, _)| it.lacks_margin_for(memory)))
    }

    fn memory(&self) -> Option<Quantity> {
        self.share.map(|(memory, _)| memory).or(self.devices.iter().filter_map(|(_, device, _)| device.memory).max())
    }

    /// Its least isolated device.
    fn kind(&self) -> (Sharing, &'a str) {
        let kinds = self.devices.iter().map(|&(name, device, _)| (device.sharing, name));
        kinds.max().unwrap_or((Sharing::Whole, resource::GPU))
    }

    fn guarantee(&self, pod: &Pod) -> u32 {
        pod.context.peak_guarantee(&self.shape.group.pool)
    }

    fn cover(&self, pod: &Pod) -> Cover {
        if self.value() <= Gpus::cards(pod.context.guarantee_now(&self.shape.group.pool)) {
            Cover::Now
        } else if self.value() <= Gpus::cards(self.guarantee(pod)) && !pod.may_borrow() {
            Cover::Later
        } else {
            Cover::None
        }
    }

    fn pool_limit(&self, pod: &Pod) -> Option<u32> {
        pod.context.spec.gpus.pools.get(self.shape.group.pool.as_ref())?.limit
    }

    fn is_within_budget(&self, pod: &Pod) -> bool {
        let budget = &pod.context.spec.gpus;
        let limits = [budget.limit, budget.max_per_node, budget.max_per_user, self.pool_limit(pod)];
        limits.into_iter().flatten().all(|limit| self.value() <= Gpus::cards(limit))
    }
}

impl<'a> Choice<'a> {
    /// The part of a node's CPU or memory that goes with the pod's devices, on the smallest node that
    /// it may get. `scale` turns the node's amount into the unit wanted.
    pub(crate) fn share_of(&self, resource: &str, scale: fn(Quantity) -> u64) -> Option<u64> {
        let share = |offer: &Offer| {
            let (least, _) = offer.shape.compute.get(resource)?;
            Some(offer.value().part_of(scale(*least), offer.shape.group.inventory.total()))
        };
        self.offers.iter().filter_map(share).min()
    }

    /// The devices of one of its offers, by their resource names. The others' are of the same kind.
    pub(crate) fn devices(&self) -> impl Iterator<Item = (&'a str, &'a Device)> {
        self.offers.iter().take(1).flat_map(|offer| &offer.devices).map(|&(name, device, _)| (name, device))
    }

    /// The tenant's limit in each pool that could serve the pod. `None` if one of them has no limit.
    pub(crate) fn pool_limits(&self, pod: &Pod) -> Option<BTreeMap<&'a str, u32>> {
        self.offers.iter().map(|offer| Some((offer.shape.group.pool.as_ref(), offer.pool_limit(pod)?))).collect()
    }

    /// The tenant's guarantee in each pool that could serve the pod, at its peak.
    pub(crate) fn guarantees(&self, pod: &Pod) -> BTreeMap<&'a str, u32> {
        self.offers.iter().map(|offer| (offer.shape.group.pool.as_ref(), offer.guarantee(pod))).collect()
    }

    /// The tenant's blocks in each pool that could serve the pod, as pairs of a size and a count. Returns `None` if it has
    /// a guarantee in an elastic pool, which is only a number.
    pub(crate) fn blocks(&self, pod: &Pod) -> Option<Vec<(u32, u32)>> {
        let mut largest_nodes = BTreeMap::<&str, (u32, u32)>::new();
        for offer in self.offers.iter().filter(|offer| offer.guarantee(pod) > 0) {
            offer.shape.labels.as_ref()?;
            let (_, largest) = largest_nodes.entry(&offer.shape.group.pool).or_insert((offer.guarantee(pod), 1));
            *largest = offer.shape.group.inventory.total().cards_touched().max(*largest);
        }
        Some(largest_nodes.into_values().flat_map(|(guaranteed, largest)| blocks_of(guaranteed, largest)).collect())
    }

    /// A pool in which the tenant has a guarantee, and which has models of card that the pod cannot get. There is none
    /// if another such pool serves it with all of its models.
    pub(crate) fn partly_usable_pool(&self, pod: &Pod) -> Option<&'a str> {
        let is_offered = |shape: &GroupSummary| {
            self.offers
                .iter()
                .any(|offer| (&offer.shape.group.pool, offer.shape.model()) == (&shape.group.pool, shape.model()))
        };
        let shapes = &pod.context.cluster_info.hardware.0;
        let is_partly_usable = |pool: &str| shapes.iter().any(|shape| shape.group.pool == pool && !is_offered(shape));
        let mut pools = self.guarantees(pod).into_iter().filter(|(_, gpus)| *gpus > 0).map(|(pool, _)| pool).peekable();
        let first = *pools.peek()?;
        pools.all(is_partly_usable).then_some(first)
    }

    /// A pool of the tenant's guarantee in which the pod could get several models.
    pub(crate) fn pool_of_several_models(&self, pod: &Pod) -> Option<&'a str> {
        let has_several = |pool: &str| {
            let mut models = self.offers.iter().filter(|it| it.shape.group.pool == pool).map(|it| it.shape.model());
            models.next().is_some_and(|first| models.any(|other| other != first))
        };
        self.guarantees(pod).into_iter().find(|(pool, gpus)| *gpus > 0 && has_several(pool)).map(|(pool, _)| pool)
    }

    /// Whether the pod may come to share a card with others.
    pub(crate) fn may_share_a_card(&self) -> bool {
        match self.source {
            Source::DevicePlugin => self.sharing > Sharing::Mig,
            Source::Dra => self.offers.iter().any(|offer| offer.share.is_some()),
        }
    }

    /// Whether so many such pods span nodes that NVLink joins, wherever they go.
    pub(crate) fn spans_nvlink(&self, pods: u64) -> bool {
        let spans = |(_, device, count): &(&str, &Device, u64)| {
            device.card.has_multi_node_nvlink()
                && device.sharing == Sharing::Whole
                && count.saturating_mul(pods) > device.count
        };
        self.offers.iter().flat_map(|offer| &offer.devices).all(spans)
    }

    /// The nodes of the largest NVLink clique. Returns `None` if there is none, or if more nodes may come.
    pub(crate) fn nodes_in_one_clique(&self) -> Option<u64> {
        let shapes: BTreeMap<_, _> = self.offers.iter().map(|offer| (offer.shape.origin, offer.shape)).collect();
        let mut nodes = BTreeMap::<&str, u64>::new();
        for shape in shapes.into_values() {
            shape.labels.as_ref()?;
            for (clique, count) in &shape.cliques {
                *nodes.entry(clique).or_default() += count;
            }
        }
        nodes.into_values().max()
    }

    /// The most such pods that one model of card could hold.
    pub(crate) fn places_on_one_model(&self, pod: &Pod) -> u64 {
        let models: BTreeSet<_> = self.offers.iter().map(|offer| offer.shape.model()).collect();
        let on = |model| {
            Self::places_on(self.offers.iter().filter(|offer| offer.shape.model() == model), pod, &Compute::RESOURCES)
        };
        models.into_iter().map(on).max().unwrap_or(0)
    }

    /// How many such pods its pools could hold if they were empty.
    pub(crate) fn places(&self, pod: &Pod) -> u64 {
        Self::places_on(self.offers.iter(), pod, &Compute::RESOURCES)
    }

    /// These of its requests count besides its devices.
    fn places_on<'o>(offers: impl Iterator<Item = &'o Offer<'o>>, pod: &Pod, resources: &[&str]) -> u64 {
        let cap = pod.context.spec.gpus.max_per_node.map(Gpus::cards);
        let places = |offer: &Offer| {
            let on_each = |device: &Device| offer.share.map_or(1, |(_, value)| device.value.holds(value));
            let by_devices = offer
                .devices
                .iter()
                .map(|(_, device, count)| device.count.saturating_mul(on_each(device)) / count.max(&1));
            let by_compute = resources.iter().filter_map(|name| {
                offer.shape.compute.get(name)?.1.millis().checked_div(pod.request.get(*name)?.millis())?.try_into().ok()
            });
            let on_a_node = by_devices.chain(by_compute).chain(cap.map(|cap| cap.holds(offer.value()))).min();
            on_a_node.unwrap_or(0).max(offer.shape.is_open_ended.into()).saturating_mul(offer.shape.nodes)
        };
        let mut by_origin = BTreeMap::<usize, u64>::new();
        for offer in offers {
            let most = by_origin.entry(offer.shape.origin).or_default();
            *most = places(offer).max(*most);
        }
        by_origin.into_values().fold(0, u64::saturating_add)
    }
}
