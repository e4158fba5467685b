//! Server CPU for one review over TLS, beside Open Policy Agent with a policy of typical rules; then the
//! same with 1,000 tenants and 5,000 nodes. Linux only. The review and the policy are outside data.

#![allow(clippy::unwrap_used, dead_code, unreachable_pub, unused_imports)]

#[path = "../tests/sandbox/harness/mod.rs"]
mod harness;

use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use harness::*;
use jiff::{SignedDuration, Timestamp};
use sublet_runtime::certs::Identity;

const CONNECTIONS: usize = 4;
const REVIEWS: usize = 20_000;
const TENANTS: usize = 1000;
const NODES: usize = 5000;

fn main() {
    if std::env::var_os("SUBLET_CORPUS").is_none() {
        return println!("admission: skipped, since it needs SUBLET_CORPUS");
    }
    let review = fs::read_to_string(corpus("../peers/admission-review.json")).unwrap();
    let opa = with_opa(&review);
    println!("OPA:                      {opa:.0} µs a review");

    let cluster = Cluster::without_sublet("bench-admission");
    let serve = Serve::install(&cluster);
    let team = Team::on(&cluster, "7", json!({"classes": ["real-time"], "gpus": {"limit": 64}}));
    let report = |size: &str| {
        for path in ["/validate", "/mutate"] {
            let cost = cost(serve.id(), || Https::to_webhook(&cluster, serve.port), path, &review);
            println!("Sublet {path:9} {size}: {cost:.0} µs a review, {:.2} of OPA's", cost / opa);
        }
    };
    report("small");

    let mut like = team.admin.get("node h100-1");
    // They need no kubelet.
    like["metadata"]["labels"].as_object_mut().unwrap().remove("sandbox.sublet.dev/simulated");
    let copy = |i| {
        let metadata = json!({"name": format!("copy-{i}"), "labels": like["metadata"]["labels"]});
        like.clone().set("/metadata", metadata).label("kubernetes.io/hostname", &format!("copy-{i}"))
    };
    let nodes = list((team.admin.names("nodes").len()..NODES).map(copy));
    team.admin.with_input("create --validate=false -f -", &nodes.to_string()).ok();
    let tenants = (1..TENANTS).map(|i| tenant(&format!("t{i}"), json!({})));
    team.admin.with_input("create --validate=false -f -", &list(tenants).to_string()).ok();
    while cluster.sublet("status").code != Some(0) {
        team.admin.run(&format!("wait --for=condition=Ready --timeout=10m tenant/t{}", TENANTS - 1)).ok();
    }
    report("large");
    println!("serve peaked at {:.0} MiB", serve.peak_mebibytes());
}

fn with_opa(review: &str) -> f64 {
    let (folder, port) = (tempfile::tempdir().unwrap(), Serve::free_port());
    let valid = Timestamp::now()..Timestamp::now() + SignedDuration::from_hours(1);
    let authority = Identity::authority("bench", &valid).unwrap();
    let server = authority.issue("opa", None, vec!["127.0.0.1".into()], &valid).unwrap();
    let data = json!({"tenants": {"tenant-7": {"classes": ["real-time"]}}}).to_string();
    for (name, text) in [("tls.crt", server.certificate), ("tls.key", server.key), ("data.json", data)] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut opa = Command::new(sublet_sandbox::programs::opa().unwrap());
    opa.args(
        "run -s --skip-version-check --log-level error --tls-cert-file tls.crt --tls-private-key-file tls.key"
            .split(' '),
    );
    opa.arg(format!("--addr=127.0.0.1:{port}")).arg(corpus("../peers/opa-policy.rego")).arg("data.json");
    let mut opa = opa.current_dir(&folder).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| TcpStream::connect(("127.0.0.1", port)));
    let cost = cost(opa.id(), || Https::new(&authority.certificate, port), "/", review);
    opa.kill().and_then(|()| opa.wait()).unwrap();
    cost
}

/// Microseconds of a process's CPU for each review, all of which it must allow.
fn cost(process: u32, connect: impl Fn() -> Https, path: &str, review: &str) -> f64 {
    let mut connections: Vec<_> = (0..CONNECTIONS).map(|_| connect()).collect();
    let mut send = |reviews: usize| {
        std::thread::scope(|scope| {
            for connection in &mut connections {
                scope.spawn(move || {
                    for _ in 0..reviews / CONNECTIONS {
                        let (status, body) = connection.request(path, review).unwrap();
                        assert!(status == 200 && body.contains(r#""allowed":true"#), "{body}");
                    }
                });
            }
        });
        cpu_seconds(process)
    };
    let before = send(REVIEWS / 10);
    (send(REVIEWS) - before) * 1e6 / REVIEWS as f64
}
