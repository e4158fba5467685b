//! Follows the usage records for `hoursPerMonth`, and warns members as their hours run out.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{Span, Timestamp};
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use sublet_api::{HourBudget, TenantSpec, UsageRecord, WhenSpent};
use sublet_runtime::{Cache, Watches};
use sublet_usage::{Digest, day_of, hours_used, may_be_spent_since};

pub(crate) struct Hours {
    client: Client,
    watches: Watches,
    /// The records are large and change often, so they are watched only while some tenant has a budget.
    records: Option<Cache<Digest>>,
}

impl Hours {
    pub(crate) fn new(client: &Client, watches: &Watches) -> Self {
        Self { client: client.clone(), watches: watches.clone(), records: None }
    }

    /// Waits until the records are known, if they are needed.
    pub(crate) async fn follow(&mut self, are_needed: bool) {
        if are_needed {
            self.records.get_or_insert_with(|| watch(&self.client, &self.watches)).synced().await;
        } else {
            self.records = None;
        }
    }

    /// Returns `None` if the first budget has come since the last `follow`.
    pub(crate) fn used(&self, tenants: &BTreeMap<String, Arc<TenantSpec>>) -> Option<BTreeMap<String, f64>> {
        match &self.records {
            Some(records) => Some(hours_used(records.read().values(), tenants, Timestamp::now())),
            None => tenants.values().all(|spec| spec.gpus.hours_per_month.is_none()).then(BTreeMap::new),
        }
    }

    /// Whether work that has run while no leader recorded it may have spent a budget.
    pub(crate) fn are_in_doubt(&self, tenants: &BTreeMap<String, Arc<TenantSpec>>) -> bool {
        self.records.as_ref().is_some_and(|it| may_be_spent_since(it.read().values(), tenants, Timestamp::now()))
    }
}

/// It names the months to leave out. So one watch has the record `meter` too, and outlasts the month.
fn watch(client: &Client, watches: &Watches) -> Cache<Digest> {
    let today = day_of(Timestamp::now());
    let earlier =
        (1..=UsageRecord::MONTHS).map(|back| UsageRecord::period(today.saturating_sub(Span::new().months(back))));
    let which = format!("{} notin ({})", UsageRecord::PERIOD, Vec::from_iter(earlier).join(","));
    watches.cache(Api::all(client.clone()), Config::default().labels(&which), |record: UsageRecord| {
        Some(Digest::new(&record.spec))
    })
}

pub(crate) struct Warning {
    /// It is the same for the same mark, budget and month.
    pub(crate) id: String,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// Returns one if a budget has passed 80% or 100% since the Tenant's status said `before`. So a new leader repeats none.
pub(crate) fn warning(before: &[HourBudget], budget: &HourBudget, now: Timestamp) -> Option<Warning> {
    let mark = |budget: &HourBudget| (budget.is_nearly_spent(), budget.left_hours <= 0.0);
    let HourBudget { tenant, hours_per_month: hours, left_hours, when_spent, .. } = budget;
    if mark(budget) <= before.iter().find(|old| old.tenant == *tenant).map(mark).unwrap_or_default() {
        return None;
    }
    let month = UsageRecord::period(day_of(now));
    let then = match when_spent {
        WhenSpent::Borrow => "new work can only borrow",
        WhenSpent::Wait => "new work waits",
    };
    let (reason, state) = match mark(budget) {
        (_, true) => ("BudgetSpent", format!("has spent its {hours} GPU-hours for {month}. Until the next month,")),
        _ => ("BudgetLow", format!("has {left_hours} of its {hours} GPU-hours for {month} left. Once they are spent,")),
    };
    let message = format!("Tenant {tenant} {state} {then}, and running work goes on.");
    Some(Warning { id: format!("{tenant}.{month}.{hours}"), reason, message })
}

#[cfg(test)]
mod tests {
    use sublet_usage::hour_budget;

    use super::*;

    #[test]
    fn each_mark_is_told_as_it_is_passed() {
        let at = |used| hour_budget("a", 100.0, used, WhenSpent::Wait);
        let told = |(before, used)| warning(&[at(before)], &at(used), Timestamp::UNIX_EPOCH).map_or("", |it| it.reason);
        let steps =
            [(0.0, 79.9), (79.9, 80.0), (80.0, 99.0), (99.0, 100.0), (100.0, 140.0), (140.0, 0.0), (0.0, 100.0)];
        assert_eq!(steps.map(told), ["", "BudgetLow", "", "BudgetSpent", "", "", "BudgetSpent"]);
    }
}
