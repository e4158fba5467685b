//! The console with 500 and with 5,000 nodes of eight GPUs, each with one pod of one of twenty tenants.

#![allow(clippy::unwrap_used, dead_code, unreachable_pub, unused_imports)]

#[path = "../tests/sandbox/harness/mod.rs"]
mod harness;

use std::time::Instant;

use harness::*;

const TENANTS: usize = 20;
const CONCURRENCY: usize = 4;

fn main() {
    let cluster = Cluster::without_sublet("console-bench");
    let (admin, serve) = (cluster.admin(), Serve::install(&cluster));
    let teams: Vec<_> = (0..TENANTS)
        .map(|i| Team::on(&cluster, &format!("t{i}"), json!({"gpus": {"guaranteed": 900}, "mode": "audit"})))
        .collect();
    drop(serve);
    admin.run("delete validatingwebhookconfiguration sublet").ok();
    let mut made = 0;
    for nodes in [500, 5000] {
        std::thread::scope(|scope| {
            for part in 0..CONCURRENCY {
                let objects = (made..nodes).skip(part).step_by(CONCURRENCY).flat_map(|i| {
                    let name = format!("n{i:04}");
                    let pod = gpu_pod(&name, 1 + (i * 7 % 8) as u32)
                        .set("/metadata/namespace", format!("tenant-t{}", i * 13 % TENANTS));
                    // Not simulated, which would only slow the set-up.
                    [node(&name, "", 8).set("/metadata/labels", json!({})), pod.set("/spec/nodeName", name)]
                });
                scope.spawn(|| {
                    admin.with_input("create --validate=false -o name -f -", &list(objects).to_string()).ok()
                });
            }
        });
        made = nodes;
        measure(&cluster, nodes);
    }
    // They would delete their pods one by one.
    std::mem::forget(teams);
}

fn measure(cluster: &Cluster, nodes: usize) {
    let (console, mut browser) = (Console::start(cluster.sublet_command("console")), Browser::start());
    let fetch = || {
        let start = Instant::now();
        (http(console.port, "GET /api/v1/state", &[&console.key()], "").unwrap().1.len(), start.elapsed())
    };
    let (bytes, answer) = (0..6).map(|_| fetch()).min().unwrap();
    browser.open(&console.url);
    browser.sees("#link", "Live");
    let script = "performance.getEntriesByName('draw')[0].toJSON()";
    let first = browser.evaluate(script);
    browser.photograph(&cluster.dir.join(format!("logs/{nodes}.png")));
    cluster.admin().run(&format!("cordon n{:04}", nodes - 1)).ok();
    let update = eventually(|| {
        Some(browser.evaluate(script)).filter(|last| last["startTime"] != first["startTime"]).ok_or("no update")
    });
    let [first, update] = [first, update].map(|measure| measure["duration"].as_f64().unwrap());
    println!(
        "{nodes} nodes: {} KiB in {answer:.0?}; first drawn in {first:.0} ms, and updated in {update:.0} ms",
        bytes >> 10
    );
}
