//! The leader's copy of every current record.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use sublet_api::{UsageDay, UsageRecord, UsageRecordSpec};

use crate::Rates;
use crate::record::{advance, day_of, skip};

/// Rates are taken to hold from one look to the next, unless that is longer than this.
const LONGEST_BLINK: SignedDuration = SignedDuration::from_secs(10);

pub struct Meter {
    records: BTreeMap<String, UsageRecordSpec>,
    /// Those that what is stored no longer leads to.
    changed: BTreeSet<String>,
    looked: Timestamp,
}

/// What to store for one tenant, in this order.
pub struct Change {
    pub finished: Vec<UsageDay>,
    pub current: UsageRecordSpec,
}

impl Meter {
    /// `vouched` is the time up to which the last leader said that the stored rates held.
    pub fn resume(stored: Vec<UsageRecordSpec>, vouched: Option<Timestamp>, now: Timestamp) -> Self {
        let records = stored.into_iter().map(|record| (record.tenant.clone(), record)).collect();
        let mut meter = Self { records, changed: BTreeSet::new(), looked: vouched.unwrap_or_default() };
        meter.note_gap(now);
        meter.looked = now;
        meter
    }

    /// `None` says that the rates still hold.
    pub fn look(&mut self, now: Timestamp, rates: Option<Rates>) {
        if now.duration_since(self.looked) > LONGEST_BLINK {
            self.note_gap(now);
        }
        self.looked = self.looked.max(now);
        let Some(mut rates) = rates else { return };
        for tenant in rates.keys() {
            let new = || UsageRecordSpec {
                format: UsageRecord::FORMAT,
                tenant: tenant.clone(),
                ..UsageRecordSpec::default()
            };
            self.records.entry(tenant.clone()).or_insert_with(new);
        }
        for (tenant, record) in &mut self.records {
            let rates = rates.remove(tenant).unwrap_or_default();
            if record.rates != rates {
                advance(record, self.looked);
                record.rates = rates;
                self.changed.insert(tenant.clone());
            }
        }
    }

    fn note_gap(&mut self, until: Timestamp) {
        for (tenant, record) in self.records.iter_mut().filter(|(_, record)| !record.rates.is_empty()) {
            advance(record, self.looked);
            skip(record, until);
            self.changed.insert(tenant.clone());
        }
    }

    /// Once all these are stored, the time that comes with them may be vouched for.
    pub fn take_changes(&mut self) -> (Vec<Change>, Timestamp) {
        let (today, mut changes) = (day_of(self.looked), Vec::new());
        for (tenant, record) in &mut self.records {
            let runs_over_midnight = !record.rates.is_empty() && record.through.map(day_of) < Some(today);
            if self.changed.remove(tenant) || runs_over_midnight || record.days.iter().any(|day| day.date < today) {
                advance(record, self.looked);
                let finished = record.days.extract_if(.., |day| day.date < today).collect();
                changes.push(Change { finished, current: record.clone() });
            }
        }
        (changes, self.looked)
    }

    /// For one that could not be stored.
    pub fn put_back(&mut self, Change { finished, current }: Change) {
        self.records.entry(current.tenant.clone()).and_modify(|record| _ = record.days.splice(..0, finished));
        self.changed.insert(current.tenant);
    }

    /// While nothing can be vouched for, each record has to say for itself how long its rates have held.
    pub fn renew_all(&mut self) {
        let running = self.records.iter().filter(|(_, record)| !record.rates.is_empty());
        self.changed.extend(running.map(|(tenant, _)| tenant.clone()));
    }

    pub fn is_running(&self) -> bool {
        self.records.values().any(|record| !record.rates.is_empty())
    }
}
