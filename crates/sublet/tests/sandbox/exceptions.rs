//! Grants for RDMA, and exemptions.

use crate::harness::*;

const ENFORCE: &str = "/metadata/labels/pod-security.kubernetes.io~1enforce";

fn rdma_pod() -> Value {
    pod("rdma", json!({}))
        .set("/spec/hostNetwork", true)
        .set("/spec/containers/0/ports", json!([{"containerPort": 29500}]))
        .set("/spec/containers/0/securityContext/capabilities/add", json!(["IPC_LOCK"]))
        .set("/spec/volumes", json!([{"name": "ib", "hostPath": {"path": "/dev/infiniband"}}]))
}

#[test]
fn a_grant_opens_just_that_and_the_rest_of_the_level_always_holds() {
    let team = Team::new("rdma", json!({}));
    team.editor.dry_run(&rdma_pod()).forbidden("ask an admin for the Tenant's allow.ipcLock");
    let granted = json!({"allow": {"ipcLock": true, "hostNetwork": true, "hostPaths": ["/dev/infiniband"]}});
    team.change(granted.clone());
    eventually(|| team.editor.apply(&rdma_pod()).result());
    team.editor.dry_run(&rdma_pod().set("/spec/hostIPC", true)).forbidden("[pod-security-host-namespaces]");
    team.editor.dry_run(&rdma_pod().set("/spec/volumes/0/hostPath/path", "/dev")).forbidden("[pod-security-host-path]");
    team.editor.run("debug rdma --image example.com/tools --profile netadmin").forbidden("[pod-security-capabilities]");

    // Without the webhook, Kubernetes has to enforce the level again.
    Cluster::shared().sublet("bypass on --tenant rdma").ok();
    assert_eq!(team.admin.get("namespace tenant-rdma").pointer(ENFORCE), Some(&json!("baseline")));
    Cluster::shared().sublet("bypass off --tenant rdma").ok();
    team.admin.sees("namespace tenant-rdma", ENFORCE, "privileged");

    team.admin.run("delete tenant rdma").ok();
    let other = rdma_pod().set("/metadata/name", "other");
    eventually(|| team.admin.dry_run(&other).failure("[pod-security-host-path]")).forbidden("Fix:");
    team.change(granted);
    team.change(json!({"namespaces": []}));
    assert_eq!(team.admin.get("namespace tenant-rdma").pointer(ENFORCE), Some(&json!("baseline")));
}

#[test]
fn an_exemption_covers_one_rule_for_one_account_and_is_logged() {
    let cluster = Cluster::private("exemptions");
    let team = Team::on(&cluster, "alpha", json!({}));
    team.editor.run("create serviceaccount profiler").ok();
    let exemption = json!({"codes": ["visible-devices", "pod-security-host-namespaces"], "serviceAccounts": ["tenant-alpha/profiler"]});
    team.admin.apply(&settings(json!({"exemptions": [exemption]}))).ok();

    let env = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, {"name": "TOKEN", "value": "hunter2"}]);
    let profiler = pod("profiler", json!({})).set("/spec/hostPID", true).set("/spec/containers/0/env", env);
    let as_profiler = profiler.clone().set("/spec/serviceAccountName", "profiler");
    eventually(|| team.editor.dry_run(&as_profiler).result());
    assert_eq!(codes(&team.editor.dry_run(&profiler).stderr), ["pod-security-host-namespaces", "visible-devices"]);
    team.editor.dry_run(&as_profiler.set("/spec/schedulerName", "other")).forbidden("[scheduler]");

    let log = std::fs::read_to_string(cluster.dir.join("logs/sublet.log")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let last = lines.rev().find(|line| line["message"] == "admission").unwrap();
    let fields = ["user", "tenant", "kind", "name", "allowed", "codes", "waived"].map(|field| last[field].clone());
    let waived = "visible-devices,pod-security-host-namespaces";
    assert_eq!(json!(fields), json!(["alpha-editor", "alpha", "Pod", "profiler", false, "scheduler", waived]));
    assert!(!log.contains("hunter2"));
}
