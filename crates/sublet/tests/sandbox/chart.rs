//! The chart and the kustomization, as far as they can be tried without running a container.

use std::fs;

use crate::harness::*;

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
