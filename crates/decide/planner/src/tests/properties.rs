//! Random clusters, judged by `sublet-checker`. `PROPTEST_CASES` asks for more of them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sublet_workload::text;

use super::random::*;
use super::*;
use crate::Ledger;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn budgets_nodes_and_gangs_hold_and_evictions_end_with_the_guarantees_met(
        mut world in cluster(),
        events in prop::collection::vec(event(), 1..40),
    ) {
        world.settings["queue"] = json!({"holdRoomAfterSeconds": 1_000_000});
        play(&mut world, events)?;
        settle(&mut world)?;
        // The longest pause is over.
        world.pass(7200);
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
        // A change of capacity is written whatever else is, and then leaves the ledger.
        let decisions = |world: &World| Ledger { capacities: Default::default(), ..world.ledger.clone() };
        let ledger = decisions(&world);
        let acts = |outcome: &Value| {
            let all = outcome.as_object().unwrap().clone().into_iter();
            all.filter(|(_, outcome)| is_eviction(outcome) || !text(outcome).starts_with(char::is_uppercase)).collect::<Value>()
        };
        let second = world.step_where(|_| false);
        // No pass evicts what it has just released. So a higher class that rests on its family's guarantee takes a second
        // pass to preempt what has started on its tenant's own.
        let (before, after) = (json!(ledger), json!(world.ledger));
        let is_new = |pod: &Value| before["releases"].as_array().unwrap().iter().any(|it| it["pods"].get(text(pod)).is_some());
        let preempts_new_work = after["evictions"].as_array().unwrap().iter().any(|it| {
            let rests_on_its_family = after["grants"][text(&it["claimant"])]["covered"]["levelsUp"].as_u64() > Some(0);
            it["cause"] == "Preempted" && rests_on_its_family && is_new(&it["pods"][0])
        });
        prop_assume!(!preempts_new_work);
        prop_assert_eq!(acts(&second), acts(&first));
        prop_assert!(decisions(&world) == ledger, "{} then {} after {}", json!(ledger), json!(world.ledger), first);
    }

    #[test]
    fn the_victims_for_one_pod_hold_the_fewest_gpus_that_any_set_could(
        nodes in prop::collection::vec(prop::collection::vec((1..5u32, 1..20u32), 0..6), 1..4),
        (gpus, cpus) in (1..9u32, 1..50u32),
    ) {
        let mut world = world(json!({"gpus": {"guaranteed": gpus}}), &[]);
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
