//! Random clusters and work, with `sublet-checker` as the judge of each pass.

use proptest::prelude::*;
use sublet_checker::Objects;
use sublet_workload::text;

use super::*;

pub(super) const TENANTS: [&str; 5] = ["a", "b", "org", "x", "y"];
const CLASSES: [&str; 6] = ["real-time", "training", "training", "training", "batch-inference", "interactive"];

#[derive(Clone, Debug)]
pub(super) enum Event {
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

pub(super) fn event() -> impl Strategy<Value = Event> {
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

pub(super) fn cluster() -> impl Strategy<Value = World> {
    let rarely = |range: std::ops::Range<u32>| prop::option::weighted(0.2, range);
    let budget = (0..12u32, rarely(0..12), rarely(2..8), rarely(0..6), 0..3u32, rarely(20..150));
    (prop::collection::vec(prop::sample::select(&[4, 8, 8][..]), 1..5), prop::collection::vec(budget, 5), rarely(1..4), any::<bool>()).prop_map(|(nodes, budgets, batch, is_strict)| {
        let mut world = world(json!({}), &nodes);
        if is_strict {
            world.settings = json!({"defaultPool": {"mixRealTimeAndTraining": false}});
        }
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
        write!(f, "{}", json!({"nodes": gpus, "tenants": self.tenants, "batch": self.batch, "settings": self.settings}))
    }
}

pub(super) fn objects(world: &World) -> Objects<'_> {
    let keeps_classes_apart = world.settings["defaultPool"]["mixRealTimeAndTraining"] == false;
    Objects {
        tenants: &world.tenants,
        nodes: &world.nodes,
        pods: &world.pods,
        now: world.now.into(),
        keeps_classes_apart,
    }
}

pub(super) fn is_eviction(outcome: &Value) -> bool {
    text(outcome).contains(": ")
}

pub(super) fn landing(mut bits: u32) -> impl FnMut(&str) -> bool {
    move |_| {
        bits = bits.rotate_right(1);
        bits & 1 == 1
    }
}

pub(super) fn check_victims(before: &World, outcome: &Value) -> Result<(), TestCaseError> {
    let is_victim = |pod: &&Value| text(&outcome[text(&pod["metadata"]["name"])]).starts_with("evicted: Re");
    for pod in before.pods.iter().filter(is_victim) {
        let may_go = objects(before).may_evict(pod);
        prop_assert!(may_go, "{} may not be evicted: {}", pod["metadata"]["name"], outcome);
    }
    Ok(())
}

/// One pass, and all that has to hold after each. Says whether it wrote to a pod.
fn checked_step(world: &mut World, bits: u32) -> Result<bool, TestCaseError> {
    let before = world.clone();
    let outcome = world.step_where(landing(bits));
    prop_assert_eq!(objects(world).breaches(), [""; 0]);
    check_victims(&before, &outcome)?;
    if bits == u32::MAX {
        prop_assert_eq!(objects(world).split_gangs(), [""; 0], "{}", outcome);
    }
    Ok(before.pods != world.pods || outcome.as_object().unwrap().values().any(|outcome| outcome == "Starting"))
}

impl Event {
    /// Returns the bits of the writes that land in the next pass.
    pub(super) fn happen(self, world: &mut World, number: usize) -> u32 {
        match self {
            Self::Submit { tenant, class, pods, gpus, cpus, borrows } => {
                let name = format!("j{number:02}-");
                let made = if pods > 1 {
                    world.gang(TENANTS[tenant], &name, pods, gpus)
                } else {
                    std::slice::from_mut(world.waiting(TENANTS[tenant], &name, gpus))
                };
                made.iter_mut().for_each(|pod| {
                    _ = pod.class(CLASSES[class]).cpus(cpus).annotate("sublet.dev/borrow", &borrows.to_string())
                });
            }
            Self::Finish(place) => {
                let job = |pod: &Value| text(&pod["metadata"]["name"])[..4].to_owned();
                let running: Vec<_> =
                    world.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).map(job).collect();
                world.pods.retain(|pod| running.get(place % running.len().max(1)) != Some(&job(pod)));
            }
            Self::Pass(seconds) => {
                world.pass(seconds);
                world.ledger.resume(world.now);
            }
            Self::Crash(landing) => return landing >> 1,
            Self::VictimsStop => world.restart_evicted(),
        }
        u32::MAX
    }
}

pub(super) fn play(world: &mut World, events: Vec<Event>) -> Result<(), TestCaseError> {
    for (number, event) in events.into_iter().enumerate() {
        let bits = event.happen(world, number);
        world.pass(1);
        checked_step(world, bits)?;
    }
    Ok(())
}

/// Lets victims stop and time pass until nothing more happens.
pub(super) fn settle(world: &mut World) -> Result<(), TestCaseError> {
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
