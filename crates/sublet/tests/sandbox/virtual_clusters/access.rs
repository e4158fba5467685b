//! Who gets in, and what they can reach from there.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use sublet_api::virtual_cluster::Pass;

use super::*;

#[test]
fn members_get_short_lived_access_by_their_role_and_lose_it_when_they_are_removed() {
    let members = |more: &[Value]| {
        let members = [&[json!({"user": "vpass-editor"})], more].concat();
        json!({"isolation": "virtualCluster", "virtualCluster": {"maxNamespaces": 3}, "members": members})
    };
    let (cluster, other) = (Cluster::shared(), shared());
    let guest = Guest::on(
        cluster,
        "vpass",
        members(&[json!({"group": "auditors", "role": "viewer"}), json!({"user": "Lee@example.com"})]),
    );
    let as_user = |user: &str, group: &str, arguments: &str| {
        let config = read_objects(cluster.kubeconfig())
            .remove(0)
            .set("/users/0/user/as", user)
            .set("/users/0/user/as-groups", json!([group]));
        let file = guest.path("as.kubeconfig");
        std::fs::write(&file, config.to_string()).unwrap();
        run(cluster.sublet_command(arguments).env("KUBECONFIG", file), "")
    };
    let token = |outcome: Outcome| outcome.json()["users"][0]["user"]["token"].as_str().unwrap().to_owned();
    let with = |token: &str| guest.admin.with(&format!("--token {token}"));

    let (lee, viewer) = (
        with(&token(as_user("Lee@example.com", "x", "kubeconfig vpass -o json"))),
        with(&token(as_user("vic", "auditors", "kubeconfig vpass -o json"))),
    );
    assert!(lee.can("'*' '*'") && viewer.can("list pods") && !viewer.can("get secrets") && !viewer.can("create pods"));
    assert_eq!(lee.run("auth whoami -o jsonpath={.status.userInfo.username}").ok(), "sublet:user-lee-example-com");
    assert!(with(&token(cluster.sublet("kubeconfig vpass -o json"))).can("'*' '*'"));
    as_user("vic", "auditors", "snapshot vpass -f -").bad_input("a viewer can neither take nor restore");
    as_user("vic", "strangers", "kubeconfig vpass").bad_input("cannot read tenant vpass");
    as_user("vic", "strangers", "snapshot vpass -f -").bad_input("only a member of tenant vpass");
    let printed = cluster.sublet("kubeconfig vpass -o json").json().set("/users/0/user/token", "a token");
    prints_as_released("kubeconfig", &printed.set("/clusters/0/cluster/certificate-authority-data", "AP8="));
    cluster.sublet("kubeconfig vpass --duration 13h").bad_input("from 10m to 12h");
    Team::new("vplain", json!({})).sublet("kubeconfig vplain").bad_input("has no virtual cluster");

    let (system, unknown) = (guest.team.editor.with("-n sublet-virtual"), "must be logged in");
    let pass = Pass::of_member(sublet_api::Subject::User("vpass-editor"), sublet_api::Role::Editor).account("vpass");
    with(&system.run(&format!("create token {pass} --duration 24h")).ok()).run("get --raw /api").fails(unknown);
    with(&token(other.team.sublet("kubeconfig virtual -o json"))).run("get --raw /api").fails(unknown);
    for closed in [
        "create token vc-vpass",
        "get secrets",
        "delete pod vc-vpass-0",
        "exec vc-vpass-0 -- sh",
        "get configmap vc-virtual",
    ] {
        system.run(closed).forbidden("cannot");
    }
    let member_on_host = guest.host("default").with("--as vpass-editor");
    assert!(
        member_on_host.can("list pods") && !member_on_host.can("create pods") && !member_on_host.can("get secrets")
    );

    // The last place goes to the older one, also within a second and against the order of their names.
    let namespace = |name| object("v1", "Namespace", name, Value::Null);
    guest.admin.create(&namespace("third")).ok();
    let refusal = eventually(|| guest.admin.dry_run(&namespace("fourth")).failure("[namespace-cap]"));
    refusal.forbidden("[namespace-cap]");
    guest.admin.with(AS_A_CONTROLLER).create(&namespace("fourth")).ok();
    eventually(|| match system.get("configmap vc-vpass")["data"]["namespaces"].take() {
        asked if asked.as_str().unwrap().ends_with("third\nfourth") => Ok(()),
        asked => Err(asked),
    });
    let (inside, host) = (guest.admin.with("-n third"), guest.host("third"));
    inside.sees("serviceaccount default", "/kind", "ServiceAccount");
    inside.create(&plain("p")).ok();
    sees_running(&host, 1);
    assert_eq!(host.names("namespaces -l sublet.dev/tenant=vpass").len(), 4);
    assert_eq!(other.admin.get("namespace third"), Value::Null);

    let certificate = guest.path("run/server.pem");
    let before = std::fs::read(&certificate).unwrap();
    std::fs::File::open(&certificate)
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(2 * 86_400))
        .unwrap();
    guest.team.change(members(&[json!({"group": "auditors", "role": "viewer"})]));
    let _ = eventually(|| lee.run("get --raw /api").failure(unknown));
    as_user("Lee@example.com", "x", "kubeconfig vpass").bad_input("cannot read tenant vpass");
    eventually(|| {
        Some(std::fs::read(&certificate).unwrap()).filter(|now| *now != before).ok_or("the same certificate")
    });
    viewer.run("get pods").ok();
}

#[test]
fn its_api_server_dials_nothing_that_its_admin_names() {
    let (inside, _) = shared().namespace("dials");
    let bait = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = bait.local_addr().unwrap().port();
    bait.set_nonblocking(true).unwrap();

    let webhook = json!({
        "name": "bait.example.com",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}")},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {"bait": "yes"}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let configuration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "bait"}, "webhooks": [webhook]});
    inside.create(&configuration).ok();
    let _ = eventually(|| inside.dry_run(&config_map("c", "").label("bait", "yes")).failure("403 Forbidden"));
    assert_eq!(bait.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let neighbour = Team::new("vnext", json!({}));
    neighbour.editor.create(&plain("theirs")).ok();
    inside.sees("node h100-1", "/kind", "Node");
    let kubelet = |path: &str| inside.run(&format!("get --raw /api/v1/nodes/h100-1/proxy/{path} -v8"));
    kubelet("pods").fails("serves only logs, exec, attach and port-forward");
    kubelet("containerLogs/tenant-vnext/theirs/main").fails("runs no such pod");
    kubelet("containerLogs/dials/..%2F..%2Ftenant-vnext%2Fpods%2Ftheirs/main").fails("404");
}
