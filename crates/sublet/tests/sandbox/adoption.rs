//! Taking over namespaces that are in use, and giving them back.

use crate::harness::*;

#[test]
fn an_audit_disturbs_nothing_and_walls_go_up_one_at_a_time() {
    let admin = Cluster::shared().admin().with("-n busy");
    let namespace = object("v1", "Namespace", "busy", json!({})).label("made-by", "git");
    admin.apply(&namespace).ok();
    admin.create(&node("busy", "busy", 4)).ok();
    let legacy = |name| unclassed_pod(name, 1).on_nodes("busy").set("/spec/hostNetwork", true);
    eventually(|| admin.apply(&legacy("old")).result());

    let spec = |walls: Value| json!({"namespaces": ["busy"], "mode": "audit", "gpus": {"limit": 2}, "walls": walls});
    let team = Team::new("adopt", spec(json!({})));
    assert_eq!(admin.names("networkpolicies,resourcequotas"), [""; 0]);
    let created = team.editor.create(&legacy("new"));
    assert!(created.stderr.contains("Sublet would refuse this: [class-required]"), "{created:#?}");
    assert!(created.stderr.contains("would violate PodSecurity"), "{created:#?}");
    let created = &created.json()["spec"];
    assert_eq!((&created["schedulingGates"], &created["priorityClassName"]), (&Value::Null, &Value::Null));
    team.sees_running("new");
    let counts = json!({"warnings": 1, "byCode": {"class-required": 1, "pod-security-host-namespaces": 1}});
    admin.sees("tenant adopt", "/status/audit", counts);

    let plan = Cluster::shared().plan("", &team.object(spec(json!({"podSecurity": "enforce"})))).stdout;
    assert!(plan.contains("in breach: pod busy/old: [pod-security-host-namespaces]"), "{plan}");
    assert!(!plan.contains("[class-required]"), "that wall stays as it is: {plan}");

    team.change(spec(json!({"network": "enforce"})));
    assert_eq!(admin.names("networkpolicies,resourcequotas"), ["sublet-allow", "sublet-default-deny"]);
    team.editor.dry_run(&legacy("third")).ok();

    team.change(spec(json!({"gpus": "enforce", "network": "external", "podSecurity": "external"})));
    assert_eq!(admin.names("networkpolicies,resourcequotas"), ["sublet-backstop"]);
    eventually(|| team.editor.dry_run(&legacy("third")).failure("[class-required]")).forbidden("Fix:");
    team.editor.apply(&legacy("third").class("training")).ok();
    team.sees_waiting("third", "GpuLimit");

    // Git applying its own file for the namespace does not take it out of the tenant.
    admin.apply(&namespace.label("round", "two")).ok();
    assert_eq!(admin.get("namespace busy")["metadata"]["labels"]["sublet.dev/tenant"], "adopt");

    team.change(json!({"namespaces": []}));
    team.sees_running("third");
    team.sees_running("old");
    assert_eq!(admin.names("networkpolicies,resourcequotas,rolebindings"), [""; 0]);
    let labels = json!({"kubernetes.io/metadata.name": "busy", "made-by": "git", "round": "two"});
    assert_eq!(admin.get("namespace busy")["metadata"]["labels"], labels);
}

#[test]
fn a_system_namespace_or_another_tenants_is_refused() {
    let holder = Team::new("holder", json!({}));
    let admin = &holder.admin;
    for (namespace, reason) in [("kube-system", "NamespaceReserved"), ("tenant-holder", "NamespaceTaken")] {
        admin.apply(&tenant("grabber", json!({"members": [{"user": "grabber"}], "namespaces": [namespace]}))).ok();
        assert!(admin.sees_condition("tenant grabber", "Ready", reason).contains(namespace));
        assert!(!holder.user("grabber").can(&format!("get pods -n {namespace}")));
    }
    assert_eq!(admin.get("namespace kube-system")["metadata"]["labels"]["sublet.dev/tenant"], Value::Null);

    // Once the holder lets go, the namespace changes hands with its walls standing.
    let wall = admin.get("networkpolicy sublet-default-deny")["metadata"]["uid"].take();
    holder.change(json!({"namespaces": []}));
    admin.sees_ready("grabber");
    assert_eq!(admin.get("networkpolicy sublet-default-deny")["metadata"]["uid"], wall);
    eventually_eq(|| [holder.user("grabber"), holder.editor.clone()].map(|user| user.can("get pods")), [true, false]);
}

#[test]
fn a_namespace_that_is_given_back_keeps_its_pod_security() {
    let team = Team::new("shrink", json!({"namespaces": ["shrink-b", "shrink-a"]}));
    team.change(json!({"namespaces": ["shrink-a"]}));
    let labels = &team.admin.get("namespace shrink-b")["metadata"]["labels"];
    assert_eq!(labels["sublet.dev/tenant"], Value::Null);
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "baseline");
    assert!(!team.editor.can("get pods"));
}

#[test]
fn an_adopted_namespace_gets_back_the_labels_that_were_taken_over() {
    let admin = Cluster::shared().admin();
    let enforce = "pod-security.kubernetes.io/enforce";
    admin
        .apply(&object("v1", "Namespace", "labelled", json!({})).label(enforce, "restricted").label("stage", "prod"))
        .ok();
    let labels = || {
        let labels = admin.get("namespace labelled")["metadata"]["labels"].take();
        json!([labels[enforce], labels["stage"]])
    };
    let metadata = json!({"labels": {"stage": "prod"}});
    let enforced = json!({"namespaces": ["labelled"], "podSecurity": "baseline", "namespaceMetadata": metadata});
    let team = Team::new("take-over", enforced.clone());
    for spec in [enforced.clone().set("/mode", "audit"), json!({"namespaces": []})] {
        team.change(enforced.clone());
        assert_eq!(labels(), json!(["baseline", "prod"]));
        team.change(spec);
        assert_eq!(labels(), json!(["restricted", "prod"]));
    }
}
