//! The compute wall.

use crate::harness::*;

fn cpus(name: &str, count: u32) -> Value {
    pod(name, json!({"requests": {"cpu": count}}))
}

#[test]
fn one_cpu_quota_covers_all_namespaces_and_gpu_pods() {
    let team = Team::new("cpu", json!({"namespaces": ["cpu-a", "cpu-b"], "quota": {"cpu": 4}}));
    team.sees_quotas_counted();
    team.editor.apply(&cpus("huge", 5)).forbidden("[over-quota]");
    team.editor.apply(&cpus("first", 3)).ok();
    team.sees_running("first");
    assert_eq!(team.editor.get("pod first")["spec"]["nodeSelector"], Value::Null);
    team.editor.apply(&cpus("same-namespace", 2)).forbidden("exceeded quota: sublet-backstop");

    let other = team.editor.with("-n cpu-b");
    eventually(|| other.apply(&cpus("second", 2)).result());
    team.editor.apply(&gpu_pod("trainer", 1).set("/spec/containers/0/resources/requests/cpu", 2)).ok();
    team.sees_waiting("second", "Quota");
    team.sees_waiting("trainer", "Quota");

    let resize = |count: u32| {
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": count}}}]}});
        team.editor.run(&format!("patch pod first --subresource resize -p '{patch}'"))
    };
    resize(4).forbidden("[resize-up]");
    resize(2).ok();
    team.sees_running("trainer");
    team.editor.run("delete pod first").ok();
    other.sees("pod second", "/status/phase", "Running");
}

#[test]
fn ephemeral_storage_and_objects_are_limited() {
    let team = Team::new("counts", json!({"quota": {"ephemeralStorage": "1Gi", "objects": {"jobs": 1, "pods": 5}}}));
    team.sees_quotas_counted();
    team.editor
        .dry_run(&pod("p", json!({"requests": {"ephemeral-storage": "2Gi"}})))
        .forbidden("requests.ephemeral-storage");
    team.editor.apply(&job("first", &pod("", json!({})))).ok();
    team.editor.apply(&job("second", &pod("", json!({})))).forbidden("count/jobs.batch");
}

fn bounded_team(name: &str) -> Team {
    let containers = json!({"defaultRequest": {"cpu": "500m", "memory": "2Gi"}, "max": {"cpu": 32, "memory": "128Gi"}});
    let team = Team::new(name, json!({"defaultClass": "training", "quota": {"cpu": 64}, "containers": containers}));
    team.sees_quotas_counted();
    team
}

#[test]
fn defaults_fill_gaps_and_bounds_refuse_at_submission() {
    let team = bounded_team("bounds");
    let filled = team.editor.dry_run(&pod("p", json!({}))).json();
    assert_eq!(
        filled["spec"]["containers"][0]["resources"],
        json!({"requests": {"cpu": "500m", "memory": "2Gi"}, "limits": {"cpu": "32", "memory": "128Gi"}})
    );
    team.editor.dry_run(&pod("tiny", json!({"limits": {"cpu": "10m"}}))).ok();
    team.editor
        .dry_run(&pod("whole", json!({})).set("/spec/resources/limits", json!({"cpu": "200m", "memory": "1Gi"})))
        .ok();
    team.editor.dry_run(&job("big", &cpus("", 33))).forbidden("[container-bounds] container main may use 33 cpu");
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn the_limit_range_cases_are_harmless() {
    let team = bounded_team("cases");
    for (case, gpus) in [
        ("limitrange-cpu-pod-gets-8-gpus", vec![]),
        ("limitrange-init-container-gets-8-gpus", vec!["1"]),
        ("limitrange-sidecar-gets-8-gpus", vec!["1"]),
        ("cpu-request-above-default-limit", vec!["1"]),
    ] {
        let pod = team.editor.dry_run(&read_objects(corpus(&format!("../cases/{case}.yaml")))[0]).json();
        let containers =
            ["containers", "initContainers"].iter().flat_map(|list| pod["spec"][list].as_array()).flatten();
        let given: Vec<_> = containers.filter_map(|c| c["resources"]["limits"]["nvidia.com/gpu"].as_str()).collect();
        assert_eq!(given, gpus, "{case}");
    }
}

#[test]
fn the_backstop_covers_every_gpu_name_that_nodes_advertise() {
    let team = Team::new("backstop", json!({"podSecurity": "restricted"}));
    let hard = &team.editor.get("resourcequota sublet-backstop")["spec"]["hard"];
    for name in ["gpu", "gpu.shared", "mig-1g.5gb", "mig-3g.20gb"] {
        assert_eq!(hard[format!("requests.nvidia.com/{name}")], "0", "{name}");
    }
    team.editor.dry_run(&pod("p", json!({}))).forbidden("violates PodSecurity \"restricted:latest\"");
}
