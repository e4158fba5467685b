//! Sums records up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use sublet_api::{Amounts, Gap, UsageKey, UsageRecord, UsageRecordSpec, fleet};

use crate::record::{advance, day_of, note_gap};

/// A meter that has not been heard of for longer has stopped.
const LATEST: SignedDuration = SignedDuration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    Tenant,
    Cluster,
    Pool,
    Model,
    Class,
    User,
    Day,
    Month,
    Label(String),
}

impl FromStr for Dimension {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain =
            [Self::Tenant, Self::Cluster, Self::Pool, Self::Model, Self::Class, Self::User, Self::Day, Self::Month];
        let label = text.strip_prefix("label:").filter(|key| sublet_api::is_label_key(key));
        let found = plain.into_iter().find(|one| one.to_string() == text).or(label.map(|key| Self::Label(key.into())));
        found.ok_or("use tenant, cluster, pool, model, class, user, day, month or label:KEY")
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) => write!(f, "label:{key}"),
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

impl Dimension {
    fn of(&self, cluster: &str, tenant: &str, date: Date, key: &UsageKey) -> String {
        match self {
            Self::Tenant => tenant.into(),
            Self::Cluster => cluster.into(),
            Self::Pool => key.pool.clone(),
            Self::Model => key.model.clone(),
            Self::Class => key.class.clone(),
            Self::User => key.user.clone(),
            Self::Day => date.to_string(),
            Self::Month => UsageRecord::period(date),
            Self::Label(label) => key.labels.get(label).cloned().unwrap_or_default(),
        }
    }
}

/// Both days are included.
#[derive(Clone, Debug)]
pub struct Query {
    pub since: Date,
    pub until: Date,
    pub by: Vec<Dimension>,
    /// For each tenant that is to count under an ancestor, that one.
    pub rolled_up: BTreeMap<String, String>,
}

/// To be read in this order, so that a day that is being moved to its month is in one of them at least.
#[derive(Clone, Default)]
pub struct Stored {
    pub watermark: Option<Timestamp>,
    /// Those that usage is recorded by now.
    pub labels: Vec<String>,
    pub current: Vec<UsageRecordSpec>,
    pub months: Vec<UsageRecordSpec>,
}

impl Stored {
    /// The labels that usage is recorded by, or has been in these records.
    pub fn known_labels(&self) -> BTreeSet<&str> {
        let records = || self.current.iter().chain(&self.months);
        let of_days = records().flat_map(|record| &record.days).flat_map(|day| &day.rows);
        let rows = of_days.chain(records().flat_map(|record| &record.rates));
        rows.flat_map(|row| row.key.labels.keys()).chain(&self.labels).map(String::as_str).collect()
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub since: Date,
    pub until: Date,
    /// Nothing later is in it.
    pub through: Option<Timestamp>,
    pub rows: Vec<Line>,
    /// When a part of these tenants' usage could not be known.
    pub gaps: Vec<Gap>,
    #[serde(rename = "tenantsWithGaps")]
    pub tenants_with_gaps: BTreeSet<String>,
}

/// In GPU-hours, to six places.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// The value of each dimension, by its name.
    #[serde(flatten)]
    pub key: BTreeMap<String, String>,
    pub gpu_hours: f64,
    pub own_gpu_hours: f64,
    pub borrowed_gpu_hours: f64,
    pub unused_gpu_hours: f64,
    /// Hours that no price applied to have a line of their own, with no cost.
    pub priced: bool,
    pub cost: Option<f64>,
    pub currency: Option<String>,
}

impl Query {
    /// The first day of each month that it touches, among those that are kept.
    pub fn months(&self, now: Timestamp) -> Vec<Date> {
        let back = std::iter::successors(Some(day_of(now).first_of_month()), |first| {
            Some(first.yesterday().ok()?.first_of_month())
        });
        let kept = back.take(UsageRecord::MONTHS as usize);
        kept.filter(|first| (self.since.first_of_month()..=self.until).contains(first)).collect()
    }

    pub fn report(&self, stored: Stored, now: Timestamp) -> Report {
        self.report_on_fleet(vec![(fleet::HUB.into(), stored)], now)
    }

    /// Each with the name of the cluster that it is from.
    pub fn report_on_fleet(&self, mut all: Vec<(String, Stored)>, now: Timestamp) -> Report {
        for (_, Stored { watermark, current, .. }) in &mut all {
            let has_stopped = watermark.is_some_and(|watermark| now.duration_since(watermark) > LATEST);
            for record in current {
                if let Some(watermark) = *watermark {
                    advance(record, watermark);
                }
                if let Some(from) = record.through.filter(|_| has_stopped && !record.rates.is_empty()) {
                    note_gap(record, Gap { from, until: now });
                }
            }
        }
        let watermark = all.iter().filter_map(|(_, stored)| stored.watermark).max();
        let records = all
            .iter()
            .flat_map(|(cluster, it)| it.months.iter().chain(&it.current).map(move |record| (cluster, record)));
        let days = records.flat_map(|(cluster, record)| {
            record.days.iter().map(move |day| (((cluster, &record.tenant), day.date), day))
        });
        let days: BTreeMap<_, _> = days.filter(|((_, date), _)| (self.since..=self.until).contains(date)).collect();
        let mut sums: BTreeMap<Vec<String>, BTreeMap<&str, Amounts>> = BTreeMap::new();
        for (&((cluster, tenant), date), day) in &days {
            let tenant = self.rolled_up.get(tenant).unwrap_or(tenant);
            for row in &day.rows {
                let key = self.by.iter().map(|dimension| dimension.of(cluster, tenant, date, &row.key)).collect();
                sums.entry(key).or_default().entry(&row.key.currency).or_default().add(row.amounts, 1.0);
            }
        }
        let rows = sums.into_iter().flat_map(|(key, by_currency)| self.lines(key, by_currency)).collect();
        let gaps = joined(days.values().flat_map(|day| day.gaps.iter().copied()).collect());
        let with_gaps = days.iter().filter(|(_, day)| !day.gaps.is_empty());
        let tenants_with_gaps = with_gaps.map(|(((_, tenant), _), _)| tenant.to_string()).collect();
        Report { since: self.since, until: self.until, through: watermark, rows, gaps, tenants_with_gaps }
    }

    /// One for each currency, and then one for what had no price.
    fn lines(&self, key: Vec<String>, mut by_currency: BTreeMap<&str, Amounts>) -> Vec<Line> {
        let unpriced = by_currency.remove_entry("");
        let round = |number: f64| (number * 1e6).round() / 1e6;
        let line = |(currency, amounts): (&str, Amounts)| Line {
            key: self.by.iter().map(Dimension::to_string).zip(key.iter().cloned()).collect(),
            gpu_hours: round((amounts.own + amounts.borrowed) / 3600.0),
            own_gpu_hours: round(amounts.own / 3600.0),
            borrowed_gpu_hours: round(amounts.borrowed / 3600.0),
            unused_gpu_hours: round(amounts.unused / 3600.0),
            priced: !currency.is_empty(),
            cost: (!currency.is_empty()).then(|| round(amounts.cost)),
            currency: (!currency.is_empty()).then(|| currency.into()),
        };
        by_currency.into_iter().chain(unpriced).map(line).collect()
    }
}

fn joined(gaps: BTreeSet<Gap>) -> Vec<Gap> {
    let mut joined: Vec<Gap> = Vec::new();
    for gap in gaps {
        match joined.last_mut() {
            Some(last) if last.until >= gap.from => last.until = last.until.max(gap.until),
            _ => joined.push(gap),
        }
    }
    joined
}
