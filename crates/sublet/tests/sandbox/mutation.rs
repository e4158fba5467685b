//! Changes to pods, as they meet other tools.

use crate::harness::*;

/// Sublet changes nearly every field of this one that it can.
fn awkward(name: &str) -> Value {
    let sidecar = json!({"name": "log", "image": "example.com/log", "restartPolicy": "Always", "env": [{"name": "A", "value": "1"}]});
    gpu_pod(name, 1)
        .annotate("sublet.dev/gpu-memory", "16Gi")
        .set("/spec/initContainers", json!([sidecar]))
        .set("/spec/tolerations", json!([{"operator": "Exists"}]))
        .set("/spec/terminationGracePeriodSeconds", 86400)
        .set("/spec/priorityClassName", "system-cluster-critical")
        .set("/spec/preemptionPolicy", "PreemptLowerPriority")
        .set("/spec/nodeSelector/kubernetes.io~1os", "linux")
}

#[test]
fn a_file_can_be_applied_again_whatever_was_changed() {
    let team =
        Team::new("awkward", json!({"classes": ["training", "real-time"], "gpus": {"guaranteed": 1, "limit": 2}}));
    let resources = json!({"limits": {"nvidia.com/gpu": 1, "memory": "2Gi"}, "requests": {"memory": "1Gi"}});
    let preference = json!([{"weight": 1, "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}]);
    for flags in ["", "--server-side"] {
        let files = [
            awkward("slice"),
            pod("serving", resources.clone()).class("real-time"),
            pod("cpu", json!({}))
                .set("/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution", preference.clone()),
        ];
        let apply =
            |files: &[Value]| team.editor.with_input(&format!("apply {flags} -f -"), &list(files.to_vec()).to_string());
        apply(&files).ok();
        ["slice", "serving", "cpu"].iter().for_each(|name| team.sees_running(name));
        let specs = || team.editor.list("pods").iter().map(|pod| pod["spec"].clone()).collect::<Vec<_>>();
        let before = specs();
        apply(&files).ok();
        apply(&files.map(|file| file.label("round", "three"))).ok();
        assert_eq!(specs(), before, "{flags}");
        apply(&[awkward("slice").set("/spec/terminationGracePeriodSeconds", 5)]).fails("pod updates may not change");
        team.editor.run("delete pods --all").ok();
    }
}

#[test]
fn a_second_pass_is_empty_and_covers_a_container_that_another_webhook_adds() {
    let cluster = Cluster::without_sublet("mutation");
    let serve = Serve::install(&cluster);
    let team = Team::on(&cluster, "alpha", json!({"quota": {"cpu": 9}}));
    let mut webhook = Https::to_webhook(&cluster, serve.port);
    let patch = |webhook: &mut Https, pod: &Value| {
        let bytes: Option<k8s_openapi::ByteString> =
            serde_json::from_value(webhook.review("/mutate", "tenant-alpha", pod)["patch"].take()).unwrap();
        bytes.map(|bytes| serde_json::from_slice::<Vec<Value>>(&bytes.0).unwrap()).unwrap_or_default()
    };
    let stored = eventually(|| team.editor.dry_run(&awkward("p")).result());
    let stored: Value = serde_json::from_str(&stored).unwrap();
    assert_eq!(stored["spec"]["initContainers"][0]["restartPolicy"], "Always");
    assert_eq!(patch(&mut webhook, &stored), [Value::Null; 0]);

    let injected =
        stored.set("/spec/containers/0/fromTheFuture", true).set("/spec/initContainers/0", json!({"name": "proxy"}));
    let paths: Vec<_> = patch(&mut webhook, &injected).iter().map(|operation| operation["path"].clone()).collect();
    assert!(paths.contains(&json!("/spec/initContainers/0/env/-")), "{paths:?}");
    assert!(paths.iter().all(|path| path.as_str().unwrap().starts_with("/spec/initContainers/0/")), "{paths:?}");
    let configuration = cluster.admin().get("mutatingwebhookconfiguration sublet");
    assert_eq!(configuration["webhooks"][0]["reinvocationPolicy"], "IfNeeded");
}
