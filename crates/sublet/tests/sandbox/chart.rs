//! The chart, the kustomization and the image, as far as they can be tried without running a container.

use std::fs;
use std::process::Command;

use crate::harness::*;
use crate::platforms::stand_in_crd;

const TEMPLATE: &str = "template sublet deploy/helm/sublet --namespace sublet-system";

fn offline(arguments: &str) -> Outcome {
    helm("/nonexistent/kubeconfig".as_ref(), arguments)
}

fn is_made_from(path: &str, source: &str, yaml: &str) {
    is_current(path, &format!("# Made from {source} by `UPDATE_DOCS=1 make test ONLY=chart::`.\n{}\n", yaml.trim()));
}

fn parse(yaml: &str) -> Vec<Value> {
    let mut objects: Vec<_> = sublet_manifest::parse("", yaml).unwrap().into_iter().map(|found| found.object).collect();
    objects.sort_by_key(|object| {
        format!("{} {} {}", object["kind"], object["metadata"]["name"], object["metadata"]["namespace"])
    });
    objects
}

#[test]
fn the_chart_and_the_kustomization_come_from_one_source_and_apply() {
    let objects: Vec<_> =
        sublet_install::manifests().unwrap().iter().map(|one| sublet_manifest::to_yaml(one).unwrap()).collect();
    is_made_from("deploy/helm/sublet/objects.yaml", "crates/commands/install", &objects.join("---\n"));
    let workloads = offline(&format!("{TEMPLATE} -s templates/roles.yaml -s templates/agent.yaml")).ok();
    is_made_from("deploy/kustomize/workloads.yaml", "the chart", &workloads);

    offline("lint deploy/helm/sublet --strict --namespace sublet-system").ok();
    let chart = &read_objects(repository("deploy/helm/sublet/Chart.yaml"))[0];
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    let (cluster, deploy) = (Cluster::without_sublet("kustomize"), repository("deploy").display().to_string());
    let mut kustomized = parse(&cluster.admin().run(&format!("kustomize '{deploy}'")).ok());
    kustomized.retain(|object| object["metadata"]["name"] != "sublet-system");
    assert!(kustomized == parse(&offline(&format!("{TEMPLATE} --no-hooks")).ok()), "the two differ");

    let applied = cluster.admin().run(&format!("apply --server-side -k '{deploy}'"));
    assert_eq!((applied.code, applied.stderr.as_str()), (Some(0), ""));
    let system = cluster.admin().with("-n sublet-system");
    // Only the agent needs more than this.
    let restricted = system.run(
        "label --dry-run=server --overwrite namespace sublet-system pod-security.kubernetes.io/enforce=restricted",
    );
    assert!(
        ["webhook", "operator", "queue", "fleet"].iter().all(|role| !restricted.stderr.contains(role)),
        "{restricted:?}"
    );

    let may = |role: &str, what: &str| {
        system.with(&format!("--as system:serviceaccount:sublet-system:sublet-{role}")).can(what)
    };
    for (what, who) in [
        ("get secrets/webhook-ca", "webhook operator fleet"),
        ("get secrets -n default", "operator fleet"),
        ("patch validatingwebhookconfigurations/sublet", "webhook"),
        ("create validatingwebhookconfigurations/sublet", "webhook"),
        ("create validatingwebhookconfigurations/other", ""),
        ("create mutatingwebhookconfigurations", ""),
        ("create priorityclasses/sublet-training", "webhook"),
        ("create priorityclasses", ""),
        ("patch priorityclasses/system-node-critical", ""),
        ("patch settings/default --subresource status", "operator"),
        ("patch settings/default", ""),
        ("list pods -n default", "queue fleet agent"),
        ("create rolebindings -n default", "operator"),
        ("create pods --subresource eviction -n default", "queue"),
        ("patch nodes", "queue fleet"),
        ("patch gpunodes", "agent"),
        ("patch gpureservations --subresource status", "queue"),
        ("patch gpureservations", ""),
        ("patch maintenancewindows --subresource status", "queue"),
        ("delete maintenancewindows", ""),
        ("create startestimates/waiting -n default", "queue"),
        ("create startestimates -n default", ""),
        ("update configmaps/run-times", "operator queue"),
        ("create statefulsets -n sublet-virtual", "operator"),
        ("create statefulsets", ""),
        ("patch tenants", ""),
        ("delete namespaces", ""),
        ("create pods -n default", ""),
        ("bind clusterroles/cluster-admin", ""),
        ("bind clusterroles/sublet-caretaker", "operator"),
        ("patch pods -n default", "queue fleet"),
        ("delete serviceaccounts -n default", ""),
        ("patch deployments -n default", ""),
        ("list poddisruptionbudgets -n default", "queue"),
        ("get namespaces/kube-system", "webhook operator fleet"),
        ("get namespaces/default", "webhook operator"),
    ] {
        let allowed: Vec<_> =
            ["webhook", "operator", "queue", "fleet", "agent"].into_iter().filter(|role| may(role, what)).collect();
        assert_eq!(allowed.join(" "), who, "{what}");
    }
    let anyone = system.with("--as anyone");
    assert_eq!(
        ["get leases/queue", "get leases/fleet", "list leases"].map(|what| anyone.can(what)),
        [true, false, false]
    );
}

#[test]
fn values_turn_parts_on_and_off_and_a_slip_in_them_is_refused() {
    offline("template sublet deploy/helm/sublet").fails("add --namespace sublet-system");
    offline(&format!("{TEMPLATE} --set queue.replica=3")).fails("replica");
    offline(&format!("{TEMPLATE} --set agent.intervalSeconds=0")).fails("intervalSeconds");
    let monitoring =
        "--set monitoring.prometheusOperator=true,monitoring.grafanaDashboard=true -s templates/monitoring.yaml";
    let [dashboard, _, rules, service, monitor] =
        parse(&offline(&format!("{TEMPLATE} {monitoring}")).ok()).try_into().unwrap();
    assert_eq!(rules["spec"], read_objects(repository("deploy/helm/sublet/monitoring/rules.yaml"))[0]);
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(
        dashboard["data"]["sublet.json"],
        fs::read_to_string(repository("deploy/helm/sublet/monitoring/dashboard.json")).unwrap()
    );
    assert!(!offline(&format!("{TEMPLATE} --set agent.enabled=false")).ok().contains("kind: DaemonSet"));
}

#[test]
fn the_packaged_chart_renders_as_its_folder_does() {
    let folder = tempfile::tempdir().unwrap();
    offline(&format!("package deploy/helm/sublet --destination {:?}", folder.path())).ok();
    let archive = folder.path().join(format!("sublet-{}.tgz", env!("CARGO_PKG_VERSION")));
    let everything = "--set monitoring.prometheusOperator=true,monitoring.grafanaDashboard=true,console.enabled=true";
    let packaged = offline(&format!("template sublet {archive:?} --namespace sublet-system {everything}")).ok();
    assert!(packaged == offline(&format!("{TEMPLATE} {everything}")).ok() && packaged.contains("tenants.sublet.dev"));
}

#[test]
fn the_webhooks_port_is_one_that_the_api_server_reaches() {
    let port = |flags: &str| {
        let objects = parse(&offline(&format!("{TEMPLATE} -s templates/roles.yaml {flags}")).ok());
        let webhook =
            objects.iter().find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == "sublet-webhook");
        let container = &webhook.unwrap()["spec"]["template"]["spec"]["containers"][0];
        let port = container["ports"][1]["containerPort"].as_u64().unwrap();
        assert_eq!(container["args"][2], format!("--listen=0.0.0.0:{port}"));
        port
    };
    let on_gke = "--kube-version v1.34.1-gke.1431000";
    assert_eq!(["", on_gke, &format!("{on_gke} --set webhook.port=9443")].map(port), [8443, 10250, 9443]);
    for port in [443, 8080] {
        offline(&format!("{TEMPLATE} --set webhook.port={port}")).fails("webhook.port has to be 1024 or more");
    }
}

#[test]
fn the_agent_runs_on_the_gpu_nodes_of_each_cloud_and_an_upgrade_passes_aks() {
    let cluster = Cluster::without_sublet("chart-clouds");
    let (admin, system) = (cluster.admin(), cluster.admin().with("-n sublet-system"));
    let upgrade = |flags: &str| {
        let release = "upgrade --install sublet deploy/helm/sublet -n sublet-system --create-namespace --reset-values";
        helm(&cluster.kubeconfig(), &format!("{release} {flags}"))
    };
    admin.run("delete nodes --all").ok();
    let with_cards = [
        ("aks", "kubernetes.azure.com/accelerator", "nvidia"),
        ("aks-karpenter", "karpenter.azure.com/sku-gpu-manufacturer", "nvidia"),
        ("eks", "node.kubernetes.io/instance-type", "p5.48xlarge"),
        ("eks-auto", "eks.amazonaws.com/instance-gpu-manufacturer", "nvidia"),
        ("eks-karpenter", "karpenter.k8s.aws/instance-gpu-manufacturer", "nvidia"),
        ("feature-discovery", "nvidia.com/gpu.product", "Tesla-T4"),
        ("gke", "cloud.google.com/gke-accelerator", "nvidia-l4"),
        ("operator", "nvidia.com/gpu.present", "true"),
    ];
    let without = [
        ("amd", "karpenter.k8s.aws/instance-gpu-manufacturer", "amd"),
        ("cpus", "node.kubernetes.io/instance-type", "m5.xlarge"),
    ];
    for (name, key, value) in with_cards.into_iter().chain(without) {
        let group = if ["gke", "cpus"].contains(&name) { "chosen" } else { "other" };
        admin.create(&node(name, group, 0).label(key, value)).ok();
    }
    let agents = || system.list("pods -l app.kubernetes.io/component=agent");
    let nodes = || {
        let mut names: Vec<_> =
            agents().iter().filter_map(|pod| pod["spec"]["nodeName"].as_str().map(String::from)).collect();
        names.sort();
        names
    };
    upgrade("").ok();
    eventually_eq(nodes, with_cards.map(|(name, ..)| name));

    // AKS's admissions enforcer adds this to each webhook whose configuration has not opted out.
    let managed = json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
    let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": managed}]);
    let enforce = |kind: &str| {
        admin.run(&format!("patch {kind} sublet --type json --field-manager admissionsenforcer -p '{patch}'")).ok();
    };
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        if admin.get(&format!("{kind} sublet"))["metadata"]["annotations"]["admissions.enforcer/disabled"] != "true" {
            enforce(kind);
        }
    }
    upgrade("--set agent.nodeSelector.test=chosen --set agent.podAnnotations.a=b").ok();
    eventually_eq(nodes, ["gke"]);
    eventually_eq(
        || agents().iter().map(|pod| pod["metadata"]["annotations"]["a"].clone()).collect::<Value>(),
        json!(["b"]),
    );

    // What the enforcer has done to an earlier release is overridden once.
    enforce("mutatingwebhookconfiguration");
    let own_labels = r#"--set-json '{"agent": {"nodeSelector": {"nvidia.com/gpu.present": null, "test": "chosen"}}}'"#;
    upgrade(own_labels).fails("admissionsenforcer");
    upgrade(&format!("{own_labels} --force-conflicts")).ok();
    eventually_eq(nodes, ["cpus", "gke"]);
}

#[test]
fn the_agent_is_left_out_on_autopilot_alone() {
    let cluster = Cluster::without_sublet("chart-autopilot");
    let admin = cluster.admin();
    let has_agent = || {
        let rendered = helm(&cluster.kubeconfig(), &format!("{TEMPLATE} --dry-run=server")).ok();
        rendered.contains("kind: DaemonSet")
    };
    admin.apply(&stand_in_crd("allowlistedworkloads", "auto.gke.io", "AllowlistedWorkload", "v1")).ok();
    eventually(|| admin.run("get --raw /apis/auto.gke.io/v1").result());
    admin.create(&node("gk3-a", "autopilot", 0)).ok();
    assert!(has_agent(), "a Standard cluster serves that group too");
    admin.run("delete nodes -l test!=autopilot").ok();
    assert!(!has_agent());
    admin.run("delete nodes --all").ok();
    assert!(has_agent());
    let metadata = json!({"name": "sasecret-redacter.config.common-webhooks.networking.gke.io"});
    let kind = "MutatingWebhookConfiguration";
    admin.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata})).ok();
    assert!(!has_agent());
}

#[test]
fn the_image_is_the_same_each_time_and_has_what_nvidias_library_needs() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first.tar", "second.tar"].map(|name| folder.path().join(name));
    pack_image(&first, None, &[]);
    pack_image(&second, None, &[]);
    assert!(fs::read(&first).unwrap() == fs::read(second).unwrap(), "the two differ");

    let tar = |arguments: &[&str]| run(Command::new("tar").args(arguments).current_dir(folder.path()), "").ok();
    tar(&["--extract", "--file", "first.tar"]);
    let read = |path: &str| serde_json::from_slice::<Value>(&fs::read(folder.path().join(path)).unwrap()).unwrap();
    let blob = |descriptor: &Value| format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"));
    let manifest = read(&blob(&read("index.json")["manifests"][0]));
    assert_eq!(read(&blob(&manifest["config"]))["config"]["User"], "65532:65532");
    let base = tar(&["--list", "--verbose", "--utc", "--file", &blob(&manifest["layers"][0])]);
    assert!(base.lines().all(|line| line.contains(" 0/0 ") && line.contains(" 1970-01-01 ")), "{base}");
    for file in ["libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "ca-certificates.crt"] {
        assert!(base.contains(file), "{file} is not in {base}");
    }
}
