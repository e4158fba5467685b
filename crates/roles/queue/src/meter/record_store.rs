//! The stored usage records. A write carries the version that this leader last saw. At a conflict it is
//! made again only if the record `meter` still names this leader, so one that was replaced writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use jiff::civil::Date;
use jiff::{Span, Timestamp};
use kube::api::{DeleteParams, ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};
use sublet_api::{UsageRecord, UsageRecordSpec, UsageSettings};
use sublet_client::usage_records::understood;
use sublet_runtime::{explained, for_each_listed, refusal_code, store};
use sublet_usage::{Change, Meter, day_of, with_days};

use crate::in_time;

const CONCURRENCY: usize = 8;

pub(super) struct RecordStore {
    api: Api<UsageRecord>,
    holder: String,
    /// Of the current records and of `meter`.
    versions: BTreeMap<String, String>,
    /// What the record `meter` says.
    watermark: Option<Timestamp>,
    settings: Option<UsageSettings>,
    is_lost: AtomicBool,
    pruned: Option<Date>,
}

impl RecordStore {
    pub(super) async fn take_over(client: &Client) -> Result<(Self, Meter)> {
        let (api, holder) = (
            Api::<UsageRecord>::all(client.clone()),
            format!("{}-{}", std::process::id(), Timestamp::now().as_nanosecond()),
        );
        let found = request(api.get_opt(UsageRecord::METER)).await?;
        let version = found.as_ref().and_then(ResourceExt::resource_version);
        let UsageRecordSpec { through: watermark, settings, .. } =
            found.map(understood).transpose()?.unwrap_or_default();
        let (versions, is_lost, pruned) = Default::default();
        let mut record_store = Self { api, holder, versions, watermark, settings, is_lost, pruned };
        let taken = request(store(
            &record_store.api,
            &record(UsageRecord::METER, None, record_store.meter(watermark), version),
        ))
        .await?;

        let (mut current, which) = (Vec::new(), format!("{}={}", UsageRecord::PERIOD, UsageRecord::CURRENT));
        let listed =
            for_each_listed(&record_store.api, ListParams::default().labels(&which), |record| current.push(record));
        listed.await.map_err(explained)?;
        record_store
            .versions
            .extend(current.iter().chain([&taken]).filter_map(|one| Some((one.name_any(), one.resource_version()?))));
        let current = current.into_iter().map(understood).collect::<Result<_>>()?;
        Ok((record_store, Meter::resume(current, watermark, Timestamp::now())))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    pub(super) fn watermark(&self) -> Option<Timestamp> {
        self.watermark
    }

    /// For the next write of `meter`. Says whether they have changed.
    pub(super) fn set_settings(&mut self, settings: UsageSettings) -> bool {
        self.settings.replace(settings) != self.settings
    }

    pub(super) fn settings(&self) -> Option<UsageSettings> {
        self.settings.clone()
    }

    /// Returns those that could not be stored.
    pub(super) async fn store(&mut self, changes: Vec<Change>) -> Vec<Change> {
        let this = &*self;
        let writes = stream::iter(changes).map(|change| async move { (this.store_one(&change).await, change) });
        let mut failed = Vec::new();
        for (outcome, change) in writes.buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await {
            match outcome {
                Ok(stored) => self.remember(&stored),
                Err(error) => {
                    tracing::warn!(tenant = change.current.tenant, "cannot store its usage: {error:#}");
                    failed.push(change);
                }
            }
        }
        failed
    }

    async fn store_one(&self, Change { finished, current }: &Change) -> Result<UsageRecord> {
        for days in finished.chunk_by(|a, b| a.date.first_of_month() == b.date.first_of_month()) {
            let name = UsageRecord::month_name(&current.tenant, days[0].date);
            let found = request(self.api.get_opt(&name)).await?;
            self.check_holder().await?;
            let version = found.as_ref().and_then(ResourceExt::resource_version);
            let stored = found.map(understood).transpose()?.unwrap_or_default().days;
            let (format, tenant) = (UsageRecord::FORMAT, current.tenant.clone());
            let spec = UsageRecordSpec { format, tenant, days: with_days(stored, days), ..UsageRecordSpec::default() };
            request(store(&self.api, &record(&name, Some(&UsageRecord::period(days[0].date)), spec, version))).await?;
        }
        self.replace(&UsageRecord::current_name(&current.tenant), Some(UsageRecord::CURRENT), current.clone()).await
    }

    /// Says that every stored rate has held up to a time.
    pub(super) async fn advance_watermark(&mut self, time: Timestamp) {
        match self.replace(UsageRecord::METER, None, self.meter(Some(time))).await {
            Ok(stored) => {
                self.remember(&stored);
                self.watermark = Some(time);
            }
            Err(error) => tracing::warn!("cannot say that the usage records are current: {error:#}"),
        }
    }

    async fn replace(&self, name: &str, period: Option<&str>, spec: UsageRecordSpec) -> Result<UsageRecord> {
        let mut record = record(name, period, spec, self.versions.get(name).cloned());
        match in_time(store(&self.api, &record)).await {
            Err(error) if matches!(refusal_code(&error), Some(404 | 409)) => {
                record.metadata.resource_version =
                    request(self.api.get_opt(name)).await?.and_then(|one| one.resource_version());
                self.check_holder().await?;
                request(store(&self.api, &record)).await
            }
            stored => request(async { stored }).await,
        }
    }

    async fn check_holder(&self) -> Result<()> {
        let is_ours =
            request(self.api.get_opt(UsageRecord::METER)).await?.is_none_or(|meter| meter.spec.holder == self.holder);
        self.is_lost.fetch_or(!is_ours, Ordering::Relaxed);
        ensure!(is_ours, "another leader writes them");
        Ok(())
    }

    /// Once a day. A living tenant's months would be written over in time, but not a deleted one's.
    pub(super) async fn prune(&mut self, now: Timestamp) {
        let (today, api) = (day_of(now), Api::<PartialObjectMeta<UsageRecord>>::all(self.api.clone().into_client()));
        if self.pruned.replace(today) == Some(today) {
            return;
        }
        let (oldest, mut old) =
            (UsageRecord::period(today.saturating_sub(Span::new().months(UsageRecord::MONTHS - 1))), BTreeSet::new());
        let months = ListParams::default().labels(&format!("{0},{0}!={1}", UsageRecord::PERIOD, UsageRecord::CURRENT));
        let pruned = async {
            for_each_listed(&api, months, |month| {
                let is_old = month.labels().get(UsageRecord::PERIOD).is_some_and(|period| *period < oldest);
                old.extend(is_old.then(|| month.name_any()));
            })
            .await
            .map_err(explained)?;
            for name in &old {
                request(self.api.delete_opt(name, &DeleteParams::default())).await?;
            }
            anyhow::Ok(())
        };
        pruned.await.unwrap_or_else(|error| tracing::warn!("cannot delete old usage records: {error:#}"));
    }

    fn meter(&self, through: Option<Timestamp>) -> UsageRecordSpec {
        UsageRecordSpec {
            format: UsageRecord::FORMAT,
            holder: self.holder.clone(),
            settings: self.settings.clone(),
            through,
            ..UsageRecordSpec::default()
        }
    }

    fn remember(&mut self, stored: &UsageRecord) {
        self.versions.insert(stored.name_any(), stored.resource_version().unwrap_or_default());
    }
}

fn record(name: &str, period: Option<&str>, spec: UsageRecordSpec, version: Option<String>) -> UsageRecord {
    let mut record = UsageRecord::new(name, spec);
    record.metadata.labels = period.map(|period| [(UsageRecord::PERIOD.into(), period.into())].into());
    record.metadata.resource_version = version;
    record
}

async fn request<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    in_time(request).await.map_err(explained)
}
