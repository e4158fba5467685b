//! What goes down, what comes up, and what stays.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use sublet_api::virtual_cluster::host_namespace;

use super::*;

#[test]
fn an_admin_installs_a_crd_and_a_chart_and_only_pods_and_what_they_need_reach_the_host() {
    let (guest, chart) = (shared(), tempfile::tempdir().unwrap());
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "models.example.com"},
        "spec": {"group": "example.com", "scope": "Cluster", "names": {"kind": "Model", "plural": "models"}, "versions": [
            {"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}},
        ]},
    });
    let volumes =
        json!([{"name": "a", "configMap": {"name": "used"}}, {"name": "b", "secret": {"secretName": "keys"}}]);
    let templates = [
        deployment("web", &plain("").set("/spec/volumes", volumes).set("/spec/serviceAccountName", "robot"))
            .set("/spec/replicas", 2),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"key": "{{ .Release.Namespace }}"}}),
        config_map("used", "{{ .Release.Revision }}"),
        config_map("unused", ""),
        service("web"),
        claim("data", "virtual-fast", "1Gi"),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            "web",
            json!({"maxUnavailable": "50%", "selector": {"matchLabels": {"app": "web"}}}),
        ),
        object("example.com/v1", "Model", "big", json!({})),
    ];
    let manifest = json!({"apiVersion": "v2", "name": "web", "version": "1.0.0"});
    let files = templates.into_iter().enumerate().map(|(i, object)| (format!("templates/{i}.yaml"), object));
    for (name, object) in files.chain([("Chart.yaml".into(), manifest), ("crds/model.yaml".into(), crd)]) {
        let path = chart.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, object.to_string())).unwrap();
    }
    let helm =
        |verb| helm(&guest.kubeconfig, &format!("{verb} web '{}' -n shop --create-namespace", chart.path().display()));
    helm("upgrade --install").ok();
    let (inside, host) = (guest.admin.with("-n shop"), guest.host("shop"));
    inside.run("rollout status deployment web --timeout 60s").ok();

    assert_eq!(inside.names("models"), ["big"]);
    host.run("get models").fails("doesn't have a resource type");
    assert_eq!(host.names("deployments,replicasets,serviceaccounts"), ["default"]);
    assert_eq!(host.names("configmaps"), ["kube-root-ca.crt", "sublet-root-ca.crt", "used"]);
    assert_eq!(host.get("configmap sublet-root-ca.crt")["data"], inside.get("configmap kube-root-ca.crt")["data"]);
    assert_eq!(
        host.names("secrets").iter().filter(|name| !name.starts_with("sublet-tokens-")).collect::<Vec<_>>(),
        ["keys"]
    );
    let places =
        |side: &Kubectl| side.run("get pods -o custom-columns=A:metadata.name,B:spec.nodeName,C:status.phase").ok();
    assert_eq!(places(&inside), places(&host));
    assert_eq!(inside.get("service web")["spec"]["clusterIP"], host.get("service web")["spec"]["clusterIP"]);
    host.sees("poddisruptionbudget web", "/spec/minAvailable", 1);

    let volume = json!({"capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "virtual-fast", "nfs": {"server": "nas.invalid", "path": "/"}});
    host.create(&object("v1", "PersistentVolume", "virtual-disk", volume)).ok();
    inside.sees("pvc data", "/status/capacity/storage", "2Gi");
    assert_eq!(inside.get("pvc data")["spec"]["volumeName"], "virtual-disk");

    helm("upgrade").ok();
    host.sees("configmap used", "/data/key", "2");
    crate::harness::helm(&guest.kubeconfig, "uninstall web -n shop").ok();
    eventually_eq(|| host.names("pods,services,pvc,poddisruptionbudgets,secrets,configmaps"), ["kube-root-ca.crt"]);
    inside.sees_gone("pvc data");
    inside.run("delete namespace shop --wait=false").ok();
    host.sees_gone(&format!("namespace {}", host_namespace("virtual", "shop")));
}

#[test]
fn what_the_host_would_refuse_is_refused_at_once_in_its_words() {
    let (inside, host) = shared().namespace("refusals");
    let privileged = plain("p").set("/spec/containers/0/securityContext/privileged", true);
    inside.create(&privileged).forbidden("[pod-security-privileged]");
    inside.create(&job("j", &unclassed_pod("", 1))).forbidden("[class-required]");
    inside.create(&deployment("d", &gpu_pod("", 99))).forbidden("Fix:");
    inside.create(&plain("p").set("/spec/nodeName", "h100-1")).forbidden("node-name]");
    inside.create(&service("s").set("/spec/type", "NodePort")).forbidden("[node-port]");
    inside.create(&claim("c", "virtual-other", "1Gi")).forbidden("may not use the storage class virtual-other");
    inside.create(&pod("p", json!({"requests": {"cpu": "2m"}}))).ok();
    let larger = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]}});
    inside.run(&format!("patch pod p --subresource resize -p '{larger}'")).forbidden("cannot be resized");

    let warning =
        inside.create(&job("j", &gpu_pod("", 1).annotate("sublet.dev/borow", "x")).set("/spec/suspend", true)).stderr;
    assert!(warning.contains("did you mean sublet.dev/borrow"), "{warning}");
    let policy = inside.create(&object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "open",
        json!({"podSelector": {}, "ingress": [{}]}),
    ));
    assert!(policy.code == Some(0) && policy.stderr.contains("has no effect in a virtual cluster"), "{policy:?}");
    assert_eq!(host.names("networkpolicies"), ["sublet-allow", "sublet-default-deny"]);

    let controller = inside.with(AS_A_CONTROLLER);
    controller.create(&privileged.set("/metadata/name", "sneak")).ok();
    inside.sees("pod sneak", "/status/reason", "HostRefused");
    assert!(sees_event(&inside, "sneak", "HostRefused")["message"].to_string().contains("[pod-security-privileged]"));
    inside.create(&config_map("devices", "").set("/data/NVIDIA_VISIBLE_DEVICES", "all")).ok();
    inside
        .create(
            &plain("env")
                .set("/spec/containers/0/envFrom", json!([{"configMapRef": {"name": "devices", "optional": true}}])),
        )
        .ok();
    assert!(sees_event(&inside, "devices", "HostRefused")["message"].to_string().contains("[env-key]"));
    inside.sees("pod env", "/status/reason", "WaitingForData");
    assert_eq!(sees_running(&host, 1), ["p"]);

    controller.create(&service("late")).ok();
    host.sees("service late", "/kind", "Service");
    inside.sees("service late", "/spec/clusterIP", host.get("service late")["spec"]["clusterIP"].take());
    assert_eq!(inside.get("service late")["spec"]["selector"], json!({"app": "late"}));
}

#[test]
fn tokens_are_the_virtual_clusters_live_only_in_secrets_and_rotate_as_asked() {
    let (inside, host) = shared().namespace("tokens");
    let source = json!({"serviceAccountToken": {"path": "t", "audience": "vault", "expirationSeconds": 600}});
    // Under a quota that demands requests, a subdomain must not bring in a container without any.
    let asks = plain("p")
        .set("/spec/volumes", json!([{"name": "t", "projected": {"sources": [source]}}]))
        .set("/spec/subdomain", "set");
    let uid = inside.create(&asks).json()["metadata"]["uid"].as_str().unwrap().to_owned();
    sees_running(&inside, 1);

    let secret = format!("secret sublet-tokens-{uid}");
    let token =
        || String::from_utf8(STANDARD.decode(host.get(&secret)["data"]["token-0"].as_str().unwrap()).unwrap()).unwrap();
    let (first, copy) = (token(), host.get("pod p").to_string());
    let claims: Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(first.split('.').nth(1).unwrap()).unwrap()).unwrap();
    let [issued, expires] = ["iat", "exp"].map(|claim| claims[claim].as_i64().unwrap());
    assert_eq!(
        json!([claims["sub"], claims["aud"], claims["kubernetes.io"]["pod"]["uid"], expires - issued]),
        json!(["system:serviceaccount:tokens:default", ["vault"], uid, 600])
    );
    assert!(
        !copy.contains("eyJ") && !copy.contains("serviceAccountToken") && !copy.contains("initContainers"),
        "{copy}"
    );

    let renewal: Timestamp =
        host.get(&secret)["metadata"]["annotations"]["virtual.sublet.dev/stamp"].as_str().unwrap().parse().unwrap();
    assert!((240..=301).contains(&(renewal.as_second() - issued)), "{renewal}");
    host.run(&format!("annotate {secret} --overwrite virtual.sublet.dev/stamp=2020-01-01T00:00:00Z")).ok();
    eventually(|| Some(token()).filter(|token| *token != first).ok_or("the same token"));

    inside.run("label pod p tier=b").ok();
    inside.run("set image pod/p main=example.com/next").ok();
    host.sees("pod p", "/spec/containers/0/image", "example.com/next");
    assert_eq!(host.get("pod p")["metadata"]["labels"]["tier"], "b");
    inside.run("delete pod p").ok();
    assert_eq!(host.names("pods"), [""; 0]);
    host.sees_gone(&secret);
}

#[test]
fn it_shows_its_own_nodes_with_gpus_only_where_they_are_and_its_storage_classes() {
    let (guest, _closed) = (shared(), TestPool::new("unseen", &[8]));
    let ((inside, _), host) = (guest.namespace("nodes"), Cluster::shared().admin());
    let cpu_only = node("virtual-cpu", "virtual-cpu", 0)
        .set("/status/capacity/nvidia.com~1gpu", Value::Null)
        .set("/status/allocatable/nvidia.com~1gpu", Value::Null);
    host.create(&cpu_only).ok();
    inside.create(&plain("p").on_nodes("virtual-cpu")).ok();
    sees_running(&inside, 1);
    let gpus = |side: &Kubectl, node: &str| {
        side.get(&format!("node {node}"))["status"]["allocatable"]["nvidia.com/gpu"].take()
    };
    assert_eq!(json!([inside.get("node virtual-cpu")["kind"], gpus(&inside, "virtual-cpu")]), json!(["Node", null]));
    for node in ["h100-1", "t4-1"] {
        eventually_eq(|| gpus(&inside, node), gpus(&host, node));
    }
    inside.sees_gone("node unseen-0");

    let classes = inside.list("storageclasses");
    assert_eq!(
        json!([classes.len(), classes[0]["metadata"]["name"], classes[0]["parameters"]]),
        json!([1, "virtual-fast", null])
    );
    inside.run("label node h100-1 --overwrite nvidia.com/gpu.product=Imagined").ok();
    inside.run("delete pod p").ok();
    let product = "/metadata/labels/nvidia.com~1gpu.product";
    inside.sees("node h100-1", product, host.get("node h100-1").pointer(product).unwrap().clone());
    inside.sees_gone("node virtual-cpu");
}

#[test]
fn more_namespaces_give_no_more_storage_and_a_quota_counts_each_service_once() {
    let [(first, host), (second, other_host)] = ["budget-a", "budget-b"].map(|name| shared().namespace(name));
    // A quota admits nothing before its first count.
    host.sees("resourcequota sublet-limits", "/status/used/count~1services", "0");
    first.create(&list([claim("a", "virtual-fast", "6Gi"), service("a"), service("b")])).ok();
    host.sees("pvc a", "/kind", "PersistentVolumeClaim");
    first.patch("service b", json!({"spec": {"selector": {"app": "c"}}})).ok();
    host.sees("service b", "/spec/selector/app", "c");
    // Copies are made in any order, and a count that runs beside a create is corrected only by the next.
    host.sees("service a", "/kind", "Service");
    host.sees("resourcequota sublet-limits", "/status/used/count~1services", "2");
    first.create(&service("c")).forbidden("exceeded quota");

    second.create(&claim("b", "virtual-fast", "6Gi")).forbidden("may claim 10Gi of virtual-fast");
    second.with(AS_A_CONTROLLER).create(&claim("b", "virtual-fast", "6Gi")).ok();
    assert!(sees_event(&second, "b", "HostRefused")["message"].to_string().contains("[storage-limit]"));
    assert_eq!(other_host.names("pvc"), [""; 0]);
    first.run("delete pvc a").ok();
    other_host.sees("pvc b", "/kind", "PersistentVolumeClaim");
    second.run("delete pvc b").ok();
}

#[test]
fn a_refused_change_holds_up_no_other_and_an_ended_pod_keeps_no_token() {
    let (inside, host) = shared().namespace("changes");
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}, "matchLabelKeys": ["app"]}]);
    inside.create(&plain("p").label("app", "a").set("/spec/topologySpreadConstraints", spread)).ok();
    sees_running(&inside, 1);
    let debug = "debug p --image busybox --profile sysadmin";
    inside.run(debug).forbidden("privileged");
    inside.with(AS_A_CONTROLLER).run(debug).ok();
    inside.run("annotate pod p cdi.k8s.io/x=y note=1").ok();
    host.sees("pod p", "/metadata/annotations/note", "1");
    assert!(
        !host.get("pod p").to_string().contains("cdi.k8s.io")
            && host.get("pod p")["spec"]["ephemeralContainers"].is_null()
    );

    assert_eq!(host.names("secrets").len(), 1);
    inside.run("annotate pod p sandbox.sublet.dev/run-for=1s").ok();
    inside.sees("pod p", "/status/phase", "Succeeded");
    eventually_eq(|| host.names("secrets"), [""; 0]);
    assert!(inside.run("cordon t4-2").stderr.contains("this has no effect"));
}
