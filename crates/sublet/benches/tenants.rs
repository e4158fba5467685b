//! 500 tenants from `kubectl apply` to Ready, beside `kubectl apply` of the objects that they render to.
//! Each side gets a fresh sandbox.

#![allow(clippy::unwrap_used, dead_code, unreachable_pub, unused_imports)]

#[path = "../tests/sandbox/harness/mod.rs"]
mod harness;

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use harness::*;

const TENANTS: usize = 500;

fn main() {
    let spec = |i| json!({"members": [{"group": format!("team-{i}")}], "gpus": {"guaranteed": 1}});
    let tenants = list((0..TENANTS).map(|i| tenant(&format!("t{i}"), spec(i)))).to_string();
    let (sublet_time, peak) = with_sublet(&tenants);
    println!("Sublet:  {TENANTS} Tenants ready in {sublet_time:.1?}; serve peaked at {peak:.0} MiB");

    let objects = sublet("render -f - -o json --api-server 10.96.0.1:443", &tenants).json();
    let count = objects["items"].as_array().unwrap().len();
    for flags in ["", "--server-side"] {
        let time = by_hand(&objects, flags);
        let ratio = sublet_time.as_secs_f64() / time.as_secs_f64();
        println!("kubectl apply {flags}: {count} objects in {time:.1?}; Sublet takes {ratio:.2} of that");
    }
}

fn with_sublet(tenants: &str) -> (Duration, f64) {
    let cluster = Cluster::without_sublet("bench-sublet");
    let serve = Serve::install(&cluster);
    serve.sees_logged("leading");
    let ready = r#"jsonpath='{.metadata.name} {.status.conditions[0].status}{"\n"}'"#;
    let mut watch = cluster.admin().command(&format!("get tenants --watch --request-timeout 10m -o {ready}"));
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);

    let start = Instant::now();
    let time = std::thread::scope(|scope| {
        scope.spawn(|| cluster.admin().with_input("apply -f -", tenants).ok());
        let mut seen = std::collections::BTreeSet::new();
        let all_ready =
            lines.filter(|line| line.ends_with(" True")).any(|line| seen.insert(line) && seen.len() == TENANTS);
        assert!(all_ready, "only {} Tenants became ready", seen.len());
        start.elapsed()
    });
    watch.kill().and_then(|()| watch.wait()).unwrap();

    // A restart lists everything at once, which could be the higher peak.
    let (port, first_peak) = (serve.port, serve.peak_mebibytes());
    serve.stop();
    let admin = cluster.admin().with("-n tenant-t0");
    admin.run("delete networkpolicy sublet-allow").ok();
    let serve = Serve::start(&cluster, port);
    admin.sees("networkpolicy sublet-allow", "/kind", "NetworkPolicy");
    (time, first_peak.max(serve.peak_mebibytes()))
}

fn by_hand(objects: &Value, flags: &str) -> Duration {
    let cluster = Cluster::without_sublet("bench-kubectl");
    // The same roles and admission policies, with no operator.
    cluster.sublet("install").ok();
    let (start, objects) = (Instant::now(), objects.to_string());
    cluster.admin().with_input(&format!("apply {flags} -f -"), &objects).ok();
    start.elapsed()
}
