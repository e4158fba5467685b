//! `sublet simulate` on the public traces, which are outside data.

#![allow(clippy::unwrap_used, dead_code, unreachable_pub, unused_imports)]

#[path = "../tests/sandbox/harness/mod.rs"]
mod harness;

use std::time::Instant;

use harness::*;

fn main() {
    if std::env::var_os("SUBLET_CORPUS").is_none() {
        return println!("traces: skipped, since it needs SUBLET_CORPUS");
    }
    let openb = |seed| {
        let mut command = sublet_command(&format!("simulate --format openb --seed {seed} -o json"));
        command.arg("--nodes").arg(corpus("traces/openb/openb_node_list_gpu_node.csv"));
        run(command.arg("--trace").arg(corpus("traces/openb/openb_pod_list_default.csv")), "").json()
    };
    let reports: Vec<_> = (42..=51).map(openb).collect();
    for part in ["", "/best_fit", "/whole_cards", "/whole_cards/best_fit"] {
        let mean = |field: &str| {
            let values =
                reports.iter().map(|report| report.pointer(&format!("{part}/{field}")).unwrap().as_f64().unwrap());
            let (least, most) =
                values.clone().fold((100.0, 0.0), |(least, most), value| (value.min(least), value.max(most)));
            format!("{:.2}% ({least} to {most})", values.sum::<f64>() / reports.len() as f64)
        };
        println!("openb{part}: {} at 100%, {} at 130%", mean("allocation_percent_at_100"), mean("allocation_percent"));
    }
    // Its own 352 nodes are seldom all in use, so it is also replayed on fewer.
    for nodes in [corpus("traces/philly/philly_vc.csv"), "160".into()] {
        let (start, mut command) = (Instant::now(), sublet_command("simulate --format philly --trace"));
        let report = run(command.arg(corpus("traces/philly/philly_jobs.csv")).arg("--nodes").arg(nodes), "").ok();
        println!("\n{report}\n\nThat took {:.0?}", start.elapsed());
    }
    for flags in ["--estimates 1500 --invent-limits 1", "--estimates 400 --invent-limits 5", "--estimates 400"] {
        let mut command = sublet_command(&format!("simulate --format philly --nodes 160 {flags} -o json"));
        let report = run(command.arg("--trace").arg(corpus("traces/philly/philly_jobs.csv")), "").json();
        println!("{flags}: {}", report["estimates"]);
    }
}
