//! No way to a GPU that a pod did not ask for.

use crate::harness::*;

const VISIBLE: &str = "NVIDIA_VISIBLE_DEVICES";

#[test]
fn each_path_is_closed_when_a_pod_is_made_and_all_are_named_at_once() {
    let team = Team::new("paths", json!({}));
    let container = json!({
        "name": "main", "image": "example.com/work", "resources": {"limits": {"nvidia.com/gpu": 1}},
        "env": [{"name": VISIBLE, "value": "all"}, {"name": "NVIDIA_NVSWITCH", "value": "enabled"}],
        "envFrom": [{"prefix": "NVIDIA_", "configMapRef": {"name": "suffixes"}}],
        "volumeMounts": [{"name": "null", "mountPath": "/var/run/nvidia-container-devices/0"}],
        "securityContext": {"privileged": true, "capabilities": {"add": ["SYS_ADMIN"]}},
    });
    let greedy = pod("greedy", json!({}))
        .annotate("cdi.k8s.io/all", "nvidia.com/gpu=all")
        .set("/spec/containers/0", container)
        .set("/spec/volumes", json!([{"name": "null", "hostPath": {"path": "/dev/null"}}]));
    let expected = [
        "cdi-annotation",
        "class-required",
        "device-mount",
        "env-prefix",
        "host-devices",
        "pod-security-capabilities",
        "pod-security-host-path",
        "pod-security-privileged",
        "visible-devices",
    ];
    for object in [greedy.clone(), job("greedy", &greedy)] {
        let outcome = team.editor.dry_run(&object);
        assert_eq!(codes(&outcome.stderr), expected, "{outcome:#?}");
        outcome.forbidden("Fix:");
    }
}

#[test]
fn a_running_pod_cannot_be_given_one_either() {
    let team = Team::new("later", json!({}));
    let void = json!([{"name": VISIBLE, "value": "void"}]);
    team.editor.apply(&pod("p", json!({}))).ok();
    team.editor.sees("pod p", "/spec/containers/0/env", void.clone());

    team.editor.run(&format!("debug p --image example.com/tools --env {VISIBLE}=all")).forbidden("[visible-devices]");
    team.editor.run("debug p --image example.com/tools --env NVIDIA_IMEX_CHANNELS=0").forbidden("[visible-devices]");
    for index in 0..2 {
        team.editor.run("debug p --image example.com/tools").ok();
        team.editor.sees("pod p", &format!("/spec/ephemeralContainers/{index}/env"), void.clone());
    }
    for key in ["cdi.k8s.io/gpu", "nvidia.cdi.k8s.io"] {
        let patch = json!({"metadata": {"annotations": {key: "nvidia.com/gpu=all"}}});
        team.editor.patch("pod p", patch.clone()).forbidden("[cdi-annotation]");
        team.admin.patch("pod p --subresource status", patch).forbidden("[cdi-annotation]");
    }
}

#[test]
fn env_from_works_but_cannot_carry_the_variable() {
    let team = Team::new("envfrom", json!({}));
    for kind in ["configmap", "secret generic"] {
        team.editor.run(&format!("create {kind} bad --from-literal {VISIBLE}=all")).forbidden("[env-key]");
        team.editor.run(&format!("create {kind} good --from-literal NCCL_DEBUG=INFO")).ok();
    }
    team.editor.patch("configmap good", json!({"data": {VISIBLE: "all"}})).forbidden("[env-key]");
    team.editor.patch("secret good", json!({"stringData": {VISIBLE: "all"}})).forbidden("[env-key]");
    let sources = json!([{"configMapRef": {"name": "good"}}, {"prefix": "APP_", "secretRef": {"name": "good"}}]);
    let created = team.editor.dry_run(&gpu_pod("p", 1).set("/spec/containers/0/envFrom", sources)).json();
    assert_eq!(created["spec"]["containers"][0]["env"], Value::Null, "void would hide the card that it asked for");
}

#[test]
fn gkes_device_annotation_takes_a_grant_even_while_sublet_is_down() {
    const KEY: &str = "devices.gke.io/container.main";
    let mut stage = Stage::new("gke");
    let (plain, granted) =
        (stage.team("plain", json!({})), stage.team("direct", json!({"allow": {"gpuDirect": true}})));
    let [with_gpu, without] =
        [Stage::pod("p", 1), pod("p", json!({}))].map(|pod| pod.annotate(KEY, "- path: /dev/nvidia0"));
    plain.editor.dry_run(&with_gpu).forbidden("[cdi-annotation]");
    plain.editor.dry_run(&job("j", &without)).forbidden("ask an admin for allow.gpuDirect");
    granted.editor.dry_run(&without).forbidden("[cdi-annotation]");
    granted.editor.dry_run(&with_gpu).ok();

    stage.serve.kill();
    stage.cluster.sublet("bypass on").ok();
    eventually(|| granted.editor.dry_run(&with_gpu).result());
    granted.editor.dry_run(&without).forbidden("[cdi-annotation]");
    plain.editor.dry_run(&with_gpu).forbidden("[cdi-annotation]");
    plain.editor.create(&pod("p", json!({}))).ok();
    plain.editor.run(&format!("annotate pod p {KEY}=x")).forbidden("[cdi-annotation]");
}
