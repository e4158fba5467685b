//! Sub-tenants.

use crate::harness::*;

#[test]
fn a_child_applied_first_gets_its_parents_members_rules_and_limit() {
    let admin = Cluster::shared().admin();
    let spec = json!({"parent": "org", "classes": ["training", "real-time"], "gpus": {"guaranteed": 1}});
    admin.apply(&tenant("org-kid", spec.clone())).ok();
    admin.sees_condition("tenant org-kid", "Ready", "ParentMissing");
    assert_eq!(admin.get("namespace tenant-org-kid"), Value::Null);

    let org = Team::new("org", json!({"gpus": {"guaranteed": 2, "limit": 2}}));
    let kid = Team::new("org-kid", spec);
    assert!(kid.user("org-editor").can("create pods"));
    assert!(!org.user("org-kid-editor").can("get pods"));
    let narrowed = admin.sees_condition("tenant org-kid", "Narrowed", "WiderThanParent");
    assert_eq!(narrowed, "its parent cuts it back: classes leaves out real-time");
    kid.editor.apply(&gpu_pod("p", 1).class("real-time")).forbidden("[class-not-allowed]");

    org.editor.apply(&gpu_pod("p", 1)).ok();
    org.sees_running("p");
    kid.editor.apply(&gpu_pod("p", 2)).ok();
    kid.sees_waiting("p", "GpuLimit");
    org.change(json!({"gpus": {"guaranteed": 2, "limit": 3}}));
    kid.sees_running("p");
}

#[test]
fn a_fault_is_a_condition_and_the_last_good_state_stays() {
    let top = Team::new("top", json!({"gpus": {"guaranteed": 2}}));
    let good = json!({"parent": "top", "gpus": {"guaranteed": 1, "limit": 1}});
    let low = Team::new("low", good.clone());

    let greedy =
        json!({"parent": "top", "members": [{"user": "low-editor"}, {"user": "newcomer"}], "gpus": {"guaranteed": 3}});
    low.admin.apply(&tenant("low", greedy)).ok();
    let message = low.admin.sees_condition("tenant low", "Ready", "BudgetOverdrawn");
    assert!(message.contains("asks for 3 guaranteed GPUs in pool default, but its parent top has 2 left"), "{message}");
    assert!(!low.user("newcomer").can("get pods"));
    low.editor.apply(&list([gpu_pod("a", 1), gpu_pod("b", 1)])).ok();
    low.sees_waiting("b", "GpuLimit");
    assert_eq!(Cluster::shared().sublet("status low").code, Some(1));
    low.change(good);

    top.admin.apply(&top.object(json!({"parent": "low", "gpus": {"guaranteed": 2}}))).ok();
    assert!(top.admin.sees_condition("tenant top", "Ready", "ParentCycle").contains("top -> low -> top"));
    assert!(top.editor.can("create pods") && !top.user("low-editor").can("get pods"));

    // Deleting a Tenant withdraws its members' access, from its children too.
    top.admin.run("delete tenant top").ok();
    low.admin.sees_condition("tenant low", "Ready", "ParentMissing");
    eventually_eq(|| low.user("top-editor").can("get pods"), false);
    assert!(low.editor.can("create pods"));
}

#[test]
fn marked_secrets_and_config_maps_propagate_down() {
    let parent = Team::new("share", json!({}));
    let child = Team::new("share-kid", json!({"parent": "share"}));
    let grandchild = Team::new("share-grandkid", json!({"parent": "share-kid"}));
    child.editor.run("create configmap settings --from-literal own=yes").ok();

    let owner = parent.editor.get("serviceaccount default")["metadata"]["uid"].take();
    let source = |kind: &str, name: &str, data: Value| {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data})
            .label("sublet.dev/propagate", "true")
            .label("app.kubernetes.io/instance", "argo-app")
            .annotate("argocd.argoproj.io/tracking-id", "argo-app")
            .set(
                "/metadata/ownerReferences",
                json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": owner}]),
            )
    };
    parent
        .editor
        .apply(&list([
            source("Secret", "pull", json!({"a": "b25l"})),
            source("ConfigMap", "settings", json!({"a": "1"})),
        ]))
        .ok();
    parent.editor.run("create secret generic unmarked").ok();

    grandchild.editor.sees("secret pull", "/data", json!({"a": "b25l"}));
    grandchild.editor.sees("configmap settings", "/data", json!({"a": "1"}));
    let copy = grandchild.editor.get("secret pull")["metadata"].take();
    assert_eq!(copy["labels"], json!({"sublet.dev/managed": "true", "sublet.dev/tenant": "share-grandkid"}));
    assert_eq!(copy["annotations"], json!({"sublet.dev/copied-from": "tenant-share/pull"}));
    assert_eq!(copy["ownerReferences"], Value::Null);
    grandchild.editor.run("delete secret pull").forbidden("Sublet manages objects");

    let blocked = child.admin.sees_condition("tenant share-kid", "Propagated", "NameTaken");
    assert!(blocked.contains("ConfigMap tenant-share-kid/settings"), "{blocked}");
    assert_eq!(child.editor.get("configmap settings")["data"], json!({"own": "yes"}));

    parent.editor.apply(&source("Secret", "pull", json!({"b": "dHdv"}))).ok();
    grandchild.editor.sees("secret pull", "/data", json!({"b": "dHdv"}));
    assert_eq!(grandchild.editor.get("secret pull")["metadata"]["uid"], copy["uid"], "updated in place");
    let plan = Cluster::shared().plan("", &tenant("share-new", json!({"parent": "share"}))).stdout;
    assert!(plan.contains("create Secret tenant-share-new/pull") && !plan.contains("dHdv"), "{plan}");

    // Copies are part of the last good state.
    parent.admin.run("delete tenant share").ok();
    child.admin.sees_condition("tenant share-kid", "Ready", "ParentMissing");
    assert_eq!(child.editor.names("secrets"), ["pull"]);
    parent.change(json!({}));

    parent.editor.run("label secret pull sublet.dev/propagate-").ok();
    eventually_eq(|| grandchild.editor.names("secrets"), [""; 0]);
}
