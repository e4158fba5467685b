//! The promises, judged by `sublet-checker` over hours of varied clusters. `SOAK_SCENARIOS` and `SOAK_SEED` ask for
//! more of those, or others. `SOAK_RESERVATIONS` asks for more that have a reservation.

use std::collections::BTreeMap;

use sublet_checker::{
    Answer, Outcome, Promise, Queue, RawCluster, Scenario, generate, generate_with_a_reservation, shrink,
};
use sublet_cluster::state::ClusterState;
use sublet_cluster::views::{accept_reservation, reservation_shortfall};
use sublet_workload::text;

use super::*;

impl World {
    /// Takes over all of the checker's cluster but its pods.
    fn follow(&mut self, cluster: &RawCluster) {
        if self.tenants.is_empty() {
            self.tenants = cluster.tenants.clone();
            self.pools = serde_json::from_value(json!(cluster.pools)).unwrap();
            self.nodes = cluster.nodes.clone();
        }
        self.now = Time(0).after(cluster.now);
        self.hours_used.clone_from(&cluster.hours_used);
        let others = [&cluster.owners, &cluster.hardware, &cluster.claims, &cluster.calendar];
        self.others = others.into_iter().flatten().cloned().collect();
    }
}

impl Queue for World {
    fn accepts(&mut self, cluster: &RawCluster, reservation: &Value) -> bool {
        self.follow(cluster);
        self.pods.clone_from(&cluster.pods);
        let spec = serde_json::from_value(reservation["spec"].clone()).unwrap();
        accept_reservation(&self.snapshot(), text(&reservation["metadata"]["name"]), &spec, self.now).is_ok()
    }

    fn is_short(&mut self, cluster: &RawCluster, reservation: &Value) -> bool {
        self.follow(cluster);
        self.pods.clone_from(&cluster.pods);
        let snapshot = self.snapshot();
        let accepted = snapshot.calendar.reservations.iter().find(|it| reservation["metadata"]["name"] == it.name);
        reservation_shortfall(&ClusterState::new(&snapshot, self.now), accepted.unwrap()).is_some()
    }

    fn pass(&mut self, cluster: &mut RawCluster) -> Answer {
        self.follow(cluster);
        self.pods = std::mem::take(&mut cluster.pods);
        let outcome = self.step();
        cluster.nodes.clone_from(&self.nodes);
        cluster.pods = std::mem::take(&mut self.pods);
        cluster.claims = self.others.extract_if(.., |other| other["kind"] == "ResourceClaim").collect();
        let mut answer =
            Answer { wake: self.wake.map(|wake| (wake.0 as u64).div_ceil(1000) as u32), ..Answer::default() };
        for (pod, outcome) in outcome.as_object().unwrap() {
            if let Some((_, reason)) = text(outcome).split_once(": ") {
                answer.evictions.insert(pod.clone(), reason.into());
            } else if self.reasons.contains_key(pod) {
                answer.waits.insert(pod.clone(), text(outcome).into());
            }
        }
        answer
    }
}

fn play(scenario: &Scenario) -> Outcome {
    let mut queue = World::default();
    queue.settings = json!({});
    queue.has_a_scheduler = true;
    sublet_checker::play(scenario, &mut queue)
}

#[track_caller]
pub(super) fn keeps_its_promises(scenario: Value) {
    let violations = play(&serde_json::from_value(scenario).unwrap()).violations;
    assert!(violations.is_empty(), "{violations:?}");
}

/// The variable says how many.
fn seeds(variable: &str, default: u64) -> std::ops::Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("SOAK_SEED", 0) << 32;
    first..first + number(variable, default)
}

fn smallest_case(scenario: Scenario, promise: Promise) -> Scenario {
    shrink(scenario, |smaller| play(smaller).violations.contains_key(&promise))
}

fn describe(seed: u64, case: &Scenario, promise: Promise) -> String {
    format!("seed {seed}, {:?}\n{}: {}", play(case).violations[&promise], json!(promise), json!(case))
}

#[test]
fn every_promise_is_kept() {
    let (mut counts, mut broken) = (BTreeMap::<_, u32>::new(), Vec::new());
    for seed in seeds("SOAK_SCENARIOS", 150) {
        for promise in play(&generate(seed)).violations.into_keys() {
            if !counts.contains_key(&promise) {
                broken.push(describe(seed, &smallest_case(generate(seed), promise), promise));
            }
            *counts.entry(promise).or_default() += 1;
        }
    }
    assert!(broken.is_empty(), "{counts:?}\n{}", broken.join("\n"));
}

#[test]
fn every_accepted_reservation_is_kept() {
    let (mut fates, mut broken) = (BTreeMap::<_, u32>::new(), Vec::new());
    for seed in seeds("SOAK_RESERVATIONS", 40) {
        let outcome = play(&generate_with_a_reservation(seed));
        for fate in outcome.reservations {
            *fates.entry(fate).or_default() += 1;
        }
        // Two kinds of finding have nothing to do with dates, and are for the other test to report: work that waits for
        // a reclaim beside idle GPUs, and whatever breaks without dates too.
        for (promise, violation) in outcome.violations {
            if promise == Promise::UsesIdleGpus && violation.message.ends_with("Reclaiming") {
                continue;
            }
            let case = smallest_case(generate_with_a_reservation(seed), promise);
            if !case.is_timeless() {
                broken.push(describe(seed, &case, promise));
            }
        }
    }
    println!("{fates:?}");
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn a_gang_that_outgrows_a_small_block_in_memory_takes_a_larger_one_on_the_same_model() {
    let scenario = json!({
        "nodes": [
            {"cards": 8, "cpus": 64, "gibibytes": 560, "pool": 0, "is_newer_model": true},
            {"cards": 8, "cpus": 64, "gibibytes": 560, "pool": 0},
        ],
        "pools": [{"devices": "Cards"}],
        "tenants": [{"guaranteed": [1]}, {"guaranteed": [12]}, {"guaranteed": [1]}],
        "workloads": [{
            "arrives": 0, "delay": 1, "refuses_to_borrow": true, "tenant": 1,
            "stages": [{"cpus": 1, "devices": 1, "gibibytes": 160, "pods": 3}],
        }],
    });
    keeps_its_promises(scenario);
}

#[test]
fn a_gang_that_outgrows_a_small_block_in_cards_takes_a_larger_one_and_is_not_reclaimed() {
    let scenario = json!({
        "nodes": [
            {"cards": 4, "cpus": 32, "gibibytes": 280, "pool": 0},
            {"cards": 4, "cpus": 32, "gibibytes": 280, "pool": 0, "is_newer_model": true},
        ],
        "pools": [{"devices": "Cards"}],
        "tenants": [{"guaranteed": [1]}, {"guaranteed": [7]}],
        "workloads": [
            {"arrives": 0, "stages": [{"cpus": 32, "devices": 0, "gibibytes": 1, "pods": 1}], "tenant": 0},
            {"arrives": 0, "stages": [{"cpus": 1, "devices": 2, "gibibytes": 1, "pods": 2}], "tenant": 1},
            {"arrives": 1, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 1, "pods": 1}], "tenant": 0},
        ],
    });
    keeps_its_promises(scenario);
}

#[test]
fn a_gang_ties_its_block_to_an_idle_node_before_it_reclaims_one() {
    let stages = json!([{"cpus": 1, "devices": 1, "gibibytes": 1, "pods": 1}, {"cpus": 20, "devices": 1, "gibibytes": 8, "pods": 2}]);
    let scenario = json!({
        "nodes": [{"cards": 4, "cpus": 32, "gibibytes": 280, "pool": 0}, {"cards": 4, "cpus": 56, "gibibytes": 280, "pool": 0}],
        "pools": [{"devices": "Cards"}],
        "tenants": [{"guaranteed": [0]}, {"guaranteed": [4]}],
        "workloads": [
            {"arrives": 0, "delay": 1, "stages": stages, "tenant": 0},
            {"arrives": 3, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 1, "pods": 3}], "tenant": 1},
        ],
    });
    keeps_its_promises(scenario);
}

#[test]
fn work_that_has_to_borrow_anyway_evicts_nothing_while_gpus_are_idle() {
    let node = |cards, cpus, pool| json!({"cards": cards, "cpus": cpus, "gibibytes": cards * 70, "pool": pool});
    let stages = |pods, cpus| json!([{"cpus": cpus, "devices": 1, "gibibytes": 1, "pods": pods}]);
    let scenario = json!({
        "nodes": [node(8, 64, 0), node(2, 16, 1), node(2, 28, 1)],
        "pools": [{"devices": "Cards"}, {"devices": "Cards"}],
        "tenants": [{"guaranteed": [1, 1]}, {"guaranteed": [0, 3]}],
        "workloads": [
            {"arrives": 0, "stages": stages(3, 1), "tenant": 1},
            {"arrives": 1, "delay": 10, "pool": 1, "stages": stages(1, 1), "tenant": 1},
            {"arrives": 110, "stages": stages(2, 20), "tenant": 0},
        ],
    });
    keeps_its_promises(scenario);
}

#[test]
fn a_later_stage_that_needs_more_memory_is_placed_first() {
    let node = json!({"cards": 4, "cpus": 56, "gibibytes": 280, "pool": 0});
    let stages = json!([{"cpus": 8, "devices": 1, "gibibytes": 1, "pods": 3}, {"cpus": 4, "devices": 1, "gibibytes": 160, "pods": 2}]);
    let scenario = json!({
        "nodes": [node, node],
        "pools": [{"devices": "Cards"}],
        "tenants": [{"guaranteed": [8]}],
        "workloads": [
            {"arrives": 0, "stages": [{"cpus": 1, "devices": 1, "gibibytes": 1, "pods": 1}], "tenant": 0},
            {"arrives": 0, "delay": 10, "refuses_to_borrow": true, "stages": stages, "tenant": 0},
        ],
    });
    keeps_its_promises(scenario);
}
