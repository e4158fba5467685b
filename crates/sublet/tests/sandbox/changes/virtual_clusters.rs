//! Lost volumes, restores and renames of virtual clusters.

use std::fs;

use rustix::process::Signal;

use super::*;

fn plain() -> Value {
    pod("", json!({}))
}

/// Starts the control plane on the folder `with`, or on none, and keeps its present volume as `keep_as`.
fn swap_volume(guest: &Guest, with: &str, keep_as: &str) {
    let (system, pod) = (guest.team.admin.with("-n sublet-virtual"), format!("pod vc-{}-0", guest.team.name));
    let before = uid(&system.get(&pod));
    guest.signal("etcd", Signal::STOP);
    fs::rename(guest.path("data"), guest.path(keep_as)).unwrap();
    if guest.path(with).exists() {
        fs::rename(guest.path(with), guest.path("data")).unwrap();
    }
    system.run(&format!("delete {pod} --wait=false")).ok();
    eventually(|| {
        let now = system.get(&pod);
        if now["status"]["phase"] == "Running" && uid(&now) != before { Ok(()) } else { Err(now["status"].clone()) }
    });
    guest.log_in("");
}

fn sees_no_doubt(guest: &Guest) {
    let conditions = || guest.team.admin.get(&format!("tenant {}", guest.team.name))["status"]["conditions"].take();
    eventually_eq(|| conditions().to_string().contains("InDoubt"), false);
}

#[test]
fn an_empty_or_older_volume_ends_nothing() {
    let (cluster, guest) = (Cluster::shared(), Guest::on(Cluster::shared(), "vlost", json!({})));
    let (inside, host) = guest.namespace("work");
    inside.create(&list([job("train", &plain()), deployment("web", &plain()), service("web")])).ok();
    let pods = sees_pods(&host, 2);
    sees_pods(&inside, 2);
    guest.snapshot().ok();

    swap_volume(&guest, "nothing", "lost");
    let doubt = host.sees_condition("tenant vlost", "InDoubt", "DataMissing");
    assert!(doubt.contains("/train-") && doubt.contains("Service "), "{doubt}");
    assert!(doubts(cluster).iter().any(|it| it.contains("sublet settle --tenant vlost")));
    assert_eq!((running_uids(&host), host.names("services")), (pods.clone(), vec!["web".to_owned()]));
    guest.restore("").ok();
    guest.log_in("");
    sees_no_doubt(&guest);
    sees_pods(&inside, 2);
    assert_eq!(running_uids(&host), pods);

    guest.signal("etcd", Signal::STOP);
    run(std::process::Command::new("cp").arg("-a").args([guest.path("data"), guest.path("older")]), "").ok();
    guest.signal("etcd", Signal::CONT);
    inside.create(&list([plain().set("/metadata/name", "bare"), job("newer", &plain())])).ok();
    sees_pods(&inside, 4);
    let all = sees_pods(&host, 4);
    swap_volume(&guest, "older", "right");
    assert!(host.sees_condition("tenant vlost", "InDoubt", "DataMissing").contains("/bare"));
    swap_volume(&guest, "right", "older");
    sees_no_doubt(&guest);
    sees_pods(&inside, 4);
    assert_eq!((running_uids(&host), starts(&host, "")), (all.clone(), 4));

    swap_volume(&guest, "older", "right");
    host.sees_condition("tenant vlost", "InDoubt", "DataMissing");
    let listed = cluster.sublet("settle --tenant vlost --dry-run").ok();
    assert!(listed.starts_with("Settling would end:") && listed.contains("/newer-"), "{listed}");
    assert_eq!(running_uids(&host), all);
    cluster.sublet("settle --tenant vlost").ok();
    eventually_eq(|| running_uids(&host), pods);
    sees_no_doubt(&guest);
}

#[test]
fn a_restore_repeats_no_finished_work_and_keeps_the_pods_that_run() {
    let guest = Guest::on(Cluster::shared(), "vredo", json!({}));
    let (inside, host) = guest.namespace("work");
    let indexed = gang_job("array", 3, &plain()).set("/spec/completionMode", "Indexed");
    let passing = job("passing", &plain()).set("/spec/ttlSecondsAfterFinished", 1);
    inside.create(&list([passing, job("staying", &plain()), job("drained", &plain()), indexed])).ok();
    inside.create(&deployment("web", &plain())).ok();
    sees_pods(&inside, 7);
    guest.snapshot().ok();

    let first_index = "job-name=array,batch.kubernetes.io/job-completion-index=0";
    for selector in ["job-name=passing", "job-name=staying", first_index] {
        host.run(&format!("annotate pods -l {selector} sandbox.sublet.dev/run-for=1ms")).ok();
    }
    inside.sees_gone("job passing");
    sees_complete(&inside, "staying");
    inside.sees("job array", "/status/completedIndexes", "0");
    inside.run(&format!("delete pods -l {first_index}")).ok();
    host.run("delete pods -l job-name=drained").ok();
    inside.run("delete pods -l app=web").ok();
    eventually_eq(|| [starts(&host, "drained"), starts(&host, "web")], [2, 2]);
    let pods = sees_pods(&host, 4);
    inside.create(&plain().set("/metadata/name", "newer")).ok();
    sees_pods(&host, 5);

    // As in a namespace that is only just made, the member's rights are still to come.
    host.run("create quota no-rights --hard count/rolebindings.rbac.authorization.k8s.io=0").ok();
    host.run("delete rolebindings --all").ok();
    eventually_eq(|| host.with("--as vredo-editor").can("list pods"), false);
    let listed = std::thread::scope(|scope| {
        let restore = scope.spawn(|| guest.restore("--dry-run"));
        host.run("delete quota no-rights").ok();
        restore.join().unwrap().ok()
    });
    assert!(listed.starts_with("The restore would end:") && listed.contains("  pod newer in work"), "{listed}");
    assert!(guest.restore("").ok().contains("  pod newer in work"));
    sees_complete(&inside, "staying");
    inside.sees_gone("job passing");
    inside.sees("job array", "/status/completedIndexes", "0");
    sees_pods(&inside, 4);
    eventually_eq(|| running_uids(&host), pods);
    assert_eq!(["passing", "staying", "drained", "array", "web"].map(|job| starts(&host, job)), [1, 1, 2, 3, 2]);

    host.run("annotate pods --all --overwrite sandbox.sublet.dev/run-for=1ms").ok();
    ["drained", "array"].into_iter().for_each(|job| sees_complete(&inside, job));
    assert!(inside.list("jobs").iter().all(|job| job["status"]["failed"].is_null()));
}

#[test]
fn claims_are_neither_stranded_nor_pinned_by_a_restore() {
    let guest = Guest::on(Cluster::shared(), "vclaims", json!({}));
    let (inside, host) = guest.namespace("work");
    host.create(&volume("vclaims-first", "vclaims")).ok();
    inside.create(&claim("deleted", "vclaims", "1Gi")).ok();
    inside.sees("pvc deleted", "/status/phase", "Bound");
    // The snapshot catches an earlier namespace `late` while it is being deleted.
    let (early, _) = guest.namespace("late");
    early.create(&secret("slow", "a").set("/metadata/finalizers", json!(["example.com/slow"]))).ok();
    let finish_deleting = || {
        early.patch("secret slow", json!({"metadata": {"finalizers": null}})).ok();
        early.sees_gone("namespace late");
    };
    early.run("delete namespace late --wait=false").ok();
    guest.snapshot().ok();
    finish_deleting();
    inside.run("delete pvc deleted").ok();
    host.sees("pv vclaims-first", "/status/phase", "Released");
    host.create(&volume("vclaims-second", "vclaims")).ok();
    let (late, late_host) = guest.namespace("late");
    late.create(&claim("hidden", "vclaims-none", "1Gi")).ok();
    late_host.sees("pvc hidden", "/kind", "PersistentVolumeClaim");

    guest.restore("").ok();
    finish_deleting();
    host.sees("pvc deleted", "/spec/volumeName", "vclaims-second");
    inside.sees("pvc deleted", "/status/phase", "Bound");

    assert_eq!(late_host.names("pvc"), ["hidden"]);
    let warning = guest.admin.run("create namespace late").stderr;
    assert!(warning.contains("has left the claims hidden"), "{warning}");
    guest.admin.run("delete namespace late --wait=false").ok();
    late_host.sees_gone("pvc hidden");
}

#[test]
fn a_renamed_tenant_keeps_its_virtual_cluster_and_a_parents_secret_takes_no_name_in_it() {
    let parent = Team::new("vorg", json!({}));
    let spec = json!({
        "parent": "vorg", "isolation": "virtualCluster", "namespaces": ["vhome"], "members": users(&["vold-editor"]),
    });
    let guest = Guest::on(Cluster::shared(), "vold", spec.clone());
    let (inside, host) = guest.namespace("work");
    let web = deployment("web", &using_secret("regcred", plain()));
    inside.create(&list([secret("regcred", "own"), web, job("train", &plain()), claim("data", "vnone", "1Gi")])).ok();
    sees_pods(&inside, 2);

    parent.editor.create(&secret("regcred", "parents").label("sublet.dev/propagate", "true")).ok();
    eventually_eq(|| read_secret(&guest.host("default"), "regcred"), Some("parents".into()));
    inside.run("scale deployment web --replicas 0").ok();
    host.sees_gone("secret regcred");
    assert!(host.sees_condition("tenant vold", "Propagated", "NameTaken").contains("/regcred"));
    inside.run("scale deployment web --replicas 1").ok();
    sees_pods(&inside, 2);
    assert_eq!(read_secret(&host, "regcred").unwrap(), "own");

    let (pods, data) = (sees_pods(&host, 2), uid(&host.get("pvc data")));
    guest.snapshot().ok();
    rename(&host, ("vold", "vnew"), &spec);
    let guest = guest.renamed("vnew");
    assert_eq!(inside.names("jobs,pvc"), ["train", "data"]);
    guest.restore("").ok();
    inside.create(&job("after", &gpu_pod("", 1))).ok();
    sees_pods(&inside, 3);
    assert!(sees_pods(&host, 3).is_superset(&pods));
    assert_eq!((uid(&host.get("pvc data")), starts(&host, "train")), (data, 1));
    host.sees("tenant vnew", "/status/usage/gpus", 1);
    inside.run("delete job after").ok();

    // One commit renames it again, and gives the name to other people.
    guest.snapshot().ok();
    let strangers = json!({"isolation": "virtualCluster", "namespaces": ["vother"], "members": users(&["stranger"])});
    host.apply(&list([tenant("vthird", spec.clone()), tenant("vnew", strangers)])).ok();
    ["vthird", "vnew"].into_iter().for_each(|name| host.sees_ready(name));
    let names =
        ["vthird", "vnew"].map(|name| host.get(&format!("tenant {name}"))["status"]["inForce"]["derived"].take());
    assert_eq!(names.map(|derived| derived["virtualCluster"].clone()), [json!("vold"), Value::Null]);
    assert!(!host.with("--as stranger").can("get pods"));
    host.run("delete tenant vnew").ok();
    let guest = guest.renamed("vthird");
    guest.restore("--dry-run").ok();

    // With another member it might be a move, so the admin is asked.
    let larger = spec.clone().set("/members", users(&["vold-editor", "newcomer"]));
    host.apply(&list([tenant("vfourth", larger.clone()), tenant("vthird", spec.set("/namespaces", json!([])))])).ok();
    assert!(host.sees_condition("tenant vfourth", "Ready", "VirtualClusterTaken").contains("takesOverFrom: [vthird]"));
    host.apply(&tenant("vfourth", larger.set("/takesOverFrom", json!(["vthird"])))).ok();
    host.sees_ready("vfourth");
    host.sees_condition("tenant vthird", "Narrowed", "TakenOver");
    let _guest = guest.renamed("vfourth");
    assert!(sees_pods(&host, 2).is_superset(&pods));
}
