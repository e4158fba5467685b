//! `sublet verify`, as far as it needs no container. Each check is seen to fail without its wall.

use std::collections::BTreeSet;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// The names of the checks that failed, were skipped and passed.
pub fn verify(cluster: &Cluster, flags: &str) -> [BTreeSet<String>; 3] {
    let outcome = cluster.sublet(&format!("verify -o json {flags}"));
    let checks: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:#?}"));
    prints_as_released("verify", &json!(checks[..1]));
    // For a test that fails.
    checks.iter().filter(|check| check["status"] != "pass").for_each(|check| println!("{check}"));
    let named = |status| {
        checks
            .iter()
            .filter(|check| check["status"] == status)
            .map(|check| check["check"].as_str().unwrap().into())
            .collect()
    };
    let found: [BTreeSet<String>; 3] = ["fail", "skipped", "pass"].map(named);
    assert_eq!(outcome.code, Some(i32::from(!found[0].is_empty())));
    assert_eq!(leftovers(cluster), "");
    found
}

/// The API server loads new admission policies once a second, and a sandbox can be up sooner.
fn verify_once_policies_hold(cluster: &Cluster) -> [BTreeSet<String>; 3] {
    eventually(|| match verify(cluster, "") {
        [failed, ..] if !failed.is_empty() => Err(failed),
        found => Ok(found),
    })
}

pub fn names(words: &str) -> BTreeSet<String> {
    words.split_whitespace().map(String::from).collect()
}

fn leftovers(cluster: &Cluster) -> String {
    cluster.admin().run("get tenants,namespaces -l sublet.dev/verify -o name").ok()
}

#[test]
fn every_wall_passes_and_fails_once_it_is_removed() {
    let cluster = Cluster::private("verify");
    let admin = cluster.admin();
    let [failed, skipped, passed] = verify_once_policies_hold(&cluster);
    let needs_containers = "gpu-hidden-without-request gpu-only-its-own gpu-never-given-twice network-dns network-own-tenant network-other-tenant";
    assert_eq!((failed, skipped), (names(""), names(needs_containers)));

    admin.run("delete validatingadmissionpolicybinding sublet-changed-pods").ok();
    // The API server goes on enforcing it for a moment.
    eventually_eq(|| verify(&cluster, "")[0].clone(), names("queue-gate"));

    // The queue's claims are guarded in an audit too.
    admin.run("delete validatingadmissionpolicybinding sublet-new-pods").ok();
    admin.apply(&settings(json!({"tenantDefaults": {"mode": "audit"}}))).ok();
    admin.run("create clusterrolebinding everyone --clusterrole=cluster-admin --group=system:authenticated").ok();
    let still_standing = || {
        let [failed, _, control] = verify(&cluster, "");
        (&passed - &failed, control)
    };
    eventually_eq(still_standing, (names("rbac-own-namespace"), names("rbac-own-namespace")));

    admin.run("delete clusterrolebinding/everyone clusterrole/sublet-owner").ok();
    assert!(verify(&cluster, "")[0].contains("rbac-own-namespace"));
}

#[test]
fn it_cleans_up_when_interrupted_and_writes_its_reports() {
    let cluster = Cluster::private("verify-stop");
    verify_once_policies_hold(&cluster);
    let child = cluster.sublet_command("verify").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    eventually(|| Some(leftovers(&cluster)).filter(|made| !made.is_empty()).ok_or("nothing is made yet"));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let stopped = child.wait_with_output().unwrap();
    assert_eq!(
        (String::from_utf8(stopped.stderr).unwrap().as_str(), leftovers(&cluster).as_str()),
        ("error: interrupted\n", "")
    );

    let file = cluster.dir.join("report.md");
    let junit = cluster.sublet(&format!("verify -o junit --report {file:?}")).ok();
    assert!(junit.contains(r#"name="network-dns"><skipped message="no node here runs containers"/>"#), "{junit}");
    assert!(
        std::fs::read_to_string(file)
            .unwrap()
            .contains("| `queue-gate` | pass | a member cannot lift the queue's gate |")
    );
    let team = Team::on(&cluster, "alpha", json!({}));
    team.sublet("verify").bad_input("verify needs an admin's rights");
    // Every try would be refused, but not by a wall.
    team.admin
        .run("create clusterrole almost --verb=get,list,create,delete --resource=namespaces,nodes,leases,tenants,sa")
        .ok();
    team.admin.run("create clusterrolebinding almost --clusterrole=almost --serviceaccount=tenant-alpha:default").ok();
    // The team's kubeconfig would not do: it holds the admin's credential, which may impersonate anyone.
    let (token, file) = (team.admin.run("create token default").ok(), cluster.dir.join("state/almost.kubeconfig"));
    let config = read_objects(cluster.dir.join("kubeconfig")).remove(0).set("/users/0/user", json!({"token": token}));
    std::fs::write(&file, config.to_string()).unwrap();
    cluster.sublet(&format!("verify --kubeconfig {file:?}")).bad_input("cannot impersonate");
}
