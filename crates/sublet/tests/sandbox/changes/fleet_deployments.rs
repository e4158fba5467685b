//! A Deployment for the fleet is a usable service.

use std::fs;

use super::*;

const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn serve() -> Value {
    let tolerations = json!([{"key": "nvidia.com/gpu", "operator": "Exists"}]);
    for_fleet(deployment("serve", &gpu_pod("", 1).set("/spec/tolerations", tolerations)))
}

/// The image of each pod that runs.
fn images(place: &Kubectl) -> Vec<String> {
    let pods = place.list("pods --field-selector status.phase=Running");
    pods.iter().map(|pod| pod["spec"]["containers"][0]["image"].as_str().unwrap().into()).collect()
}

#[test]
fn it_runs_in_one_place_after_an_audit_and_after_a_bypass() {
    let (team, there) = fleet().team("once-here", json!({"mode": "audit"}));
    team.editor.create(&serve()).ok();
    sees_pods(&team.admin, 1);
    team.change(in_research(json!({})));
    team.editor.run("set image deployment/serve main=example.com/second").ok();
    eventually_eq(|| [images(&team.admin), images(&there)], [vec![], vec!["example.com/second"]]);

    let pods = sees_pods(&there, 1);
    fleet().hub.sublet("bypass on --tenant once-here").ok();
    team.editor.replace(&serve().set(IMAGE, "example.com/second")).ok();
    team.editor.sees("deployment serve", "/spec/template/spec/schedulingGates/0/name", "fleet.sublet.dev/stand-in");
    fleet().hub.sublet("bypass off --tenant once-here").ok();
    team.editor.run("rollout status deployment/serve --timeout 60s").ok();
    assert_eq!(running_uids(&there), pods);
    team.editor.run("set image deployment/serve main=example.com/third").ok();
    eventually_eq(|| [images(&team.admin), images(&there)], [vec![], vec!["example.com/third"]]);
}

#[test]
fn its_service_budget_and_pull_secret_follow_it_and_the_rest_is_warned_of() {
    let (team, there) = fleet().team("companions", json!({}));
    team.editor.patch("serviceaccount default", json!({"imagePullSecrets": [{"name": "regcred"}]})).ok();
    let selector = json!({"selector": {"matchLabels": {"app": "serve"}}, "minAvailable": 1});
    let budget = object("policy/v1", "PodDisruptionBudget", "serve", selector);
    team.editor.apply(&list([secret("regcred", "a"), serve(), service("serve"), service("other"), budget])).ok();
    sees_pods(&there, 1);
    assert_eq!(there.list("pods")[0]["spec"]["imagePullSecrets"], json!([{"name": "regcred"}]));
    there.sees("service serve", "/spec/selector/app", "serve");
    there.sees("pdb serve", "/status/currentHealthy", 1);
    assert_eq!(there.names("services,secrets"), ["serve", "regcred"]);

    team.editor.apply(&service("serve").set("/spec/ports/0/port", 8080)).ok();
    there.sees("service serve", "/spec/ports/0/port", 8080);
    let address = uid(&there.get("service serve"));
    team.editor.apply(&for_fleet(deployment("green", &pod("", json!({}))))).ok();
    team.editor.apply(&service("serve").set("/spec/selector/app", "green")).ok();
    there.sees("service serve", "/metadata/ownerReferences/0/name", "green");
    there.sees("service serve", "/spec/selector/app", "green");
    assert_eq!(uid(&there.get("service serve")), address);
    team.editor.run("delete pdb serve").ok();
    there.sees_gone("pdb serve");

    let warning = team.editor.run("autoscale deployment serve --max 3 --dry-run=server").stderr;
    assert!(warning.contains("runs in a member cluster, and this does not follow it"), "{warning}");
    team.editor.run("delete deployments serve green").ok();
    eventually_eq(|| there.names("services,secrets,pods"), [""; 0]);
}

#[test]
fn helm_and_kubectl_see_how_it_stands_in_its_member() {
    let ((team, there), chart) = (fleet().team("rollouts", json!({})), tempfile::tempdir().unwrap());
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: serve, version: 1.0.0}").unwrap();
    let manifest = serve().set("/spec/template/spec/volumes", volumes);
    fs::write(chart.path().join("templates/serve.yaml"), format!("{manifest:#}")).unwrap();
    let install = |timeout: &str| {
        let arguments = format!("upgrade --install serve {:?} -n {} --wait", chart.path(), team.namespace);
        helm(&fleet().hub.kubeconfig(), &format!("{arguments} --timeout {timeout}"))
    };
    let nowhere = install("5s");
    assert!(nowhere.stderr.contains("PersistentVolumeClaim data does not follow it"), "{nowhere:#?}");
    nowhere.fails("not ready");
    there.create(&claim("data", "any", "1Gi").set("/spec/volumeName", "rollouts")).ok();
    there.create(&volume("rollouts", "any")).ok();
    install("60s").ok();
    let first = running_uids(&there);
    assert_eq!((first.len(), &team.editor.get("deployment serve")["status"]["readyReplicas"]), (1, &json!(1)));
    team.sublet(&format!("why {}", team.editor.names("pods")[0])).ok();

    let roll = |command: &str| {
        team.editor.run(command).ok();
        team.editor.run("rollout status deployment/serve --timeout 60s").ok();
        team.editor.run("wait --for=condition=Available deployment/serve --timeout 0").ok();
    };
    roll("rollout restart deployment/serve");
    assert!(!running_uids(&there).is_subset(&first));
    roll("set image deployment/serve main=example.com/new");
    assert!(images(&there).contains(&"example.com/new".into()));
    roll("rollout undo deployment/serve");
    eventually_eq(|| images(&there), ["example.com/work"]);

    // A rollout that does not come up there is not reported as done.
    let slow = json!({}).annotate("sandbox.sublet.dev/start-in", "1h");
    team.editor.patch("deployment serve", json!({"spec": {"template": slow}})).ok();
    eventually_eq(|| there.names("pods").len(), 2);
    team.editor.run("rollout status deployment/serve --timeout 2s").fails("timed out");
}

#[test]
fn one_that_a_release_held_by_a_pause_gets_stand_ins_and_keeps_its_pods() {
    let (team, there) = fleet().team("paused", json!({}));
    fleet().hub.sublet("bypass on --tenant paused").ok();
    let original = uid(&team.editor.create(&serve().set("/spec/paused", true)).json());
    let label = "labels/fleet.sublet.dev~1original";
    let copy = serve().set("/metadata/labels", json!({})).set(&format!("/metadata/{label}"), &*original);
    let copy = copy.set(&format!("/spec/template/metadata/{label}"), &*original);
    there.create(&copy.annotate("fleet.sublet.dev/stamp", "0123456789abcdef")).ok();
    let pods = sees_pods(&there, 1);
    fleet().hub.sublet("bypass off --tenant paused").ok();
    let record = json!({"uid": original, "clusters": ["research"], "since": "2026-01-01T00:00:00Z", "started": true});
    let record = json!({}).annotate("sublet.dev/placement", &record.to_string());
    team.admin.patch("deployment serve --subresource status", record).ok();

    team.editor.sees("deployment serve", "/status/availableReplicas", 1);
    assert_eq!((running_uids(&there), &team.editor.get("deployment serve")["spec"]["paused"]), (pods, &Value::Null));
}
