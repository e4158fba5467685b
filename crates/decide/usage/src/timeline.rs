//! What each second adds to a tenant's usage, at each moment of a stretch of time in which pods start and end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::Timestamp;
use sublet_api::{Amounts, Price, UsageKey, UsageRow, UsageSettings, WorkloadClass};
use sublet_cluster::Pod;
use sublet_cluster::views::Holdings;
use sublet_gpu::{Card, Gpus};

use crate::record::Rows;

/// By tenant.
pub type Timelines<'a> = BTreeMap<&'a str, Timeline<'a>>;

/// In characters. An identity provider may put anything there.
const LONGEST_USER: usize = 256;

pub struct Timeline<'a> {
    settings: &'a UsageSettings,
    /// By pool, and without reservations.
    guarantees: BTreeMap<String, Gpus>,
    /// Each adds so many GPUs to the guarantee in a pool, or takes them off it, for a time.
    reservations: Vec<(&'a str, i64, Range<Timestamp>)>,
    /// A deleted tenant pays for no guarantee that it leaves idle.
    is_deleted: bool,
    rows: Vec<(UsageKey, Option<&'a Price>)>,
    /// In the order in which the guarantee covers them.
    pods: Vec<Held>,
}

struct Held {
    row: usize,
    gpus: Gpus,
    tenure: Range<Timestamp>,
}

/// `holdings` has every pod that held GPUs at some time in the stretch, and `tenure` says when.
pub fn timelines<'a>(
    holdings: &'a Holdings<'a>,
    settings: &'a UsageSettings,
    tenure: impl Fn(&Pod) -> Range<Timestamp>,
) -> Timelines<'a> {
    let new = |tenant: &&str| Timeline {
        settings,
        guarantees: BTreeMap::new(),
        reservations: Vec::new(),
        is_deleted: holdings.deleted.contains(tenant),
        rows: Vec::new(),
        pods: Vec::new(),
    };
    let mut timelines = Timelines::new();
    for &(tenant, pool, gpus) in &holdings.guarantees {
        timelines.entry(tenant).or_insert_with_key(new).guarantees.insert(pool.into(), gpus);
    }
    for &(tenant, pool, gpus, ref period) in &holdings.reservations {
        let period = period.start.into()..period.end.into();
        timelines.entry(tenant).or_insert_with_key(new).reservations.push((pool, gpus, period));
    }
    let mut rows = BTreeMap::new();
    for holding in &holdings.pods {
        let (Some(tenant), pod) = (holding.tenant, holding.pod) else { continue };
        let timeline = timelines.entry(tenant).or_insert_with_key(new);
        let labels: Vec<_> = settings.labels.iter().filter_map(|key| pod.labels.get_key_value(key)).collect();
        let key = (tenant, holding.pool, holding.model.as_str(), pod.demand.class, pod.submitter.as_str(), labels);
        let row = *rows.entry(key).or_insert_with_key(|(_, pool, model, class, user, labels)| {
            let (key, price) = priced(settings, pool, model, *class);
            let labels = labels.iter().map(|&(key, value)| (key.clone(), value.clone())).collect();
            timeline.rows.push((UsageKey { user: user.chars().take(LONGEST_USER).collect(), labels, ..key }, price));
            timeline.rows.len() - 1
        });
        timeline.pods.push(Held { row, gpus: holding.gpus, tenure: tenure(pod) });
    }
    timelines
}

impl Timeline<'_> {
    /// When a pod or a reservation starts or ends, strictly within a stretch.
    pub(crate) fn changes(&self, within: &Range<Timestamp>) -> BTreeSet<Timestamp> {
        let periods = self.pods.iter().map(|pod| &pod.tenure).chain(self.reservations.iter().map(|(.., it)| it));
        let ends = periods.flat_map(|period| [period.start, period.end]);
        ends.filter(|time| within.start < *time && *time < within.end).collect()
    }

    /// Of the pods that had started by a time, and had not ended before another.
    pub(crate) fn gpus_held(&self, started_by: Timestamp, ended_after: Timestamp) -> Gpus {
        let held = self.pods.iter().filter(|pod| pod.tenure.start <= started_by && ended_after < pod.tenure.end);
        held.map(|pod| pod.gpus).sum()
    }

    pub(crate) fn rates_at(&self, time: Timestamp) -> Vec<UsageRow> {
        self.rates_under(&self.guarantees, Timestamp::MIN, time)
    }

    /// `guarantees` are those of the time `since`. The reservations that have started or ended after it change them.
    pub(crate) fn rates_under(
        &self,
        guarantees: &BTreeMap<String, Gpus>,
        since: Timestamp,
        time: Timestamp,
    ) -> Vec<UsageRow> {
        let mut changes = BTreeMap::<&str, i64>::new();
        for (pool, gpus, period) in &self.reservations {
            *changes.entry(pool).or_default() +=
                gpus * (i64::from(period.contains(&time)) - i64::from(period.contains(&since)));
        }
        let mut left = guarantees.clone();
        for (pool, change) in changes {
            let gpus = Gpus::cards(change.unsigned_abs().try_into().unwrap_or(u32::MAX));
            let guarantee = left.entry(pool.into()).or_default();
            *guarantee = if change < 0 { guarantee.saturating_sub(gpus) } else { *guarantee + gpus };
        }
        // Summed exactly first, so that the same holdings always give the same rates.
        let mut sums = vec![(Gpus::ZERO, Gpus::ZERO); self.rows.len()];
        for pod in self.pods.iter().filter(|pod| pod.tenure.contains(&time)) {
            let mut borrowed = pod.gpus;
            if let Some(left) = left.get_mut(&self.rows[pod.row].0.pool) {
                borrowed = pod.gpus.saturating_sub(*left);
                *left = left.saturating_sub(pod.gpus);
            }
            sums[pod.row].0 += pod.gpus.saturating_sub(borrowed);
            sums[pod.row].1 += borrowed;
        }
        let mut rates = BTreeMap::new();
        for ((key, price), (own, borrowed)) in self.rows.iter().zip(sums) {
            if own + borrowed > Gpus::ZERO {
                let used = Amounts { own: own.as_f64(), borrowed: borrowed.as_f64(), ..Amounts::default() };
                rates.entry(key.clone()).or_insert_with(Amounts::default).add(with_cost(used, *price), 1.0);
            }
        }
        for (pool, unused) in left.into_iter().filter(|(_, unused)| *unused > Gpus::ZERO && !self.is_deleted) {
            let (key, price) = priced(self.settings, &pool, "", None);
            let unused = Amounts { unused: unused.as_f64(), ..Amounts::default() };
            rates.entry(key).or_insert_with(Amounts::default).add(with_cost(unused, price), 1.0);
        }
        let mut rows = Rows::default();
        for (key, amounts) in rates {
            rows.add(&key, amounts, 1.0);
        }
        rows.into()
    }
}

fn priced<'a>(
    settings: &'a UsageSettings,
    pool: &str,
    model: &str,
    class: Option<WorkloadClass>,
) -> (UsageKey, Option<&'a Price>) {
    let price = settings.prices.iter().find(|price| {
        price.pool.as_ref().is_none_or(|only| only == pool)
            && price.class.is_none_or(|only| Some(only) == class)
            && price.model.as_ref().is_none_or(|only| Card { product: model.into(), ..Card::default() }.is_model(only))
    });
    let key = UsageKey {
        pool: pool.into(),
        model: model.into(),
        class: class.map_or("", WorkloadClass::name).into(),
        currency: price.map_or("", |_| settings.currency.as_deref().unwrap_or("USD")).into(),
        ..UsageKey::default()
    };
    (key, price)
}

fn with_cost(gpus: Amounts, price: Option<&Price>) -> Amounts {
    let hourly = price.map_or(0.0, |price| {
        gpus.own * price.gpu_hour
            + gpus.borrowed * price.borrowed_gpu_hour.unwrap_or(price.gpu_hour)
            + gpus.unused * price.unused_gpu_hour.unwrap_or(0.0)
    });
    Amounts { cost: hourly / 3600.0, ..gpus }
}
