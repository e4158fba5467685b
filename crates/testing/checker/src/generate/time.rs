//! Adds time limits, people, budgets, reservations and windows to a scenario.

use fastrand::Rng;

use super::{ARRIVALS, one_in, pick, workload};
use crate::own_cluster::{OwnCluster, would_start};
use crate::scenario::{Budget, CARD, Owner, Reservation, Scenario, Tenant, Window};

pub(super) fn add_to(rng: &mut Rng, scenario: &mut Scenario, reservations: usize) {
    for _ in 0..reservations {
        let reservation = reservation(rng, scenario);
        add_reserved_work(rng, scenario, &reservation);
        scenario.reservations.push(reservation);
    }
    for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 2]) {
        let window = window(rng, scenario);
        scenario.windows.push(window);
    }
    if !one_in(rng, 3) {
        add_time_limits(rng, scenario);
    }
    if rng.bool() {
        add_people(rng, scenario);
    }
    if one_in(rng, 3) {
        add_budgets(rng, scenario);
    }
}

/// When something is made, when it starts and when it ends. Some start at once, and some just as another ends.
fn dates(rng: &mut Rng, scenario: &Scenario) -> (u32, u32, u32) {
    let mut ends = Vec::from_iter(scenario.reservations.iter().map(|it| it.end));
    ends.extend(scenario.windows.iter().map(|it| it.end));
    ends.retain(|end| *end < ARRIVALS + 3600);
    let start = if !ends.is_empty() && one_in(rng, 3) { pick(rng, &ends) } else { rng.u32(600..ARRIVALS + 900) };
    let notice = pick(rng, &[0, 20, 100, 900, 1800, 3600, u32::MAX, u32::MAX]);
    (start.saturating_sub(notice), start, start + pick(rng, &[600, 1200, 1800, 3600]))
}

fn reservation(rng: &mut Rng, scenario: &mut Scenario) -> Reservation {
    let pool = match scenario.reservations.last() {
        Some(last) if rng.bool() => last.pool,
        _ => rng.usize(..scenario.pools.len()),
    };
    let open = Vec::from_iter((0..scenario.tenants.len()).filter(|tenant| scenario.is_open_to(pool, *tenant)));
    let tenant = if one_in(rng, 3) { None } else { add_tenant(rng, scenario, pool) };
    let tenant = tenant.unwrap_or(pick(rng, &open));
    let unpromised = scenario.unpromised(pool).unwrap_or(0);
    let mut from = Vec::new();
    for (lender, it) in scenario.tenants.iter().enumerate().filter(|(lender, _)| *lender != tenant) {
        let has = it.guaranteed[pool];
        if has > 0 && (one_in(rng, 3) || unpromised == 0 && from.is_empty()) {
            from.push((lender, if rng.bool() { has } else { rng.u32(1..=has) }));
        }
    }
    let (made, start, end) = dates(rng, scenario);
    let mut reservation = Reservation { tenant, pool, cards: 0, from, made, start, end };
    let rest = if rng.bool() { unpromised } else { rng.u32(0..=unpromised) };
    reservation.cards = (reservation.lent() + rest + u32::from(one_in(rng, 12))).max(1);
    reservation
}

/// A tenant that has no other work is owed all that fits in its reservation.
fn add_tenant(rng: &mut Rng, scenario: &mut Scenario, pool: usize) -> Option<usize> {
    let has_a_family = scenario.tenants.iter().any(|tenant| tenant.parent == Some(0));
    let parent = match scenario.pools[pool].dedicated_to {
        None => (has_a_family && rng.bool()).then_some(0),
        Some(0) if has_a_family => Some(0),
        Some(_) => return None,
    };
    scenario.tenants.push(Tenant { parent, guaranteed: vec![0; scenario.pools.len()], ..Tenant::default() });
    Some(scenario.tenants.len() - 1)
}

/// Most of it arrives before the start, and most of it fits in the reservation.
fn add_reserved_work(rng: &mut Rng, scenario: &mut Scenario, reservation: &Reservation) {
    const TRIES: usize = 100;

    let (first, wanted, is_picky) = (scenario.workloads.len(), rng.usize(1..=3), !one_in(rng, 6));
    for _ in 0..TRIES {
        let mut workload = workload(rng, scenario);
        workload.tenant = reservation.tenant;
        workload.refuses_to_borrow = rng.bool();
        let arrives = reservation.start + pick(rng, &[0, 0, 0, 600]);
        workload.arrives = arrives.saturating_sub(pick(rng, &[0, 10, 50, 100, 300, 900]));
        let others = Vec::from_iter(&scenario.workloads[first..]);
        if others.len() < wanted
            && workload.is_queued()
            && scenario.admits(&workload)
            && (!is_picky
                || would_start(scenario, &workload, &others, OwnCluster::new(reservation.pool, reservation.cards)))
        {
            scenario.workloads.push(workload);
        }
    }
}

fn window(rng: &mut Rng, scenario: &Scenario) -> Window {
    let one = rng.usize(..scenario.nodes.len());
    let nodes = (0..scenario.nodes.len()).filter(|node| *node == one || one_in(rng, 5)).collect();
    let (made, start, end) = dates(rng, scenario);
    Window { nodes, made, start, end }
}

/// A limit is true or too long. Work that would run for ever is ended by it.
fn add_time_limits(rng: &mut Rng, scenario: &mut Scenario) {
    for workload in scenario.workloads.iter_mut().filter(|workload| workload.owner != Owner::Service) {
        if !one_in(rng, 3) {
            workload.time_limit = Some(workload.runs_for.unwrap_or(900) * pick(rng, &[1, 1, 2, 5]));
        }
    }
}

fn add_people(rng: &mut Rng, scenario: &mut Scenario) {
    for workload in &mut scenario.workloads {
        workload.person = rng.usize(..3);
    }
    for tenant in 0..scenario.tenants.len() {
        if one_in(rng, 3) {
            let own = scenario.workloads.iter().filter(|workload| scenario.is_under(workload.tenant, tenant));
            let largest = own.map(|workload| workload.gpus().div_ceil(CARD)).max().unwrap_or(1);
            scenario.tenants[tenant].max_per_user = Some(largest + rng.u32(..3));
        }
    }
}

fn add_budgets(rng: &mut Rng, scenario: &mut Scenario) {
    for tenant in &mut scenario.tenants {
        if rng.bool() {
            tenant.budget = Some(Budget { gpu_minutes: pick(rng, &[0, 10, 30, 60, 240]), waits: rng.bool() });
        }
    }
}
