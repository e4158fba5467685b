//! `install`, `serve` and `uninstall`, run by hand on a stock cluster.

use crate::harness::*;

const WEBHOOKS: &str = "mutatingwebhookconfigurations,validatingwebhookconfigurations";

/// A tenant at its limit, with the pod `runs` running and the pod `waits` behind the gate.
fn full_team(cluster: &Cluster) -> Team {
    let team = Team::on(cluster, "alpha", json!({"gpus": {"limit": 1}}));
    eventually(|| team.editor.apply(&gpu_pod("runs", 1)).result());
    team.sees_running("runs");
    team.editor.apply(&gpu_pod("waits", 1)).ok();
    team.sees_waiting("waits", "GpuLimit");
    team
}

fn probe(cluster: &Cluster, serve: &Serve, path: &str) -> (u16, String) {
    Https::to_webhook(cluster, serve.port).request(path, "").unwrap()
}

#[test]
fn install_can_be_repeated_and_serve_hands_over_cleanly() {
    let cluster = Cluster::without_sublet("install");
    cluster.sublet("serve --listen 127.0.0.1:0").bad_input("run sublet install first");
    let status = cluster.sublet("status");
    assert_eq!((status.code, status.stdout.trim()), (Some(1), "Sublet is not installed; run sublet install."));

    let first = Serve::install(&cluster);
    let team = full_team(&cluster);
    for path in ["/healthz", "/readyz"] {
        assert_eq!(probe(&cluster, &first, path), (200, "ok\n".into()));
    }
    let before = cluster.admin().list(WEBHOOKS);
    cluster.sublet(&format!("install --url https://127.0.0.1:{}", first.port)).ok();
    assert_eq!(cluster.admin().list(WEBHOOKS), before);
    cluster.sublet(&format!("serve --listen 127.0.0.1:{}", first.port)).bad_input("is already in use");

    // A second replica shares the authority, and leads only once the first has gone.
    let second = Serve::start(&cluster, Serve::free_port());
    assert_eq!(probe(&cluster, &second, "/readyz"), (200, "ok\n".into()));
    assert!(!second.log().contains("leading"));
    cluster.sublet(&format!("install --url https://127.0.0.1:{}", second.port)).ok();
    assert_eq!(first.stop(), Some(0));
    second.sees_logged("leading");
    team.editor.run("delete pod runs").ok();
    team.sees_running("waits");

    let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
    cluster.admin().run(&format!("patch mutatingwebhookconfiguration sublet --type json -p '{wipe}'")).ok();
    let bundle = before[0]["webhooks"][0]["clientConfig"]["caBundle"].clone();
    cluster.admin().sees("mutatingwebhookconfiguration sublet", "/webhooks/0/clientConfig/caBundle", bundle);

    cluster.sublet("uninstall").ok();
    assert_eq!(second.exit_status(), Some(0));
    assert_eq!(team.admin.names("resourcequotas"), [""; 0]);
}

#[test]
fn with_serve_dead_the_walls_hold_and_uninstall_frees_the_cluster() {
    let cluster = Cluster::without_sublet("uninstall");
    let serve = Serve::install(&cluster);
    let team = full_team(&cluster);
    team.editor.apply(&job("finishes", &pod("", json!({})))).ok();
    team.editor.sees("job finishes", "/status/ready", 1);
    team.sees_quotas_counted();
    drop(serve);

    team.editor.apply(&gpu_pod("new", 1)).fails("failed calling webhook");
    team.editor.patch("pod waits", json!({"spec": {"schedulingGates": null}})).forbidden("only Sublet's queue");
    cluster.admin().with("-n kube-system").apply(&pod("system", json!({}))).ok();
    team.editor.run("annotate pods -l job-name=finishes sandbox.sublet.dev/run-for=0s").ok();
    team.editor.sees("job finishes", "/status/succeeded", 1);

    // Without the webhooks, the backstop quota and the admission policy each close one way around.
    cluster.admin().run(&format!("delete {WEBHOOKS} sublet")).ok();
    eventually(|| team.editor.dry_run(&gpu_pod("new", 1)).failure("exceeded quota: sublet-backstop")).forbidden("gpu");
    let sneaky = gpu_pod("new", 1).set("/spec/priorityClassName", "sublet-training");
    team.editor.dry_run(&sneaky).forbidden("must pass the queue");
    cluster.sublet("install --url https://127.0.0.1:1").ok();

    assert!(cluster.sublet("uninstall").ok().contains("handed to the scheduler: 1"));
    team.sees_running("waits");
    let status = team.sublet("status");
    assert!(
        status.code == Some(1) && status.stdout.contains("no (Uninstalled)") && !status.stdout.contains("waits:"),
        "{status:#?}"
    );
    assert_eq!(cluster.admin().names(&format!("{WEBHOOKS},validatingadmissionpolicies")), ["sublet-hubs"]);
    let stock = unclassed_pod("stock", 1).set("/spec/tolerations", json!([{"operator": "Exists"}]));
    let stock = stock.set("/spec/priorityClassName", "sublet-training");
    eventually(|| team.editor.apply(&stock).result());
    team.sees_running("stock");

    cluster.sublet("uninstall --purge").ok();
    cluster.admin().sees_gone("crd tenants.sublet.dev");
    eventually(|| cluster.sublet("usage").failure("Sublet is not installed")).bad_input("no usage records");
    assert!(!team.editor.can("get pods"));
    assert_eq!(team.admin.get("namespace tenant-alpha")["status"]["phase"], "Active");
    assert_eq!(team.admin.names("networkpolicies"), ["sublet-allow", "sublet-default-deny"]);
    team.sees_running("runs");
}
