//! `gpus.hoursPerMonth`.

use crate::harness::*;

#[test]
fn a_familys_spent_budget_holds_back_new_work_and_ends_none() {
    let test_pool = TestPool::new("hours", &[8]);
    let budget = |hours: f64| json!({"gpus": {"hoursPerMonth": hours, "whenSpent": "wait"}});
    let parent = test_pool.owner(0);
    // Four GPUs spend it in less than four seconds.
    parent.change(budget(0.004));
    let child = test_pool.guest(json!({"parent": parent.name}));
    let left = "/status/usage/budgets/0/leftHours";
    child.editor.sees("tenant hours-guest", left, 0.004);

    child.editor.create(&test_pool.pod("spends", 4)).ok();
    child.editor.sees("tenant hours-guest", left, 0);
    for team in [&parent, &child] {
        let told = team.events(&team.namespace, "BudgetSpent");
        assert!(told.len() == 1 && told[0].contains("hours-owner has spent its 0.004 GPU-hours"), "{told:?}");
    }
    child.editor.create(&test_pool.pod("next", 1)).ok();
    child.sees_waiting("next", "BudgetSpent");
    assert_eq!(child.running(), ["spends"]);

    parent.change(budget(1000.0));
    child.sees_running("next");
    parent.change(json!({}));
    child.editor.sees("tenant hours-guest", "/status/usage/budgets", json!([]));
}
