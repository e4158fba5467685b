//! The ledger's ConfigMap. Every write is a compare-and-swap, which is what stops a replaced leader.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sublet_api::names;
use sublet_planner::{Ledger, Time};
use sublet_runtime::{Pulse, refusal_code, store};
use tokio::time::sleep;

use crate::{RETRY, in_time};

const KEY: &str = "ledger.json";
const FORMAT: u32 = 1;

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
    Api(kube::Error),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

pub(crate) struct Store {
    api: Api<ConfigMap>,
    epoch: u64,
    holder: String,
    version: Option<String>,
    /// `None` after a write with no sure answer.
    stored: Option<Ledger>,
    /// The stored one, less the releases that are done.
    current: Ledger,
}

impl Store {
    /// Raises the epoch. Waits for as long as that fails: to guess could overspend, or split a gang.
    pub(crate) async fn take_over(client: &Client, pulse: &Pulse) -> Self {
        let api = Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE);
        let mut pause = RETRY;
        loop {
            match Self::try_take_over(api.clone()).await {
                Ok(store) => return store,
                Err(error) => tracing::error!("the queue cannot start: {error:#}"),
            }
            // The webhook in this process is still of use.
            pulse.beat();
            sleep(pause).await;
            pause = (pause * 2).min(RETRY * 16);
        }
    }

    async fn try_take_over(api: Api<ConfigMap>) -> Result<Self> {
        let found = in_time(api.get_opt(names::LEDGER)).await?;
        let Record { epoch, ledger, .. } = found
            .as_ref()
            .map(Record::read)
            .transpose()
            .with_context(|| {
                let (namespace, name) = (names::SYSTEM_NAMESPACE, names::LEDGER);
                format!("run the Sublet that wrote the ConfigMap {namespace}/{name}, or delete that to start afresh")
            })?
            .unwrap_or_default();
        let mut store = Self {
            api,
            epoch: epoch.wrapping_add(1),
            holder: format!("{}-{}", std::process::id(), Timestamp::now().as_nanosecond()),
            version: found.and_then(|map| map.metadata.resource_version),
            stored: None,
            current: ledger.clone(),
        };
        store.write(&ledger).await?;
        tracing::info!(epoch = store.epoch, "took over the ledger");
        Ok(store)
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
        let is_stored = |stored: &Ledger| if tidy { ledger == *stored } else { ledger.only_tidies(stored) };
        if will_act && self.stored.as_ref().is_some_and(is_stored) {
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

    /// A ledger that was deleted or edited is written again, unless another leader has done that.
    async fn check_holder(&mut self) -> Result<(), Failure> {
        let found = in_time(self.api.get_opt(names::LEDGER)).await?;
        if found.as_ref().is_some_and(|map| !Record::read(map).is_ok_and(|record| record.holder == self.holder)) {
            return Err(Failure::Deposed);
        }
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
        self.version = in_time(store(&self.api, &map)).await?.metadata.resource_version;
        self.stored = Some(record.ledger);
        Ok(())
    }
}
