//! Random clusters, judged by `sublet-checker`. `PROPTEST_CASES` asks for more of them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sublet_checker::Objects;
use sublet_workload::text;

use super::*;

const TENANTS: [&str; 5] = ["a", "b", "org", "x", "y"];
const CLASSES: [&str; 6] = ["real-time", "training", "training", "training", "batch-inference", "interactive"];

#[derive(Clone, Debug)]
enum Event {
    Submit {
        tenant: usize,
        class: usize,
        pods: u32,
        gpus: u32,
        cpus: u32,
        borrows: bool,
    },
    /// The running work at this place in the list.
    Finish(usize),
    Pass(u32),
    /// Only the writes with these bits land, as if the leader had died.
    Crash(u32),
    VictimsStop,
}

fn event() -> impl Strategy<Value = Event> {
    let submit =
        (0..TENANTS.len(), 0..CLASSES.len(), 1..4u32, prop::sample::select(&[1, 1, 2, 3, 4, 8][..]), 1..30u32, 0..8u32);
    prop_oneof![
        8 => submit.prop_map(|(tenant, class, pods, gpus, cpus, borrows)| Event::Submit { tenant, class, pods, gpus, cpus, borrows: borrows > 0 }),
        2 => (0..100usize).prop_map(Event::Finish),
        2 => prop::sample::select(&[1, 61, 700][..]).prop_map(Event::Pass),
        2 => any::<u32>().prop_map(Event::Crash),
        2 => Just(Event::VictimsStop),
    ]
}

fn cluster() -> impl Strategy<Value = World> {
    let rarely = |range: std::ops::Range<u32>| prop::option::weighted(0.2, range);
    let budget = (0..12u32, rarely(0..12), rarely(2..8), rarely(0..6), 0..3u32, rarely(20..150));
    (prop::collection::vec(prop::sample::select(&[4, 8, 8][..]), 1..5), prop::collection::vec(budget, 5), rarely(1..4)).prop_map(|(nodes, budgets, batch)| {
        let mut world = world(json!({}), &nodes);
        world.batch = batch.map(|batch| batch as usize);
        for (name, &(own, above, per_node, lends, weight, cpu)) in TENANTS.iter().zip(&budgets) {
            let guaranteed = if *name == "org" { own / 4 + budgets[3].0 + budgets[4].0 } else { own };
            let limit = above.map(|above| guaranteed + above);
            let gpus = json!({"guaranteed": guaranteed, "limit": limit, "maxPerNode": per_node, "lendingLimit": lends, "weight": weight});
            let parent = ["x", "y"].contains(name).then_some("org");
            world.tenant(name, json!({"parent": parent, "gpus": gpus, "quota": {"cpu": cpu}}));
        }
        world
    })
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let gpus: Vec<_> = self.nodes.iter().map(|node| &node["status"]["allocatable"]["nvidia.com/gpu"]).collect();
        write!(f, "{}", json!({"nodes": gpus, "tenants": self.tenants, "batch": self.batch}))
    }
}

fn objects(world: &World) -> Objects<'_> {
    Objects { tenants: &world.tenants, nodes: &world.nodes, pods: &world.pods }
}

fn is_eviction(outcome: &Value) -> bool {
    text(outcome).contains(": ")
}

/// One pass, and all that has to hold after each. Says whether it wrote to a pod.
fn checked_step(world: &mut World, mut bits: u32) -> Result<bool, TestCaseError> {
    let before = world.clone();
    let outcome = world.step_where(|_| {
        bits = bits.rotate_right(1);
        bits & 1 == 1
    });
    prop_assert_eq!(objects(world).breaches(), [""; 0]);
    for pod in
        before.pods.iter().filter(|pod| text(&outcome[text(&pod["metadata"]["name"])]).starts_with("evicted: Re"))
    {
        prop_assert!(objects(&before).may_evict(pod), "{} may not be evicted: {}", pod["metadata"]["name"], outcome);
    }
    if bits == u32::MAX {
        prop_assert_eq!(objects(world).split_gangs(), [""; 0], "{}", outcome);
    }
    Ok(before.pods != world.pods || outcome.as_object().unwrap().values().any(|outcome| outcome == "Starting"))
}

fn play(world: &mut World, events: Vec<Event>) -> Result<(), TestCaseError> {
    for (i, event) in events.into_iter().enumerate() {
        let mut bits = u32::MAX;
        match event {
            Event::Submit { tenant, class, pods, gpus, cpus, borrows } => {
                let name = format!("j{i:02}-");
                let made = if pods > 1 {
                    world.gang(TENANTS[tenant], &name, pods, gpus)
                } else {
                    std::slice::from_mut(world.waiting(TENANTS[tenant], &name, gpus))
                };
                made.iter_mut().for_each(|pod| {
                    _ = pod.class(CLASSES[class]).cpus(cpus).annotate("sublet.dev/borrow", &borrows.to_string())
                });
            }
            Event::Finish(place) => {
                let job = |pod: &Value| text(&pod["metadata"]["name"])[..4].to_owned();
                let running: Vec<_> =
                    world.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).map(job).collect();
                world.pods.retain(|pod| running.get(place % running.len().max(1)) != Some(&job(pod)));
            }
            Event::Pass(seconds) => {
                world.pass(seconds);
                world.ledger.resume(world.now);
            }
            Event::Crash(landing) => bits = landing >> 1,
            Event::VictimsStop => world.restart_evicted(),
        }
        world.pass(1);
        checked_step(world, bits)?;
    }
    Ok(())
}

/// Lets victims stop and time pass until nothing more happens.
fn settle(world: &mut World) -> Result<(), TestCaseError> {
    for _ in 0..60 {
        world.restart_evicted();
        world.pass(61);
        world.ledger.resume(world.now);
        if !checked_step(world, u32::MAX)? && world.ledger.is_settled() {
            return Ok(());
        }
    }
    Err(TestCaseError::fail("the evictions do not end"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn budgets_nodes_and_gangs_hold_and_evictions_end_with_the_guarantees_met(
        mut world in cluster(),
        events in prop::collection::vec(event(), 1..40),
    ) {
        world.settings = json!({"queue": {"holdRoomAfterSeconds": 1_000_000}});
        play(&mut world, events)?;
        settle(&mut world)?;
        prop_assert_eq!(objects(&world).unmet_guarantees(), [""; 0], "{}", world.step());
    }

    #[test]
    fn evictions_end_while_room_is_held_for_old_work(mut world in cluster(), events in prop::collection::vec(event(), 1..40)) {
        play(&mut world, events)?;
        settle(&mut world)?;
    }

    #[test]
    fn planning_again_changes_nothing(mut world in cluster(), events in prop::collection::vec(event(), 1..30)) {
        world.batch = None;
        play(&mut world, events)?;
        world.restart_evicted();
        let first = world.step_where(|_| false);
        let ledger = world.ledger.clone();
        let acts = |outcome: &Value| {
            let all = outcome.as_object().unwrap().clone().into_iter();
            all.filter(|(_, outcome)| is_eviction(outcome) || !text(outcome).starts_with(char::is_uppercase)).collect::<Value>()
        };
        prop_assert_eq!(acts(&world.step_where(|_| false)), acts(&first));
        prop_assert!(world.ledger == ledger, "{} then {} after {}", json!(ledger), json!(world.ledger), first);
    }

    #[test]
    fn the_victims_for_one_pod_hold_the_fewest_gpus_that_any_set_could(
        nodes in prop::collection::vec(prop::collection::vec((1..5u32, 1..20u32), 0..6), 1..4),
        (gpus, cpus) in (1..9u32, 1..50u32),
    ) {
        let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[]);
        world.tenant("b", json!({}));
        let mut fewest = None;
        for (n, pods) in nodes.iter().enumerate() {
            let size = pods.iter().map(|pod| pod.0).sum::<u32>().max(1);
            world.node(&format!("n{n}"), size);
            pods.iter().enumerate().for_each(|(i, pod)| _ = world.running("b", &format!("{n}-{i}"), &format!("n{n}"), pod.0).cpus(pod.1));
            for evicted in 0..1u32 << pods.len() {
                let staying = || pods.iter().zip(0..).filter(|(_, i)| evicted >> i & 1 == 0).map(|(pod, _)| pod);
                let (held, busy) = (staying().map(|pod| pod.0).sum::<u32>(), staying().map(|pod| pod.1).sum::<u32>());
                if held + gpus <= size && busy + cpus <= 64 {
                    let lost = pods.iter().map(|pod| pod.0).sum::<u32>() - held;
                    fewest = Some(fewest.map_or(lost, |fewest: u32| fewest.min(lost)));
                }
            }
        }
        world.waiting("a", "own", gpus).cpus(cpus);
        let outcome = world.step();
        let lost = nodes.iter().enumerate().flat_map(|(n, pods)| pods.iter().enumerate().map(move |(i, pod)| (format!("{n}-{i}"), pod.0)));
        let lost: u32 = lost.filter(|(name, _)| is_eviction(&outcome[name])).map(|(_, gpus)| gpus).sum();
        prop_assert_eq!(lost, fewest.unwrap_or(0), "{}", outcome);
    }
}
