//! Budgets of GPU-hours that are spent, or nearly. These are warnings: a new month brings new hours.

use sublet_api::{HourBudget, WhenSpent};

use super::prelude::*;

pub(super) const CHECK: Check = Check(&[], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    // Its owner's submitter has been told.
    if !pod.uses_gpus || !pod.context.lookups.owners.is_empty() {
        return;
    }
    let budgets = &pod.context.lookups.calendar.budgets;
    let waits = |budget: &HourBudget| budget.when_spent == WhenSpent::Wait || !pod.may_borrow();
    let spent = budgets.iter().filter(|budget| budget.used_hours >= budget.hours_per_month);
    if let Some(budget) = spent.max_by_key(|budget| budget.when_spent) {
        let fate = if waits(budget) { "waits for the next month" } else { "only borrows, and can be evicted" };
        return found.warn(format!(
            "Tenant {} has spent its {} GPU-hours for this month, so new work like this {fate}. Running work and its \
             rollouts go on, and an admin can raise gpus.hoursPerMonth.",
            budget.tenant, budget.hours_per_month
        ));
    }
    for budget in budgets.iter().filter(|budget| budget.is_nearly_spent()) {
        let fate = if budget.when_spent == WhenSpent::Wait { "waits" } else { "only borrows" };
        found.warn(format!(
            "Tenant {} has only {:.1} of its {} GPU-hours left for this month; after those, new work {fate}.",
            budget.tenant, budget.left_hours, budget.hours_per_month
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    fn warnings(budgets: &[(&str, f64, WhenSpent)], pod: &Value) -> String {
        let mut case = Case::new(json!({"gpus": {"guaranteed": 1}}));
        for &(tenant, used_hours, when_spent) in budgets {
            let (tenant, left_hours) = (tenant.into(), 100.0 - used_hours);
            let budget = HourBudget { tenant, hours_per_month: 100.0, used_hours, left_hours, when_spent };
            case.lookups.calendar.budgets.push(budget);
        }
        case.warnings(pod)
    }

    #[test]
    fn members_are_warned_from_four_fifths_and_told_what_follows_once_all_is_spent() {
        use WhenSpent::{Borrow, Wait};

        let training = &gpu_pod(Some("training"));
        assert!(!warnings(&[("alpha", 79.0, Borrow)], training).contains("GPU-hours"));
        assert!(
            warnings(&[("alpha", 80.0, Borrow)], training).contains("alpha has only 20.0 of its 100 GPU-hours left")
        );
        assert!(warnings(&[("alpha", 100.0, Borrow)], training).contains("so new work like this only borrows"));
        let strictest = warnings(&[("lab", 100.0, Wait), ("alpha", 100.0, Borrow)], training);
        assert!(
            strictest.contains("lab has spent its 100 GPU-hours for this month, so new work like this waits"),
            "{strictest}"
        );
        let careful = &asking("training", 1, json!({"borrow": "false"}));
        assert!(warnings(&[("alpha", 100.0, Borrow)], careful).contains("so new work like this waits"));
        assert!(!warnings(&[("alpha", 100.0, Wait)], &pod(json!({}))).contains("GPU-hours"));
    }
}
