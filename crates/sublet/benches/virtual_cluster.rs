//! A virtual cluster's start beside that of its bare upstream programs, and a burst of pods beside the same on the host.

#![allow(clippy::unwrap_used, dead_code, unreachable_pub, unused_imports)]

#[path = "../tests/sandbox/harness/mod.rs"]
mod harness;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, future};

use futures::{StreamExt, stream};
use harness::*;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::api::PostParams;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use sublet_runtime::{Target, eventually};

const PODS: usize = 500;
const CONNECTIONS: usize = 16;
const ROUNDS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(120);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let [start, bare, rate, peak] = in_a_virtual_cluster().await;
        let cluster = sandbox();
        let team = Team::on(&cluster, "alpha", json!({}));
        let host_rate = burst(connect(&cluster.kubeconfig()).await, &team.namespace).await;
        eprintln!("  {start:.1} s, bare {bare:.1} s; {rate:.0} pods/s, on the host {host_rate:.0}; {peak:.1} MiB");
        rounds.push([start, bare, rate, host_rate, peak]);
    }
    let [start, bare, rate, host_rate, peak] = [0, 1, 2, 3, 4].map(|i| {
        rounds.sort_by(|a, b| a[i].total_cmp(&b[i]));
        rounds[ROUNDS / 2][i]
    });
    println!("Usable in {start:.1} s, {:.2} times the {bare:.1} s of the bare programs", start / bare);
    println!("{PODS} pods at {rate:.0} a second, {:.2} of the host's {host_rate:.0}", rate / host_rate);
    println!("The syncer peaked at {peak:.0} MiB");
}

fn sandbox() -> Cluster {
    let cluster = Cluster::private("bench-virtual");
    let nodes = (0..PODS.div_ceil(8)).map(|i| node(&format!("n{i}"), "bench", 8));
    cluster.admin().create(&list(nodes)).ok();
    eventually_eq(|| cluster.admin().get("nodes").to_string().contains("not-ready"), false);
    cluster
}

async fn in_a_virtual_cluster() -> [f64; 4] {
    let cluster = sandbox();
    let (kubeconfig, start) = (cluster.dir.join("state/bench.kubeconfig"), Instant::now());
    cluster.admin().apply(&tenant("alpha", json!({"isolation": "virtualCluster"}))).ok();
    fs::write(&kubeconfig, cluster.sublet("kubeconfig alpha").ok()).unwrap();
    let client = connect(&kubeconfig).await;
    until_usable(&client).await;
    let start = start.elapsed().as_secs_f64();

    let guest = Guest::on(&cluster, "alpha", json!({}));
    let (bare, rate) = (bare_start(&guest).await, burst(client, "default").await);
    let syncer = guest.process("syncer") as u32;
    eprintln!("  the syncer took {:.1} s of CPU", cpu_seconds(syncer));
    [start, bare, rate, peak_mebibytes(syncer)]
}

/// etcd, the API server and the controller manager, with the command lines and files of a running control plane.
async fn bare_start(guest: &Guest) -> f64 {
    let (folder, port) = (tempfile::tempdir().unwrap(), Serve::free_port().to_string());
    let work = folder.path().join("run");
    fs::create_dir(&work).unwrap();
    let command_of = |name| fs::read_to_string(format!("/proc/{}/cmdline", guest.process(name))).unwrap();
    let line = command_of("api-server");
    let old_port = line.split('\0').find_map(|word| word.strip_prefix("--secure-port=")).unwrap();
    for file in fs::read_dir(guest.path("run")).unwrap().flatten().filter(|file| file.file_type().unwrap().is_file()) {
        let text = fs::read_to_string(file.path()).unwrap().replace(&format!(":{old_port}"), &format!(":{port}"));
        fs::write(work.join(file.file_name()), text).unwrap();
    }
    let spawn = |name| {
        let line = command_of(name).replace(&format!("port={old_port}"), &format!("port={port}"));
        let mut words = line.split_terminator('\0');
        let mut command = Command::new(words.next().unwrap());
        Running(command.args(words).current_dir(&work).stderr(Stdio::null()).spawn().unwrap())
    };

    let (start, _etcd) = (Instant::now(), spawn("etcd"));
    eventually(TIMEOUT, async || Ok(fs::metadata(work.join("etcd:1"))?)).await.unwrap();
    let _rest = ["api-server", "controller-manager"].map(spawn);
    until_usable(&connect(&work.join("syncer.kubeconfig")).await).await;
    start.elapsed().as_secs_f64()
}

async fn connect(kubeconfig: &Path) -> Client {
    let target = Target { kubeconfig: Some(kubeconfig.into()), context: None };
    eventually(TIMEOUT, async || target.connect().await).await.unwrap()
}

/// It takes no pod before that.
async fn until_usable(client: &Client) {
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
    eventually(TIMEOUT, async || Ok(accounts.get("default").await?)).await.unwrap();
}

/// Pods a second, from the first creation until the last is seen to run.
async fn burst(client: Client, namespace: &str) -> f64 {
    let running = watcher::Config::default().fields("status.phase=Running");
    let mut events = watcher(Api::<PartialObjectMeta<Pod>>::namespaced(client.clone(), namespace), running).boxed();
    while !matches!(events.next().await, Some(Ok(watcher::Event::InitDone))) {}
    let mut seen = BTreeSet::new();
    let started =
        events.applied_objects().filter(|pod| future::ready(pod.as_ref().is_ok_and(|pod| seen.insert(pod.name_any()))));

    let (api, start) = (Api::<Pod>::namespaced(client, namespace), Instant::now());
    let create = async |index| {
        let pod = serde_json::from_value(gpu_pod(&format!("p{index}"), 1).on_nodes("bench")).unwrap();
        api.create(&PostParams::default(), &pod).await.unwrap();
    };
    let all = async {
        tokio::join!(stream::iter(0..PODS).for_each_concurrent(CONNECTIONS, create), started.take(PODS).count())
    };
    tokio::time::timeout(TIMEOUT, all).await.unwrap();
    PODS as f64 / start.elapsed().as_secs_f64()
}
