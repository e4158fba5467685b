//! Faults against the planner and its ledger, amid random work. `SOAK_FAULTS` and `SOAK_SEED` ask for more, or others.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use sublet_workload::text;

use super::random::*;
use super::*;
use crate::Ledger;

/// Far below what a ConfigMap holds, and far above what four nodes can need.
const LARGEST_LEDGER: usize = 16 << 10;

/// What happens before a pass, and what then becomes of the leader.
type Step = (Change, Leader);

#[derive(Clone, Debug)]
enum Change {
    Work(Event),
    /// A paused leader's writes arrive.
    Wake,
    LoseLedger,
    Edit {
        tenant: usize,
        guaranteed: u32,
        above: Option<u32>,
    },
    /// Or made again, if it is gone.
    DeleteTenant(usize),
    /// Or back, if it is gone.
    LoseNode(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Leader {
    Lives,
    /// Only the writes with these bits land.
    Dies(u32),
    /// It stores its ledger and stalls. Its writes arrive at the next `Wake`.
    Pauses,
}

fn step() -> impl Strategy<Value = Step> {
    let leaf = || prop::sample::select(&[0, 1, 3, 4][..]);
    let edit = (leaf(), 0..12u32, prop::option::of(0..8u32));
    let change = prop_oneof![
        14 => event().prop_filter("the leader's fate is drawn apart", |event| !matches!(event, Event::Crash(_))).prop_map(Change::Work),
        2 => Just(Change::Wake),
        1 => Just(Change::LoseLedger),
        2 => edit.prop_map(|(tenant, guaranteed, above)| Change::Edit { tenant, guaranteed, above }),
        1 => leaf().prop_map(Change::DeleteTenant),
        2 => (0..4usize).prop_map(Change::LoseNode),
    ];
    (change, prop_oneof![3 => Just(Leader::Lives), 1 => any::<u32>().prop_map(Leader::Dies), 1 => Just(Leader::Pauses)])
}

type Tally = BTreeMap<&'static str, u64>;

#[derive(Default)]
struct Storm {
    world: World,
    /// Its tenants and nodes, for those that come back.
    first: World,
    /// Each pod as a paused leader saw it, and as it would leave it.
    late: Vec<(Value, Value)>,
    /// The UIDs of the pods whose fate was decided, and judged, under an earlier budget.
    decided_earlier: BTreeSet<String>,
    /// Only those that hit something.
    faults: Tally,
}

impl Storm {
    fn count(&mut self, fault: &'static str, has_hit: bool) {
        *self.faults.entry(fault).or_default() += u64::from(has_hit);
    }

    fn take(&mut self, (change, leader): Step, number: usize) -> Result<(), TestCaseError> {
        let has_pods =
            |world: &World, tenant: usize| world.pods.iter().any(|pod| pod["metadata"]["namespace"] == TENANTS[tenant]);
        match change {
            Change::Work(event) => _ = event.happen(&mut self.world, number),
            Change::Wake => {
                let mut after = self.world.clone();
                for (seen, left) in self.late.drain(..) {
                    // A write names the version that it was planned on.
                    after.pods.iter_mut().filter(|pod| **pod == seen).for_each(|pod| *pod = left.clone());
                }
                self.judge(&after, &json!({}))?;
                self.world = after;
            }
            Change::LoseLedger => {
                self.count("ledger lost", !self.world.ledger.is_settled());
                // The ledger is all that tells a successor of a paused leader's writes, so the two faults are not combined.
                (self.world.ledger, self.late, self.decided_earlier) = Default::default();
            }
            Change::Edit { tenant, guaranteed, above } => {
                let mut spec =
                    self.first.tenants.iter().find(|it| name(it) == TENANTS[tenant]).unwrap()["spec"].clone();
                // Children's guarantees have to fit their parent's.
                let most = spec["gpus"]["guaranteed"].as_u64().filter(|_| spec["parent"].is_string());
                let guaranteed = most.unwrap_or(u64::MAX).min(guaranteed.into());
                spec["gpus"]["guaranteed"] = json!(guaranteed);
                spec["gpus"]["limit"] = json!(above.map(|above| guaranteed + u64::from(above)));
                let differs = self.world.tenants.iter().any(|it| name(it) == TENANTS[tenant] && it["spec"] != spec);
                self.count("tenant edited", differs && has_pods(&self.world, tenant));
                self.world.tenant(TENANTS[tenant], spec);
                self.decided_earlier = self.decided();
            }
            Change::DeleteTenant(tenant) => {
                let has_gone = toggle(&mut self.world.tenants, &self.first.tenants, TENANTS[tenant]);
                self.count("tenant deleted", has_gone && has_pods(&self.world, tenant));
                self.decided_earlier = self.decided();
            }
            Change::LoseNode(node) => {
                let node = format!("n{node}");
                let has_gone = toggle(&mut self.world.nodes, &self.first.nodes, &node);
                self.count("node lost", has_gone && self.world.pods.iter().any(|pod| pod["spec"]["nodeName"] == *node));
            }
        }
        self.pass(leader)
    }

    fn pass(&mut self, leader: Leader) -> Result<(), TestCaseError> {
        let world = &mut self.world;
        let is_stranded = |pod: &&mut Value| {
            pod["spec"]["nodeName"].as_str().is_some_and(|node| world.nodes.iter().all(|it| name(it) != node))
        };
        for pod in world.pods.iter_mut().filter(is_stranded) {
            pod["metadata"]["deletionTimestamp"] = json!(world.now.to_string());
        }
        world.pass(1);

        // Any of its writes may land, so the whole plan is judged.
        let mut done = self.world.clone();
        let outcome = done.step();
        self.judge(&done, &outcome)?;
        // A release that has begun is finished even if a member has lost its node since.
        let decided = self.decided();
        let split = objects(&self.with_writes(&done, |pod| decided.contains(uid(pod)))).split_gangs();
        let newly_split = objects(&done).split_gangs().into_iter().find(|gang| !split.contains(gang));
        prop_assert_eq!(newly_split, None, "{}", outcome);
        prop_assert!(json!(done.ledger).to_string().len() < LARGEST_LEDGER, "{}", json!(done.ledger));

        self.world.ledger = done.ledger;
        let (mut lands, mut lost) = (landing(if let Leader::Dies(bits) = leader { bits } else { 0 }), Vec::new());
        for (seen, left) in self.world.pods.iter_mut().zip(done.pods).filter(|(seen, left)| *seen != left) {
            match leader == Leader::Lives || lands(name(seen)) {
                true => *seen = left,
                false => lost.push((seen.clone(), left)),
            }
        }
        if leader == Leader::Pauses {
            self.count("leader paused", !lost.is_empty());
            self.late.extend(lost);
        } else {
            self.count("leader killed", !lost.is_empty());
        }
        self.decided_earlier = &self.decided_earlier & &self.decided();
        Ok(())
    }

    /// The UIDs of the pods that the ledger is to release or to evict.
    fn decided(&self) -> BTreeSet<String> {
        let Ledger { releases, evictions, .. } = &self.world.ledger;
        let released = releases.iter().flat_map(|release| release.pods.keys());
        released.chain(evictions.iter().flat_map(|eviction| &eviction.pods)).cloned().collect()
    }

    /// The world, with those pods of `after` that pass `lands`.
    fn with_writes(&self, after: &World, lands: impl Fn(&Value) -> bool) -> World {
        let mut world = self.world.clone();
        world
            .pods
            .iter_mut()
            .zip(&after.pods)
            .filter(|(_, left)| lands(left))
            .for_each(|(pod, left)| *pod = left.clone());
        world
    }

    /// A lowered limit leaves a tenant above it, so it is a breach only to add to that.
    fn judge(&self, after: &World, outcome: &Value) -> Result<(), TestCaseError> {
        let is_earlier = |pod: &Value| self.decided_earlier.contains(uid(pod));
        let mut known = objects(&self.with_writes(after, is_earlier)).breaches();
        known.retain(|breach| breach.starts_with("tenant"));
        let new: Vec<_> = objects(after).breaches().into_iter().filter(|breach| !known.contains(breach)).collect();
        prop_assert_eq!(new, [""; 0], "{}", outcome);

        let mut outcome = outcome.clone();
        self.world.pods.iter().filter(|pod| is_earlier(pod)).for_each(|pod| outcome[name(pod)] = Value::Null);
        // The planner counts the pods that it is releasing, such as a gang's new member, and the checker does not.
        let with_releases = || self.with_writes(after, |pod| pod["metadata"]["deletionTimestamp"].is_null());
        check_victims(&self.world, &outcome).or_else(|_| check_victims(&with_releases(), &outcome))
    }

    /// With room and budget for anything, all work runs in the end, and the ledger forgets it.
    fn drain(mut self) -> Result<(), TestCaseError> {
        self.take((Change::Wake, Leader::Lives), 0)?;
        self.world.nodes = self.first.nodes.clone();
        (0..3).for_each(|spare| _ = self.world.node(&format!("spare{spare}"), 8));
        TENANTS.iter().for_each(|tenant| self.world.tenant(tenant, json!({"gpus": {"guaranteed": 1000}})));
        self.decided_earlier = self.decided();
        for _ in 0..200 {
            self.world.restart_evicted();
            self.take((Change::Work(Event::Pass(61)), Leader::Lives), 0)?;
            if self.world.pods.is_empty() && self.world.ledger.is_settled() {
                return Ok(());
            }
            // A gang can end only once it is whole.
            let is_ending =
                |pod: &&Value| pod["spec"]["nodeName"].is_string() && pod["metadata"]["deletionTimestamp"].is_null();
            let job = |pod: &Value| name(pod)[..4].to_owned();
            let unready: Vec<_> = self.world.pods.iter().filter(|pod| !is_ending(pod)).map(job).collect();
            self.world.pods.retain(|pod| unready.contains(&job(pod)));
        }
        Err(TestCaseError::fail(format!("some work never runs: {}", self.world.step())))
    }
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn uid(pod: &Value) -> &str {
    text(&pod["metadata"]["uid"])
}

/// Says whether it has gone.
fn toggle(now: &mut Vec<Value>, first: &[Value], which: &str) -> bool {
    let has_gone = now.extract_if(.., |it| name(it) == which).count() > 0;
    now.extend(first.iter().filter(|it| !has_gone && name(it) == which).cloned());
    has_gone
}

#[test]
fn no_fault_breaks_a_limit_or_strands_a_pod() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (wanted, seed, tally) = (number("SOAK_FAULTS", 500), number("SOAK_SEED", 1), RefCell::new(Tally::new()));
    let faults = || tally.borrow().values().sum::<u64>();
    for rng_seed in (seed << 32..).take_while(|_| faults() < wanted).map(RngSeed::Fixed) {
        let config = ProptestConfig {
            rng_seed,
            cases: 1,
            failure_persistence: None,
            max_shrink_iters: 1000,
            ..Default::default()
        };
        let played =
            TestRunner::new(config).run(&(cluster(), prop::collection::vec(step(), 1..100)), |(world, steps)| {
                let mut storm = Storm { first: world.clone(), world, ..Storm::default() };
                steps.into_iter().zip(0..).try_for_each(|(step, number)| storm.take(step, number))?;
                storm.faults.iter().for_each(|(fault, count)| *tally.borrow_mut().entry(fault).or_default() += count);
                storm.drain()
            });
        played.unwrap_or_else(|failure| panic!("{failure:?}"));
    }
    println!("{} faults in simulation, with seed {seed}: {:?}", faults(), tally.borrow());
}
