//! An admin sees harm before doing it, and does none by accident.

use crate::harness::*;

const HARMFUL: Option<i32> = Some(3);

/// The pod and the effect of each harm that `plan` lists.
#[track_caller]
fn harm(stage: &Stage, change: &Value) -> Vec<String> {
    let outcome = stage.cluster.plan("-o json", change);
    let plan: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:#?}"));
    let describe = |harm: &Value| format!("{} {}", harm["pod"].as_str().unwrap(), harm["effect"].as_str().unwrap());
    let mut harms: Vec<_> = plan["harm"].as_array().unwrap().iter().map(describe).collect();
    assert_eq!(outcome.code == HARMFUL, !harms.is_empty(), "{outcome:#?}");
    harms.sort();
    harms
}

#[test]
fn a_new_run_time_or_pool_spares_guaranteed_work_unless_asked_and_plan_says_so_first() {
    let stage = Stage::new("harm");
    let spec = json!({"gpus": {"guaranteed": 4}});
    let (old, new) = (stage.team("old", spec.clone()), stage.team("new", json!({})));
    for name in ["own", "borrowed"] {
        old.editor.create(&Stage::pod(name, 4)).ok();
        old.sees_running(name);
    }
    assert_eq!(harm(&stage, &old.object(json!({"gpus": {"guaranteed": 5}}))), [""; 0]);
    assert_eq!(harm(&stage, &old.object(json!({}))), ["own unprotect"]);

    let timed = spec.clone().set("/maxRunSeconds/training", 1);
    assert_eq!(harm(&stage, &old.object(timed.clone())), ["borrowed fail"]);
    let asked = old.object(timed.clone().set("/evictOverMaxRun", true));
    assert_eq!(harm(&stage, &asked), ["borrowed fail", "own fail"]);
    let text = stage.cluster.plan("", &asked);
    assert!(text.code == HARMFUL && text.stdout.contains("would fail: pod tenant-old/own"), "{text:#?}");
    old.change(timed);
    old.admin.sees_gone("pod borrowed");
    assert_eq!(old.running(), ["own"]);
    old.change(spec);

    let dedicated = json!({"nodeSelector": {"matchLabels": {"test": "stage"}}, "tenants": ["new"], "minRunSeconds": 0});
    assert_eq!(harm(&stage, &pool("theirs", dedicated.clone())), [""; 0]);
    new.admin.apply(&pool("theirs", dedicated.clone())).ok();
    new.change(json!({"gpus": {"pools": {"theirs": {"guaranteed": 8}}}}));
    new.editor.create(&list([Stage::pod("a", 4), Stage::pod("b", 4)])).ok();
    new.sees_running("a");
    new.sees_waiting("b", "NoRoom");
    assert_eq!(old.running(), ["own"]);

    let insistent = pool("theirs", dedicated.set("/evictRunningWork", true));
    assert_eq!(harm(&stage, &insistent), ["own evict"]);
    new.admin.apply(&insistent).ok();
    new.sees_running("b");

    // A pull request that removes the pool, or the Tenant.
    let owner = new.object(json!({"gpus": {"pools": {"theirs": {"guaranteed": 8}}}}));
    assert_eq!(harm(&stage, &owner), [""; 0]);
    for kept in [owner, insistent] {
        let pruned = stage.cluster.plan("--prune", &kept);
        assert!(pruned.code == HARMFUL && pruned.stdout.contains("could be evicted: pod tenant-new/a"), "{pruned:#?}");
    }
}
