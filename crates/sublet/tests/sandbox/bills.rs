//! Bills against a truth that the test takes from its own watch.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::harness::*;

/// Gives the seconds for which so many pods of a team held their GPUs: from the lifting of the gate to the end.
fn watch_until_ended(team: &Team, count: usize) -> JoinHandle<f64> {
    let version = &team.admin.get(&format!("namespace {}", team.namespace))["metadata"]["resourceVersion"];
    let path =
        format!("/api/v1/namespaces/{}/pods?watch=1&resourceVersion={}", team.namespace, version.as_str().unwrap());
    let mut watch = Running(team.admin.command(&format!("get --raw '{path}'")).stdout(Stdio::piped()).spawn().unwrap());
    std::thread::spawn(move || {
        let (mut released, mut held) = (BTreeMap::new(), BTreeMap::new());
        for line in BufReader::new(watch.0.stdout.take().unwrap()).lines() {
            let (now, event) = (Instant::now(), serde_json::from_str::<Value>(&line.unwrap()).unwrap());
            let (pod, name) = (&event["object"], event["object"]["metadata"]["name"].to_string());
            if pod["spec"]["schedulingGates"].is_null() {
                let since = *released.entry(name.clone()).or_insert(now);
                if pod["status"]["phase"] == "Succeeded" || event["type"] == "DELETED" {
                    held.entry(name).or_insert(now - since);
                }
            }
            if held.len() == count {
                break;
            }
        }
        assert_eq!(held.len(), count);
        held.values().sum::<Duration>().as_secs_f64()
    })
}

#[track_caller]
fn sees_billed_as_watched(stage: &Stage, team: &Team, watch: JoinHandle<f64>) {
    within(Duration::from_secs(300), || if watch.is_finished() { Ok(()) } else { Err("pods are still running") });
    let truth = watch.join().unwrap();
    eventually(|| match stage.billed(&team.name) {
        billed if (billed / truth - 1.0).abs() < 0.01 => Ok(()),
        billed => Err(format!("{billed} GPU-seconds are billed, and {truth} were held")),
    });
    assert_eq!(stage.cluster.sublet("usage -o json").json()["gaps"], json!([]));
}

#[test]
fn short_pods_are_billed_to_within_one_percent() {
    let stage = Stage::new("bills-short");
    stage.cluster.admin().create(&list((0..4).map(|i| node(&format!("large{i}"), "stage", 32)))).ok();
    for (name, count, time) in [("brief", 1000, "4s"), ("instant", 200, "500ms")] {
        let team = stage.team(name, json!({}));
        let watch = watch_until_ended(&team, count);
        let pods = list((0..count).map(|i| Stage::pod(&format!("p{i}"), 1).run_for(time)));
        team.editor.with_input("create -o name --validate=false -f -", &pods.to_string()).ok();
        sees_billed_as_watched(&stage, &team, watch);
    }
}

#[test]
fn a_crash_and_a_pause_leave_no_gap_and_count_nothing_twice() {
    let mut stage = Stage::new("bills-outage");
    let team = stage.team("steady", json!({}));
    let watch = watch_until_ended(&team, 4);
    team.editor.create(&list(["a", "b", "c", "d"].map(|name| Stage::pod(name, 1)))).ok();
    eventually_eq(|| team.running().len(), 4);
    let started = Instant::now();
    let sees_more_billed = |stage: &Stage, seconds: f64| {
        let before = stage.billed("steady");
        eventually(|| {
            Some(stage.billed("steady")).filter(|it| *it > before + 4.0 * seconds).ok_or("no more is billed")
        });
    };
    sees_more_billed(&stage, 1.0);
    stage.serve.kill();
    let before_the_price = started.elapsed();
    let prices = json!({"spec": {"usage": {"prices": [{"gpuHour": 1}]}}});
    stage.cluster.admin().patch("settings default", prices).ok();
    stage.restart();
    sees_more_billed(&stage, 1.0);
    let rows = eventually(|| {
        let rows = stage.cluster.sublet("usage -o json").json()["rows"].take();
        if rows[0]["priced"] == true { Ok(rows) } else { Err(rows) }
    });
    let unpriced = rows[1]["gpuHours"].as_f64().unwrap() * 3600.0;
    assert!(unpriced >= 4.0 * before_the_price.as_secs_f64(), "the price reached back: {rows}");

    // A successor has to wait out the Lease of the one that is paused.
    stage.serve.pause();
    let successor = Serve::leader(&stage.cluster, &stage.cluster.kubeconfig());
    successor.sees_logged("took over the ledger");
    stage.serve.resume();
    eventually(|| stage.serve.exited().ok_or("the old leader goes on"));
    sees_more_billed(&stage, 1.0);
    team.clear();
    sees_billed_as_watched(&stage, &team, watch);
}

#[test]
fn hours_without_a_price_a_parents_total_and_slips_in_names_are_plain_to_see() {
    let stage = Stage::new("bills-report");
    let (admin, usage) = (stage.cluster.admin(), |flags: &str| stage.cluster.sublet(&format!("usage {flags}")));
    let prices = json!([{"class": "training", "gpuHour": 3600}]);
    admin.patch("settings default", json!({"spec": {"usage": {"labels": ["project"], "prices": prices}}})).ok();
    let _parent = stage.team("research", json!({}));
    let [vision, speech] = ["vision", "speech"].map(|name| stage.team(name, json!({"parent": "research"})));
    vision.editor.create(&Stage::pod("priced", 1).run_for("1s")).ok();
    speech.editor.create(&Stage::pod("free", 1).class("interactive").run_for("1s")).ok();
    for team in [&vision, &speech] {
        team.admin.sees("pods", "/items/0/status/phase", "Succeeded");
        eventually_eq(|| stage.billed(&team.name) >= 1.0, true);
        admin.sees(&format!("usagerecord {}.current", team.name), "/spec/rates", Value::Null);
    }

    let rows = usage("--tenant research --roll-up -o json").json()["rows"].take();
    let summary = |row: &Value| json!([row["tenant"], row["priced"], row["cost"].is_number()]);
    assert_eq!(
        rows.as_array().unwrap().iter().map(summary).collect::<Value>(),
        json!([["research", true, true], ["research", false, false]])
    );
    assert_eq!(
        [0, 1].map(|i| rows[i]["gpuHours"].as_f64().unwrap() * 3600.0),
        ["vision", "speech"].map(|it| stage.billed(it))
    );
    for format in ["", "-o csv"] {
        let outcome = usage(format);
        let unpriced: Vec<_> = outcome.stdout.lines().filter(|line| line.contains("no price")).collect();
        assert!(unpriced.len() == 1 && unpriced[0].starts_with("speech"), "{outcome:#?}");
        assert!(outcome.stderr.contains("no price applied"), "{outcome:#?}");
    }
    assert!(usage("--tenant speech -o csv").ok().ends_with(",no price"));
    admin.sees("usagerecord research.current", "/spec/tenant", "research");
    admin.run("delete tenants vision speech research").ok();
    assert_eq!(usage("--tenant research --roll-up -o json").json()["rows"], rows);
    usage("--tenant Vision").bad_input("did you mean vision?");
    usage("--tenant vison").bad_input("there has been no tenant vison; did you mean vision?");
    usage("--by label:projcet").bad_input("not recorded by the label projcet (did you mean project?)");
}
