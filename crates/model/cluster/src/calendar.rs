//! The reservations that are in force, and the maintenance windows.

use std::collections::BTreeMap;
use std::ops::Range;

use sublet_api::{GpuReservationSpec, MaintenanceWindowSpec, NodeSelector, names};

use crate::objects::Node;
use crate::snapshot::Snapshot;
use crate::time::Time;

/// A cloud's GPU node is up, with its driver, within about this time.
const NEW_NODE_SECONDS: u32 = 600;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calendar {
    /// Only those that were accepted are here.
    pub reservations: Vec<Reservation>,
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub name: String,
    pub tenant: String,
    pub pool: String,
    pub gpus: u32,
    /// Each of these tenants gives so many of the GPUs.
    pub from: Vec<(String, u32)>,
    pub period: Range<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub name: String,
    pub selector: NodeSelector,
    pub period: Range<Time>,
}

impl Reservation {
    /// Returns `None` if its times are not valid.
    pub fn new(name: &str, spec: &GpuReservationSpec) -> Option<Self> {
        let period = spec.period()?;
        Some(Self {
            name: name.into(),
            tenant: spec.tenant.clone(),
            pool: spec.pool.clone().unwrap_or_else(|| names::DEFAULT_POOL.into()),
            gpus: spec.gpus,
            from: spec.from.iter().map(|lender| (lender.tenant.clone(), lender.gpus)).collect(),
            period: period.start.into()..period.end.into(),
        })
    }

    /// What it adds to the guarantees of tenants' own pods. It does nothing once its tenant or its pool is gone.
    pub fn own_changes<'a>(&'a self, snapshot: &Snapshot) -> Vec<(&'a str, i64)> {
        if !snapshot.tenants.contains_key(&self.tenant)
            || !snapshot.pools.is_open_to(&self.pool, &snapshot.lineage(&self.tenant))
        {
            return Vec::new();
        }
        let mut changes = vec![(self.tenant.as_str(), i64::from(self.gpus))];
        for (lender, gpus) in self.from.iter().filter(|(lender, _)| snapshot.tenants.contains_key(lender)) {
            changes.push((lender, -i64::from(*gpus)));
        }
        changes
    }

    /// The same for each tenant with its sub-tenants. A loan within a family is 0 for its head.
    pub fn changes<'a>(&'a self, snapshot: &'a Snapshot) -> BTreeMap<&'a str, i64> {
        let mut changes = BTreeMap::new();
        for (tenant, gpus) in self.own_changes(snapshot) {
            for above in snapshot.lineage(tenant) {
                *changes.entry(above).or_default() += gpus;
            }
        }
        changes
    }

    /// From this time on, victims are chosen and nodes are asked for, so that its tenant's waiting work has room at its start.
    pub fn prepares_from(&self, snapshot: &Snapshot) -> Time {
        let pool = snapshot.pools.spec(&self.pool).map_or(snapshot.settings.default_pool, |spec| spec.policy);
        let mut lead = pool.min_run();
        if snapshot.listers.has_disruption_budgets() {
            lead = lead.saturating_add(snapshot.settings.queue.disruption_budget_wait());
        }
        if snapshot.pools.growth(&self.pool).is_some() {
            lead = lead.max(NEW_NODE_SECONDS);
        }
        // Its GPUs may be another reservation's until then, or under maintenance.
        let Calendar { reservations, windows } = &*snapshot.calendar;
        let ends = reservations.iter().filter(|other| other.pool == self.pool).map(|other| other.period.end);
        let ends = ends.chain(windows.iter().map(|window| window.period.end));
        let first = self.period.start.before(lead);
        ends.filter(|&end| first < end && end <= self.period.start && !self.fits_at(snapshot, Time(end.0 - 1)))
            .fold(first, Time::max)
    }

    /// Whether its pool and its lenders could have kept it at an earlier time too.
    fn fits_at(&self, snapshot: &Snapshot, time: Time) -> bool {
        let (calendar, is_in_pool) = (&snapshot.calendar, |it: &&Self| it.pool == self.pool);
        let all = || calendar.reservations_at(time).filter(is_in_pool).chain([self]);
        let roots = snapshot.tenants.values().filter(|spec| spec.parent.is_none());
        let standing: i64 = roots.map(|spec| i64::from(spec.gpus.guaranteed_in(&self.pool))).sum();
        let reserved: i64 = all().flat_map(|it| it.own_changes(snapshot)).map(|(_, gpus)| gpus).sum();
        let nodes = snapshot.nodes.iter().filter(|node| snapshot.pools.of_node(&node.labels) == self.pool);
        let usable = nodes.filter(|node| calendar.is_usable_at(node, time, time));
        let has_enough = |(lender, _): &(String, u32)| {
            let given = all().flat_map(|it| &it.from).filter(|(other, _)| other == lender).map(|(_, gpus)| *gpus);
            snapshot
                .tenants
                .get(lender)
                .is_none_or(|it| given.fold(0, u32::saturating_add) <= it.gpus.guaranteed_in(&self.pool))
        };
        standing + reserved <= usable.map(|node| i64::from(node.inventory.total().whole_cards())).sum()
            && self.from.iter().all(has_enough)
    }
}

impl Window {
    /// Returns `None` if the spec is not valid.
    pub fn new(name: &str, spec: &MaintenanceWindowSpec) -> Option<Self> {
        let (period, selector) = (spec.period()?, NodeSelector::new(&spec.node_selector).ok()?);
        Some(Self { name: name.into(), selector, period: period.start.into()..period.end.into() })
    }
}

impl Calendar {
    pub fn is_empty(&self) -> bool {
        self.reservations.is_empty() && self.windows.is_empty()
    }

    pub fn reservations_at(&self, time: Time) -> impl Iterator<Item = &Reservation> {
        self.reservations.iter().filter(move |reservation| reservation.period.contains(&time))
    }

    /// The earliest of a node's windows that is not over at this time.
    pub fn next_window(&self, node: &Node, time: Time) -> Option<&Window> {
        let own = self.windows.iter().filter(|it| time < it.period.end && it.selector.selects(&node.labels));
        own.min_by_key(|window| window.period.start)
    }

    /// When a node is open again, after the window that it has at this time and those that follow without a gap.
    pub fn reopens_at(&self, node: &Node, mut time: Time) -> Time {
        while let Some(window) = self.next_window(node, time).filter(|window| window.period.start <= time) {
            time = window.period.end;
        }
        time
    }

    /// Whether a node can be counted on at a later time. One that is under maintenance now is taken to come back.
    pub fn is_usable_at(&self, node: &Node, now: Time, time: Time) -> bool {
        let is_closed_at = |time| self.next_window(node, time).is_some_and(|window| window.period.start <= time);
        (node.schedulable || node.has_our_cordon || is_closed_at(now)) && !is_closed_at(time)
    }

    /// The times within a period at which less may be left to promise, beginning with its start.
    pub fn tight_times(&self, period: Range<Time>) -> Vec<Time> {
        let starts = self.reservations.iter().map(|it| it.period.start);
        let starts = starts.chain(self.windows.iter().map(|it| it.period.start));
        let mut times: Vec<_> = starts.chain([period.start]).filter(|time| period.contains(time)).collect();
        times.sort_unstable();
        times.dedup();
        times
    }
}
