//! An upgrade under load. `make soak` gives it the binary of an earlier release; otherwise it upgrades from itself.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;

const CURRENT: &str = env!("CARGO_BIN_EXE_sublet");

/// A sandbox and a Sublet that the binary in `place` runs.
struct ClusterInfo {
    serve: Serve,
    cluster: Cluster,
}

fn sublet_at(place: &Path, cluster: &Cluster, arguments: &str) -> Outcome {
    let mut command = Command::new(place);
    run(command.args(shlex::split(arguments).unwrap()).env("KUBECONFIG", cluster.kubeconfig()), "")
}

impl ClusterInfo {
    fn start(name: &str, place: &Path) -> Self {
        let (cluster, port) = (Cluster { dir: Cluster::folder(name) }, Serve::free_port());
        let up = format!("sandbox up --without-sublet --owner {} --dir {:?}", std::process::id(), cluster.dir);
        sublet_at(place, &cluster, &up).ok();
        sublet_at(place, &cluster, &format!("install --url https://127.0.0.1:{port}")).ok();
        let admin = cluster.admin();
        admin.run("delete nodes -l kubernetes.io/hostname!=h100-1,kubernetes.io/hostname!=cpu-1").ok();
        admin.create(&settings(json!({"defaultPool": {"minRunSeconds": 0}}))).ok();
        Self { serve: Serve::of_binary(&cluster, port, place), cluster }
    }

    /// As docs/install.md has it: `install` again, and a new `serve`.
    fn upgrade(self) -> Self {
        let Self { serve, cluster } = self;
        let port = serve.port;
        cluster.sublet(&format!("install --url https://127.0.0.1:{port}")).ok();
        assert_eq!(serve.stop(), Some(0));
        Self { serve: Serve::start(&cluster, port), cluster }
    }

    fn running_pods(&self) -> Vec<Value> {
        let mut pods = self.cluster.admin().list("pods -A --field-selector status.phase=Running");
        pods.retain(|pod| {
            pod["metadata"]["deletionTimestamp"].is_null() && pod["metadata"]["namespace"] != "sublet-virtual"
        });
        pods.iter().map(|pod| json!([pod["metadata"]["name"], pod["metadata"]["uid"]])).collect()
    }
}

fn gpu_hours(report: &Value, tenant: &str) -> f64 {
    let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["tenant"] == tenant);
    rows.map(|row| row["gpuHours"].as_f64().unwrap()).sum()
}

#[test]
fn no_running_pod_is_lost_waiting_work_starts_and_usage_is_kept() {
    let former = std::env::var_os("SOAK_FORMER").map_or(CURRENT.into(), PathBuf::from);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let place = folder.path().join("sublet");
    fs::copy(former, &place).unwrap();
    let (hub, member) = (ClusterInfo::start("upgrade-hub", &place), ClusterInfo::start("upgrade-member", &place));
    let join = format!("fleet join far --gpus 8 --member-kubeconfig {:?}", member.cluster.kubeconfig());
    sublet_at(&place, &hub.cluster, &join).ok();

    let owner = Team::on(&hub.cluster, "owner", json!({"gpus": {"guaranteed": 5}, "clusters": [{"name": "far"}]}));
    let borrower = Team::on(&hub.cluster, "borrower", json!({}));
    let guest = Guest::on(&hub.cluster, "virtual", json!({"gpus": {"guaranteed": 2}}));
    let (inside, _) = guest.namespace("work");
    eventually(|| inside.create(&gpu_pod("inner", 1)).result());
    inside.sees("pod inner", "/status/phase", "Running");
    owner.editor.create(&only_in("far", job("remote", &gpu_pod("", 2)))).ok();
    owner.sees_dispatch("job remote", "Running", "in cluster far");
    owner.editor.create(&gpu_pod("steady", 1)).ok();
    owner.sees_running("steady");
    // The reclaim is under way during the upgrade: its victim is still writing a checkpoint.
    let slow =
        gpu_pod("", 6).annotate("sandbox.sublet.dev/stop-in", "1h").set("/spec/terminationGracePeriodSeconds", 300);
    borrower.editor.create(&gang_job("lent", 1, &slow)).ok();
    borrower.editor.sees("job lent", "/status/ready", 1);
    let victim = borrower.running().remove(0);
    owner.editor.create(&gpu_pod("claim", 4)).ok();
    owner.sees_waiting("claim", "Reclaiming");
    eventually_eq(|| borrower.gated().len(), 1);
    let usage_before = eventually(|| {
        let report = sublet_at(&place, &hub.cluster, "usage -o json").json();
        if ["owner", "borrower", "virtual"].iter().all(|it| gpu_hours(&report, it) > 0.0) {
            Ok(report)
        } else {
            Err(report)
        }
    });
    let running_before = [hub.running_pods(), member.running_pods()];
    assert_eq!(running_before.each_ref().map(Vec::len), [2, 1]);

    // A sandbox starts a syncer from its own binary, by the name that Linux gives a replaced one.
    fs::remove_file(&place).unwrap();
    symlink(CURRENT, folder.path().join("sublet (deleted)")).unwrap();
    let (member, hub) = (member.upgrade(), hub.upgrade());
    let former_syncer = guest.process("syncer");
    guest.signal("syncer", Signal::TERM);
    eventually(|| match fs::read_link(format!("/proc/{}/exe", guest.process("syncer"))) {
        Ok(program) if guest.process("syncer") != former_syncer && program == fs::canonicalize(CURRENT).unwrap() => {
            Ok(())
        }
        other => Err(other),
    });
    for cluster_info in [&hub, &member] {
        eventually(|| cluster_info.cluster.sublet("status").result());
    }
    assert_eq!([hub.running_pods(), member.running_pods()], running_before);

    borrower.admin.run(&format!("annotate pod {victim} --overwrite sandbox.sublet.dev/stop-in=0s")).ok();
    owner.sees_running("claim");
    inside.create(&gpu_pod("later", 1)).ok();
    inside.sees("pod later", "/status/phase", "Running");
    inside.run("delete pod later").ok();
    owner.editor.run("delete pod claim").ok();
    eventually_eq(|| borrower.running().len(), 1);
    assert_eq!(borrower.editor.get("job lent")["status"]["failed"], Value::Null);
    assert!(running_before[0].iter().all(|pod| hub.running_pods().contains(pod)));
    owner.there(&member.cluster).run("annotate pods --all sandbox.sublet.dev/run-for=0s").ok();
    owner.editor.sees("job remote", "/status/succeeded", 1);

    let usage = hub.cluster.sublet("usage -o json").json();
    for tenant in ["owner", "borrower", "virtual"] {
        assert!(gpu_hours(&usage, tenant) > gpu_hours(&usage_before, tenant), "{tenant}: {usage_before} {usage}");
    }
}
