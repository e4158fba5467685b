//! The emergency switch.

use crate::harness::*;

/// The stock scheduler would take a slice that is advertised as `nvidia.com/gpu` too.
fn whole(pod: Value) -> Value {
    pod.set("/spec/nodeSelector/nvidia.com~1gpu.family", "hopper")
}

fn stock_pod(name: &str) -> Value {
    whole(unclassed_pod(name, 1)).set("/spec/tolerations", json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]))
}

#[test]
fn it_works_with_serve_dead_survives_a_sync_and_is_counted_afterwards() {
    let cluster = Cluster::without_sublet("bypass");
    let serve = Serve::install(&cluster);
    let spec = json!({"gpus": {"limit": 1}});
    let (team, other) = (Team::on(&cluster, "alpha", spec.clone()), Team::on(&cluster, "beta", json!({})));
    eventually(|| team.editor.apply(&list([gpu_pod("runs", 1), whole(gpu_pod("waits", 1))])).result());
    team.sees_waiting("waits", "GpuLimit");
    let port = serve.port;
    assert_eq!(serve.stop(), Some(0));

    let member = cluster.dir.join("member");
    let kubeconfig = read_objects(cluster.kubeconfig()).remove(0).set("/users/0/user/as", "alpha-editor");
    std::fs::write(&member, kubeconfig.to_string()).unwrap();
    run(cluster.sublet_command("bypass on --tenant alpha").env("KUBECONFIG", &member), "").bad_input("forbidden");
    cluster.sublet("bypass on --tenant alhpa").bad_input("check the name");

    assert!(cluster.sublet("bypass on --tenant alpha").ok().contains("handed to the scheduler: 1"));
    team.sees_running("waits");
    eventually(|| team.editor.apply(&stock_pod("stock")).result());
    team.sees_running("stock");
    other.editor.apply(&stock_pod("stock")).fails("failed calling webhook");
    let env = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
    team.editor.dry_run(&stock_pod("greedy").set("/spec/containers/0/env", env)).forbidden("[visible-devices]");
    assert!(cluster.sublet("status").stdout.contains("The bypass is on for alpha:"));

    // A sync applies the installation and the Tenants again, and may replace a Namespace whole.
    cluster.sublet(&format!("install --url https://127.0.0.1:{port}")).ok();
    let _serve = Serve::start(&cluster, port);
    team.change(spec.set("/gpus/guaranteed", 1));
    team.admin.run("label namespace tenant-alpha sublet.dev/bypass-").ok();
    team.admin.sees("namespace tenant-alpha", "/metadata/labels/sublet.dev~1bypass", "true");
    assert_eq!(team.admin.names("resourcequotas"), [""; 0]);
    let seen = run(cluster.sublet_command("status alpha -o json").env("KUBECONFIG", &member), "").json();
    assert_eq!(seen["tenants"][0]["bypassed"], true);

    cluster.sublet("bypass on").ok();
    cluster.sublet("bypass off --tenant alpha").bad_input("on for all tenants");
    let late = Team::on(&cluster, "late", json!({}));
    eventually(|| late.editor.apply(&stock_pod("stock")).result());

    cluster.sublet("bypass off").ok();
    assert!(!cluster.sublet("status").stdout.contains("bypass"));
    team.admin.sees("tenant alpha", "/status/usage/gpus", 3);
    team.admin.sees("resourcequota sublet-backstop", "/kind", "ResourceQuota");
    eventually(|| late.editor.dry_run(&stock_pod("new")).failure("[class-required]")).forbidden("Fix:");
    team.editor.apply(&gpu_pod("new", 1)).ok();
    team.sees_waiting("new", "GpuLimit");
}
