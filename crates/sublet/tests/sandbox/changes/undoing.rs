//! Once a mistake is undone, limits and guarantees hold again.

use super::*;

/// While the mistake lasts, a borrower's waiting pods take the whole pool.
fn a_guarantee_holds_after(name: &str, mistake: impl Fn(&Stage, &Team), undo: impl Fn(&mut Stage)) {
    let mut stage = Stage::new(name);
    let spec = json!({"namespaces": ["a-dev"], "gpus": {"limit": 2}});
    let (borrower, owner) = (stage.team("a", spec.clone()), stage.team("b", json!({"gpus": {"guaranteed": 8}})));
    borrower.editor.create(&list((0..5).map(|i| job(&format!("j{i}"), &Stage::pod("", 2))))).ok();
    eventually_eq(|| (borrower.running().len(), borrower.gated().len()), (1, 4));

    mistake(&stage, &borrower);
    sees_pods(&borrower.admin, 4);
    undo(&mut stage);
    borrower.change(spec);
    eventually(|| owner.editor.create(&gang_job("whole", 2, &Stage::pod("", 4))).result());
    sees_pods(&owner.admin, 2);

    owner.clear();
    eventually_eq(|| (borrower.running().len(), borrower.gated().len()), (1, 4));
    assert!(borrower.admin.list("jobs").iter().all(|job| job["status"]["failed"].is_null()));
}

#[test]
fn a_namespace_is_dropped_and_put_back() {
    a_guarantee_holds_after("dropped", |_, team| team.change(json!({"namespaces": []})), |_| {});
}

#[test]
fn sublet_is_uninstalled_and_installed() {
    a_guarantee_holds_after("reinstalled", |stage, _| drop(stage.cluster.sublet("uninstall").ok()), Stage::reinstall);
}
