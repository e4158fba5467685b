//! An object that cannot be read is not taken for absent.

use crate::harness::*;

const TOO_LARGE: u64 = 9_999_999_999;

/// As the CRDs of 0.1.0 were, which let such a number be stored.
fn remove_bounds(admin: &Kubectl) {
    fn strip(schema: &mut Value) {
        match schema {
            Value::Object(fields) => {
                if fields.get("type").is_some_and(|kind| kind == "integer") {
                    fields.retain(|key, _| key != "maximum" && key != "format");
                }
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    for plural in ["gpupools", "settings", "tenants"] {
        let mut crd = admin.get(&format!("crd {plural}.sublet.dev"));
        strip(&mut crd["spec"]);
        admin.replace(&crd.set("/metadata/resourceVersion", "")).ok();
    }
}

#[test]
fn the_last_good_value_holds_and_without_one_it_fails_closed() {
    let mut stage = Stage::new("unreadable");
    let admin = stage.cluster.admin();
    let (insider, stranger) = (stage.team("insider", json!({"gpus": {"limit": 2}})), stage.team("stranger", json!({})));
    let spec = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "n0"}}, "tenants": ["insider"]});
    admin.create(&pool("private", spec)).ok();
    admin.sees("gpupool private", "/status/nodes", 1);
    let on = |node: &str, name: &str| Stage::pod(name, 1).set("/spec/nodeSelector/kubernetes.io~1hostname", node);
    let patch = |what: &str, spec: Value| admin.patch(what, json!({"spec": spec}));
    patch("gpupool private", json!({"minRunSeconds": TOO_LARGE})).fails("should be less than or equal to");

    remove_bounds(&admin);
    eventually(|| patch("gpupool private", json!({"minRunSeconds": TOO_LARGE})).result());
    eventually(|| patch("tenant insider", json!({"gpus": {"limit": TOO_LARGE}})).result());
    let said = admin.sees_condition("gpupool private", "Ready", "Unreadable");
    assert!(said.contains("spec.minRunSeconds") && said.contains("last good spec stays in force"), "{said}");
    assert!(admin.sees_condition("tenant insider", "Ready", "InvalidSpec").contains("spec.gpus: it cannot be read"));
    stranger.editor.create(&on("n0", "intruder")).ok();
    stranger.sees_waiting("intruder", "NoNode");
    insider.editor.create(&list([on("n0", "a"), on("n0", "b"), on("n0", "c")])).ok();
    insider.sees_waiting("c", "GpuLimit");

    stage.restart();
    stage.serve.sees_stuck(&stage.cluster, "PoolUnreadable", "no work can start in pool private");
    insider.editor.run("delete pod a").ok();
    insider.sees_waiting("c", "NoNode");
    stranger.editor.create(&on("n1", "elsewhere")).ok();
    stranger.sees_running("elsewhere");
    assert_eq!((stranger.gated(), insider.running()), (vec!["intruder".to_owned()], vec!["b".to_owned()]));
    patch("gpupool private", json!({"minRunSeconds": 0})).ok();
    patch("tenant insider", json!({"gpus": {"limit": 2}})).ok();
    insider.sees_running("c");
    stage.serve.sees_well(&stage.cluster);

    patch("settings default", json!({"tenantDefaults": {"registries": ["example.com"]}})).ok();
    let foreign = on("n1", "foreign").set("/spec/containers/0/image", "example.org/work");
    eventually(|| stranger.editor.dry_run(&foreign).failure("[registry").map(drop));
    eventually(|| patch("settings default", json!({"defaultPool": {"minRunSeconds": TOO_LARGE}})).result());
    admin.sees_condition("settings default", "Ready", "Unreadable");
    stranger.editor.dry_run(&foreign).forbidden("[registry");
    stranger.editor.create(&on("n1", "meanwhile")).ok();
    stranger.sees_running("meanwhile");

    stage.restart();
    stage.serve.sees_stuck(&stage.cluster, "SettingsUnreadable", "spec.defaultPool cannot be read");
    stranger.editor.dry_run(&foreign).forbidden("[SettingsUnreadable]");
    patch("settings default", json!({"defaultPool": {"minRunSeconds": 0}})).ok();
    stage.serve.sees_well(&stage.cluster);
    assert_eq!(stranger.running(), ["elsewhere", "meanwhile"]);
}
