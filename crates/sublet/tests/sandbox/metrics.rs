//! The metrics, the rules and the dashboard, with a real Prometheus.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use sublet_sandbox::programs::{prometheus, promtool};

use crate::harness::*;

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    let mut promtool = Command::new(promtool().unwrap());
    run(promtool.args(["test", "rules"]).arg(repository("crates/sublet/tests/sandbox/alerts.yaml")), "").ok();
}

/// Plays dcgm-exporter, with a real one's page, and Hubble, until the test process ends.
fn other_exporters() -> u16 {
    let (listener, dcgm) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), fs::read_to_string(corpus("nodes/dcgm/t4-x2.prom")).unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for (mut stream, drops) in listener.incoming().flatten().zip(1..) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let labels =
                r#"reason="POLICY_DENIED",source_namespace="tenant-guest",destination_namespace="runai-reservation""#;
            write!(stream, "HTTP/1.0 200 OK\r\n\r\n{dcgm}\nhubble_drop_total{{{labels}}} {drops}\n").ok();
        }
    });
    port
}

/// The API server itself serves it, as a custom resource.
fn install_metrics_api(team: &Team) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1beta1", "served": true, "storage": true, "schema": schema}]);
    let spec = json!({"group": "metrics.k8s.io", "scope": "Namespaced", "names": {"kind": "PodMetrics", "plural": "pods"}, "versions": versions});
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "pods.metrics.k8s.io", spec);
    team.admin.create(&crd.annotate("api-approved.kubernetes.io", "unapproved, for a test")).ok();
    let sample = object("metrics.k8s.io/v1beta1", "PodMetrics", "own", json!({}));
    eventually(|| {
        team.admin
            .create(&sample.clone().set("/containers", json!([{"usage": {"cpu": "250000000n", "memory": "1Gi"}}])))
            .result()
    });
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn prometheus_scrapes_us_and_every_query_of_the_dashboard_has_an_answer() {
    let cluster = Cluster::without_sublet("metrics");
    let (serve, port) = (Serve::install(&cluster), Serve::free_port());
    let target = |port: u16| json!([{"targets": [format!("127.0.0.1:{port}")]}]);
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [repository("deploy/helm/sublet/monitoring/rules.yaml")],
        "scrape_configs": [
            {"job_name": "sublet", "scheme": "https", "tls_config": {"insecure_skip_verify": true}, "static_configs": target(serve.port)},
            {"job_name": "others", "static_configs": target(other_exporters())},
        ],
    });
    let state = cluster.dir.join("state");
    fs::write(state.join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = Command::new(prometheus().unwrap());
    command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(&state).env_clear();
    let _prometheus =
        Running(command.stderr(File::create(cluster.dir.join("logs/prometheus.log")).unwrap()).spawn().unwrap());
    let ask = |query: &str| {
        let form = format!("query={}", query.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>());
        let answer = http(port, "POST /api/v1/query", &["Content-Type: application/x-www-form-urlencoded"], &form);
        let answer: Value = answer.ok().and_then(|(_, body)| serde_json::from_str(&body).ok()).unwrap_or_default();
        answer["data"]["result"][0]["value"][1].as_str().map(String::from).ok_or(format!("{query}: {answer}"))
    };
    let sees = |query: &str, value: &str| eventually_eq(|| ask(query), Ok(value.to_owned()));

    cluster.admin().apply(&settings(json!({"defaultPool": {"minRunSeconds": 0}}))).ok();
    let owner = Team::on(&cluster, "owner", json!({"namespaces": ["runai-reservation"], "gpus": {"guaranteed": 8}}));
    let guest = Team::on(&cluster, "guest", json!({}));
    sees(r#"sublet:source:up{source="metrics-api"}"#, "0");
    install_metrics_api(&owner);
    guest.editor.create(&gang_job("train", 4, &gpu_pod("", 8))).ok();
    sees(r#"sublet_tenant_borrowed_gpus{tenant="guest"}"#, "32");
    owner
        .editor
        .create(
            &gpu_pod("own", 2).annotate("sublet.dev/priority", "7").set("/spec/containers/0/resources/requests/cpu", 3),
        )
        .ok();
    guest.editor.dry_run(&unclassed_pod("p", 1)).forbidden("class-required");
    guest.editor.create(&unclassed_pod("p", 1)).forbidden("class-required");
    for (query, value) in [
        (r#"sublet_evictions_total{tenant="guest", cause="Reclaimed"}"#, "4"),
        (r#"sublet_refusals_total{tenant="guest", code="class-required"}"#, "1"),
        (r#"sublet_tenant_waiting_gpus{tenant="guest"}"#, "32"),
        (r#"sublet_class_used_gpus{tenant="owner", class="training", priority="high"}"#, "2"),
        (r#"sublet_wait_seconds_count{tenant="owner"}"#, "1"),
        (r#"sublet_namespace_usage{resource="cpu"} / sublet_namespace_requests * 12"#, "1"),
        (r#"group(sublet:pod_gpu_memory:bytes{tenant="owner"} > 0)"#, "1"),
        (r#"group(sublet:namespace_policy_drops:rate5m{tenant="guest", direction="from"} > 0)"#, "1"),
        (r#"sum(sublet:source:up) + sum(sublet_tenant_guarantee_unmet)"#, "3"),
        ("count(sublet_certificate_end_timestamp_seconds > time() + 20 * 86400)", "2"),
    ] {
        sees(query, value);
    }
    let dashboard = read_objects(repository("deploy/helm/sublet/monitoring/dashboard.json")).remove(0);
    let targets: Vec<_> =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap()).collect();
    assert!(targets.len() > 15);
    targets
        .iter()
        .for_each(|target| _ = eventually(|| ask(&target["expr"].as_str().unwrap().replace("$tenant", ".+"))));

    cluster.admin().apply(&settings(json!({"queue": {"pauseEvictions": true}}))).ok();
    guest.editor.create(&gang_job("fill", 15, &gpu_pod("", 2))).ok();
    sees(r#"sublet_tenant_used_gpus{tenant="guest"}"#, "30");
    owner.editor.create(&gpu_pod("owed", 2)).ok();
    sees(r#"sublet_tenant_guarantee_unmet{tenant="owner"}"#, "1");
    cluster.admin().run("delete tenant guest").ok();
    sees(r#"absent(sublet_tenant_used_gpus{tenant="guest"})"#, "1");
    sees(r#"sum(sublet_class_used_gpus{tenant="guest"})"#, "30");
    guest.clear();
    sees(r#"absent({job="sublet", tenant="guest"})"#, "1");
}
