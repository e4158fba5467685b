//! Reservations, maintenance windows and GPU-hours, as `check`, `plan`, `status` and admission tell of them.

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

/// Its start and its end are so many hours from now.
fn dated(kind: &str, name: &str, hours: [i64; 2], spec: Value) -> Value {
    let [start, end] = hours.map(|hours| format!("{:.0}", Timestamp::now() + SignedDuration::from_hours(hours)));
    object("sublet.dev/v1alpha1", kind, name, spec.set("/start", start).set("/end", end))
}

fn reservation(name: &str, hours: [i64; 2], spec: Value) -> Value {
    dated("GpuReservation", name, hours, spec)
}

fn window(group: &str, hours: [i64; 2]) -> Value {
    dated("MaintenanceWindow", group, hours, json!({"nodeSelector": {"matchLabels": {"test": group}}}))
}

/// Tenant `a` has no guarantee, and `b` has 4 of the 8 GPUs.
fn check(flags: &str, with_tenants: &[Value], manifests: &[Value]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let tenants = [tenant("a", json!({})), tenant("b", json!({"gpus": {"guaranteed": 4}}))];
    for (file, objects) in [("tenants", [&tenants, with_tenants].concat()), ("nodes", vec![node("n", "rack", 8)])] {
        std::fs::write(folder.path().join(file), list(objects).to_string()).unwrap();
    }
    let mut command = sublet_command(&format!("check --tenants tenants -f - {flags}"));
    run(command.current_dir(&folder), &list(manifests.to_vec()).to_string())
}

#[track_caller]
fn says(outcome: Outcome, status: i32, words: &[&str]) {
    let said = format!("{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.code == Some(status) && words.iter().all(|words| said.contains(words)), "{outcome:#?}");
}

#[test]
fn check_judges_reservations_in_order_and_work_by_those_that_are_accepted() {
    let four = |name| reservation(name, [1, 3], json!({"tenant": "a", "gpus": 4}));
    let refused = ["GpuReservation late: [conflict]", "promised to reservation soon", "1 allowed, 1 refused."];
    says(check("--nodes nodes", &[], &[four("soon"), four("late")]), 1, &refused);
    says(check("", &[], &[four("soon"), four("late")]), 0, &["only --nodes can tell", "2 allowed"]);
    says(check("--nodes nodes", &[four("soon")], &[window("rack", [2, 4])]), 1, &["during maintenance window rack"]);
    says(check("--nodes nodes", &[], &[window("other", [2, 4])]), 0, &["it selects none of these nodes"]);

    let loan =
        |name, hours| reservation(name, hours, json!({"tenant": "a", "gpus": 3, "from": [{"tenant": "b", "gpus": 3}]}));
    says(check("", &[loan("first", [2, 3])], &[loan("second", [1, 3])]), 1, &["tenant b has only 1 GPUs"]);
    says(check("", &[], &[four("lost").set("/spec/tenant", "c")]), 1, &["there is no Tenant c"]);
    let zoneless = [window("rack", [1, 2]).set("/spec/end", "2099-01-01T10:00:00")];
    says(check("", &[], &zoneless), 1, &["[malformed] spec.end: write a time with its zone"]);
    check("", &zoneless, &[]).bad_input("tenants:1: spec.end: write a time with its zone");

    let careful = [gpu_pod("careful", 4).annotate("sublet.dev/borrow", "false")];
    says(
        check("--tenant a", &[reservation("old", [-3, -1], json!({"tenant": "a", "gpus": 4}))], &careful),
        1,
        &["[over-guarantee]", "0 allowed, 1 refused."],
    );
    says(check("--tenant a", &[four("soon")], &careful), 0, &["Reservation soon ends at"]);
    says(check("--tenant b", &[loan("loan", [1, 2])], &[gpu_pod("long", 4)]), 0, &["starts as borrowed"]);
    check("", &[], &careful).bad_input("with --tenant");
}

#[test]
fn plan_shows_what_they_would_displace_and_members_see_what_is_applied() {
    let (cluster, test_pool) = (Cluster::shared(), TestPool::new("dated", &[4]));
    let (owner, guest) = (test_pool.owner(2), test_pool.guest(json!({"gpus": {"hoursPerMonth": 1000}})));
    guest.editor.create(&test_pool.pod("borrower", 4)).ok();
    guest.sees_running("borrower");
    let asking = |gpus: u32, hours| {
        let from = json!([{"tenant": "dated-owner", "gpus": 1}]);
        reservation("dated", hours, json!({"tenant": "dated-guest", "gpus": gpus, "pool": "dated", "from": from}))
    };
    says(
        cluster.plan("", &asking(4, [1, 2])),
        1,
        &["# create GpuReservation dated", "refused: <stdin>:1: reservation dated: at "],
    );
    let json = |object| serde_json::from_str::<Value>(&cluster.plan("-o json", &object).stdout).unwrap();
    assert!(json(asking(4, [1, 2]))["refusals"][0]["message"].as_str().unwrap().contains("so 1 are missing"));
    let for_the_owner = reservation("dated", [1, 2], json!({"tenant": "dated-owner", "gpus": 2, "pool": "dated"}));
    says(cluster.plan("", &for_the_owner), 3, &["could be evicted: pod tenant-dated-guest/borrower at "]);
    let displaced = [
        "# create MaintenanceWindow dated",
        "would be evicted: pod tenant-dated-guest/borrower",
        "tenant dated-owner would be short from ",
    ];
    says(cluster.plan("", &window("dated", [1, 2])), 3, &displaced);
    assert_eq!(json(window("dated", [1, 2]))["shortages"].as_array().unwrap().last().unwrap()["tenant"], "dated-owner");
    says(cluster.plan("", &window("no-such-rack", [1, 2])), 1, &["window no-such-rack selects no node"]);
    let two = |name| reservation(name, [1, 2], json!({"tenant": "dated-guest", "gpus": 2, "pool": "dated"}));
    let in_one_file = cluster.plan("", &list(vec![two("dated-z"), two("dated-a")]));
    assert!(in_one_file.stdout.contains("reservation dated-a: at "), "{in_one_file:?}");

    guest.clear();
    let applied = asking(3, [0, 2]);
    cluster.admin().apply(&applied).ok();
    guest.admin.sees("tenant dated-guest", "/status/usage/guaranteed", 3);
    owner.admin.sees("tenant dated-owner", "/status/usage/guaranteed", 1);
    // Other tests' tenants may be on their way.
    let again = cluster.plan("", &applied);
    assert!(again.code != Some(2) && !again.stdout.contains(" dated"), "{again:?}");
    assert!(cluster.plan("--prune", &window("dated", [3, 4])).stdout.contains("# delete GpuReservation dated\n"));
    assert_eq!(guest.sublet("status -o json").json()["tenants"][0]["guaranteed"], 3);
    says(
        owner.sublet("status"),
        0,
        &["Reservation dated lowers tenant dated-owner's guarantee in pool dated by 1 GPUs"],
    );
    let careful = test_pool.pod("careful", 2).annotate("sublet.dev/borrow", "false");
    says(guest.editor.apply(&careful), 0, &["Reservation dated ends at"]);
    guest.sees_running("careful");
    says(guest.sublet("why careful"), 0, &["Reservation dated raises", "of its 1000 GPU-hours left"]);

    guest.change(json!({"gpus": {"hoursPerMonth": 0, "whenSpent": "wait"}}));
    eventually(|| {
        let asked = guest.editor.with_input("create --dry-run=server -f -", &test_pool.pod("more", 1).to_string());
        if asked.stderr.contains("has spent its 0 GPU-hours for this month, so new work like this waits") {
            Ok(())
        } else {
            Err(asked)
        }
    });
    let tried = guest.sublet("run --dry-run --class training busybox").stderr;
    assert!(tried.contains("warning: ") && tried.contains("has spent its 0 GPU-hours"), "{tried}");

    guest.clear();
    cluster.admin().apply(&reservation("dated", [0, 2], for_the_owner["spec"].clone())).ok();
    owner.admin.sees("tenant dated-owner", "/status/usage/guaranteed", 4);
    owner.editor.create(&careful).ok();
    owner.sees_running("careful");
    let lowered = cluster.plan("", &owner.object(json!({"gpus": {"pools": {"dated": {"guaranteed": 1}}}})));
    assert!(lowered.stdout.contains("# update Tenant") && !lowered.stdout.contains("in breach"), "{lowered:?}");
    cluster.admin().run("delete gpureservation dated").ok();
}
