//! What a hub may do on a member, and what it may not.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::harness::*;

fn credential(hub: &Cluster) -> Value {
    let secret = hub.admin().get("-n sublet-fleet secret big");
    serde_json::from_slice(&STANDARD.decode(secret["data"]["credential.json"].as_str().unwrap()).unwrap()).unwrap()
}

fn as_hub(hub: &Cluster, member: &Cluster) -> Kubectl {
    member.admin().with_token(credential(hub)["token"].as_str().unwrap())
}

fn in_big(gpus: Value) -> Value {
    json!({"clusters": [{"name": "big", "gpus": gpus}]})
}

#[test]
fn the_member_holds_the_hub_to_its_share_and_keeps_its_own_out_of_reach() {
    let (hub, member) = (Cluster::private("sharing"), Cluster::private("sharing-big"));
    member
        .admin()
        .apply(&pool("t4", json!({"nodeSelector": {"matchLabels": {"nvidia.com/gpu.family": "turing"}}})))
        .ok();
    let own = Team::on(&member, "own", json!({}));
    own.editor.run("create secret generic private --from-literal=a=b").ok();
    member.admin().run("create namespace legacy").ok();

    hub.try_to_join("big", &member, "--gpus 8 --pool a100").bad_input("has no pool a100; it has default, t4");
    hub.try_to_join("big", &member, "--gpus 8 --share own").bad_input("has a Tenant own already");
    hub.try_to_join("big", &member, "--gpus 8 --dedicated-to bank")
        .bad_input("has the Tenant own, so it cannot be given");
    joins_through_a_kubeconfig_that_runs_a_program(&hub, &member);
    hub.try_to_join("again", &member, "--gpus 8").bad_input("has joined already, as big");
    hub.try_to_join("big", &member, "--gpus 8 --share second").bad_input("add --share fleet");

    let status = hub.sublet("fleet status -o json").json()["clusters"][0].take();
    assert_eq!(status["cards"], json!({"NVIDIA-A100-SXM4-40GB": 4.0, "NVIDIA-H100-80GB-HBM3": 32.0}));
    assert_eq!(json!([status["state"], status["freeGpus"], status["largestFreeNode"]]), json!(["Ready", 36.0, 8.0]));

    let mut spec = in_big(json!({"guaranteed": 6}));
    (spec["podSecurity"], spec["registries"]) = (json!("baseline"), json!(["example.com"]));
    let team = Team::on(&hub, "alpha", spec);
    let there = team.there(&member);
    assert_eq!(there.names("networkpolicies"), team.admin.names("networkpolicies"));
    let foreign = gpu_pod("p", 1).set("/spec/containers/0/image", "busybox");
    there.with("--as alpha-editor").dry_run(&foreign).forbidden("[registry]");

    prints_as_released("fleet-status", &hub.sublet("fleet status -o json").json());
    a_name_in_use_is_a_condition(&hub, &member);
    the_credential_is_narrow(&as_hub(&hub, &member));
    the_cap_holds_whatever_the_hub_does(&as_hub(&hub, &member), &member);
    the_owner_lowers_the_share(&team, &member);
    the_credential_rotates(&hub, &member);

    // A tenant that no longer lists the member goes from it, and its namespace stays walled.
    team.change(json!({}));
    member.admin().sees_gone("tenant alpha");
    assert_eq!(there.names("networkpolicies"), team.admin.names("networkpolicies"));
    team.change(in_big(json!({})));

    team.editor.create(&for_fleet(job("left", &gpu_pod("", 1)))).ok();
    team.sees_dispatch("job left", "Running", "big");
    own.editor.create(&job("kept", &gpu_pod("", 1)).label("fleet.sublet.dev/original", "another-hubs")).ok();
    let before = as_hub(&hub, &member);
    member.admin().run("delete tenant fleet").ok();
    hub.admin().sees_condition("membercluster big", "Ready", "Withdrawn");
    _ = eventually(|| before.run("get pods -n tenant-alpha").failure("logged in"));
    eventually_eq(|| member.admin().names("tenants"), ["own"]);
    member.admin().script(hub.sublet("fleet leave big").ok().split_once("can run:").unwrap().1).ok();
    assert_eq!(member.admin().names("jobs -A"), ["kept"]);
    assert_eq!(hub.admin().names("-n sublet-fleet secrets,memberclusters"), [""; 0]);
    assert_eq!(team.admin.names("secrets"), [""; 0]);
    assert_eq!(own.editor.names("secrets"), ["private"]);
}

/// The program runs for the admin who joins, and nothing of it is stored.
fn joins_through_a_kubeconfig_that_runs_a_program(hub: &Cluster, member: &Cluster) {
    let (admin, file, log) = (member.admin(), member.dir.join("exec.kubeconfig"), member.dir.join("ran"));
    admin.run("create serviceaccount joiner").ok();
    admin.run("create clusterrolebinding joiner --clusterrole cluster-admin --serviceaccount default:joiner").ok();
    let api = "client.authentication.k8s.io/v1";
    let answer = json!({"apiVersion": api, "kind": "ExecCredential", "status": {"token": admin.run("create token joiner").ok()}});
    let script = format!("touch '{}'; echo '{answer}'", log.display());
    let exec = json!({"apiVersion": api, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    let config = read_objects(member.kubeconfig()).remove(0).set("/users/0/user", json!({"exec": exec}));
    fs::write(&file, config.to_string()).unwrap();
    hub.sublet(&format!("fleet join big --member-kubeconfig '{}' --gpus 8", file.display())).ok();
    fs::remove_file(&log).unwrap();
    admin.run("delete serviceaccount joiner").ok();

    let stored = credential(hub);
    assert_eq!(
        Vec::from_iter(stored.as_object().unwrap().keys()),
        ["authorities", "server", "serverName", "share", "token"]
    );
    let planted = json!({"stringData": {"credential.json": config.to_string(), "kubeconfig": config.to_string()}});
    hub.admin().patch("-n sublet-fleet secret big", planted).ok();
    assert!(hub.admin().sees_condition("membercluster big", "Ready", "Withdrawn").contains("no credential"));
    assert!(!log.exists());
    hub.try_to_join("big", member, "--gpus 8").ok();
    _ = eventually(|| admin.with_token(stored["token"].as_str().unwrap()).run("get tenant fleet").failure("logged in"));
}

fn a_name_in_use_is_a_condition(hub: &Cluster, member: &Cluster) {
    let before = member
        .admin()
        .run("get tenant/own namespace/tenant-own namespace/legacy -o jsonpath={..uid}{..labels}{..spec}")
        .ok();
    for (name, namespace, words) in [
        ("own", "other", "has a Tenant own of its own"),
        ("fleet", "another", "has a Tenant fleet of its own"),
        ("beta", "tenant-own", "already has the namespace tenant-own"),
        ("gamma", "legacy", "already has the namespace legacy"),
    ] {
        hub.admin().apply(&tenant(name, in_big(json!({})).set("/namespaces", json!([namespace])))).ok();
        let message = hub.admin().sees_condition(&format!("tenant {name}"), "Ready", "NameTaken");
        assert!(message.starts_with("cluster big: ") && message.contains(words), "{message}");
    }
    hub.admin().run("delete tenants own fleet beta gamma").ok();
    eventually_eq(|| member.admin().names("tenants"), ["alpha", "fleet", "own"]);
    assert_eq!(
        member
            .admin()
            .run("get tenant/own namespace/tenant-own namespace/legacy -o jsonpath={..uid}{..labels}{..spec}")
            .ok(),
        before
    );
}

fn the_credential_is_narrow(hub: &Kubectl) {
    for what in [
        "get tenants/own",
        "list tenants",
        "list pods -A",
        "get secrets -n tenant-own",
        "create pods -n default",
        "create rolebindings -n tenant-alpha",
        "create serviceaccounts/default --subresource token -n tenant-alpha",
        "patch tenants --subresource status",
        "patch gpupools",
        "patch jobs --subresource status -n tenant-own",
        "bind clusterroles/cluster-admin",
    ] {
        assert!(!hub.can(what), "{what}");
    }
    let patch = |name: &str, patch: Value| {
        hub.with_input(&format!("apply --server-side --force-conflicts -f - {name}"), &patch.to_string())
    };
    let inside = |spec: Value| spec.set("/share", "fleet").set("/parent", "fleet");
    for (object, words) in [
        (tenant("own", inside(json!({}))), "is not this hub's"),
        (tenant("fleet", inside(json!({"gpus": {"limit": 99}}))), "only the member's owner"),
        (tenant("free", json!({"gpus": {"guaranteed": 8}})), "has to name its share"),
        (tenant("loose", inside(json!({"mode": "audit"}))), "cannot set mode"),
    ] {
        patch("", object).forbidden(words);
    }
    hub.run("delete --raw /apis/sublet.dev/v1alpha1/tenants/own").forbidden("is not this hub's");
    hub.run("delete --raw /apis/sublet.dev/v1alpha1/tenants/alpha").forbidden("only once it has a limit of 0");
}

fn the_cap_holds_whatever_the_hub_does(hub: &Kubectl, member: &Cluster) {
    let (direct, admin) = (hub.with("-n tenant-alpha"), member.admin().with("-n tenant-alpha"));
    direct.create(&list([gpu_pod("first", 6), gpu_pod("second", 4)])).ok();
    admin.sees("pod first", "/status/phase", "Running");
    admin.sees("tenant alpha", "/status/usage/next/0/reason", "GpuLimit");
    let sliced = gpu_pod("t4", 1)
        .class("interactive")
        .annotate("sublet.dev/gpu-model", "T4")
        .annotate("sublet.dev/gpu-memory", "1Gi");
    direct.create(&sliced).forbidden("may hold 0 in pool t4");
    direct.run("delete pods first second").ok();
}

fn the_owner_lowers_the_share(team: &Team, member: &Cluster) {
    member.admin().patch("tenant fleet", json!({"spec": {"gpus": {"guaranteed": 2, "limit": 2}}})).ok();
    member.admin().sees_ready("fleet");
    team.admin.sees("tenant alpha", "/status/clusters/0/guaranteed", 2);
    eventually_eq(|| team.sublet("fleet status").ok().contains("its guarantee in pool default is 2, not 6"), true);
    _ = eventually(|| team.editor.dry_run(&for_fleet(job("j", &gpu_pod("", 4)))).failure("tenant alpha may hold 2"));
}

fn the_credential_rotates(hub: &Cluster, member: &Cluster) {
    let before = credential(hub)["token"].take();
    hub.admin().run("-n sublet-fleet annotate secret big fleet.sublet.dev/renew-at-").ok();
    eventually(|| Some(credential(hub)["token"].take()).filter(|now| *now != before).ok_or("the same token"));
    as_hub(hub, member).run("get tenant fleet").ok();
}

#[test]
fn a_dedicated_member_is_one_tenants_alone() {
    let hub = Cluster::private("dedicated");
    let member = hub.with_member("vault", "--gpus 32");
    let members = json!([{"user": "olga", "role": "owner"}, {"user": "bank-editor"}]);
    let spec = json!({"isolation": "cluster", "members": members, "clusters": [{"name": "vault", "gpus": {"guaranteed": 32}}]});
    hub.admin().apply(&tenant("bank", spec.clone())).ok();
    assert!(hub.admin().sees_condition("tenant bank", "Ready", "NotDedicated").contains("--dedicated-to bank"));

    let dedicate = || hub.try_to_join("vault", &member, "--gpus 32 --dedicated-to bank");
    Team::on(&hub, "earlier", json!({"clusters": [{"name": "vault"}]})).admin.run("delete tenant earlier").ok();
    member.admin().sees_gone("tenant earlier");
    dedicate().bad_input("tenant earlier has left the namespace tenant-earlier there");
    member.admin().run("delete namespace tenant-earlier").ok();
    dedicate().ok();
    hub.admin().patch("membercluster vault", json!({"spec": {"dedicatedTo": null}})).fails("dedicatedTo cannot change");
    hub.try_to_join("vault", &member, "--gpus 32").bad_input("is dedicated to bank");
    let bank = Team::on(&hub, "bank", spec.clone());
    let is_admin = |user: &str| member.admin().with(&format!("--as {user}")).can("'*' '*'");
    assert_eq!([is_admin("olga"), is_admin("bank-editor")], [true, false]);
    bank.editor.dry_run(&gpu_pod("here", 1)).forbidden("may hold 0");
    bank.editor.create(&for_fleet(job("audit", &gpu_pod("", 8)))).ok();
    bank.sees_dispatch("job audit", "Running", "vault");

    hub.admin().apply(&tenant("other", json!({"clusters": [{"name": "vault"}]}))).ok();
    hub.admin().sees_condition("tenant other", "Ready", "Dedicated");
    hub.admin()
        .with("-n tenant-other")
        .create(&for_fleet(job("j", &gpu_pod("", 1))))
        .forbidden("vault is dedicated to another");
    assert_eq!(member.admin().names("tenants"), ["bank", "fleet"]);

    bank.change(spec.set("/members/0/user", "omar"));
    assert_eq!([is_admin("olga"), is_admin("omar")], [false, true]);

    // Leaving takes all but the namespace, and the Job is not run again.
    assert!(hub.sublet("fleet leave vault").ok().contains("has left. Its namespaces"));
    eventually_eq(|| member.admin().names("tenants,jobs -n tenant-bank"), [""; 0]);
    eventually_eq(
        || (is_admin("omar"), member.admin().get("clusterroles,serviceaccounts -A").to_string().contains("sublet:hub")),
        (false, false),
    );
    bank.sees_dispatch("job audit", "ClusterLeft", "not run again");
    bank.editor.run("wait --for=condition=Failed job/audit --timeout 0").ok();
}
