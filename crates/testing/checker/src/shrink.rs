//! Makes a failing scenario as small as it can be.

use crate::scenario::{Class, Owner, Reservation, Scenario, Window, Workload};

/// Returns a scenario that still fails, and that no single simplification leaves failing.
pub fn shrink(mut scenario: Scenario, fails: impl Fn(&Scenario) -> bool) -> Scenario {
    // Each search goes on where the last has ended, since what came before that is unlikely to work now.
    let mut next = 0;
    loop {
        let mut all = simpler(&scenario);
        let mut positions = (next..all.len()).chain(0..next.min(all.len()));
        let Some(found) = positions.find(|&it| all[it] != scenario && all[it].is_valid() && fails(&all[it])) else {
            return scenario;
        };
        (scenario, next) = (all.swap_remove(found), found);
    }
}

fn simpler(scenario: &Scenario) -> Vec<Scenario> {
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Scenario)| change(all.push_mut(scenario.clone()));
    for reservation in 0..scenario.reservations.len() {
        add(&|it| drop(it.reservations.remove(reservation)));
    }
    for window in 0..scenario.windows.len() {
        add(&|it| drop(it.windows.remove(window)));
    }
    for workload in 0..scenario.workloads.len() {
        add(&|it| drop(it.workloads.remove(workload)));
    }
    for pool in 1..scenario.pools.len() {
        add(&|it| remove_pool(it, pool));
        add(&|it| it.pools[pool].dedicated_to = None);
    }
    for node in 0..scenario.nodes.len() {
        add(&|it| remove_node(it, node));
        add(&|it| it.nodes[node].is_newer_model = false);
    }
    for tenant in 0..scenario.tenants.len() {
        add(&|it| remove_tenant(it, tenant));
        add(&|it| it.tenants[tenant].limit = None);
        add(&|it| it.tenants[tenant].max_per_user = None);
        add(&|it| it.tenants[tenant].budget = None);
        if scenario.pools.iter().all(|pool| pool.dedicated_to.is_none()) {
            add(&|it| it.tenants[tenant].parent = None);
        }
        for pool in 0..scenario.pools.len() {
            add(&|it| it.tenants[tenant].guaranteed[pool] = 0);
            add(&|it| it.tenants[tenant].guaranteed[pool] /= 2);
        }
    }
    let plainer: [fn(&mut Workload); 15] = [
        |it| it.stages.truncate(1),
        |it| it.stages[0].pods = 1,
        |it| it.stages[0].cpus = 1,
        |it| it.stages[0].gibibytes = 1,
        |it| it.stages[0].devices = it.stages[0].devices.div_ceil(2),
        |it| it.class = Class::default(),
        |it| it.owner = Owner::default(),
        |it| it.refuses_to_borrow = false,
        |it| it.has_a_template = false,
        |it| it.person = 0,
        |it| it.time_limit = None,
        |it| it.runs_for = None,
        |it| it.fails_after = None,
        |it| it.delay = it.delay.min(10),
        |it| it.arrives /= 2,
    ];
    for workload in 0..scenario.workloads.len() {
        for change in plainer {
            add(&|it| change(&mut it.workloads[workload]));
        }
    }
    let plainer: [fn(&mut Reservation); 4] =
        [|it| it.from.clear(), |it| it.from.truncate(1), |it| it.cards /= 2, |it| it.made = 0];
    for reservation in 0..scenario.reservations.len() {
        for change in plainer {
            add(&|it| change(&mut it.reservations[reservation]));
        }
    }
    let plainer: [fn(&mut Window); 2] = [|it| it.nodes.truncate(1), |it| it.made = 0];
    for window in 0..scenario.windows.len() {
        for change in plainer {
            add(&|it| change(&mut it.windows[window]));
        }
    }
    add(&begin_at_once);
    all
}

/// Moves all times, so that the first work arrives at second 0.
fn begin_at_once(scenario: &mut Scenario) {
    let first = scenario.workloads.iter().map(|workload| workload.arrives).min().unwrap_or(0);
    let arrivals = scenario.workloads.iter_mut().map(|workload| &mut workload.arrives);
    let reservations = scenario.reservations.iter_mut().flat_map(|it| [&mut it.made, &mut it.start, &mut it.end]);
    let windows = scenario.windows.iter_mut().flat_map(|it| [&mut it.made, &mut it.start, &mut it.end]);
    for time in arrivals.chain(reservations).chain(windows) {
        *time = time.saturating_sub(first);
    }
}

fn close_gap(position: &mut usize, removed: usize) {
    *position -= usize::from(*position > removed);
}

fn remove_node(scenario: &mut Scenario, node: usize) {
    scenario.nodes.remove(node);
    for window in &mut scenario.windows {
        window.nodes.retain(|other| *other != node);
        for position in &mut window.nodes {
            close_gap(position, node);
        }
    }
}

fn remove_pool(scenario: &mut Scenario, pool: usize) {
    scenario.pools.remove(pool);
    while let Some(node) = scenario.nodes.iter().position(|node| node.pool == pool) {
        remove_node(scenario, node);
    }
    scenario.reservations.retain(|reservation| reservation.pool != pool);
    scenario.workloads.retain(|workload| workload.pool != Some(pool));
    for tenant in &mut scenario.tenants {
        tenant.guaranteed.remove(pool);
    }
    let selected = scenario.workloads.iter_mut().filter_map(|workload| workload.pool.as_mut());
    let reserved = scenario.reservations.iter_mut().map(|reservation| &mut reservation.pool);
    for position in selected.chain(reserved).chain(scenario.nodes.iter_mut().map(|node| &mut node.pool)) {
        close_gap(position, pool);
    }
}

fn remove_tenant(scenario: &mut Scenario, tenant: usize) {
    let has_a_pool = scenario.pools.iter().any(|pool| pool.dedicated_to == Some(tenant));
    if has_a_pool || scenario.tenants.iter().any(|other| other.parent == Some(tenant)) {
        return;
    }
    scenario.tenants.remove(tenant);
    scenario.workloads.retain(|workload| workload.tenant != tenant);
    scenario.reservations.retain(|reservation| reservation.tenant != tenant);
    for reservation in &mut scenario.reservations {
        reservation.from.retain(|(lender, _)| *lender != tenant);
        close_gap(&mut reservation.tenant, tenant);
        for (lender, _) in &mut reservation.from {
            close_gap(lender, tenant);
        }
    }
    let parents = scenario.tenants.iter_mut().filter_map(|other| other.parent.as_mut());
    let owners = scenario.pools.iter_mut().filter_map(|pool| pool.dedicated_to.as_mut());
    for position in parents.chain(owners).chain(scenario.workloads.iter_mut().map(|workload| &mut workload.tenant)) {
        close_gap(position, tenant);
    }
}
