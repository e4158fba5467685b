//! Jobs through a hub beside the same Jobs made in the member, and what each member costs an idle hub.

#![allow(clippy::unwrap_used, dead_code, unreachable_pub, unused_imports)]

#[path = "../tests/sandbox/harness/mod.rs"]
mod harness;

use std::collections::BTreeSet;
use std::future;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use harness::*;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::core::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use sublet_runtime::Target;

const JOBS: usize = 200;
const CONNECTIONS: usize = 16;
const ROUNDS: usize = 3;
const IDLE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let (direct, dispatched) = (burst(false).await, burst(true).await);
        eprintln!("  {dispatched:.1} s through the hub, {direct:.1} s directly");
        rounds.push((dispatched / direct, dispatched, direct));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, dispatched, direct) = rounds[ROUNDS / 2];
    println!("{JOBS} Jobs run after {dispatched:.1} s through the hub, {ratio:.2} times the {direct:.1} s without it");
    idle().await;
}

/// With its fleet role in a process of its own.
fn hub() -> (Cluster, [Serve; 2]) {
    let hub = Cluster::without_sublet("bench-hub");
    let port = Serve::prepare(&hub);
    let roles = ["fleet", "webhook,operator,queue"].map(|roles| Serve::with_roles(&hub, port, roles));
    (hub, roles)
}

async fn connect(cluster: &Cluster) -> Client {
    Target { kubeconfig: Some(cluster.kubeconfig()), context: None }.connect().await.unwrap()
}

/// Seconds from the first creation until the last pod runs in the member.
async fn burst(is_dispatched: bool) -> f64 {
    let (hub, [fleet, _rest]) = hub();
    let member = hub.with_member("big", &format!("--gpus {JOBS} --guaranteed 0"));
    member.admin().create(&list((0..JOBS.div_ceil(8)).map(|i| node(&format!("n{i}"), "bench", 8)))).ok();
    eventually_eq(|| member.admin().get("nodes").to_string().contains("not-ready"), false);
    let team = Team::on(&hub, "alpha", json!({"clusters": [{"name": "big"}]}));
    eventually_eq(|| hub.admin().get("membercluster big")["status"]["freeGpus"].as_f64() > Some(JOBS as f64), true);

    let pods = Api::<PartialObjectMeta<Pod>>::namespaced(connect(&member).await, &team.namespace);
    let mut events = watcher(pods, watcher::Config::default().fields("status.phase=Running")).boxed();
    while !matches!(events.next().await, Some(Ok(watcher::Event::InitDone))) {}
    let mut seen = BTreeSet::new();
    let started =
        events.applied_objects().filter(|pod| future::ready(pod.as_ref().is_ok_and(|pod| seen.insert(pod.name_any()))));

    let client = connect(if is_dispatched { &hub } else { &member }).await;
    let (jobs, start) = (Api::<Job>::namespaced(client, &team.namespace), Instant::now());
    let create = async |index| {
        let job = job(&format!("j{index}"), &gpu_pod("", 1).on_nodes("bench"));
        let job = serde_json::from_value(if is_dispatched { for_fleet(job) } else { job }).unwrap();
        jobs.create(&PostParams::default(), &job).await.unwrap();
    };
    let all = async {
        tokio::join!(stream::iter(0..JOBS).for_each_concurrent(CONNECTIONS, create), started.take(JOBS).count())
    };
    tokio::time::timeout(Duration::from_secs(120), all).await.unwrap();
    let seconds = start.elapsed().as_secs_f64();
    if is_dispatched {
        eprintln!(
            "  the fleet role took {:.1} s of CPU, and {:.1} MiB",
            cpu_seconds(fleet.id()),
            fleet.peak_mebibytes()
        );
    }
    seconds
}

/// Each member has ten tenants, and its API server counts the requests.
async fn idle() {
    let (hub, [fleet, _rest]) = hub();
    println!("With no member the fleet role takes {:.1} MiB", fleet.peak_mebibytes());
    let (mut members, mut clusters) = (Vec::new(), Vec::new());
    for name in ["one", "two", "three"] {
        members.push(hub.with_member(name, "--gpus 8"));
        clusters.push(json!({"name": name}));
        hub.admin().apply(&list((0..10).map(|i| tenant(&format!("t{i}"), json!({"clusters": clusters}))))).ok();
        (0..10).for_each(|i| hub.admin().sees_ready(&format!("t{i}")));
        println!("With {} it takes {:.1} MiB", members.len(), fleet.peak_mebibytes());
    }
    members[0].admin().apply(&counting_schema()).ok();
    let requests = || {
        let metrics = members[0].admin().run("get --raw /metrics").ok();
        let is_ours =
            |line: &&str| line.starts_with(r#"apiserver_flowcontrol_dispatched_requests_total{flow_schema="hub""#);
        metrics
            .lines()
            .filter(is_ours)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
            .sum::<u32>()
    };
    let before = eventually(|| Some(requests()).filter(|count| *count > 0).ok_or("no request"));
    tokio::time::sleep(IDLE).await;
    println!("An idle hub makes {} requests of a member in {IDLE:?}", requests() - before);
}

fn counting_schema() -> Value {
    let subject = json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "sublet-fleet", "name": "*"}});
    let all =
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let rules = json!([{"subjects": [subject], "resourceRules": [all]}]);
    let spec = json!({"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": rules});
    object("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "hub", spec)
}
