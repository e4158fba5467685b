//! The pods of a tenant whose Tenant is deleted.

use serde_json::{Value, json};

use sublet_cluster::state::ClusterState;
use sublet_cluster::views::holdings;

use super::world::*;

/// Its namespace stays, with what the operator wrote on it.
fn delete(world: &mut World, tenant: &str, account: Value) {
    world.tenants.retain(|other| other["metadata"]["name"] != tenant);
    let annotations =
        json!({"sublet.dev/enforced-walls": "compute,gpus", "sublet.dev/gpu-account": account.to_string()});
    let metadata = json!({"name": tenant, "labels": {"sublet.dev/tenant": tenant}, "annotations": annotations});
    world.others.push(json!({"kind": "Namespace", "metadata": metadata}));
}

#[test]
fn what_it_borrowed_goes_before_a_living_borrowers_cheaper_work() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.tenant("living", json!({}));
    world.running("gone", "large", "n0", 7);
    world.running("living", "small", "n0", 1).class("interactive");
    delete(&mut world, "gone", json!({}));
    world.waiting("a", "owner", 1);
    assert_eq!(world.step(), json!({"large": "evicted: Reclaimed", "owner": "Reclaiming"}));
}

#[test]
fn its_guarantee_lasts_fifteen_minutes_and_then_even_real_time_work_is_borrowed() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.running("gone", "serving", "n0", 4).class("real-time");
    world.running("gone", "training", "n0", 4);
    world.waiting("gone", "late", 1);
    delete(&mut world, "gone", json!({"guaranteed": {"default": 8}}));
    world.waiting("a", "owner", 8);
    let deleted = world.now;
    assert_eq!(world.step(), json!({"owner": "NoRoom"}));
    world.pass(899);
    assert_eq!(world.step().as_object().unwrap().len(), 1);
    assert_eq!(world.wake, Some(deleted.after(900)));
    world.pass(1);
    let evicted = json!({"serving": "evicted: Reclaimed", "training": "evicted: Reclaimed", "owner": "Reclaiming"});
    assert_eq!(world.step(), evicted);
}

#[test]
fn a_tenant_that_comes_back_has_its_guarantee_again() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.running("gone", "training", "n0", 8);
    delete(&mut world, "gone", json!({"guaranteed": {"default": 8}}));
    world.step();
    world.pass(1000);
    world.tenant("gone", json!({"gpus": {"guaranteed": 8}}));
    world.waiting("a", "owner", 8);
    assert_eq!(world.step(), json!({"owner": "NoRoom"}));
    assert!(world.ledger.deleted_since.is_empty());
}

#[test]
fn its_pods_count_against_the_ancestors_that_are_left_and_are_billed() {
    let mut world = world(json!({"gpus": {"limit": 8}}), &[8, 8]);
    world.running("gone", "training", "n0", 8);
    delete(&mut world, "gone", json!({"ancestors": ["gone-too", "a"], "guaranteed": {"default": 2}}));
    world.waiting("a", "more", 1);
    assert_eq!(world.step(), json!({"more": "GpuLimit"}));
    let billed = |world: &World| {
        let state = ClusterState::new(&world.snapshot(), world.now);
        let holdings = holdings(&state);
        (holdings.pods[0].tenant.map(String::from), holdings.pods[0].borrowed.rounded())
    };
    assert_eq!(billed(&world), (Some("gone".into()), 6.0));
    world.pass(900);
    assert_eq!(billed(&world), (Some("gone".into()), 8.0));
}

#[test]
fn a_former_ancestor_that_is_now_below_it_keeps_its_account() {
    let mut world = world(json!({"parent": "gone"}), &[8]);
    world.running("gone", "training", "n0", 4);
    delete(&mut world, "gone", json!({"ancestors": ["a"]}));
    world.waiting("a", "more", 4);
    assert_eq!(world.step(), json!({"more": "n0"}));
}
