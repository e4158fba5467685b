//! Namespaces outlive everything.

use crate::harness::*;

const WALLS: [&str; 3] = ["sublet-allow", "sublet-default-deny", "sublet-backstop"];

fn assert_kept(team: &Team) {
    eventually_eq(|| team.editor.can("get pods"), false);
    assert_eq!(team.admin.get(&format!("namespace {}", team.namespace))["status"]["phase"], "Active");
    assert_eq!(team.admin.names("pvc"), ["data"]);
    assert_eq!(team.admin.names("networkpolicies,resourcequotas"), WALLS);
}

#[test]
fn deleting_a_tenant_withdraws_access_and_creating_it_takes_all_back() {
    let team = Team::new("gone", json!({"gpus": {"limit": 1}}));
    team.editor.apply(&list([claim("data", "any", "1Gi"), gpu_pod("runs", 1)])).ok();
    team.sees_running("runs");
    team.editor.apply(&gpu_pod("waits", 1)).ok();
    let says = |reason: &str| {
        let why = || Cluster::shared().sublet("why waits -n tenant-gone").stdout;
        eventually(|| Some(why()).filter(|why| why.contains(reason)).ok_or_else(why))
    };
    says("[GpuLimit]");
    team.admin.run("delete tenant gone --cascade=foreground").ok();
    assert_kept(&team);
    team.sees_running("runs");
    says("no Tenant holds its namespace any more [NoTenant]");
    team.admin.dry_run(&gpu_pod("new", 1)).forbidden("[tenant-missing]");
    team.admin.dry_run(&pod("rescue", json!({}))).ok();

    team.admin.apply(&tenant("heir", json!({"namespaces": ["tenant-gone"]}))).ok();
    assert!(team.admin.sees_condition("tenant heir", "Ready", "NamespaceTaken").contains("deleted tenant gone"));

    // As after a restore from backup: a new UID, and no status.
    team.change(json!({}));
    team.editor.apply(&gpu_pod("new", 1)).ok();
    team.sees_running("new");

    team.admin.run("delete tenant gone").ok();
    team.admin.run("label --overwrite namespace tenant-gone sublet.dev/tenant=heir").ok();
    team.admin.sees_ready("heir");
}

#[test]
fn an_admin_can_always_delete_a_namespace() {
    let team = Team::new("remake", json!({}));
    team.editor.apply(&gpu_pod("p", 1)).ok();
    let uid = team.admin.get("namespace tenant-remake")["metadata"]["uid"].take();
    team.admin.run("delete namespace tenant-remake --wait=false").ok();
    eventually(|| {
        let found = team.admin.get("namespace tenant-remake")["metadata"]["uid"].take();
        if found.is_string() && found != uid { Ok(()) } else { Err(found) }
    });
    eventually_eq(|| team.admin.names("networkpolicies,resourcequotas"), WALLS);
    team.admin.sees_ready("remake");

    team.admin.run("delete tenant remake").ok();
    team.admin.run("delete namespace tenant-remake --timeout 60s").ok();
}

#[test]
fn losing_the_crd_keeps_namespaces_volumes_and_walls() {
    let cluster = Cluster::without_sublet("crd");
    let serve = Serve::install(&cluster);
    let team = Team::on(&cluster, "alpha", json!({}));
    eventually(|| team.editor.apply(&claim("data", "any", "1Gi")).result());
    team.admin.run("delete crd tenants.sublet.dev gpupools.sublet.dev settings.sublet.dev").ok();
    assert_kept(&team);

    cluster.sublet(&format!("install --url https://127.0.0.1:{}", serve.port)).ok();
    team.change(json!({}));
    eventually(|| team.editor.apply(&gpu_pod("p", 1)).result());
    team.sees_running("p");

    // With `serve` dead, the garbage collector withdraws the access.
    drop(serve);
    team.admin.run("delete tenant alpha").ok();
    assert_kept(&team);
}
