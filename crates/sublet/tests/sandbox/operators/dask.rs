//! Dask's real operator.

use std::fs::File;

use super::*;

#[test]
fn a_dask_cluster_is_judged_when_submitted_and_its_workers_start_and_go_one_by_one() {
    let cluster = Cluster::private("dask");
    let admin = cluster.admin();
    admin.run("delete nodes -l kubernetes.io/hostname!=cpu-1").ok();
    let settings = settings(json!({"defaultPool": {"minRunSeconds": 0}}));
    admin.create(&list([node("n0", "dask", 2).set("/spec/taints", json!([])), settings])).ok();
    let crds = sublet_sandbox::programs::python_operators()
        .unwrap()
        .join("dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds");
    admin.run(&format!("create -f {crds:?}")).ok();
    eventually(|| admin.run("wait crds --all --for=condition=Established").result());
    let log = File::create(cluster.dir.join("logs/dask.log")).unwrap();
    let mut operator = python(&cluster);
    operator.args([
        "-m",
        "kopf",
        "run",
        "-m",
        "dask_kubernetes.operator.controller",
        "--all-namespaces",
        "--standalone",
    ]);
    let _operator = Running(operator.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    let (team, owner) =
        (Team::on(&cluster, "team", json!({})), Team::on(&cluster, "owner", json!({"gpus": {"guaranteed": 1}})));

    let dask = recipe("Dask");
    team.editor.create(&dask.clone().set("/metadata/labels", json!({}))).forbidden("[class-required]");
    team.editor.create(&dask).ok();
    let workers = || team.running().iter().filter(|pod| pod.contains("worker")).count();
    eventually_eq(|| (workers(), team.gated().len()), (2, 1));
    assert_eq!(sees_printed(&team, "why daskcluster/dask", "[NoRoom]"), Some(1));
    let listed = team.sublet("jobs daskclusters -o json").json();
    assert_eq!(json!([listed[0]["name"], listed[0]["state"], listed[0]["gpus"]]), json!(["dask", "Running", 3]));

    owner.editor.create(&gpu_pod("own", 1)).ok();
    owner.sees_running("own");
    eventually_eq(|| (workers(), team.gated().len()), (1, 2));
    assert_eq!(team.events("dask", "Reclaimed").len(), 1);
}
