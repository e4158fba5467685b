//! The packing protocol of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023): pods arrive in a
//! random order until they ask for 130% of the GPUs, and never leave.
//!
//! The protocol also chooses the card, and lets pods share it in any proportion. NVIDIA's stock device
//! plugin allows neither, so that step exists only here. The score is the planner's.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde::Serialize;
use sublet_cluster::packing::{Free, Mix, Size, WHOLE};

use crate::percent;

const ARRIVED_PERCENT: u64 = 130;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub cpu: u64,
    pub memory: u64,
    pub gpus: u64,
    pub model: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub size: Size,
    /// The card models that it accepts. Empty for any.
    pub models: Vec<String>,
}

impl Pod {
    fn gpus(&self) -> u64 {
        self.size.devices * self.size.share
    }

    /// As the stock plugin would serve it.
    pub fn with_whole_cards(&self) -> Self {
        Self { size: Size { share: WHOLE, ..self.size }, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Score {
    /// The least added waste, for the mix of the pods that have arrived so far.
    Sublet,
    /// The least CPU and GPU left, in equal parts and in whole percent, as in the paper's scheduler.
    BestFit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Allocation {
    /// Of all GPUs, once the pods that have arrived ask for 130% of them.
    pub allocation_percent: f64,
    pub allocation_percent_at_100: f64,
    pub pods: usize,
    pub pods_placed: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct NodeInfo<'a> {
    cpu: u64,
    memory: u64,
    untouched: u64,
    /// What is left of each card that is partly used, in order.
    shares: Vec<u64>,
    model: &'a str,
}

impl NodeInfo<'_> {
    fn free(&self) -> Free<'_> {
        Free { cpu: self.cpu, memory: self.memory, devices: self.untouched, shares: &self.shares }
    }

    fn idle(&self) -> u64 {
        self.untouched * WHOLE + self.shares.iter().sum::<u64>()
    }

    /// What it could be after taking the pod, on the fullest card first.
    fn ways_to_take(&self, pod: &Pod) -> Vec<Self> {
        let Size { cpu, memory, devices, share } = pod.size;
        if cpu > self.cpu
            || memory > self.memory
            || !(pod.models.is_empty() || pod.models.iter().any(|m| m == self.model))
        {
            return Vec::new();
        }
        let with = |untouched, taken: Option<usize>, left: u64| {
            let others = self.shares.iter().enumerate().filter(|(card, _)| Some(*card) != taken).map(|(_, left)| *left);
            let mut shares: Vec<_> = others.chain((left > 0).then_some(left)).collect();
            shares.sort();
            Self { cpu: self.cpu - cpu, memory: self.memory - memory, untouched, shares, model: self.model }
        };
        let used = self.shares.iter().enumerate().filter(|(_, left)| devices == 1 && **left >= share);
        let on_used = used.map(|(card, left)| with(self.untouched, Some(card), left - share));
        let left = if devices == 1 { WHOLE - share } else { 0 };
        on_used.chain(self.untouched.checked_sub(devices).map(|untouched| with(untouched, None, left))).collect()
    }
}

/// About how many pods would arrive, which is what a run's time and memory depend on.
pub fn expected_arrivals(nodes: &[Node], pods: &[Pod]) -> f64 {
    let target = nodes.iter().map(|node| node.gpus * WHOLE).sum::<u64>() * ARRIVED_PERCENT / 100;
    pods.len() as f64 * target as f64 / pods.iter().map(Pod::gpus).sum::<u64>() as f64
}

/// Only a pod of one card may ask for less than a whole one, and none for more. At least one pod asks for a GPU.
pub fn allocate(nodes: &[Node], pods: &[Pod], seed: u64, score: Score) -> Allocation {
    let capacity: u64 = nodes.iter().map(|node| node.gpus * WHOLE).sum();
    let mut rng = Rng::with_seed(seed);
    let arrivals = arrivals(pods, capacity * ARRIVED_PERCENT / 100, &mut rng);
    let (most_cpu, most_gpus) =
        nodes.iter().fold((1, 1), |(cpu, gpus), node| (node.cpu.max(cpu), (node.gpus * WHOLE).max(gpus)));
    // Nodes in the same state are scored once. Ties go by a random order of the nodes.
    let (mut rooms, mut order) = (BTreeMap::<NodeInfo, BTreeSet<usize>>::new(), nodes.iter().collect::<Vec<_>>());
    rng.shuffle(&mut order);
    for (place, Node { cpu, memory, gpus, model }) in order.into_iter().enumerate() {
        rooms
            .entry(NodeInfo { cpu: *cpu, memory: *memory, untouched: *gpus, shares: Vec::new(), model })
            .or_default()
            .insert(place);
    }
    let (mut seen, mut arrived, mut allocated, mut pods_placed) = (BTreeMap::new(), 0, 0, 0);
    let mut steps = Vec::new();
    for pod in &arrivals {
        *seen.entry(pod.size).or_default() += 1;
        let mix = Mix::new(seen.iter().map(|(size, count)| (*size, *count)));
        let ranked = rooms.iter().filter_map(|(room, places)| {
            let ways = Some(room.ways_to_take(pod)).filter(|ways| !ways.is_empty())?.into_iter();
            let before = if score == Score::Sublet { mix.waste(room.free()) } else { 0 };
            let cost = |after: &NodeInfo| match score {
                Score::Sublet => (mix.waste(after.free()) - before, room.idle(), room.cpu),
                Score::BestFit => {
                    let left = after.cpu as f64 / most_cpu as f64 + after.idle() as f64 / most_gpus as f64;
                    ((left * 50.0).ceil() as i128, 0, 0)
                }
            };
            let (cost, after) = ways.map(|after| (cost(&after), after)).min_by_key(|(cost, _)| *cost)?;
            Some((cost, *places.first()?, room, after))
        });
        if let Some((_, place, room, after)) = ranked.min_by_key(|(cost, place, ..)| (*cost, *place)) {
            let room = room.clone();
            if rooms.get_mut(&room).is_some_and(|places| places.remove(&place) && places.is_empty()) {
                rooms.remove(&room);
            }
            rooms.entry(after).or_default().insert(place);
            (allocated, pods_placed) = (allocated + pod.gpus(), pods_placed + 1);
        }
        arrived += pod.gpus();
        steps.push(((arrived as f64 * 100.0 / capacity as f64).round() as u64, allocated as f64));
    }
    // In a small cluster one pod can skip a column, and then the last one before it counts.
    let columns: BTreeSet<_> = steps.iter().map(|(column, _)| *column).collect();
    let at = |wanted| {
        let column = columns.range(..=wanted).next_back();
        let within = steps.iter().filter(|(other, _)| Some(other) == column).map(|(_, allocated)| *allocated);
        percent(within.clone().sum(), capacity as f64 * within.count() as f64).unwrap_or(0.0)
    };
    Allocation {
        allocation_percent: at(ARRIVED_PERCENT),
        allocation_percent_at_100: at(100),
        pods: arrivals.len(),
        pods_placed,
    }
}

/// The trace's own pods, shuffled, and then as many more or fewer as make the target.
fn arrivals<'a>(pods: &'a [Pod], target: u64, rng: &mut Rng) -> Vec<&'a Pod> {
    let mut originals: Vec<_> = pods.iter().collect();
    originals.sort_by_key(|pod| &pod.name);
    let (mut arrivals, mut total) = (originals.clone(), pods.iter().map(Pod::gpus).sum::<u64>());
    rng.shuffle(&mut arrivals);
    let is_short = (1..target).contains(&total);
    // Their order is random already.
    while total > target
        && let Some(pod) = arrivals.pop()
    {
        total -= pod.gpus();
    }
    let is_within = |pod: &&Pod, total: u64| total + pod.size.share * pod.size.devices.min(1) <= target;
    while is_short && let Some(pod) = rng.choice(&originals).copied().filter(|pod| is_within(pod, total)) {
        total += pod.gpus();
        arrivals.push(pod);
    }
    arrivals
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(cpu: u64, gpus: u64, model: &str) -> Node {
        Node { cpu, memory: 0, gpus, model: model.into() }
    }

    fn pod(cpu: u64, devices: u64, share: u64) -> Pod {
        Pod {
            name: format!("{cpu}-{devices}-{share}"),
            size: Size { cpu, memory: 0, devices, share },
            models: Vec::new(),
        }
    }

    #[test]
    fn pods_arrive_up_to_130_percent_and_a_card_holds_only_what_fits() {
        let nodes = vec![node(100, 5, "A"); 2];
        for score in [Score::Sublet, Score::BestFit] {
            let found = allocate(&nodes, &[pod(1, 1, 400)], 1, score);
            assert_eq!((found.pods, found.pods_placed, found.allocation_percent), (32, 20, 80.0));
            let found = allocate(&nodes, &vec![pod(1, 2, WHOLE); 50], 1, score);
            assert_eq!((found.pods, found.pods_placed, found.allocation_percent), (6, 4, 80.0));
        }
    }

    #[test]
    fn cpu_and_the_model_bind_too() {
        let nodes = [node(10, 8, "A"), node(10, 2, "B")];
        assert_eq!(allocate(&nodes, &[pod(5, 1, WHOLE)], 1, Score::Sublet).allocation_percent, 40.0);
        let choosy = Pod { models: vec!["B".into()], ..pod(1, 1, WHOLE) };
        assert_eq!(allocate(&nodes, &[choosy], 1, Score::Sublet).allocation_percent, 20.0);
    }

    #[test]
    fn the_planners_score_keeps_cpu_beside_idle_gpus() {
        let nodes: Vec<_> = (0..40).map(|i| node(if i % 2 == 0 { 32 } else { 96 }, 8, "A")).collect();
        let pods = [pod(2, 1, WHOLE), pod(12, 1, WHOLE), pod(4, 1, 600), pod(2, 1, 400), pod(8, 0, 0)];
        let [ours, best_fit] = [Score::Sublet, Score::BestFit].map(|score| allocate(&nodes, &pods, 7, score));
        assert!(ours.allocation_percent > best_fit.allocation_percent + 1.0, "{ours:?} {best_fit:?}");
    }
}
