//! The recipes whose operators do not run here.

use super::*;

/// It stands for a CRD that the outside data lacks, and takes any field.
fn loose_crd(object: &Value) -> Value {
    let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
    let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": object["kind"], "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    super::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), spec)
        .annotate("api-approved.kubernetes.io", "unapproved")
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn a_member_submits_each_recipe() {
    let cluster = Cluster::private("recipes");
    for crds in ["ray.io", "trainer", "leaderworkerset"] {
        cluster.install_crds(crds);
    }
    cluster.admin().create(&list(["KServe", "Argo Workflows", "Spark"].map(|it| loose_crd(&recipe(it))))).ok();
    let classes = ["real-time", "training", "batch-inference"];
    let team = Team::on(&cluster, "team", json!({"classes": classes, "gpus": {"guaranteed": 32}}));
    for heading in ["Ray", "Kubeflow", "KServe", "LeaderWorkerSet", "Argo Workflows", "Spark"] {
        let object = recipe(heading);
        let submitted =
            eventually(|| match team.editor.with_input("create --validate=strict -f -", &object.to_string()) {
                outcome if outcome.code == Some(0) => Ok(outcome),
                outcome => Err(outcome),
            });
        assert!(submitted.stderr.lines().all(|line| line.contains("holds no pod template")), "{submitted:?}");
        let why = format!("why {}/{}", object["kind"], object["metadata"]["name"]);
        sees_printed(&team, &why, "its controller has yet to make its next pod");
    }
    sees_printed(&team, "jobs lws", "llm ");
    team.sublet("jobs lwss").bad_input("the cluster has no kind of workload \"lwss\"");
}

#[test]
fn kserves_proxy_gets_its_limits_and_its_multi_node_presets_have_a_grant() {
    let rules = json!({"classes": ["real-time"], "gpus": {"guaranteed": 1}});
    let stage = Stage::new("kserve");
    let team = stage.team("serving", rules.clone());
    let mut predictor = pod("predictor", json!({"limits": {"nvidia.com/gpu": 1, "memory": "1Gi"}}))
        .class("real-time")
        .on_nodes("stage");
    let proxy = json!({"name": "queue-proxy", "image": "example.com/proxy", "resources": {"requests": {"cpu": "25m"}}});
    predictor["spec"]["containers"].as_array_mut().unwrap().push(proxy);
    let admitted = team.editor.dry_run(&predictor).json();
    assert_eq!(admitted["status"]["qosClass"], "Guaranteed");
    assert_eq!(admitted["spec"]["containers"][1]["resources"]["limits"], json!({"cpu": "1", "memory": "800Mi"}));

    let worker = predictor
        .set("/spec/containers/0/securityContext/capabilities/add", json!(["IPC_LOCK", "SYS_RAWIO", "NET_RAW"]));
    team.editor.dry_run(&worker).forbidden("allow.rawIo");
    team.change(rules.set("/allow", json!({"ipcLock": true, "rawIo": true})));
    eventually(|| team.editor.dry_run(&worker).result());
    team.editor
        .dry_run(&worker.set("/spec/containers/0/securityContext/capabilities/add/0", "SYS_ADMIN"))
        .forbidden("SYS_ADMIN");
}
