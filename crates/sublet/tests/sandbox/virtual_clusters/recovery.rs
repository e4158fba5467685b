//! Crashes, outages and snapshots.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use super::*;
use crate::verify::{names, verify};

fn uids(side: &Kubectl, pointer: &str) -> BTreeSet<String> {
    side.list("pods").iter().map(|pod| pod.pointer(pointer).unwrap().as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn sees_converged(inside: &Kubectl, host: &Kubectl, count: usize) {
    sees_running(inside, count);
    eventually(|| {
        let sides = [uids(inside, "/metadata/uid"), uids(host, "/metadata/labels/virtual.sublet.dev~1uid")];
        if sides[0] == sides[1] && sides[0].len() == count {
            Ok(())
        } else {
            Err([inside, host].map(|side| side.run("get pods").stdout))
        }
    });
}

fn lag(guest: &Guest) -> f64 {
    let page = guest.metrics();
    page.lines()
        .find_map(|line| line.strip_prefix("sublet_syncer_lag_seconds{tenant=\"alpha\"} "))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn it_converges_after_crashes_and_outages_with_no_orphan_and_no_pod_run_twice() {
    let cluster = Cluster::private("virtual-outages");
    let guest = Guest::on(&cluster, "alpha", json!({}));
    let (inside, host) = guest.namespace("work");
    // A service account's token needs neither the syncer nor the host.
    inside.run("create clusterrolebinding robot --clusterrole cluster-admin --serviceaccount work:default").ok();
    let robot = inside.with(&format!("--token {} {AS_A_CONTROLLER}", inside.run("create token default").ok()));
    robot.create(&list([plain("taken"), plain("dropped"), plain("reborn"), gang_job("job", 1, &plain(""))])).ok();
    sees_converged(&robot, &host, 4);

    guest.signal("syncer", Signal::STOP);
    host.run("delete pod taken").ok();
    host.run("delete pods -l job-name=job").ok();
    robot.run("delete pods dropped reborn --force").ok();
    robot.create(&list((0..30).map(|i| plain(&format!("burst{i}"))).chain([plain("reborn")]))).ok();
    guest.signal("syncer", Signal::CONT);
    eventually(|| host.names("pods").iter().any(|name| name.starts_with("burst")).then_some(()).ok_or("none yet"));
    guest.signal("syncer", Signal::KILL);
    sees_converged(&robot, &host, 32);
    assert_eq!(json!([robot.get("pod taken"), robot.get("job job")["status"]["failed"]]), json!([null, null]));
    let starts = host.list("events --field-selector reason=Scheduled");
    let count = |name: &str| starts.iter().filter(|event| event["involvedObject"]["name"] == name).count();
    assert_eq!((count("taken"), count("reborn"), (0..30).map(|i| count(&format!("burst{i}"))).max()), (1, 2, Some(1)));

    let copies = uids(&host, "/metadata/uid");
    guest.signal("api-server", Signal::KILL);
    guest.signal("etcd", Signal::KILL);
    eventually(|| robot.run("get --raw /readyz").result());
    cluster.restart_api_server();
    robot.create(&plain("after")).ok();
    sees_converged(&robot, &host, 33);
    assert!(uids(&host, "/metadata/uid").is_superset(&copies));

    // With its webhook away, the host can take no pod.
    let webhook = |path: &str| json!([{"op": "replace", "path": "/webhooks/0/clientConfig/url", "value": path}]);
    let url = host.get("mutatingwebhookconfiguration sublet")["webhooks"][0]["clientConfig"]["url"]
        .as_str()
        .unwrap()
        .to_owned();
    let point = |url: &str| {
        host.run(&format!("patch mutatingwebhookconfiguration sublet --type json -p '{}'", webhook(url))).ok()
    };
    point(&format!("{url}/away"));
    let _ = eventually(|| host.dry_run(&plain("p")).failure("failed calling webhook"));
    assert!(inside.create(&plain("late")).stderr.contains("the host could not be asked"));
    eventually(|| Some(lag(&guest)).filter(|seconds| *seconds >= 1.0).ok_or("no lag"));
    point(&url);
    sees_converged(&inside, &host, 34);
    eventually_eq(|| lag(&guest), 0.0);

    let plan = cluster.plan("", &guest.team.object(json!({"isolation": "virtualCluster"})));
    assert_eq!(plan.code, Some(0), "{plan:?}");
    let checks = names("virtual-syncer-rights virtual-control-plane virtual-tokens virtual-admission virtual-proxy");
    let [failed, _, passed] = verify(&cluster, "");
    assert_eq!((failed, &checks - &passed), (names(""), names("")));
    host.run("create clusterrolebinding wide --clusterrole view --serviceaccount sublet-virtual:vc-alpha").ok();
    host.run("create rolebinding wide -n sublet-virtual --clusterrole edit --user alpha-editor").ok();
    assert_eq!(verify(&cluster, "")[0], names("virtual-syncer-rights virtual-control-plane"));
}

#[test]
fn its_data_survives_a_restart_and_its_tenant_and_comes_back_from_a_snapshot() {
    let (guest, folder) = (Guest::on(Cluster::shared(), "vdata", json!({})), tempfile::tempdir().unwrap());
    let ((inside, host), file) = (guest.namespace("work"), folder.path().join("saved.snapshot"));
    let with_file = |verb: &str| guest.team.sublet(&format!("{verb} vdata -f '{}'", file.display()));
    inside.create(&list([config_map("kept", "before"), plain("old"), plain("ended"), service("web")])).ok();
    sees_converged(&inside, &host, 2);
    let (old, address) =
        (host.get("pod old")["metadata"]["uid"].take(), inside.get("service web")["spec"]["clusterIP"].take());
    assert!(with_file("snapshot").ok().starts_with("Saved "));
    with_file("snapshot").bad_input("exists; remove it");

    inside.apply(&list([config_map("kept", "after"), plain("new"), claim("data", "virtual-none", "1Gi")])).ok();
    inside.run("delete pod/ended service/web").ok();
    sees_converged(&inside, &host, 2);
    host.sees("pvc data", "/kind", "PersistentVolumeClaim");

    let system = guest.team.admin.with("-n sublet-virtual");
    system.run("delete tenant vdata").ok();
    system.sees_gone("pod vc-vdata-0");
    assert_eq!(host.names("pods"), ["new", "old"]);
    guest.team.change(json!({"isolation": "virtualCluster"}));
    guest.log_in("");
    assert_eq!(inside.get("configmap kept")["data"]["key"], "after");

    let whole = fs::read_to_string(&file).unwrap();
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    with_file("restore").bad_input("saved.snapshot: line ");
    fs::write(&file, whole.replacen("vdata", "other", 1)).unwrap();
    with_file("restore").bad_input("is a snapshot of tenant \"other\"");
    fs::write(&file, whole).unwrap();
    assert!(with_file("restore").ok().starts_with("The restore ends:\n  pod new in work\nRestored "));
    assert_eq!(inside.get("configmap kept")["data"]["key"], "before");
    sees_converged(&inside, &host, 1);
    assert_eq!(host.get("pod old")["metadata"]["uid"], old);
    host.sees("service web", "/spec/clusterIP", address);
    assert_eq!((inside.names("pvc"), host.names("pvc")), (vec![], vec!["data".into()]));
}
