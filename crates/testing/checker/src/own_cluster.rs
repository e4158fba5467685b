//! The cluster that a tenant's guarantee stands for, and what would fit on it.

use crate::scenario::{Amount, Class, Scenario, Workload};

/// With more pods than this, trying every way to place them takes too long, and nothing is promised.
const MAX_PODS: usize = 7;

/// A node, or a block of one, and what is left of it.
#[derive(Clone)]
pub(crate) struct Bin {
    pub(crate) free: Amount,
    pub(crate) classes: Vec<Class>,
}

#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub(crate) request: Amount,
    /// A pod without GPUs has none.
    pub(crate) class: Option<Class>,
}

impl Item {
    pub(crate) fn new(workload: &Workload, stage: usize) -> Self {
        Self { request: workload.request(stage), class: workload.is_queued().then_some(workload.class) }
    }

    pub(crate) fn all_of(workload: &Workload) -> impl Iterator<Item = Self> {
        workload.pod_stages().map(|stage| Self::new(workload, stage))
    }
}

impl Bin {
    fn with(&self, item: Item) -> Option<Self> {
        let classes = Vec::from_iter(self.classes.iter().copied().chain(item.class));
        if classes.contains(&Class::RealTime) && classes.contains(&Class::Training) {
            return None;
        }
        Some(Self { free: self.free.less(item.request)?, classes })
    }
}

/// Every way to put an item into one of the bins.
fn placements(bins: &[Bin], item: Item) -> impl Iterator<Item = Vec<Bin>> {
    (0..bins.len()).filter_map(move |number| {
        let filled = bins[number].with(item)?;
        let mut after = bins.to_vec();
        after[number] = filled;
        Some(after)
    })
}

pub(crate) fn can_fit(bins: &[Bin], items: &[Item]) -> bool {
    let Some((first, rest)) = items.split_first() else { return true };
    placements(bins, *first).any(|after| can_fit(&after, rest))
}

/// Whether the bins have room, wherever the `earlier` items have gone.
fn always(bins: &[Bin], earlier: &[Item], has_room: &impl Fn(&[Bin]) -> bool) -> bool {
    let Some((first, rest)) = earlier.split_first() else { return has_room(bins) };
    let mut ways = placements(bins, *first).peekable();
    ways.peek().is_some() && ways.all(|after| always(&after, rest, has_room))
}

/// A tenant's own cluster in a pool.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OwnCluster {
    pub(crate) pool: usize,
    pub(crate) cards: u32,
    /// So many of them have come back from a loan since its running work started. That has kept the blocks that it had.
    pub(crate) returned: u32,
    /// Any two of its blocks may be of different models, which no gang spans.
    pub(crate) is_of_mixed_models: bool,
}

impl OwnCluster {
    pub(crate) fn new(pool: usize, cards: u32) -> Self {
        Self { pool, cards, ..Self::default() }
    }
}

/// Whole nodes, and the rest in powers of two. In a pool of unlike nodes, each is taken to be the least of all.
fn blocks(scenario: &Scenario, pool: usize, cards: u32) -> Vec<Bin> {
    let nodes = || scenario.nodes.iter().filter(|node| node.pool == pool);
    let mut size = nodes().map(|node| node.cards).min().unwrap_or(0);
    let mut left = cards;
    let mut blocks = Vec::new();
    while size > 0 && left > 0 {
        if size > left {
            size /= 2;
            continue;
        }
        let share = |part: usize| nodes().map(|node| node.size().0[part] * size / node.cards).min().unwrap_or(0);
        blocks.push(Bin { free: Amount([0, 1, 2].map(share)), classes: Vec::new() });
        left -= size;
    }
    blocks
}

/// Whether a workload is sure to start on an own cluster, beside all other work that its tenant has now.
pub(crate) fn would_start(scenario: &Scenario, workload: &Workload, others: &[&Workload], own: OwnCluster) -> bool {
    let OwnCluster { pool, cards, returned, is_of_mixed_models } = own;
    let items = Vec::from_iter(Item::all_of(workload));
    let rivals = others.iter().filter(|other| scenario.may_use(other, pool));
    let earlier = Vec::from_iter(rivals.flat_map(|other| Item::all_of(other)));
    let gpus = workload.gpus() + others.iter().map(|other| other.gpus()).sum::<u32>();
    let bins = [blocks(scenario, pool, cards - returned), blocks(scenario, pool, returned)].concat();
    let has_room = |bins: &[Bin]| {
        if is_of_mixed_models { bins.chunks(1).any(|one| can_fit(one, &items)) } else { can_fit(bins, &items) }
    };
    scenario.tenants[workload.tenant].limit.is_none_or(|limit| gpus <= limit * crate::scenario::CARD)
        && scenario.may_use(workload, pool)
        && earlier.len() + items.len() <= MAX_PODS
        && always(&bins, &earlier, &has_room)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn twelve_gpus_are_a_node_and_a_four_with_their_share_of_the_cpus() {
        let node = json!({"pool": 0, "cards": 8, "cpus": 64, "gibibytes": 512});
        let scenario =
            json!({"pools": [{}], "nodes": [node, node], "tenants": [{"guaranteed": [12]}], "workloads": []});
        let scenario: Scenario = from_value(scenario).unwrap();
        let job = |pods: u32, devices: u32, cpus: u32| -> Workload {
            from_value(json!({"stages": [{"pods": pods, "devices": devices, "cpus": cpus, "gibibytes": 1}]})).unwrap()
        };
        let starts = |job: Workload, others: &[&Workload]| would_start(&scenario, &job, others, OwnCluster::new(0, 12));
        assert!(starts(job(3, 4, 32), &[]) && starts(job(1, 8, 64), &[]));
        assert!(!starts(job(2, 6, 1), &[]) && !starts(job(3, 4, 33), &[]));
        // The small pod may have gone to the whole node.
        assert!(!starts(job(1, 8, 1), &[&job(1, 1, 1)]) && starts(job(1, 4, 1), &[&job(1, 1, 1)]));
    }
}
