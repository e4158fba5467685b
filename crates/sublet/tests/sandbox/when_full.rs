//! `whenFull: refuse`, and creates that fail.

use crate::harness::*;

/// Returns once the webhook may count its pods.
fn refusing(team: Team, limit: u32) -> Team {
    team.change(json!({"gpus": {"limit": limit, "whenFull": "refuse"}, "defaultClass": "interactive"}));
    let webhook = team.user("system:serviceaccount:sublet-system:sublet-webhook");
    eventually_eq(|| webhook.can("list pods"), true);
    team
}

#[test]
fn a_tenant_can_ask_for_a_refusal_instead_of_a_wait() {
    let team = refusing(Team::new("refuse", json!({})), 2);
    team.editor.create(&gpu_pod("first", 1)).ok();
    for _ in 0..3 {
        team.editor.create(&gpu_pod("first", 1)).fails("AlreadyExists");
    }
    team.editor.create(&gpu_pod("second", 1)).ok();
    team.editor
        .create(&gpu_pod("third", 1))
        .forbidden("[tenant-full] it needs 1 GPUs, and tenant refuse holds or awaits 2 of its 2");
    team.editor.run("delete pod first").ok();
    eventually(|| team.editor.create(&gpu_pod("third", 1)).result());
}

#[test]
fn of_two_jobs_that_arrive_together_one_runs_whole() {
    let test_pool = TestPool::new("together", &[8, 8]);
    let team = refusing(test_pool.guest(json!({})), 8);
    let submit = |name| team.editor.create(&gang_job(name, 8, &test_pool.pod("", 1)));
    let outcomes = std::thread::scope(|scope| {
        ["a", "b"].map(|name| scope.spawn(move || submit(name))).map(|thread| thread.join().unwrap())
    });
    let (admitted, mut refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|outcome| outcome.code == Some(0));
    assert_eq!(admitted.len(), 1, "{refused:#?}");
    refused.remove(0).forbidden("[tenant-full] it needs 8 GPUs");
    team.editor.sees("jobs", "/items/0/status/ready", 8);
    team.clear();

    // Suspended Jobs ask for nothing when they are made, so these two are past the refusal.
    let suspended = |name| gang_job(name, 8, &test_pool.pod("", 1).run_for("0s")).set("/spec/suspend", true);
    eventually(|| team.editor.apply(&list(["c", "d"].map(suspended))).result());
    team.editor.apply(&list(["c", "d"].map(|name| suspended(name).set("/spec/suspend", false)))).ok();
    team.editor.sees("job c", "/status/succeeded", 8);
    team.editor.sees("job d", "/status/succeeded", 8);
}

#[test]
fn slices_count_as_their_share_of_a_card() {
    let team = refusing(Team::new("refuse-slices", json!({})), 1);
    let slice = |name| pod(name, json!({"limits": {"nvidia.com/mig-3g.20gb": 1}}));
    team.editor.create(&list([slice("a"), slice("b")])).ok();
    team.editor.create(&slice("c")).forbidden("[tenant-full]");
}

#[test]
fn a_create_that_fails_uses_up_no_cpu_for_long() {
    let team = Team::new("repeated", json!({"quota": {"cpu": 4, "memory": "64Gi"}}));
    team.sees_quotas_counted();
    let with_cpu = |name| pod(name, json!({"requests": {"cpu": 1}}));
    team.editor.create(&with_cpu("one")).ok();
    for _ in 0..3 {
        team.editor.create(&with_cpu("one")).fails("AlreadyExists");
    }
    // By itself, Kubernetes would take five minutes. These pods keep the quota busy meanwhile.
    let mut small = (0..).map(|i| pod(&format!("small{i}"), json!({"requests": {"cpu": 0, "memory": "1Mi"}})));
    eventually(|| {
        let _ = team.editor.create(&small.next().unwrap());
        let used = team.admin.get("resourcequota sublet-backstop")["status"]["used"].take();
        if used["requests.cpu"] == "1" { Ok(()) } else { Err(used) }
    });
    for name in ["two", "three", "four"] {
        eventually(|| team.editor.create(&with_cpu(name)).result());
    }
    // A count that began before the last create misses it, and the next count mends that.
    let refusal = eventually(|| {
        let outcome = team.editor.dry_run(&with_cpu("five"));
        if outcome.code == Some(0) { Err(outcome) } else { Ok(outcome) }
    });
    refusal.forbidden("exceeded quota");
}
