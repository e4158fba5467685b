//! Loads in which a guarantee by number alone lets its tenants down.

use fastrand::Rng;
use serde_json::json;

use crate::tests::{job, outcomes};
use crate::*;

const WEEK: i64 = 7 * 86_400;

fn scenario(guarantees: &[(&str, u32)], nodes: usize, jobs: Vec<Job>) -> Scenario {
    let tenant = |&(name, gpus): &(&str, u32)| {
        (name.into(), serde_json::from_value(json!({"gpus": {"guaranteed": gpus}})).unwrap())
    };
    let (nodes, tenants) = (vec![NodeShape::with_gpus(8); nodes], guarantees.iter().map(tenant).collect());
    Scenario { jobs, nodes, tenants, lost_seconds: 300, ..Scenario::default() }
}

fn exponential(rng: &mut Rng, mean: f64) -> i64 {
    (-mean * (1.0 - rng.f64()).ln()) as i64 + 1
}

/// Jobs of these sizes arrive at random for a week, and would keep so many GPUs busy.
fn stream(rng: &mut Rng, tenant: &str, busy: f64, sizes: &[u32]) -> Vec<Job> {
    let (mean_size, duration) = (f64::from(sizes.iter().sum::<u32>()) / sizes.len() as f64, 14_400.0);
    let (mut jobs, mut now) = (Vec::new(), 0);
    while now < WEEK {
        now += exponential(rng, duration * mean_size / busy);
        jobs.push(job(tenant, now, exponential(rng, duration), sizes[rng.usize(..sizes.len())]));
    }
    jobs
}

#[track_caller]
fn assert_no_tenant_is_worse_off(outcome: &Outcome) {
    let excess = outcome.tenants.iter().map(|tenant| (&tenant.name, tenant.excess_wait_seconds.unwrap()));
    let worse_off: Vec<_> = excess.filter(|(_, seconds)| *seconds > 120.0).collect();
    assert!(worse_off.is_empty() && outcome.waits.never_ran == 0, "{worse_off:?} in {outcome:?}");
}

#[test]
fn whole_node_jobs_wait_no_longer_beside_a_week_of_small_ones() {
    for seed in 0..10 {
        let rng = &mut Rng::with_seed(seed);
        let mut jobs = stream(rng, "small", 14.0, &[1]);
        jobs.extend((0..14).map(|i| job("large", i * 43_200 + rng.i64(0..3600), 10_800, 16)));
        let [sublet, _, first_come, _] = outcomes(&scenario(&[("small", 16), ("large", 16)], 4, jobs));
        assert_no_tenant_is_worse_off(&sublet);
        assert!(sublet.lost_percent < 0.5, "{sublet:?}");
        assert!(first_come.tenants[0].excess_wait_seconds > Some(600.0), "the load is too easy: {first_come:?}");
    }
}

#[test]
fn odd_guarantees_and_a_family_wait_no_longer_either() {
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let loads =
            [("x", 7, 0.8, &[1, 1, 2, 4][..]), ("y", 5, 0.4, &[1, 2]), ("b", 13, 0.5, &[4, 8]), ("c", 7, 0.9, &[1])];
        let jobs = loads.iter().flat_map(|&(name, gpus, load, sizes)| stream(rng, name, f64::from(gpus) * load, sizes));
        let guarantees = Vec::from_iter(loads.iter().map(|load| (load.0, load.1)).chain([("org", 12)]));
        let mut scenario = scenario(&guarantees, 4, jobs.collect());
        for child in ["x", "y"] {
            scenario.tenants.get_mut(child).unwrap().parent = Some("org".into());
        }
        assert_no_tenant_is_worse_off(&outcomes(&scenario)[0]);
    }
}

#[test]
fn a_latecomer_has_its_share_within_two_hours() {
    let jobs = [vec![job("first", 0, WEEK, 1); 16], vec![job("late", 60, WEEK, 1); 8]].concat();
    let [sublet, ..] = outcomes(&scenario(&[("first", 0), ("late", 0)], 2, jobs));
    assert_eq!((sublet.tenants[1].waits.p95_wait_seconds, sublet.waits.evictions), (Some(3570.0), 8));
}

#[test]
fn small_jobs_do_not_wait_beside_room_that_is_held_for_a_week() {
    let mut jobs = vec![job("long", 0, WEEK, 1), job("gang", 1, 3600, 32)];
    jobs.extend((0..1000).map(|i| job("small", 700 + i * 620, 1800, 1)));
    let [sublet, ..] = outcomes(&scenario(&[("long", 1), ("gang", 0), ("small", 0)], 4, jobs));
    let [gang, _, small] = [0, 1, 2].map(|tenant| sublet.tenants[tenant].waits.mean_wait_seconds.unwrap());
    assert!(small < 600.0 && gang < (WEEK + 120) as f64, "{sublet:?}");
}

#[test]
fn a_gang_that_is_reclaimed_every_five_minutes_stops_trying_so_often() {
    let mut jobs = vec![job("gang", 0, 3600, 16)];
    jobs.extend((0..288).map(|i| job("short", 120 + i * 300, 60, 1)));
    let [sublet, ..] = outcomes(&scenario(&[("gang", 15), ("short", 1)], 2, jobs));
    assert!((2..=20).contains(&sublet.waits.evictions), "{sublet:?}");
    assert_eq!(sublet.tenants[0].never_on_own_cluster, 1);
}

#[test]
fn the_planner_settles_with_five_hundred_jobs_at_once() {
    let names = ["t0", "t1", "t2", "t3", "t4"];
    let jobs = (0..500).map(|i| job(names[i % 5], 0, 100 + i as i64, 1 + i as u32 % 8)).collect();
    let [sublet, ..] = outcomes(&scenario(&names.map(|name| (name, 6)), 4, jobs));
    assert_eq!((sublet.waits.jobs, sublet.waits.never_ran), (500, 0));
}

#[test]
fn pools_cpu_and_memory_count_where_they_are_given() {
    let (hungry, node) = (Compute { cpu: 60_000, memory: 1024 }, Compute { cpu: 64_000, memory: 1 << 19 });
    let in_pool = |pool: &str| Job { compute: hungry, pool: Some(pool.into()), ..job("a", 0, 100, 1) };
    let mut scenario = scenario(&[("a", 0)], 0, vec![in_pool("t4"), in_pool("t4"), in_pool("h100")]);
    scenario.nodes = ["t4", "h100", "h100"]
        .map(|pool| NodeShape { compute: node, pool: pool.into(), ..NodeShape::with_gpus(8) })
        .into();
    let [sublet, ..] = outcomes(&scenario);
    assert_eq!((sublet.waits.mean_wait_seconds, sublet.waits.never_ran), (Some(33.3), 0));
}
