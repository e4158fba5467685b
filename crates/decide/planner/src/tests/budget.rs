//! The ledger stays within its budget, whatever members write and however much is reclaimed.

use serde_json::json;

use std::sync::Arc;

use sublet_cluster::{Pod, PodState, Snapshot};

use super::world::*;
use crate::ledger::encoded_len;
use crate::*;

const CONFIG_MAP: usize = 1 << 20;

#[test]
fn an_owner_or_a_gang_of_any_length_stays_out_of_the_ledger() {
    let mut world = world(json!({}), &[8]);
    let long = |pod: u32| pod.to_string().repeat(400_000);
    for pod in 0..3 {
        let unschedulable = json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
        world.waiting("a", &format!("owned{pod}"), 1).owner("Job", &long(pod))["status"] = unschedulable.clone();
        world.waiting("a", &format!("member{pod}"), 1).role(&long(pod), 0, ("", 1), 1)["status"] = unschedulable;
    }
    world.step();
    world.pass(61);
    assert_eq!(world.step()["owned0"], "evicted: NotBound");
    assert_eq!(world.ledger.backoffs.len(), 6);
    assert!(encoded_len(&world.ledger) < 4096, "{} bytes", encoded_len(&world.ledger));
}

#[test]
fn a_reclaims_victims_share_one_record_and_read_back_apart() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.tenant("b", json!({}));
    for pod in 0..8 {
        world.running("b", &format!("b{pod}"), "n0", 1);
    }
    world.waiting("a", "owner", 8);
    world.step_where(|_| false);
    let stored = json!(world.ledger);
    assert_eq!((world.ledger.evictions.len(), stored["evictions"].as_array().unwrap().len()), (8, 1));
    assert_eq!(serde_json::from_value::<Ledger>(stored).unwrap(), world.ledger);
}

#[test]
fn a_refusal_for_size_costs_history_and_the_reclaim_goes_on_in_waves() {
    let mut world = world(json!({"gpus": {"guaranteed": 64}}), &[8; 9]);
    world.tenant("b", json!({}));
    for pod in 0..72 {
        world.running("b", &format!("b{pod}"), &format!("n{}", pod / 8), 1);
    }
    world.step();
    assert_ne!(world.ledger.history, Default::default());
    world.gang("a", "g", 8, 8);
    let mut refused = world.clone();
    refused.step_where(|_| false);
    world.ledger.lower_budget(&refused.ledger);
    let budget = world.ledger.budget().for_releases();
    let mut waves = 0;
    while world.step()["g0"] == "Reclaiming" {
        assert!(encoded_len(&world.ledger) <= budget && waves < 100);
        world.pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        waves += 1;
    }
    assert!(waves > 1 && budget < encoded_len(&refused.ledger));
    assert_eq!(world.held(["a", "b"]), [64.0, 8.0]);
}

#[test]
fn a_gang_that_a_lowered_budget_cannot_hold_keeps_nobody_waiting() {
    let mut world = world(json!({}), &[8; 3]);
    world.gang("a", "g", 24, 1);
    world.waiting("a", "small", 1);
    world.ledger.lower_budget(&Ledger::default());
    let outcome = world.step();
    assert_eq!((&outcome["g0"], &outcome["small"]), (&json!("LedgerFull"), &json!("n0")));
}

/// With UIDs and node names of their real lengths, and with pods that are read only once.
#[test]
fn the_largest_gang_reclaims_from_one_gpu_borrowers_within_the_budget() {
    let size = sublet_workload::Gang::LARGEST as usize;
    let mut world = world(json!({"gpus": {"guaranteed": size * 8}}), &[]);
    world.tenant("b", json!({}));
    let node = |number: usize| format!("{number:n>63}");
    for number in 0..=size {
        world.node(&node(number), 8);
    }
    world.running("b", "b", "", 1).annotate("sublet.dev/terms", r#"{"capacity": "borrowed"}"#);
    world.waiting("a", "g", 8).member("g", size as u32);
    let snapshot = world.snapshot();
    let [waiter, borrower] = &snapshot.pods[..] else { unreachable!() };
    let copy = |like: &Pod, number: usize, state| {
        let name = format!("{}{number}", like.name);
        Arc::new(Pod { uid: format!("{name:u>36}"), name, state, ..like.clone() })
    };
    let borrowers = (0..(size + 1) * 8).map(|i| copy(borrower, i, PodState::Bound(node(i / 8))));
    let mut pods: Vec<_> = borrowers.chain((0..size).map(|i| copy(waiter, i, PodState::Waiting))).collect();
    let (mut ledger, mut evicted) = (Ledger::default(), 0);
    loop {
        let snapshot = Arc::new(Snapshot { pods: pods.clone(), ..Snapshot::clone(&snapshot) });
        let plan = plan(&snapshot, &ledger, world.now, 128);
        assert!(json!(plan.ledger).to_string().len() < CONFIG_MAP - 1024);
        if let Some(Order::Release { .. }) = plan.orders.first() {
            assert_eq!((plan.orders.len(), evicted), (size, size * 8));
            return;
        }
        assert!(plan.orders.iter().all(|order| matches!(order, Order::Evict { .. })));
        let victims: std::collections::HashSet<_> =
            plan.orders.iter().flat_map(Order::pods).map(|pod| pod.uid.clone()).collect();
        assert!(!victims.is_empty(), "stuck after {evicted}: {:?}", plan.waiting["a"][0].1);
        evicted += victims.len();
        ledger = plan.ledger;
        pods.retain(|pod| !victims.contains(&pod.uid));
    }
}
