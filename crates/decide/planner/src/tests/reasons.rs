//! A waiting pod's reason tells the causes apart, and its advice is something that would help.

use super::*;

#[test]
fn a_full_pool_scattered_gpus_and_a_tenant_above_its_share_read_differently() {
    let reason = |holder: &str, held: u32| {
        let mut world = world(json!({}), &[8, 8]);
        world.tenant("b", json!({}));
        for node in ["n0", "n1"] {
            world.running(holder, node, node, held);
        }
        world.waiting("a", "waits", 8);
        assert_eq!(world.step(), json!({"waits": "NoRoom"}));
        (
            world.reasons["waits"].clone(),
            world.usage["a"].pools[0].free.map(|(all, most)| [all.rounded(), most.rounded()]),
        )
    };
    let (full, free) = reason("a", 7);
    assert!(full.starts_with("pool default has too few free GPUs") && free == Some([2.0, 1.0]), "{full} {free:?}");
    let (scattered, free) = reason("a", 3);
    assert!(
        scattered.contains("scattered") && scattered.contains("in each pod") && free == Some([10.0, 5.0]),
        "{scattered}"
    );
    let (uneven, _) = reason("b", 8);
    assert!(uneven.contains("another tenant holds more than its fair share") && !uneven.contains(" b "), "{uneven}");
}

#[test]
fn a_tenant_that_holds_nothing_is_not_told_to_free_its_guarantee() {
    let mut world = world(json!({"gpus": {"guaranteed": 8}}), &[8]);
    world.running("platform", "theirs", "n0", 8);
    world.waiting("a", "waits", 1);
    world.step();
    assert!(world.reasons["waits"].ends_with("ask an admin why the tenant's guarantee is not met; sublet doctor says"));
    assert_eq!(world.usage["a"].pools[0].shortage.as_ref().map(|it| it.code()), Some("BlockTaken"));
}
