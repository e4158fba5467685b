//! The sandbox itself, and its simulated nodes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

/// The processes that work in a sandbox's folder, or name it.
#[cfg(target_os = "linux")]
fn processes(dir: &std::path::Path) -> Vec<String> {
    let (dir, all) = (dir.to_str().unwrap(), fs::read_dir("/proc").unwrap().flatten());
    let describe = |process: fs::DirEntry| {
        let (folder, command) = (fs::read_link(process.path().join("cwd")), fs::read(process.path().join("cmdline")));
        Some(format!("{} {}", folder.ok()?.display(), String::from_utf8_lossy(&command.ok()?)))
    };
    all.filter_map(describe).filter(|process| process.contains(dir)).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn up_and_down_can_be_repeated_and_leave_the_users_kubeconfig_alone() {
    let cluster = Cluster { dir: Cluster::folder("with a space") };
    let own = tempfile::NamedTempFile::new().unwrap();
    fs::write(&own, "not even YAML: [").unwrap();
    let up = || run(Cluster::up_command(&cluster.dir, "").env("KUBECONFIG", own.path()), "").ok();
    up();
    assert_eq!(cluster.sublet("status").ok(), "Sublet is running. There are no Tenants yet.");
    cluster.admin().run("create configmap marker").ok();
    up();
    cluster.admin().run("get configmap marker").ok();
    assert_eq!(processes(&cluster.dir).len(), 6, "{:#?}", processes(&cluster.dir));
    assert_eq!(fs::metadata(cluster.kubeconfig()).unwrap().permissions().mode() & 0o077, 0);

    let down = || run(sublet_command("sandbox down --dir").arg(&cluster.dir), "").ok();
    assert_eq!(down(), "The sandbox is down.");
    assert_eq!(processes(&cluster.dir), [""; 0]);
    assert!(down().starts_with("No sandbox runs"));

    up();
    cluster.admin().run("get configmap marker").fails("NotFound");
    let supervisor = fs::read_to_string(cluster.dir.join("sandbox.lock")).unwrap().parse().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(supervisor).unwrap(), rustix::process::Signal::KILL)
        .unwrap();
    eventually_eq(|| processes(&cluster.dir), [""; 0]);
    assert_eq!(fs::read_to_string(&own).unwrap(), "not even YAML: [");
}

#[test]
#[cfg(target_os = "linux")]
fn a_failed_start_says_why_and_leaves_no_process() {
    let (dir, programs) = (Cluster::folder("broken"), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink("/bin/false", programs.path().join("kube-scheduler")).unwrap();
    let path = format!("{}:{}", programs.path().display(), std::env::var("PATH").unwrap());
    let outcome = run(Cluster::up_command(&dir, "").env("PATH", path), "");
    assert_eq!(outcome.code, Some(2));
    outcome.fails("the sandbox did not start: kube-scheduler ended with exit status: 1");
    assert_eq!(processes(&dir), [""; 0]);
    assert!(!dir.join("kubeconfig").exists());
}

#[test]
fn a_folder_with_someone_elses_kubeconfig_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("kubeconfig"), "mine").unwrap();
    run(&mut Cluster::up_command(dir.path(), ""), "").bad_input("holds a kubeconfig that is no sandbox's");
    run(sublet_command("sandbox down --dir").arg(dir.path()), "").ok();
    assert_eq!(fs::read_to_string(dir.path().join("kubeconfig")).unwrap(), "mine");
}

#[test]
fn simulated_pods_start_finish_stop_and_are_turned_away() {
    let admin = Cluster::shared().admin().with("-n default");
    admin.create(&node("kubelet", "kubelet", 1)).ok();
    let on_node = |pod: Value| pod.set("/spec/nodeName", "kubelet");

    admin.apply(&on_node(unclassed_pod("holder", 1)).annotate("sandbox.sublet.dev/stop-in", "1h")).ok();
    admin.run("wait --for=condition=Ready pod/holder").ok();
    admin.run("delete pod holder --grace-period 3600 --wait=false").ok();
    admin.apply(&on_node(unclassed_pod("extra", 1))).ok();
    admin.sees("pod extra", "/status/reason", "OutOfnvidia.com/gpu");
    assert_eq!(admin.get("pod holder")["status"]["phase"], "Running");
    admin.run("delete pod holder --grace-period 1").ok();

    admin.apply(&on_node(unclassed_pod("fails", 1)).run_for("1s").annotate("sandbox.sublet.dev/exit-code", "3")).ok();
    admin.sees("pod fails", "/status/containerStatuses/0/state/terminated/exitCode", 3);
    admin.apply(&on_node(pod("late", json!({}))).set("/spec/activeDeadlineSeconds", 1)).ok();
    admin.sees("pod late", "/status/reason", "DeadlineExceeded");
    admin.apply(&on_node(pod("typo", json!({}))).run_for("soon")).ok();
    admin.sees("pod typo", "/status/message", "sandbox.sublet.dev/run-for must be a duration such as 30s or 5m");
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn simulated_nodes_are_labelled_like_real_ones() {
    let real = read_objects(corpus("nodes/labels/h100.json")).remove(0);
    let simulated = Cluster::shared().admin().get("node h100-1");
    assert_eq!(simulated["status"]["allocatable"]["nvidia.com/gpu"], "8");
    let labels = simulated["metadata"]["labels"].as_object().unwrap();
    let nvidia: Vec<_> = labels.iter().filter(|(key, _)| key.starts_with("nvidia.com/")).collect();
    assert!(nvidia.len() > 15);
    for (key, value) in nvidia.into_iter().filter(|(key, _)| *key != "nvidia.com/gpu.count") {
        assert_eq!(&real[key], value, "{key}");
    }
}
