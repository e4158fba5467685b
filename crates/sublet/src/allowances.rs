//! A tenant's reservations and GPU-hours, as `status` and `why` word them.

use sublet_api::{Booking, HourBudget, Usage, WhenSpent};

pub(crate) fn in_words(tenant: &str, usage: &Usage) -> Vec<String> {
    let reservations = usage.reservations.iter().map(|booking| of_a_reservation(tenant, booking));
    reservations.chain(usage.budgets.iter().map(of_a_budget)).collect()
}

fn of_a_reservation(tenant: &str, Booking { name, pool, gpus, own_gpus, start, end }: &Booking) -> String {
    // A loan between a parent and its sub-tenant leaves the family's guarantee as it is.
    let (gpus, what) = if *gpus == 0 { (own_gpus, "guarantee for its own pods") } else { (gpus, "guarantee") };
    let verb = if *gpus < 0 { "lowers" } else { "raises" };
    format!(
        "Reservation {name} {verb} tenant {tenant}'s {what} in pool {pool} by {} GPUs, from {start:.0} to {end:.0}.",
        gpus.unsigned_abs()
    )
}

fn of_a_budget(budget: &HourBudget) -> String {
    let HourBudget { tenant, hours_per_month: hours, used_hours, left_hours: left, when_spent } = budget;
    let fate = if *when_spent == WhenSpent::Wait { "waits" } else { "only borrows" };
    if used_hours >= hours {
        format!("Warning: tenant {tenant} has spent its {hours} GPU-hours for this month, so new work {fate}.")
    } else if budget.is_nearly_spent() {
        format!(
            "Warning: tenant {tenant} has only {left:.1} of its {hours} GPU-hours left for this month; after those, new \
             work {fate}."
        )
    } else {
        format!("Tenant {tenant} has {left:.1} of its {hours} GPU-hours left for this month.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_warning_from_four_fifths() {
        let words = |used_hours: f64| {
            let (tenant, left_hours, when_spent) = ("a".into(), 10.0 - used_hours, WhenSpent::Wait);
            of_a_budget(&HourBudget { tenant, hours_per_month: 10.0, used_hours, left_hours, when_spent })
        };
        assert_eq!(words(7.5), "Tenant a has 2.5 of its 10 GPU-hours left for this month.");
        assert!(words(8.0).starts_with("Warning: tenant a has only 2.0 of its 10 GPU-hours left"));
        assert_eq!(words(10.0), "Warning: tenant a has spent its 10 GPU-hours for this month, so new work waits.");
    }
}
