//! GpuPools.

use crate::harness::*;

#[test]
fn a_dedicated_pool_is_used_and_seen_by_its_tenants_only() {
    let stranger = Team::new("pool-stranger", json!({}));
    let admin = &stranger.admin;
    admin.create(&list(["mine-1", "mine-2"].map(|name| node(name, "mine", 4)))).ok();
    let budget = json!({"gpus": {"pools": {"mine": {"guaranteed": 2, "limit": 3}}, "maxPerNode": 2}});
    admin.apply(&tenant("pool-owner", budget.clone())).ok();
    admin.sees_condition("tenant pool-owner", "Ready", "PoolUnavailable");

    let selector = json!({"matchLabels": {"test": "mine"}});
    admin
        .apply(&pool("mine", json!({"nodeSelector": selector, "tenants": ["pool-owner"], "classes": ["training"]})))
        .ok();
    let owner = Team::new("pool-owner", budget);
    admin.sees("gpupool mine", "/status/nodes", 2);
    assert_eq!(admin.get("gpupool mine")["status"]["gpus"].as_f64(), Some(8.0));

    let work = |name, gpus| gpu_pod(name, gpus).on_nodes("mine");
    stranger.editor.apply(&work("p", 1)).ok();
    stranger.sees_waiting("p", "NoNode");
    owner.editor.apply(&list([work("a", 2), work("b", 1), work("c", 1), work("d", 1).class("interactive")])).ok();
    owner.editor.sees("pod a", "/spec/nodeName", "mine-1");
    owner.editor.sees("pod b", "/spec/nodeName", "mine-2");
    owner.sees_waiting("c", "PoolLimit");
    owner.sees_waiting("d", "NoNode");

    owner.editor.run("get node mine-1 h100-1").ok();
    stranger.editor.run("get node h100-1").ok();
    stranger.editor.run("get node mine-1").forbidden("cannot get resource \"nodes\"");
    owner.editor.run("get node cpu-1").forbidden("cannot get resource \"nodes\"");
    owner.editor.run("get nodes").forbidden("cannot list resource \"nodes\"");

    admin.apply(&pool("also-mine", json!({"nodeSelector": selector}))).ok();
    assert!(admin.sees_condition("gpupool also-mine", "Ready", "Overlap").contains("which is in pool mine"));
    // That pool has no node, which must not read as every node.
    admin.sees("clusterrolebinding sublet:pool:also-mine:pool-stranger", "/kind", "ClusterRoleBinding");
    stranger.editor.run("get node mine-1").forbidden("cannot get resource \"nodes\"");

    admin.run("delete gpupool mine").ok();
    stranger.sees_running("p");
}

#[test]
fn a_pool_is_closed_on_nodes_without_nvidias_labels() {
    let stage = Stage::new("bare-pools");
    let (team, admin) = (stage.team("alpha", json!({})), stage.cluster.admin());
    admin.create(&list([node("no-gpus", "stage", 0), node("open", "stage", 4)])).ok();
    let hosts = |names: &[&str]| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]});
    let theirs = pool("theirs", json!({"nodeSelector": hosts(&["n0", "no-gpus"]), "tenants": ["beta"]}));
    admin.create(&list([theirs, pool("strict", json!({"nodeSelector": hosts(&["n1"]), "cpuPods": "forbid"}))])).ok();
    let on = |node| pod(node, json!({})).on_nodes("stage").set("/spec/nodeSelector/kubernetes.io~1hostname", node);
    eventually(|| {
        let affinity = team.editor.dry_run(&on("open")).json()["spec"]["affinity"].to_string();
        if affinity.contains("n0") && affinity.contains("n1") { Ok(()) } else { Err(affinity) }
    });
    for (node, outcome) in [("open", "True"), ("n0", "False"), ("n1", "False"), ("no-gpus", "False")] {
        team.editor.create(&on(node)).ok();
        team.editor.run(&format!("wait pod/{node} --for condition=PodScheduled={outcome}")).ok();
    }
}
