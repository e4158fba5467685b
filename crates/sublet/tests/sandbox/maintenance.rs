//! MaintenanceWindows.

use crate::harness::*;
use crate::reservations::dated;

const CORDONED: &str = "/metadata/annotations/sublet.dev~1cordoned";

#[test]
fn a_window_empties_cordons_and_returns_its_nodes_at_no_cost_to_a_job() {
    let test_pool = TestPool::new("mend", &[4, 4]);
    let team = test_pool.owner(4);
    let admin = &team.admin;
    admin.run("cordon mend-1").ok();
    team.editor.create(&gang_job("train", 1, &test_pool.pod("", 4).set("/spec/terminationGracePeriodSeconds", 1))).ok();
    team.editor.sees("job train", "/status/ready", 1);
    let victim = team.running().remove(0);

    let spec = dated(json!({"nodeSelector": {"matchLabels": {"test": "mend"}}}), [3600, 7200]);
    admin.create(&object("sublet.dev/v1alpha1", "MaintenanceWindow", "mend", spec)).ok();
    let busy = admin.sees_condition("maintenancewindow mend", "Drained", "Busy");
    assert!(busy.contains(&format!("{victim} is evicted in time")), "{busy}");
    admin.sees("maintenancewindow mend", "/status/emptyNodes", json!(["mend-1"]));
    for subject in [victim.as_str(), "train"] {
        let notice = eventually(|| team.events(subject, "MaintenanceAhead").pop().ok_or("no Event"));
        assert!(notice.contains("window mend") && notice.contains("will be evicted at about"), "{notice}");
    }

    admin.patch("maintenancewindow mend", json!({"spec": dated(json!({}), [2, 12])})).ok();
    admin.sees_condition("maintenancewindow mend", "Drained", "Empty");
    admin.sees("node mend-0", CORDONED, "true");
    admin.sees("node mend-0", "/spec/unschedulable", true);
    admin.sees("maintenancewindow mend", "/status/phase", "Active");
    assert_eq!(team.events(&victim, "Maintenance").len(), 1);
    // Admission takes work though no node does.
    team.editor
        .create(
            &test_pool
                .pod("late", 1)
                .class("real-time")
                .set("/spec/containers/0/resources/limits", json!({"nvidia.com/gpu": 1, "cpu": 1, "memory": "1Gi"})),
        )
        .ok();
    team.sees_waiting("late", "Maintenance");
    team.editor.run("delete pod late").ok();

    admin.sees("maintenancewindow mend", "/status/phase", "Ended");
    team.editor.sees("job train", "/status/ready", 1);
    assert_eq!(team.editor.get("job train")["status"]["failed"], Value::Null);
    let cordon = |node| {
        let node = admin.get(&format!("node {node}"));
        json!([node["spec"]["unschedulable"], node.pointer(CORDONED)])
    };
    assert_eq!(["mend-0", "mend-1"].map(cordon), [json!([null, null]), json!([true, null])]);
    admin.run("delete maintenancewindow mend").ok();
}

#[test]
fn the_queue_may_change_little_of_a_node_and_no_cordon_but_its_own() {
    let admin = Cluster::shared().admin();
    admin
        .create(&list([
            node("confined", "confined", 0),
            node("closed", "confined", 0).set("/spec/unschedulable", true),
        ]))
        .ok();
    // The group gives it the right, so that only the admission policy can refuse.
    let queue = admin.with("--as system:serviceaccount:sublet-system:sublet-queue --as-group system:masters");
    let patch = |node: &str, path: &str, value: Value| {
        queue.patch(&format!("node {node} --dry-run=server"), json!({}).set(path, value))
    };
    patch("confined", "/metadata/labels/nvidia.com~1mig.config", json!("all-1g.10gb")).ok();
    patch("confined", "/metadata/annotations/sublet.dev~1last-capacity", json!("{}")).ok();
    let own = json!({"spec": {"unschedulable": true}}).set(CORDONED, "true");
    queue.patch("node confined --dry-run=server", own).ok();
    patch("confined", "/metadata/labels/test", json!("other")).fails("may change only");
    patch("confined", "/spec/taints", json!([{"key": "other", "effect": "NoSchedule"}])).fails("may change only");
    patch("confined", "/spec/unschedulable", json!(true)).fails("has to mark its own cordon");
    patch("closed", "/spec/unschedulable", Value::Null).fails("neither lift nor claim");
    patch("closed", CORDONED, json!("true")).fails("neither lift nor claim");
    admin.run("delete nodes confined closed").ok();
}
