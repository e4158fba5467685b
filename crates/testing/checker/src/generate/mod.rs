//! Makes up a scenario. One seed always gives the same one.

mod time;

use fastrand::Rng;

use crate::scenario::{Class, Devices, Node, Owner, Pool, Scenario, Stage, Tenant, Workload};

/// Work arrives for this many seconds, so that most of it meets a cluster that is in use.
const ARRIVALS: u32 = 5400;

/// The scenarios of odd seeds have no dates, time limits, people or budgets.
pub fn generate(seed: u64) -> Scenario {
    let (mut scenario, rng) = (timeless(seed), &mut second_stream(seed));
    if seed.is_multiple_of(2) {
        let reservations = rng.usize(0..=2);
        time::add_to(rng, &mut scenario, reservations);
    }
    scenario
}

pub fn generate_with_a_reservation(seed: u64) -> Scenario {
    let (mut scenario, rng) = (timeless(seed), &mut second_stream(seed));
    let reservations = pick(rng, &[1, 1, 2, 2, 3]);
    time::add_to(rng, &mut scenario, reservations);
    scenario
}

/// What is drawn from this leaves the rest of a seed's scenario as it is.
fn second_stream(seed: u64) -> Rng {
    Rng::with_seed(!seed)
}

fn timeless(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(seed);
    let mut scenario = Scenario { pools: vec![Pool::default()], ..Scenario::default() };
    add_tenants(rng, &mut scenario);
    for _ in 0..rng.usize(0..=2) {
        let devices = pick(rng, &[Devices::Cards, Devices::Cards, Devices::Slices, Devices::Named]);
        let dedicated_to = one_in(rng, 3).then(|| rng.usize(..scenario.tenants.len()));
        scenario.pools.push(Pool { devices, dedicated_to });
    }
    for pool in 0..scenario.pools.len() {
        add_nodes(rng, &mut scenario, pool);
        add_guarantees(rng, &mut scenario, pool);
    }
    add_limits(rng, &mut scenario);
    for _ in 0..rng.usize(6..=24) {
        let workload = workload(rng, &scenario);
        if scenario.admits(&workload) {
            scenario.workloads.push(workload);
        }
    }
    scenario
}

fn add_tenants(rng: &mut Rng, scenario: &mut Scenario) {
    let has_a_family = one_in(rng, 3);
    for tenant in 0..rng.usize(2..=4) {
        let parent = (has_a_family && (1..=2).contains(&tenant)).then_some(0);
        scenario.tenants.push(Tenant { parent, ..Tenant::default() });
    }
}

fn add_nodes(rng: &mut Rng, scenario: &mut Scenario, pool: usize) {
    let sizes: &[u32] = if scenario.pools[pool].devices == Devices::Slices { &[1, 2] } else { &[2, 4, 8, 8] };
    let usual = pick(rng, sizes);
    for _ in 0..rng.usize(1..=if pool == 0 { 3 } else { 2 }) {
        let cards = if one_in(rng, 4) { pick(rng, sizes) } else { usual };
        let cpus = cards * pick(rng, &[8, 8, 14]);
        scenario.nodes.push(Node { pool, cards, is_newer_model: one_in(rng, 3), cpus, gibibytes: cards * 70 });
    }
}

fn add_guarantees(rng: &mut Rng, scenario: &mut Scenario, pool: usize) {
    let mut left: u32 = scenario.nodes.iter().filter(|node| node.pool == pool).map(|node| node.cards).sum();
    for tenant in 0..scenario.tenants.len() {
        let cards =
            if scenario.is_open_to(pool, tenant) { pick(rng, &[0, 1, 2, 3, 4, 4, 8, 8, 12]).min(left) } else { 0 };
        scenario.tenants[tenant].guaranteed.push(cards);
        left -= cards;
    }
}

fn add_limits(rng: &mut Rng, scenario: &mut Scenario) {
    for tenant in 0..scenario.tenants.len() {
        let has_children = scenario.tenants.iter().any(|other| other.parent == Some(tenant));
        if !has_children && one_in(rng, 4) {
            let guaranteed: u32 = scenario.tenants[tenant].guaranteed.iter().sum();
            scenario.tenants[tenant].limit = Some(guaranteed + rng.u32(0..=6));
        }
    }
}

fn workload(rng: &mut Rng, scenario: &Scenario) -> Workload {
    let pool = rng.usize(..scenario.pools.len());
    let devices = scenario.pools[pool].devices;
    let owner = pick(rng, &[Owner::None, Owner::Service, Owner::Job, Owner::Job, Owner::Job]);
    let mut workload = Workload {
        tenant: rng.usize(..scenario.tenants.len()),
        class: match owner {
            Owner::None => pick(rng, &[Class::Interactive, Class::Training]),
            Owner::Service => pick(rng, &[Class::RealTime, Class::BatchInference]),
            Owner::Job => pick(rng, &[Class::Training, Class::Training, Class::BatchInference]),
        },
        owner,
        stages: vec![stage(rng, devices, owner)],
        devices,
        has_a_template: false,
        // Admission has tied it to one kind of node, and here that is one pool.
        pool: (devices == Devices::Named || one_in(rng, 2)).then_some(pool),
        refuses_to_borrow: one_in(rng, 8),
        arrives: rng.u32(..ARRIVALS),
        runs_for: (owner == Owner::Job || one_in(rng, 2)).then(|| pick(rng, &[120, 600, 1800, 3600, 7200])),
        fails_after: (owner != Owner::None && one_in(rng, 4)).then(|| rng.u32(10..120)),
        delay: pick(rng, &[1, 10, 10, 40]),
        ..Workload::default()
    };
    workload.has_a_template = devices == Devices::Named && workload.arrives % 2 == 1;
    if owner == Owner::Job && one_in(rng, 5) {
        workload.stages.push(stage(rng, devices, owner));
    } else if owner != Owner::Job && one_in(rng, 4) {
        workload.stages = vec![Stage { pods: 1, devices: 0, cpus: rng.u32(1..=48), gibibytes: rng.u32(1..=400) }];
    }
    workload
}

fn stage(rng: &mut Rng, kind: Devices, owner: Owner) -> Stage {
    let pods = if owner == Owner::Job { pick(rng, &[1, 1, 2, 3]) } else { 1 };
    if kind == Devices::Slices {
        return Stage { pods, devices: 1, cpus: pick(rng, &[1, 1, 4]), gibibytes: pick(rng, &[4, 10, 40]) };
    }
    // Some pods ask for more than their GPUs' share of a node.
    let devices = pick(rng, &[1, 1, 1, 2, 2, 4, 8]);
    Stage {
        pods,
        devices,
        cpus: devices * pick(rng, &[1, 4, 8, 8, 20]),
        gibibytes: devices * pick(rng, &[8, 8, 64, 64, 160]),
    }
}

fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}
