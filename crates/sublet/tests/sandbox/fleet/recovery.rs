//! The hub is killed, and a member is lost.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use crate::harness::*;

const JOBS: usize = 24;

/// The UID of every pod that a member ever has, by its Job.
fn watcher(member: &Kubectl, seen: &Arc<Mutex<BTreeMap<String, Vec<String>>>>) -> Running {
    let mut watch =
        member.command(r#"get pods --watch -o 'jsonpath={.metadata.labels.job-name} {.metadata.uid}{"\n"}'"#);
    let mut child = watch.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (lines, seen) = (BufReader::new(child.stdout.take().unwrap()).lines(), seen.clone());
    std::thread::spawn(move || {
        for line in lines.map_while(Result::ok) {
            let ((job, uid), mut seen) = (line.split_once(' ').unwrap(), seen.lock().unwrap());
            let pods = seen.entry(job.into()).or_default();
            if !pods.iter().any(|known| known == uid) {
                pods.push(uid.into());
            }
        }
    });
    Running(child)
}

#[test]
fn a_killed_hub_loses_and_doubles_nothing_and_keeps_the_clock_of_an_outage() {
    let hub = Cluster::without_sublet("recovery");
    let port = Serve::prepare(&hub);
    let _rest = Serve::with_roles(&hub, port, "webhook,operator,queue");
    // Without waiting out a dead leader's Lease.
    let restart = || {
        hub.admin().run("delete lease fleet -n sublet-system --ignore-not-found").ok();
        Serve::with_roles(&hub, port, "fleet")
    };
    let mut fleet = restart();
    let members = ["one", "two"].map(|name| hub.with_member(name, "--gpus 16"));
    let team = Team::on(&hub, "alpha", json!({"clusters": [{"name": "one"}, {"name": "two"}]}));
    let ([one, two], seen) = (members.each_ref().map(|member| team.there(member)), Arc::default());
    let witnesses = [&one, &two].map(|member| watcher(member, &seen));

    // What a crash leaves after each of a dispatch's writes: a copy with no record, in either member, and a record
    // whose copy was never resumed.
    fleet.kill();
    team.editor
        .create(&list(
            ["adopted", "stray", "recorded"].map(|name| only_in("one", job(name, &gpu_pod("", 1).run_for("1s")))),
        ))
        .ok();
    let uid = |of: &Value| of["metadata"]["uid"].as_str().unwrap().to_owned();
    let leave_held = |member: &Kubectl, name: &str| {
        let copy = job(name, &gpu_pod("", 1).run_for("1s"))
            .label("fleet.sublet.dev/original", &uid(&team.editor.get(&format!("job {name}"))));
        uid(&member.create(&copy.annotate("fleet.sublet.dev/stamp", "held").set("/spec/suspend", true)).json())
    };
    let left = [leave_held(&one, "adopted"), leave_held(&one, "recorded")];
    leave_held(&two, "stray");
    let record = json!({"uid": uid(&team.editor.get("job recorded")), "clusters": ["one"], "copy": left[1]});
    team.admin
        .patch("job recorded --subresource status", json!({}).annotate("sublet.dev/placement", &record.to_string()))
        .ok();

    team.editor.run("create configmap recipe --from-literal=a=b").ok();
    let pod = |i: usize| match i % 2 {
        0 => gpu_pod("", 1).run_for("1s"),
        _ => gpu_pod("", 1)
            .run_for("1s")
            .set("/spec/containers/0/envFrom", json!([{"configMapRef": {"name": "recipe"}}])),
    };
    for batch in 0..3 {
        let jobs = (batch * JOBS / 3..(batch + 1) * JOBS / 3).map(|i| for_fleet(job(&format!("j{i}"), &pod(i))));
        team.editor.create(&list(jobs)).ok();
        let mut first = [&one, &two].map(|member| {
            Running(member.command("get jobs --watch-only -o name").stdout(Stdio::piped()).spawn().unwrap())
        });
        fleet = restart();
        let (sender, written) = std::sync::mpsc::channel();
        for watch in &mut first {
            let (output, sender) = (watch.0.stdout.take().unwrap(), sender.clone());
            std::thread::spawn(move || BufReader::new(output).lines().for_each(|_| _ = sender.send(())));
        }
        (0..=batch * 3).for_each(|_| _ = written.recv_timeout(std::time::Duration::from_secs(20)));
        fleet.kill();
    }
    fleet = restart();
    eventually_eq(
        || team.editor.list("jobs").iter().filter(|job| job["status"]["completionTime"].is_string()).count(),
        JOBS + 3,
    );
    eventually_eq(|| one.list("jobs").len() + two.list("jobs").len(), JOBS + 3);
    assert_eq!(["job adopted", "job recorded"].map(|job| uid(&one.get(job))), left);
    let pods = seen.lock().unwrap().clone();
    assert!(pods.len() == JOBS + 3 && pods.values().all(|pods| pods.len() == 1), "{pods:#?}");
    drop(witnesses);

    // With the hub down, a member's queue goes on with what it has been given.
    team.editor.run("delete jobs --all").ok();
    let sticky = |name, gpus| only_in("one", gang_job(name, 2, &gpu_pod("", gpus)));
    team.editor.create(&sticky("first", 8)).ok();
    team.sees_dispatch("job first", "Running", "one");
    team.editor.create(&sticky("second", 4).set("/metadata/annotations/sublet.dev~1failover", "true")).ok();
    team.sees_dispatch("job second", "Queued", "one");
    team.editor.run("annotate job second sublet.dev/cluster-selector-").ok();
    fleet.kill();
    one.run("delete job first").ok();
    one.sees("job second", "/status/ready", 2);

    // The time of the loss outlasts the process that noticed it.
    fleet = restart();
    team.sees_dispatch("job second", "Running", "one");
    members[0].switch("pause");
    team.sees_dispatch("job second", "Unreachable", "sent elsewhere after 300 s");
    assert!(fleet.metrics().contains(r#"sublet_member_state{cluster="one",state="Unreachable"} 1"#));
    fleet.kill();
    let long_ago =
        json!([{"op": "replace", "path": "/status/conditions/0/lastTransitionTime", "value": "2020-01-01T00:00:00Z"}]);
    run(
        hub.admin().command("patch membercluster one --subresource status --type json -p").arg(long_ago.to_string()),
        "",
    )
    .ok();
    let _fleet = restart();
    team.sees_dispatch("job second", "Running", "two");

    let usage = hub.sublet("usage");
    assert!(usage.code == Some(1) && usage.stderr.contains("cluster one is left out"), "{usage:?}");
    assert!(hub.sublet("fleet leave one").ok().contains("could not be cleaned up"));
    assert_eq!(hub.admin().names("-n sublet-fleet secrets,memberclusters"), ["two", "two"]);
}
