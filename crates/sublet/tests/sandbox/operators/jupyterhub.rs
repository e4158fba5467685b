//! The real KubeSpawner.

use std::fs::File;

use super::*;

#[test]
fn jupyterhub_shows_why_a_server_waits() {
    let test_pool = TestPool::of("hub", vec![node("hub-0", "hub", 1).set("/spec/taints", json!([]))]);
    let team = test_pool.guest(json!({"gpus": {"pools": {"hub": {"guaranteed": 1}}}}));
    team.editor.create(&test_pool.pod("first", 1)).ok();
    team.sees_running("first");

    let (cluster, script) = (Cluster::shared(), repository("crates/sublet/tests/sandbox/operators/spawn.py"));
    let (mut spawn, log) = (python(cluster), File::create(cluster.dir.join("logs/kubespawner.log")).unwrap());
    spawn.arg(script).args([&team.namespace, &recipe("JupyterHub")["singleuser"].to_string()]);
    let _hub = Running(spawn.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    let sees_progress = |words: &str| {
        eventually(|| match cluster.log("kubespawner") {
            progress if progress.contains(words) => Ok(()),
            progress => Err(progress),
        })
    };
    sees_progress("[Guarantee]");
    assert_eq!(team.events("jupyter-user", "Queued").len(), 1);
    // A simulated pod gets no address, and the hub needs one.
    team.admin.patch("pod jupyter-user --subresource status", json!({"status": {"podIP": "127.0.0.1"}})).ok();
    team.editor.run("delete pod first").ok();
    sees_progress("Started at");
}
