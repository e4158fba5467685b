//! The process's metrics. Each is a static beside the code that sets it, and is listed once it has been set.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

pub type Gauges<const N: usize> = Series<ConstGauge<f64>, N>;
/// Its name is given without `_total`.
pub type Counters<const N: usize> = Series<Counter, N>;
pub type Histograms<const N: usize> = Series<Histogram, N>;

/// Unlike the library's families, it can drop all series of a tenant that has gone, and be replaced at one stroke.
#[derive(Debug)]
pub struct Series<M, const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    all: Mutex<BTreeMap<[String; N], M>>,
    listed: Once,
}

impl<M: EncodeMetric + TypedMetric + Debug + Send, const N: usize> Series<M, N> {
    pub const fn new(name: &'static str, labels: [&'static str; N], help: &'static str) -> Self {
        Self { name, help, labels, all: Mutex::new(BTreeMap::new()), listed: Once::new() }
    }

    pub fn retain(&'static self, keep: impl Fn(&[String; N]) -> bool) {
        self.open().retain(|values, _| keep(values));
    }

    fn open(&'static self) -> MutexGuard<'static, BTreeMap<[String; N], M>> {
        self.listed.call_once(|| lock(&REGISTRY).register_collector(Box::new(self)));
        lock(&self.all)
    }
}

impl<const N: usize> Gauges<N> {
    /// Values with the same labels add up.
    pub fn replace<'a>(&'static self, values: impl IntoIterator<Item = ([&'a str; N], f64)>) {
        let mut sums = BTreeMap::<_, f64>::new();
        for (labels, value) in values {
            *sums.entry(labels).or_default() += value;
        }
        *self.open() = sums.into_iter().map(|(labels, sum)| (labels.map(String::from), ConstGauge::new(sum))).collect();
    }
}

impl<const N: usize> Counters<N> {
    /// 0 makes the series, so that its first rise shows as one.
    pub fn add(&'static self, labels: [&str; N], count: u64) {
        self.open().entry(labels.map(String::from)).or_default().inc_by(count);
    }
}

impl<const N: usize> Histograms<N> {
    pub fn observe(&'static self, labels: [&str; N], buckets: &[f64], value: f64) {
        self.open()
            .entry(labels.map(String::from))
            .or_insert_with(|| Histogram::new(buckets.iter().copied()))
            .observe(value);
    }
}

impl<M: EncodeMetric + TypedMetric + Debug + Send, const N: usize> Collector for &'static Series<M, N> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, M::TYPE)?;
        lock(&self.all).iter().try_for_each(|(values, metric)| {
            metric.encode(family.encode_family(&self.labels.into_iter().zip(values).collect::<Vec<_>>())?)
        })
    }
}

pub(crate) fn render() -> String {
    let mut page = String::new();
    text::encode(&mut page, &lock(&REGISTRY)).expect("a String takes any text");
    page
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
