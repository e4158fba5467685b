//! A guarantee is as good as a cluster of one's own, and whoever is short of it is told.

use crate::harness::*;

const CAPACITY: &str = "/metadata/labels/sublet.dev~1capacity";

fn with_capacity(team: &Team, capacity: &str) -> usize {
    team.editor.list(&format!("pods -l sublet.dev/capacity={capacity}")).len()
}

fn guaranteed_in(pool: &str, gpus: u32) -> Value {
    json!({"gpus": {"pools": {pool: {"guaranteed": gpus}}}})
}

#[test]
fn a_borrowers_scattered_pods_leave_the_owner_a_whole_node_and_are_labelled() {
    let test_pool = TestPool::new("blocks", &[4, 4]);
    let (owner, guest) = (test_pool.owner(4), test_pool.guest(guaranteed_in("blocks", 4)));
    guest.editor.apply(&deployment("small", &test_pool.pod("", 1)).set("/spec/replicas", 8)).ok();
    eventually_eq(|| (with_capacity(&guest, "guaranteed"), with_capacity(&guest, "borrowed")), (4, 4));
    let first = guest.editor.names("pods -l sublet.dev/capacity=guaranteed").remove(0);
    let borrowed = guest.editor.names("pods -l sublet.dev/capacity=borrowed").remove(0);
    guest
        .editor
        .run(&format!("label pod {borrowed} --overwrite sublet.dev/capacity=guaranteed"))
        .forbidden("its sublet.dev/ keys");
    guest.editor.run(&format!("delete pod {first}")).ok();
    eventually_eq(|| (guest.running().len(), with_capacity(&guest, "guaranteed")), (8, 4));

    owner.editor.apply(&test_pool.pod("whole", 4)).ok();
    owner.sees_running("whole");
    owner.editor.sees("pod whole", CAPACITY, "guaranteed");
    eventually_eq(|| (guest.running().len(), guest.gated().len()), (4, 4));

    let why = eventually(|| {
        let why = guest.sublet("why deploy/small").stdout;
        let facts = [
            "pool blocks has too few free GPUs",
            "(Reclaimed)",
            "Pool blocks has 0 free GPUs, and at most 0 on one node.",
        ];
        if facts.iter().all(|fact| why.contains(fact)) { Ok(why) } else { Err(why) }
    });
    assert!(!why.contains("blocks-owner") && !why.contains("whole"), "{why}");
    let status = guest.sublet("status").ok();
    let row =
        status.lines().map(|line| Vec::from_iter(line.split_whitespace())).find(|row| row.first() == Some(&"blocks"));
    assert_eq!(row.unwrap()[..5], ["blocks", "blocks-guest", "4", "4", "4"], "{status}");

    // With a larger guarantee, the borrowers become guaranteed where they stand.
    owner.clear();
    eventually_eq(|| with_capacity(&guest, "borrowed"), 4);
    owner.change(json!({}));
    guest.change(guaranteed_in("blocks", 8));
    eventually_eq(|| with_capacity(&guest, "guaranteed"), 8);
}

#[test]
fn pods_without_gpus_make_room_for_a_guarantee_and_their_successors_do_not_take_it() {
    let test_pool = TestPool::new("cpus", &[2]);
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({})));
    let cpus = guest.admin.get("node cpus-0")["status"]["allocatable"]["cpu"].as_str().unwrap().parse::<u32>().unwrap();
    let hungry =
        pod("", json!({"requests": {"cpu": cpus / 2}})).on_nodes("cpus").annotate("sandbox.sublet.dev/stop-in", "2s");
    guest.editor.apply(&gang_job("crunch", 2, &hungry)).ok();
    guest.editor.sees("job crunch", "/status/ready", 2);
    let first = guest.running().remove(0);
    guest.editor.run(&format!("annotate pod {first} sublet.dev/admitted-")).forbidden("yields to a guarantee");

    owner.editor.apply(&test_pool.pod("own", 1).set("/spec/containers/0/resources/requests/cpu", 1)).ok();
    owner.sees_running("own");
    let events = guest.events("crunch", "Reclaimed");
    assert!(events.len() == 1 && events[0].contains("CPU or memory"), "{events:?}");
    assert_eq!((guest.running().len(), &guest.editor.get("job crunch")["status"]["failed"]), (1, &Value::Null));
}

#[test]
fn real_time_work_starts_beside_training_for_its_guarantee_and_an_event_says_so() {
    let test_pool = TestPool::new("beside", &[4]);
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(guaranteed_in("beside", 2)));
    guest.editor.apply(&test_pool.pod("trains", 2)).ok();
    guest.sees_running("trains");
    let serves = test_pool.pod("serves", 1).label("workload-class", "real-time");
    owner.editor.apply(&serves.set("/spec/containers/0/resources/limits/memory", "1Gi")).ok();
    owner.sees_running("serves");
    eventually_eq(|| owner.events("serves", "ClassesMixed").len(), 1);
    assert_eq!(guest.running(), ["trains"]);
}

#[test]
fn whoever_is_short_is_named_by_a_condition_status_doctor_and_plan() {
    let test_pool = TestPool::new("short", &[4, 4]);
    let (owner, guest) = (test_pool.owner(4), test_pool.guest(guaranteed_in("short", 4)));
    let cluster = Cluster::shared();
    let raised = cluster.plan("", &guest.object(guaranteed_in("short", 12)));
    assert!(
        raised.stderr.contains("tenant short-owner would be short: pool short has 8 GPUs, which is 8 fewer"),
        "{raised:?}"
    );

    owner.admin.run("cordon short-1").ok();
    let message = owner.editor.sees_condition("tenant short-owner", "GuaranteeShort", "PoolTooSmall");
    assert!(message.ends_with("so it can count on 2 of its 4"), "{message}");
    assert!(owner.sublet("status").ok().contains("short-owner is short: pool short has 4 GPUs"));
    eventually(|| {
        let doctor = cluster.sublet("doctor").stdout;
        if doctor.contains("short-owner is short: pool short has 4 GPUs") { Ok(()) } else { Err(doctor) }
    });
    owner.admin.run("uncordon short-1").ok();
    eventually_eq(|| owner.editor.get("tenant short-owner").to_string().contains("GuaranteeShort"), false);
}

#[test]
fn work_that_may_not_borrow_is_refused_where_its_guarantee_can_never_hold_it() {
    let test_pool = TestPool::new("careful", &[4, 4]);
    let owner = test_pool.owner(4);
    let careful = test_pool
        .pod("", 4)
        .set("/spec/nodeSelector", Value::Null)
        .annotate("sublet.dev/borrow", "false")
        .annotate("sublet.dev/pool", "careful");
    let (large, reason) = (gang_job("large", 2, &careful), "tenant careful-owner is guaranteed 4 in pool careful");
    eventually(|| owner.editor.dry_run(&large).failure(reason)).forbidden(reason);
    owner.editor.apply(&gang_job("fits", 1, &careful)).ok();
    owner.editor.sees("pods", "/items/0/spec/nodeName", "careful-0");
    owner.editor.sees("pods", "/items/0/metadata/annotations/sublet.dev~1pool", "careful");
}
