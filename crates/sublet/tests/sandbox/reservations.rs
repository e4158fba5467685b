//! GpuReservations: guarantees with dates.

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

/// The spec with a start and an end, each so many seconds after the last whole one.
pub fn dated(spec: Value, seconds: [i64; 2]) -> Value {
    let now = Timestamp::now().as_second();
    let [start, end] = seconds.map(|after| Timestamp::from_second(now + after).unwrap().to_string());
    spec.set("/start", start).set("/end", end)
}

pub fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

fn reservation(name: &str, spec: Value, seconds: [i64; 2]) -> Value {
    object("sublet.dev/v1alpha1", "GpuReservation", name, dated(spec, seconds))
}

#[test]
fn a_reservation_from_a_lender_is_kept_at_its_start_and_its_work_borrows_after_its_end() {
    const CAPACITY: &str = "/metadata/labels/sublet.dev~1capacity";
    let test_pool = TestPool::new("booked", &[4]);
    let (lender, guest) = (test_pool.owner(4), test_pool.guest(json!({})));
    let from = json!([{"tenant": lender.name, "gpus": 4}]);
    let booked =
        reservation("booked", json!({"tenant": guest.name, "gpus": 4, "pool": "booked", "from": from}), [10, 18]);
    guest.admin.create(&booked).ok();
    guest.admin.sees_condition("gpureservation booked", "Short", "Kept");
    lender.editor.sees("tenant booked-owner", "/status/usage/reservations/0/gpus", -4);
    let told = eventually(|| lender.events(&lender.namespace, "GuaranteeLowered").pop().ok_or("no Event"));
    assert!(told.contains("takes 4 GPUs") && !told.contains(&guest.name), "{told}");

    lender.editor.create(&test_pool.pod("meanwhile", 4).set("/spec/terminationGracePeriodSeconds", 1)).ok();
    lender.editor.sees("pod meanwhile", CAPACITY, "borrowed");
    guest.editor.create(&test_pool.pod("deadline", 4)).ok();
    guest.editor.sees("pod deadline", CAPACITY, "guaranteed");
    let released = time(&guest.editor.get("pod deadline")["metadata"]["annotations"]["sublet.dev/released"]);
    let delay = released.duration_since(time(&booked["spec"]["start"]));
    assert!(delay.abs() < SignedDuration::from_secs(7), "{delay}");
    lender.editor.sees_gone("pod meanwhile");

    guest.admin.sees("gpureservation booked", "/status/phase", "Ended");
    guest.editor.sees("pod deadline", CAPACITY, "borrowed");
    assert_eq!(guest.running(), ["deadline"]);
    lender.editor.sees("tenant booked-owner", "/status/usage/reservations", json!([]));
}

#[test]
fn a_refusal_names_the_conflict_and_lasts_only_as_long_as_that() {
    let test_pool = TestPool::new("clash", &[8]);
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({})));
    let (admin, spec) = (&owner.admin, json!({"tenant": guest.name, "gpus": 4, "pool": "clash"}));
    let [first, second] = ["clash-a", "clash-b"].map(|name| reservation(name, spec.clone(), [3600, 7200]));
    admin.create(&first.clone().set("/spec/start", "2027-03-02T08:00:00")).fails("write a time with its zone");
    admin.create(&first.clone().set("/spec/end", "2020-03-02T08:00:00+01:00")).fails("end has to be after start");
    guest.editor.create(&first).fails("forbidden");

    admin.create(&list([first, second])).ok();
    let conflict = admin.sees_condition("gpureservation clash-b", "Ready", "Conflict");
    assert!(conflict.contains("reservation clash-a") && conflict.contains("tenant clash-owner"), "{conflict}");
    admin.sees("gpureservation clash-b", "/status/phase", "Refused");
    admin.patch("gpureservation clash-a", json!({"spec": {"gpus": 7}})).ok();
    admin.sees_condition("gpureservation clash-a", "Ready", "Conflict");
    admin.sees("gpureservation clash-a", "/status/inForce/gpus", 4);
    admin.patch("gpureservation clash-a", json!({"spec": {"gpus": 2}})).ok();
    admin.sees_condition("gpureservation clash-b", "Ready", "InForce");

    // A window is never refused, and takes back no promise.
    let window = dated(json!({"nodeSelector": {"matchLabels": {"test": "clash"}}}), [4000, 5000]);
    admin.create(&object("sublet.dev/v1alpha1", "MaintenanceWindow", "clash", window)).ok();
    let short = admin.sees_condition("gpureservation clash-b", "Short", "PoolTooSmall");
    assert!(short.contains("maintenance window clash"), "{short}");
    admin.sees_condition("gpureservation clash-b", "Ready", "InForce");
    assert!(Cluster::shared().sublet("doctor").stdout.contains("reservation clash-b is short"));
    admin.run("delete maintenancewindow/clash gpureservation/clash-a gpureservation/clash-b").ok();
}

#[test]
fn a_leader_that_is_down_across_a_start_and_an_end_catches_up_and_bills_the_dates() {
    let mut stage = Stage::new("reservations-down");
    let admin = stage.cluster.admin();
    let (_taker, lender) = (stage.team("taker", json!({})), stage.team("lender", json!({"gpus": {"guaranteed": 2}})));
    let sees_run_times_stored = |count: usize| {
        lender.editor.create(&Stage::pod(&format!("p{count}"), 1).run_for("3s")).ok();
        let stored = || {
            let map = admin.get("configmap run-times -n sublet-system");
            let runs: Value = serde_json::from_str(map["data"]["run-times.json"].as_str()?).unwrap();
            Some(runs["tenant-lender"].as_array()?.len())
        };
        eventually_eq(stored, Some(count));
    };
    sees_run_times_stored(1);
    let from = json!([{"tenant": "lender", "gpus": 2}]);
    let missed = reservation("missed", json!({"tenant": "taker", "gpus": 3, "from": from}), [6, 10]);
    let window = |node: &str, seconds| {
        let spec = dated(json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}}}), seconds);
        object("sublet.dev/v1alpha1", "MaintenanceWindow", node, spec)
    };
    admin.create(&list([missed.clone(), window("n0", [0, 6]), window("n1", [10, 3600])])).ok();
    admin.sees("gpureservation missed", "/status/phase", "Scheduled");
    admin.sees("node n0", "/spec/unschedulable", true);
    stage.serve.kill();
    assert!(Timestamp::now() < time(&missed["spec"]["start"]), "the leader has seen the start");
    eventually_eq(|| Timestamp::now() > time(&missed["spec"]["end"]), true);

    stage.restart();
    admin.sees("gpureservation missed", "/status/phase", "Ended");
    admin.sees("node n0", "/spec/unschedulable", Value::Null);
    admin.sees("node n1", "/spec/unschedulable", true);
    admin.sees("usagerecord taker.current", "/spec/tenant", "taker");
    let unused = || {
        let rows = stage.cluster.sublet("usage --tenant taker -o json").json()["rows"].take();
        rows[0]["unusedGpuHours"].as_f64().map(|hours| (hours * 36_000.0).round() / 10.0)
    };
    eventually_eq(unused, Some(3.0 * 4.0));
    assert!(stage.serve.metrics().contains("sublet_reservations{phase=\"Ended\"} 1"));
    sees_run_times_stored(2);

    stage.cluster.sublet("uninstall").ok();
    let node = admin.get("node n1");
    assert!(node["spec"]["unschedulable"].is_null() && !node.to_string().contains("sublet.dev/cordoned"), "{node}");
}
