//! What a member can see of the queue.

use crate::harness::*;

#[test]
fn a_waiting_pod_reads_queued_and_why_gives_its_reason_place_and_help() {
    let test_pool = TestPool::new("why", &[4]);
    let team = test_pool.guest(json!({"namespaces": ["why-a", "why-b"], "gpus": {"limit": 2}}));
    team.editor.apply(&test_pool.pod("runs", 2)).ok();
    team.sees_running("runs");
    team.editor.apply(&gang_job("train", 2, &test_pool.pod("", 1))).ok();
    let urgent =
        test_pool.pod("urgent", 2).annotate("sublet.dev/priority", "5").annotate("sandbox.sublet.dev/start-in", "1h");
    let other = team.editor.with("-n why-b");
    eventually(|| other.apply(&urgent).result());
    eventually_eq(|| team.editor.run("get pods").ok().matches(" Queued ").count(), 2);
    team.admin.sees("tenant why-guest", "/status/usage/gpus", 2);

    // The pools' free GPUs reach the Tenant's status a moment after the work begins to wait.
    let pool = "Pool why has 2 free GPUs, and at most 2 on one node. The tenant holds 2 there, and is guaranteed 0.";
    let why = eventually(|| {
        let why = team.sublet("why train");
        if why.stdout.contains(pool) && !why.stdout.contains("it is new") { Ok(why) } else { Err(why) }
    });
    let first = team.gated().into_iter().find(|pod| why.stdout.contains(pod)).unwrap();
    let expected = format!(
        "Pod {first}, like 1 more: it would take tenant why-guest over its limit of 2 GPUs [GpuLimit].\n  \
         Place in its tenant's line: 2 of 3.\n  \
         Expected start: unknown, since work that is in its way has no time limit, and no like work has finished to tell \
         its run time.\n  \
         To help: ask for fewer GPUs, end some of the tenant's work, or ask an admin to raise gpus.limit.\n\
         Tenant why-guest holds 2 GPUs: it is guaranteed 0, and borrows 2.\n"
    );
    assert_eq!((why.code, why.stdout.split("Pool ").next()), (Some(1), Some(expected.as_str())));
    let report: Value = serde_json::from_str(&team.sublet("why pod/urgent -n why-b -o json").stdout).unwrap();
    assert_eq!((&report["findings"][0]["place"], &report["lineLength"]), (&json!(1), &json!(3)));
    assert_eq!(team.sublet("why runs").ok(), "Pod runs: it runs [Running].");
    // A kubelet can bring an old reason's words back.
    other.sees("pod urgent", "/status/reason", "Queued");
    let stale = other.get("pod urgent")["status"]["message"].take();
    team.admin.patch("pod runs --subresource status", json!({"status": {"message": stale}})).ok();
    team.admin.sees("pod runs", "/status/message", Value::Null);
    team.sublet("why job/runs").bad_input("found no pod of job/runs in the namespace why-a");
    team.sublet("why runs -n kube-system").bad_input("cannot get resource \"pods\"");
    team.sublet("why ../nodes/x").bad_input("is not the name of a pod or a Job");

    team.editor.run("delete pod runs").ok();
    other.sees("pod urgent", "/status/reason", Value::Null);
    assert!(team.sublet("why urgent -n why-b").ok().contains("[Bound]"));
}

#[test]
fn why_explains_work_that_never_reached_the_queue() {
    let team = Team::new("why-not", json!({}));
    let lost = pod("lost", json!({})).set("/spec/nodeSelector/no-such", "label");
    let refused = job("refused", &lost).set("/spec/template/spec/serviceAccountName", "nobody");
    team.editor
        .apply(&list([job("later", &lost).set("/spec/suspend", true), refused, deployment("web", &lost), lost]))
        .ok();
    for (name, words) in [
        ("later", "later: it is suspended [Suspended]"),
        ("jobs.batch/refused", "serviceaccount \"nobody\" not found"),
        ("lost", "didn't match Pod's node affinity/selector"),
        ("deployment/web", "[Unscheduled]"),
    ] {
        eventually(|| {
            let why = team.sublet(&format!("why {name}"));
            if why.code == Some(1) && why.stdout.contains(words) { Ok(()) } else { Err(why) }
        });
    }
}
