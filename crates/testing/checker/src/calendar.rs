//! The reservations that have been accepted and the windows that have been made, and what they mean in numbers.

use std::ops::Range;

use crate::scenario::{Reservation, Scenario, Window};

#[derive(Clone)]
pub(crate) struct Calendar<'a> {
    scenario: &'a Scenario,
    /// Each has its position in the scenario.
    pub(crate) reservations: Vec<(usize, &'a Reservation)>,
    pub(crate) windows: Vec<&'a Window>,
}

impl<'a> Calendar<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, reservations: Vec::new(), windows: Vec::new() }
    }

    fn reservations_at(&self, pool: usize, time: u32) -> impl Iterator<Item = &'a Reservation> {
        self.reservations.iter().map(|(_, it)| *it).filter(move |it| it.pool == pool && it.is_active_at(time))
    }

    /// The cards that reservations add to a tenant's guarantee.
    pub(crate) fn reserved(&self, tenant: usize, pool: usize, time: u32) -> u32 {
        self.reservations_at(pool, time).filter(|it| it.tenant == tenant).map(|it| it.cards).sum()
    }

    /// What loans leave of a tenant's own guarantee. Returns `None` if it lends more than it has.
    pub(crate) fn unlent(&self, tenant: usize, pool: usize, time: u32) -> Option<u32> {
        let loans = self.reservations_at(pool, time).flat_map(|it| &it.from).filter(|(lender, _)| *lender == tenant);
        self.scenario.tenants[tenant].guaranteed[pool].checked_sub(loans.map(|(_, cards)| cards).sum())
    }

    pub(crate) fn guarantee(&self, tenant: usize, pool: usize, time: u32) -> u32 {
        self.unlent(tenant, pool, time).unwrap_or(0) + self.reserved(tenant, pool, time)
    }

    /// Whether a pool has all that is guaranteed at a time, without the nodes of these windows.
    pub(crate) fn has_enough(&self, pool: usize, time: u32, closed: &[&Window]) -> bool {
        let is_open = |node: usize| closed.iter().all(|window| !window.nodes.contains(&node));
        let nodes = self.scenario.nodes.iter().enumerate().filter(|(number, it)| it.pool == pool && is_open(*number));
        let promised: u32 = (0..self.scenario.tenants.len()).map(|tenant| self.guarantee(tenant, pool, time)).sum();
        promised <= nodes.map(|(_, node)| node.cards).sum()
    }

    /// The windows that close a node of a pool at some time in a period.
    pub(crate) fn windows_during(&self, pool: usize, period: Range<u32>) -> Vec<&'a Window> {
        let is_in_pool = |it: &Window| it.nodes.iter().any(|&node| self.scenario.nodes[node].pool == pool);
        let overlaps = |it: &Window| it.start < period.end && period.start < it.end;
        self.windows.iter().copied().filter(|it| overlaps(it) && is_in_pool(it)).collect()
    }

    /// The start of a period, and each time within it at which anything starts or ends.
    pub(crate) fn moments(&self, period: Range<u32>) -> Vec<u32> {
        let mut times = Vec::from_iter(self.reservations.iter().flat_map(|(_, it)| [it.start, it.end]));
        times.extend(self.windows.iter().flat_map(|it| [it.start, it.end]));
        times.retain(|time| period.contains(time));
        times.push(period.start);
        times
    }
}
