//! The baseline of the first promise: each tenant is replayed alone, on nodes that are the blocks of its guarantee.

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_api::names::DEFAULT_POOL;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{Calendar, Time};

use crate::replay::{Event, LargestPods, Log, play};
use crate::{Job, NodeShape, Scenario};

/// A job that could never run there only arrives. It would be refused, and so is in no other job's way.
pub(crate) fn replay(scenario: &Scenario, largest_pods: &LargestPods) -> Result<Log, u64> {
    let state = ClusterState::new(&Arc::new(scenario.snapshot()), Time(0));
    let mut jobs_of: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (number, job) in scenario.jobs.iter().enumerate() {
        jobs_of.entry(&job.tenant).or_default().push(number);
    }
    let mut log = Log::default();
    for (tenant, numbers) in jobs_of {
        let mut own = own_cluster(scenario, &state, tenant);
        let (mut can_run, mut played) = (BTreeMap::new(), Vec::new());
        for number in numbers {
            let job = &scenario.jobs[number];
            let shape = (job.gpus, job.compute, job.class, &job.pool);
            if *can_run.entry(shape).or_insert_with(|| starts_alone(&mut own, job, largest_pods)) {
                played.push(number);
            } else {
                log.0.push((Time(job.submitted), number, Event::Arrives));
            }
        }
        own.jobs = played.iter().map(|&number| scenario.jobs[number].clone()).collect();
        let events = play(&own, largest_pods)?.0;
        log.0.extend(events.into_iter().map(|(time, position, event)| (time, played[position], event)));
    }
    log.0.sort_by_key(|(time, ..)| *time);
    Ok(log)
}

fn starts_alone(own: &mut Scenario, job: &Job, largest_pods: &LargestPods) -> bool {
    own.jobs = vec![Job { duration: 1, ..job.clone() }];
    play(own, largest_pods).is_ok_and(|log| log.0.iter().any(|(.., event)| *event == Event::Starts))
}

/// It has no jobs yet. The tenant's own limits hold there too.
fn own_cluster(scenario: &Scenario, state: &ClusterState, tenant: &str) -> Scenario {
    let (mut spec, mut nodes) = (scenario.tenants[tenant].clone(), Vec::new());
    spec.parent = None;
    for (id, pool) in state.nodes.pools.iter_enumerated() {
        let mut guaranteed = 0;
        for (gpus, count) in state.accounts.of_namespace(tenant).into_iter().flat_map(|it| state.blocks.of(it, id)) {
            let hosts = scenario.nodes.iter().filter(|node| node.pool == pool.name && node.gpus >= gpus);
            let compute = hosts.map(|node| node.compute.part(gpus, node.gpus)).min().unwrap_or_default();
            let count = count.min(pool.capacity.whole_cards() / gpus);
            nodes.extend((0..count).map(|_| NodeShape {
                gpus,
                compute,
                pool: pool.name.clone(),
                labels: BTreeMap::new(),
            }));
            guaranteed += gpus * count;
        }
        if pool.name == DEFAULT_POOL {
            spec.gpus.guaranteed = guaranteed;
        } else if let Some(budget) = spec.gpus.pools.get_mut(&pool.name) {
            budget.guaranteed = guaranteed;
        }
    }
    let mut pools = scenario.pools.clone();
    for pool in pools.values_mut() {
        pool.tenants = None;
    }
    Scenario {
        jobs: Vec::new(),
        nodes,
        tenants: [(tenant.to_owned(), spec)].into(),
        pools,
        settings: scenario.settings.clone(),
        calendar: Calendar::default(),
        lost_seconds: scenario.lost_seconds,
    }
}
