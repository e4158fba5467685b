//! The GPU-hours of the month under way, which `hoursPerMonth` is held against.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use sublet_api::{HourBudget, TenantSpec, UsageRecordSpec, UsageRow, WhenSpent};

use crate::day_of;

/// Rates are taken to hold for this long after the time that is vouched for, which is renewed more often.
const CARRIED: SignedDuration = SignedDuration::from_secs(20);

/// What a budget needs of a usage record.
#[derive(Clone, Debug, PartialEq)]
pub struct Digest {
    /// This is empty for the record `meter`.
    tenant: String,
    parent: Option<String>,
    /// A month's record has none.
    through: Option<Timestamp>,
    /// So many GPUs have been held since then.
    gpus: f64,
    /// Each day has its GPU-seconds.
    days: Vec<(Date, f64)>,
}

impl Digest {
    pub fn new(record: &UsageRecordSpec) -> Self {
        let held = |rows: &[UsageRow]| rows.iter().map(|row| row.amounts.own + row.amounts.borrowed).sum();
        Self {
            tenant: record.tenant.clone(),
            parent: record.parent.clone(),
            through: record.through,
            gpus: held(&record.rates),
            days: record.days.iter().map(|day| (day.date, held(&day.rows))).collect(),
        }
    }
}

/// What each tenant with a budget has used, with its sub-tenants. A deleted one counts under its last parent.
pub fn hours_used<'a>(
    records: impl Iterator<Item = &'a Digest> + Clone,
    tenants: &BTreeMap<String, Arc<TenantSpec>>,
    now: Timestamp,
) -> BTreeMap<String, f64> {
    hours_carried(records, tenants, now, CARRIED)
}

/// Whether a budget that the records have hours left of is spent, if their pods have run on since they were written.
pub fn may_be_spent_since<'a>(
    records: impl Iterator<Item = &'a Digest> + Clone,
    tenants: &BTreeMap<String, Arc<TenantSpec>>,
    now: Timestamp,
) -> bool {
    let [known, most] =
        [CARRIED, SignedDuration::from_hours(31 * 24)].map(|it| hours_carried(records.clone(), tenants, now, it));
    let crosses =
        |name: &String| tenants[name].gpus.hours_per_month.is_some_and(|it| known[name] < it && it <= most[name]);
    known.keys().any(crosses)
}

fn hours_carried<'a>(
    records: impl Iterator<Item = &'a Digest> + Clone,
    tenants: &BTreeMap<String, Arc<TenantSpec>>,
    now: Timestamp,
    carried: SignedDuration,
) -> BTreeMap<String, f64> {
    let with_a_budget = tenants.iter().filter(|(_, spec)| spec.gpus.hours_per_month.is_some());
    let mut used = BTreeMap::from_iter(with_a_budget.map(|(name, _)| (name.clone(), 0.0)));
    let last_parents = BTreeMap::from_iter(records.clone().filter_map(|it| Some((&*it.tenant, it.parent.as_deref()?))));
    for (tenant, seconds) in own_seconds(records, now, carried) {
        let (mut next, mut seen) = (Some(tenant), BTreeSet::new());
        while let Some(name) = next.filter(|name| seen.insert(*name)) {
            if let Some(hours) = used.get_mut(name) {
                *hours += seconds / 3600.0;
            }
            next = tenants.get(name).map_or_else(|| last_parents.get(name).copied(), |spec| spec.parent.as_deref());
        }
    }
    used
}

/// The GPU-seconds of each tenant's own pods.
fn own_seconds<'a>(
    records: impl Iterator<Item = &'a Digest> + Clone,
    now: Timestamp,
    carried: SignedDuration,
) -> BTreeMap<&'a str, f64> {
    let month = day_of(now).first_of_month();
    let month_began = TimeZone::UTC.to_timestamp(month.into()).unwrap_or(now);
    let watermark = records.clone().find(|record| record.tenant.is_empty()).and_then(|meter| meter.through);
    let current = records.clone().filter_map(|record| Some((record, record.through?)));
    let mut seconds = BTreeMap::<&str, f64>::new();
    let mut open_from = BTreeMap::new();
    for (record, through) in current {
        let vouched = watermark.map_or(through, |watermark| watermark.max(through));
        let until = vouched.saturating_add(carried).unwrap_or(vouched).min(now);
        let since = record.gpus * until.duration_since(through.max(month_began)).as_secs_f64().max(0.0);
        let days = record.days.iter().filter(|(date, _)| date.first_of_month() == month);
        seconds.insert(&record.tenant, since + days.map(|(_, seconds)| seconds).sum::<f64>());
        open_from.insert(&record.tenant, record.days.first().map_or(day_of(through), |(date, _)| *date));
    }
    for record in records.filter(|record| record.through.is_none()) {
        // A day is written to its month before it leaves the current record.
        let is_closed = |date: &Date| open_from.get(&record.tenant).is_none_or(|open| date < open);
        let days = record.days.iter().filter(|(date, _)| date.first_of_month() == month && is_closed(date));
        *seconds.entry(&record.tenant).or_default() += days.map(|(_, seconds)| seconds).sum::<f64>();
    }
    seconds
}

/// For a status. It has three digits, so that it changes seldom, and is on the right side of 80% and of 100%.
pub fn hour_budget(tenant: &str, hours_per_month: f64, used: f64, when_spent: WhenSpent) -> HourBudget {
    let tidy = |hours: f64| (hours * 1e6).round() / 1e6;
    let with = |used_hours: f64| {
        let left_hours = tidy(hours_per_month - used_hours).max(0.0);
        HourBudget { tenant: tenant.into(), hours_per_month, used_hours, left_hours, when_spent }
    };
    let step = 10_f64.powf(hours_per_month.max(used).max(1e-3).log10().floor() - 2.0);
    let rounded = tidy((used / step).floor() * step);
    if used >= hours_per_month {
        with(rounded.max(hours_per_month))
    } else if with(used).is_nearly_spent() && !with(rounded).is_nearly_spent() {
        with(tidy(rounded + step))
    } else {
        with(rounded)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn day(date: &str, hours: f64) -> Value {
        json!({"date": date, "rows": [{"own": hours * 1800.0, "borrowed": hours * 1800.0, "unused": 999}]})
    }

    fn used(records: &Value, now: &str) -> Value {
        let records: Vec<UsageRecordSpec> = serde_json::from_value(records.clone()).unwrap();
        let tenants = json!({
            "top": {"gpus": {"hoursPerMonth": 100}},
            "child": {"parent": "top"},
            "idle": {"gpus": {"hoursPerMonth": 100}},
        });
        let tenants: BTreeMap<String, TenantSpec> = serde_json::from_value(tenants).unwrap();
        let tenants = tenants.into_iter().map(|(name, spec)| (name, Arc::new(spec))).collect();
        json!(hours_used(Vec::from_iter(records.iter().map(Digest::new)).iter(), &tenants, now.parse().unwrap()))
    }

    #[test]
    fn a_family_counts_its_deleted_children_and_only_this_month() {
        let records = json!([
            {"tenant": "top", "days": [day("2026-12-31", 50.0)]},
            {"tenant": "top", "days": [day("2027-01-01", 1.0)]},
            {"tenant": "child", "through": "2027-01-02T10:00:00Z", "days": [day("2027-01-02", 2.0)]},
            {"tenant": "gone", "parent": "child", "through": "2027-01-02T00:00:00Z"},
            {"tenant": "gone", "days": [day("2027-01-01", 4.0)]},
            {"tenant": "other", "days": [day("2027-01-01", 8.0)]},
        ]);
        assert_eq!(used(&records, "2027-01-02T12:00:00Z"), json!({"top": 7.0, "idle": 0.0}));
    }

    #[test]
    fn rates_count_from_the_first_of_the_month_to_just_past_the_watermark_and_no_day_twice() {
        let mut records = json!([
            {"through": "2027-01-02T00:59:40Z"},
            {"tenant": "top", "through": "2026-12-31T12:00:00Z", "rates": [{"own": 2}]},
        ]);
        assert_eq!(used(&records, "2027-01-02T00:30:00Z")["top"], 49.0);
        assert_eq!(used(&records, "2027-01-02T09:00:00Z")["top"], 50.0);
        records.as_array_mut().unwrap().push(json!({"tenant": "top", "days": [day("2027-01-01", 48.0)]}));
        assert_eq!(used(&records, "2027-01-02T09:00:00Z")["top"], 50.0);
    }

    #[test]
    fn a_budget_is_in_doubt_only_if_the_time_without_a_meter_could_have_spent_it() {
        let record = json!({"tenant": "a", "through": "2027-01-02T00:00:00Z", "rates": [{"own": 2}]});
        let records = [Digest::new(&serde_json::from_value(record).unwrap())];
        let is_in_doubt = |hours: f64, now: &str| {
            let spec = serde_json::from_value(json!({"gpus": {"hoursPerMonth": hours}})).unwrap();
            may_be_spent_since(records.iter(), &[("a".into(), Arc::new(spec))].into(), now.parse().unwrap())
        };
        assert!(is_in_doubt(1.0, "2027-01-02T00:31:00Z"));
        assert!(!is_in_doubt(1.0, "2027-01-02T00:29:00Z") && !is_in_doubt(0.0, "2027-01-02T00:31:00Z"));
    }

    #[test]
    fn the_rounded_figures_are_few_and_exact_about_both_marks() {
        for budget in [0.0, 0.002, 3.0, 999.9, 1000.0, 123_456.0] {
            let mut figures = BTreeSet::new();
            for used in (0..=20_000).map(|part| budget * f64::from(part) / 20_000.0) {
                let shown = hour_budget("a", budget, used, WhenSpent::Wait);
                assert_eq!(shown.left_hours == 0.0, used >= budget, "{shown:?} for {used}");
                assert!(shown.is_nearly_spent() == (used >= 0.8 * budget), "{shown:?} for {used}");
                assert!((shown.used_hours - used).abs() <= budget / 99.0, "{shown:?} for {used}");
                figures.insert(shown.used_hours.to_bits());
            }
            assert!(figures.len() <= 1002, "{budget}");
        }
    }
}
