//! Adding to one record, within its bounds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use sublet_api::{Amounts, Gap, UsageDay, UsageKey, UsageRecordSpec, UsageRow};

/// Stands for the detail that did not fit.
pub(crate) const OTHER: &str = "(other)";
/// The bytes of a day's rows, up to which a new row keeps its user and labels, and then the rest of its key.
/// 31 days of the larger stay below what etcd stores.
const DETAILED: usize = 30_000;
const COARSE: usize = 36_000;
/// At most this much is written for a row's amounts.
const AMOUNTS: usize = 100;
const MAX_GAPS: usize = 24;

#[derive(Default)]
pub(crate) struct Rows {
    all: BTreeMap<UsageKey, Amounts>,
    bytes: usize,
}

impl Rows {
    pub(crate) fn add(&mut self, key: &UsageKey, amounts: Amounts, times: f64) {
        let coarse = || UsageKey { user: OTHER.into(), labels: BTreeMap::new(), ..key.clone() };
        let key = match self.bytes {
            _ if self.all.contains_key(key) => key.clone(),
            ..DETAILED => key.clone(),
            bytes if bytes < COARSE || self.all.contains_key(&coarse()) => coarse(),
            _ => UsageKey { pool: OTHER.into(), model: OTHER.into(), class: OTHER.into(), ..coarse() },
        };
        self.slot(key).add(amounts, times);
    }

    fn slot(&mut self, key: UsageKey) -> &mut Amounts {
        self.all.entry(key).or_insert_with_key(|key| {
            self.bytes += AMOUNTS + serde_json::to_string(key).map_or(0, |text| text.len());
            Amounts::default()
        })
    }
}

impl From<Vec<UsageRow>> for Rows {
    fn from(stored: Vec<UsageRow>) -> Self {
        let mut rows = Self::default();
        for row in stored {
            rows.slot(row.key).add(row.amounts, 1.0);
        }
        rows
    }
}

impl From<Rows> for Vec<UsageRow> {
    fn from(rows: Rows) -> Self {
        rows.all.into_iter().map(|(key, amounts)| UsageRow { key, amounts }).collect()
    }
}

pub fn day_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

/// Adds its rates for the time up to `until`. A tenant that holds nothing and is owed nothing has no days.
pub(crate) fn advance(record: &mut UsageRecordSpec, until: Timestamp) {
    let from = record.through.filter(|_| !record.rates.is_empty()).unwrap_or(until);
    for_each_day(&mut record.days, Gap { from, until }, |day, span| {
        let mut rows = Rows::from(std::mem::take(&mut day.rows));
        for rate in &record.rates {
            rows.add(&rate.key, rate.amounts, span.until.duration_since(span.from).as_secs_f64());
        }
        day.rows = rows.into();
    });
    record.through = record.through.max(Some(until));
}

/// Notes that a part of the usage in this time is unknown.
pub(crate) fn note_gap(record: &mut UsageRecordSpec, gap: Gap) {
    for_each_day(&mut record.days, gap, |day, span| {
        let is_full = day.gaps.len() >= MAX_GAPS;
        match day.gaps.last_mut() {
            Some(last) if last.until >= span.from || is_full => last.until = span.until,
            _ => day.gaps.push(span),
        }
    });
}

/// Calls `note` for the part of the time in each day.
fn for_each_day(days: &mut Vec<UsageDay>, Gap { from, until }: Gap, note: impl Fn(&mut UsageDay, Gap)) {
    // A clock that was wildly wrong is not to fill the record with days.
    let earliest = until.saturating_sub(jiff::SignedDuration::from_hours(24 * 440)).unwrap_or(until);
    let mut from = from.max(earliest);
    while from < until {
        let date = day_of(from);
        let midnight = date.tomorrow().and_then(|next| TimeZone::UTC.to_timestamp(next.into())).unwrap_or(until);
        let place = days.partition_point(|day| day.date < date);
        if days.get(place).is_none_or(|day| day.date != date) {
            days.insert(place, UsageDay { date, ..UsageDay::default() });
        }
        note(&mut days[place], Gap { from, until: midnight.min(until) });
        from = midnight;
    }
}

/// A month's days with these in the place of any of the same dates, and without those of the month that had its name before.
pub fn with_days(stored: Vec<UsageDay>, new: &[UsageDay]) -> Vec<UsageDay> {
    let month = new.first().map(|day| day.date.first_of_month());
    let days = stored.into_iter().chain(new.iter().cloned()).filter(|day| Some(day.date.first_of_month()) == month);
    days.map(|day| (day.date, day)).collect::<BTreeMap<_, _>>().into_values().collect()
}
