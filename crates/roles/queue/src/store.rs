//! The ledger's ConfigMap. Every write is a compare-and-swap, which is what stops a replaced leader.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sublet_api::names;
use sublet_cluster::Time;
use sublet_planner::Ledger;
use sublet_runtime::{Heartbeat, Problem, explain, refusal_code, store};
use tokio::time::{Instant, sleep};

use crate::orders::is_for_size;
use crate::{RETRY, STUCK_AFTER, in_time};

const KEY: &str = "ledger.json";
const FORMAT: u32 = 1;
/// After this long without a refusal, the whole budget is tried again.
const LOWERED_FOR: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    /// Each new leader raises it.
    epoch: u64,
    /// Tells leaders apart even if the ConfigMap is deleted and the epochs start again.
    holder: String,
    #[serde(flatten)]
    ledger: Ledger,
}

impl Record {
    fn read(map: &ConfigMap) -> Result<Self> {
        let text = map.data.as_ref().and_then(|data| data.get(KEY)).with_context(|| format!("it has no {KEY}"))?;
        let record: Value = serde_json::from_str(text)?;
        ensure!(record["format"] == FORMAT, "its format is {}, and this version reads {FORMAT}", record["format"]);
        Ok(serde_json::from_value(record)?)
    }
}

pub(crate) enum Failure {
    Deposed,
    Unreadable(anyhow::Error),
    Api(kube::Error),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

pub(crate) struct Store {
    api: Api<ConfigMap>,
    heartbeat: Heartbeat,
    epoch: u64,
    holder: String,
    version: Option<String>,
    /// `None` after a write with no sure answer.
    stored: Option<Ledger>,
    /// The stored one, less the releases that are done.
    current: Ledger,
    /// When it was last known to be ours.
    checked: Instant,
    failing_since: Option<Instant>,
    /// When a write was last refused, if the budget is still lowered for that.
    refused: Option<Instant>,
}

impl Store {
    /// Raises the epoch. Waits for as long as that fails: to guess could overspend, or split a gang.
    pub(crate) async fn take_over(client: &Client, heartbeat: &Heartbeat) -> Self {
        let mut store = Self {
            api: Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE),
            heartbeat: heartbeat.clone(),
            epoch: 0,
            holder: format!("{}-{}", std::process::id(), Timestamp::now().as_nanosecond()),
            version: None,
            stored: None,
            current: Ledger::default(),
            checked: Instant::now(),
            failing_since: None,
            refused: None,
        };
        let mut pause = RETRY;
        loop {
            let outcome = store.try_take_over().await;
            if store.report(outcome).is_ok() {
                tracing::info!(epoch = store.epoch, "took over the ledger");
                return store;
            }
            // The webhook in this process is still of use.
            heartbeat.beat();
            sleep(pause).await;
            pause = (pause * 2).min(RETRY * 16);
        }
    }

    async fn try_take_over(&mut self) -> Result<(), Failure> {
        let found = in_time(self.api.get_opt(names::LEDGER)).await?;
        let record = found.as_ref().map(Record::read).transpose().map_err(Failure::Unreadable)?.unwrap_or_default();
        self.epoch = record.epoch.wrapping_add(1);
        self.version = found.and_then(|map| map.metadata.resource_version);
        self.current = record.ledger;
        if self.refused.is_some() {
            self.current.forget_history();
        }
        Ok(self.write(&self.current.clone()).await?)
    }

    /// Whether there was no ledger before, as after an uninstall.
    pub(crate) fn is_new(&self) -> bool {
        self.epoch == 1
    }

    pub(crate) fn resume(&mut self, now: Time) {
        self.current.resume(now);
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.current
    }

    /// After this, and only if it succeeds, the ledger may be acted on. A write that would only drop
    /// finished releases is put off until `tidy`.
    pub(crate) async fn commit(&mut self, ledger: Ledger, will_act: bool, tidy: bool) -> Result<(), Failure> {
        let outcome = self.try_commit(ledger, will_act, tidy).await;
        if self.refused.take_if(|refused| refused.elapsed() > LOWERED_FOR).is_some() {
            self.current.restore_budget();
        }
        self.report(outcome)
    }

    async fn try_commit(&mut self, ledger: Ledger, will_act: bool, tidy: bool) -> Result<(), Failure> {
        let is_stored = |stored: &Ledger| if tidy { ledger == *stored } else { ledger.only_tidies(stored) };
        // An idle queue checks too, so that damage shows before work has to wait for it.
        let is_due = will_act || self.failing_since.is_some() || self.checked.elapsed() >= Heartbeat::INTERVAL / 2;
        if is_due && self.stored.as_ref().is_some_and(is_stored) {
            self.check_holder().await?;
        }
        if !self.stored.as_ref().is_some_and(is_stored) {
            match self.write(&ledger).await {
                Err(error) if matches!(refusal_code(&error), Some(404 | 409)) => {
                    self.check_holder().await?;
                    self.write(&ledger).await?;
                }
                written => written?,
            }
        }
        self.current = ledger;
        Ok(())
    }

    fn report(&mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        let place = format!("the ConfigMap {}/{}", names::SYSTEM_NAMESPACE, names::LEDGER);
        let problem = match &outcome {
            Ok(()) | Err(Failure::Deposed) => {
                self.failing_since = None;
                None
            }
            Err(Failure::Unreadable(error)) => {
                self.failing_since.get_or_insert_with(Instant::now);
                let cause = format!("no work can start, since the ledger cannot be read: {error:#}");
                let fix = format!("run the Sublet that wrote {place}, or delete that to start afresh");
                Some(Problem::new("LedgerUnreadable", cause, fix))
            }
            Err(Failure::Api(error)) => {
                tracing::warn!(error = explain(error), "cannot store the ledger");
                let has_lasted = self.failing_since.get_or_insert_with(Instant::now).elapsed() > STUCK_AFTER;
                let cause = format!("no work can start, since the ledger cannot be written: {}", explain(error));
                let fix = format!("remove what refuses writes to {place}, or run sublet install if a right is missing");
                has_lasted.then(|| Problem::new("LedgerNotWritten", cause, fix))
            }
        };
        self.heartbeat.report("ledger", problem);
        outcome
    }

    /// A ledger that was deleted or edited is written again, unless another leader has done that.
    async fn check_holder(&mut self) -> Result<(), Failure> {
        let found = in_time(self.api.get_opt(names::LEDGER)).await?;
        let record = found.as_ref().map(Record::read).transpose().map_err(Failure::Unreadable)?;
        if record.is_some_and(|record| record.holder != self.holder) {
            return Err(Failure::Deposed);
        }
        self.checked = Instant::now();
        let version = found.and_then(|map| map.metadata.resource_version);
        if version != self.version {
            (self.version, self.stored) = (version, None);
        }
        Ok(())
    }

    async fn write(&mut self, ledger: &Ledger) -> kube::Result<()> {
        let record = Record { format: FORMAT, epoch: self.epoch, holder: self.holder.clone(), ledger: ledger.clone() };
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(names::LEDGER.into()),
                resource_version: self.version.clone(),
                ..Default::default()
            },
            data: Some([(KEY.into(), json!(record).to_string())].into()),
            ..Default::default()
        };
        self.stored = None;
        let written = in_time(store(&self.api, &map)).await;
        // A policy or a proxy may limit the size too, in words of its own.
        if written
            .as_ref()
            .is_err_and(|error| is_for_size(error) || matches!(refusal_code(error), Some(400 | 403 | 422)))
        {
            self.current.lower_budget(ledger);
            self.refused = Some(Instant::now());
        }
        self.version = written?.metadata.resource_version;
        self.checked = Instant::now();
        self.stored = Some(record.ledger);
        Ok(())
    }
}
