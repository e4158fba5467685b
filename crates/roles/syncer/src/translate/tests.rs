use serde_json::{Value, json};
use sublet_api::virtual_cluster::{GANG, OWNER, host_namespace};

use super::*;

const TARGET: Target =
    Target { tenant: "alpha", name: "alpha", namespace: "ml", address: Some(Ipv4Addr::new(10, 96, 0, 7)) };

fn original(mut spec: Value) -> Value {
    spec["containers"] = json!([{
        "name": "main",
        "image": "work:1",
        "resources": {"limits": {"nvidia.com/gpu": 1}},
        "env": [{"name": "NS", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
        "envFrom": [{"secretRef": {"name": "keys"}}],
    }]);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "j", "controller": true});
    let labels = json!({"app": "a", "sublet.dev/managed": "true", "virtual.sublet.dev/uid": "forged"});
    let metadata = json!({"name": "p", "uid": "u", "labels": labels, "ownerReferences": [owner], "finalizers": ["f"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Pending", "qosClass": "BestEffort"}})
}

#[test]
fn a_copy_keeps_unknown_fields_and_says_what_its_owners_would() {
    let original =
        original(json!({"schedulingGroup": {"name": "g"}, "priorityClassName": "system-node-critical", "priority": 9}));
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train", "uid": "j", "labels": {"workload-class": "training"}, "annotations": {"sublet.dev/borrow": "false"}},
        "spec": {"parallelism": 4},
    });
    let copy = pod(&original, &[job], &TARGET);
    let (metadata, spec) = (&copy["metadata"], &copy["spec"]);
    assert_eq!(spec["schedulingGroup"], json!({"name": "g"}));
    assert_eq!(metadata["labels"], json!({"app": "a", "workload-class": "training", ORIGINAL: "u"}));
    assert_eq!(metadata["annotations"]["sublet.dev/borrow"], "false");
    assert!(
        text(&metadata["annotations"][GANG]).contains(r#""size":4"#)
            && text(&metadata["annotations"][OWNER]).contains("train")
    );
    let absent = [
        &metadata["ownerReferences"],
        &metadata["finalizers"],
        &copy["status"],
        &spec["priorityClassName"],
        &spec["priority"],
    ];
    assert_eq!(absent, [&Value::Null; 5]);
}

#[test]
fn tokens_names_and_neighbours_are_the_guests() {
    let token =
        |audience: Value| json!({"serviceAccountToken": {"path": "t", "audience": audience, "expirationSeconds": 600}});
    let term = json!({"namespaces": ["other"], "namespaceSelector": {}});
    let original = original(json!({
        "serviceAccountName": "robot",
        "imagePullSecrets": [{"name": "pull"}],
        "volumes": [
            {"projected": {"sources": [token(Value::Null), {"configMap": {"name": "kube-root-ca.crt"}}, token(json!("vault"))]}},
            {"secret": {"secretName": "tls"}},
        ],
        "dnsConfig": {"searches": ["example.com"], "options": [{"name": "ndots", "value": "1"}]},
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term}]}},
    }));
    let spec = pod(&original, &[], &TARGET)["spec"].take();
    assert!(!spec.to_string().contains("serviceAccount") && spec["automountServiceAccountToken"] == false, "{spec}");
    let sources = &spec["volumes"][0]["projected"]["sources"];
    assert_eq!(sources[1]["configMap"]["name"], "sublet-root-ca.crt");
    assert_eq!(sources[2]["secret"], json!({"name": "sublet-tokens-u", "items": [{"key": "token-1", "path": "t"}]}));
    assert_eq!(token_requests(&original)[1]["spec"]["audiences"], json!(["vault"]));
    let used: Vec<_> = uses(&original["spec"]).into_iter().map(|(_, name)| name).collect();
    assert_eq!(used, ["sublet-root-ca.crt", "keys", "pull", "tls"]);

    let searches = ["ml.svc.cluster.local", "svc.cluster.local", "cluster.local", "example.com"];
    assert_eq!(
        spec["dnsConfig"],
        json!({"nameservers": ["10.96.0.7"], "searches": searches, "options": [{"name": "ndots", "value": "1"}]})
    );
    let term =
        &spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0]["podAffinityTerm"];
    assert_eq!(
        *term,
        json!({"namespaces": [host_namespace("alpha", "other")], "namespaceSelector": {"matchLabels": {"sublet.dev/tenant": "alpha"}}})
    );
}

#[test]
fn only_what_the_guest_changed_goes_down() {
    let mut original = original(json!({}));
    let mut copy = pod(&original, &[], &TARGET);
    copy["spec"]["containers"][0]["image"] = json!("mirror/work:1");
    copy["metadata"]["labels"]["mesh"] = json!("on");
    assert_eq!(changed(&original, &copy), [""; 0]);

    original["metadata"]["labels"] = json!({"tier": "b"});
    let parts = changed(&original, &copy);
    let whole = patch(&original, &copy, &parts);
    assert_eq!((&whole["metadata"]["labels"], &whole["spec"]), (&json!({"app": null, "tier": "b"}), &Value::Null));
    copy["metadata"]["annotations"] = patch(&original, &copy, &parts[..1])["metadata"]["annotations"].take();
    assert_eq!(changed(&original, &copy), ["labels/app"]);
}

#[test]
fn status_keeps_what_only_the_guest_knows() {
    let mut original = original(json!({"readinessGates": [{"conditionType": "example.com/lb"}]}));
    let containers = json!([{"name": "main"}, {"name": "mesh-proxy"}]);
    let copy = json!({"status": {"phase": "Running", "qosClass": "Burstable", "containerStatuses": containers, "conditions": [{"type": "Ready", "status": "True"}]}});
    let shown = status(&original, &copy, &TARGET).unwrap();
    assert_eq!(
        json!([shown["qosClass"], shown["containerStatuses"], shown["conditions"][0]["status"]]),
        json!(["BestEffort", [{"name": "main"}], "False"])
    );

    original["status"]["conditions"] = json!([{"type": "example.com/lb", "status": "True"}]);
    original["status"] = status(&original, &copy, &TARGET).unwrap();
    assert_eq!(
        original["status"]["conditions"],
        json!([{"type": "Ready", "status": "True"}, {"type": "example.com/lb", "status": "True"}])
    );
    assert_eq!(status(&original, &copy, &TARGET), None);
}

#[test]
fn a_secret_cannot_ask_the_host_for_a_token() {
    let metadata = json!({"name": "s", "uid": "u", "annotations": {"kubernetes.io/service-account.name": "default"}});
    let secret = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token", "immutable": true, "data": {"a": "Yg=="}});
    assert_eq!(
        data(Kind::SECRET, &secret, &TARGET),
        json!({"metadata": {"name": "s", "labels": {ORIGINAL: "u"}}, "data": {"a": "Yg=="}})
    );
}
