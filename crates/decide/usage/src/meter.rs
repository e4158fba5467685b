//! The leader's copy of every current record.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use sublet_api::{Gap, UsageDay, UsageRecord, UsageRecordSpec, UsageRow};
use sublet_gpu::Gpus;

use crate::Timelines;
use crate::record::{advance, day_of, note_gap};

/// A kubelet reports a pod's end up to this long after the time that it states.
const REPORT_DELAY: SignedDuration = SignedDuration::from_secs(3);

pub struct Meter {
    records: BTreeMap<String, UsageRecordSpec>,
    /// Those that what is stored no longer leads to.
    changed: BTreeSet<String>,
    /// The records' rates have held up to this time.
    settled: Timestamp,
    looked: Timestamp,
    /// What was seen after `settled`, the earliest first. It is void if the watch turns out to have been dead.
    pending: VecDeque<Step>,
    /// Each tenant's rates at `looked`, where it has any.
    latest: BTreeMap<String, Vec<UsageRow>>,
}

struct Step {
    at: Timestamp,
    tenant: String,
    rates: Vec<UsageRow>,
}

/// What to store for one tenant, in this order.
pub struct Change {
    pub finished: Vec<UsageDay>,
    pub current: UsageRecordSpec,
}

impl Meter {
    /// `watermark` is the time up to which the last leader said that the stored rates held. `recover` comes next.
    pub fn resume(stored: Vec<UsageRecordSpec>, watermark: Option<Timestamp>, now: Timestamp) -> Self {
        let settled = watermark.or(stored.iter().filter_map(|record| record.through).min()).unwrap_or(now).min(now);
        let records = stored.into_iter().map(|record| (record.tenant.clone(), record)).collect();
        let (changed, pending, latest) = Default::default();
        Self { records, changed, settled, looked: settled, pending, latest }
    }

    /// Nothing after this is counted yet.
    pub fn settled(&self) -> Timestamp {
        self.settled
    }

    /// The time of the last look.
    pub fn looked(&self) -> Timestamp {
        self.looked
    }

    /// `timelines` cover the time since the last look. `None` says that the rates still hold.
    pub fn look(&mut self, now: Timestamp, timelines: Option<&Timelines>) {
        let stretch = self.looked..self.looked.max(now);
        self.looked = stretch.end;
        let Some(timelines) = timelines else { return };
        let mut steps = Vec::new();
        for (tenant, _) in self.latest.extract_if(.., |tenant, _| !timelines.contains_key(tenant.as_str())) {
            steps.push(Step { at: stretch.end, tenant, rates: Vec::new() });
        }
        for (&tenant, timeline) in timelines {
            let latest = self.latest.entry(tenant.into()).or_default();
            for at in timeline.changes(&stretch).into_iter().chain([stretch.end]) {
                let rates = timeline.rates_at(at);
                if rates != *latest {
                    latest.clone_from(&rates);
                    steps.push(Step { at, tenant: tenant.into(), rates });
                }
            }
        }
        steps.sort_by_key(|step| step.at);
        self.pending.extend(steps);
    }

    /// Counts what was seen up to a time, once the watch has proved that it missed nothing until then.
    pub fn settle(&mut self, confirmed: Timestamp) {
        self.settled = self.settled.max(confirmed.min(self.looked));
        while let Some(Step { at, tenant, rates }) = self.pending.pop_front_if(|step| step.at <= self.settled) {
            self.set_rates(&tenant, at, rates);
        }
    }

    /// After a time without a watch. `timelines` cover the time since `settled`, by what the pods themselves say.
    /// `is_complete` says whether none of a tenant's pods can have started meanwhile without leaving a trace.
    pub fn recover(&mut self, now: Timestamp, timelines: &Timelines, is_complete: impl Fn(&str) -> bool) {
        let now = now.max(self.settled);
        let mut tenants: BTreeSet<_> = timelines.keys().map(|&tenant| tenant.to_owned()).collect();
        tenants.extend(self.records.values().filter(|it| !it.rates.is_empty()).map(|it| it.tenant.clone()));
        self.pending.clear();
        self.latest.clear();
        for tenant in tenants {
            let record = self.records.get(&tenant);
            let from = record.and_then(|record| record.through).unwrap_or(self.settled).max(self.settled);
            let (held, guarantees) = holdings_in(record.map_or(&[], |record| &record.rates));
            let timeline = timelines.get(tenant.as_str());
            let mut is_known = false;
            if let Some(timeline) = timeline {
                for at in [from].into_iter().chain(timeline.changes(&(from..now))) {
                    // A guarantee that was changed meanwhile comes into force only now, but a reservation has its dates.
                    self.set_rates(&tenant, at, timeline.rates_under(&guarantees, from, at));
                }
                // Otherwise a pod has been deleted, and nothing says when.
                let found = timeline.gpus_held(from, from.saturating_sub(REPORT_DELAY).unwrap_or(from));
                is_known = found.as_f64() + 1e-6 >= held && is_complete(&tenant);
            } else {
                self.set_rates(&tenant, from, Vec::new());
            }
            let rates = timeline.map(|timeline| timeline.rates_at(now)).unwrap_or_default();
            self.set_rates(&tenant, now, rates.clone());
            if !is_known && from < now {
                note_gap(self.record(&tenant), Gap { from, until: now });
                self.changed.insert(tenant.clone());
            }
            self.latest.insert(tenant, rates);
        }
        (self.settled, self.looked) = (now, now);
    }

    /// For a living tenant. The parent of one with a record gets a record too, so that the family outlives its Tenants.
    pub fn note_parent(&mut self, tenant: &str, parent: Option<&str>) {
        let Some(record) = self.records.get_mut(tenant) else { return };
        if record.parent.as_deref() != parent {
            record.parent = parent.map(String::from);
            self.changed.insert(tenant.into());
        }
        if let Some(parent) = parent.filter(|parent| !self.records.contains_key(*parent)) {
            self.record(parent);
            self.changed.insert(parent.into());
        }
    }

    fn record(&mut self, tenant: &str) -> &mut UsageRecordSpec {
        let new = || UsageRecordSpec { format: UsageRecord::FORMAT, tenant: tenant.into(), ..Default::default() };
        self.records.entry(tenant.into()).or_insert_with(new)
    }

    fn set_rates(&mut self, tenant: &str, at: Timestamp, rates: Vec<UsageRow>) {
        if self.records.get(tenant).map_or(&[][..], |record| &record.rates) != rates {
            let record = self.record(tenant);
            advance(record, at);
            record.rates = rates;
            self.changed.insert(tenant.into());
        }
    }

    /// Once all these are stored, the time that comes with them may be vouched for.
    pub fn take_changes(&mut self) -> (Vec<Change>, Timestamp) {
        let (today, mut changes) = (day_of(self.settled), Vec::new());
        for (tenant, record) in &mut self.records {
            let runs_over_midnight = !record.rates.is_empty() && record.through.map(day_of) < Some(today);
            if self.changed.remove(tenant) || runs_over_midnight || record.days.iter().any(|day| day.date < today) {
                advance(record, self.settled);
                let finished = record.days.extract_if(.., |day| day.date < today).collect();
                changes.push(Change { finished, current: record.clone() });
            }
        }
        (changes, self.settled)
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

/// The GPUs that some rates say are held, and the guarantee in each pool.
fn holdings_in(rates: &[UsageRow]) -> (f64, BTreeMap<String, Gpus>) {
    let (mut held, mut guarantees) = (0.0, BTreeMap::<String, f64>::new());
    for UsageRow { key, amounts } in rates {
        held += amounts.own + amounts.borrowed;
        *guarantees.entry(key.pool.clone()).or_default() += amounts.own + amounts.unused;
    }
    (held, guarantees.into_iter().map(|(pool, gpus)| (pool, Gpus::cards(gpus.round() as u32))).collect())
}
