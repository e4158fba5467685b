//! How far each of a virtual cluster's Jobs has come. The record lies on the host, where no restore reaches it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use kube::runtime::watcher::Config;
use serde_json::{Value, json};
use sublet_api::virtual_cluster::{NAMESPACE, digest, job_records};
use sublet_api::{JobProgress, Kind};
use sublet_runtime::{Cache, Raw, RawApi, Watches, dynamic_api, explain};
use sublet_workload::text;
use tokio::time::sleep;

const KEY: &str = "jobs.json";
/// In bytes, and enough for about ten thousand Jobs. Those that changed longest ago go first.
const BUDGET: usize = 640 << 10;
const LONGEST_INDEXES: usize = 4096;
const PAUSE: Duration = Duration::from_secs(1);

/// Each with the second of its last change.
type Records = BTreeMap<String, (i64, JobProgress)>;

pub(crate) struct JobRecords {
    api: RawApi,
    name: String,
    /// As they were at the start. Only those can be ahead of the guest's Jobs.
    earlier: Records,
    current: Arc<Mutex<Records>>,
    /// Held while it writes.
    written: tokio::sync::Mutex<Records>,
    watches: Watches,
    _jobs: Cache<JobProgress>,
}

/// A CronJob gives the Job for one scheduled time the same name again, but not the same UID.
fn key(job: &Value) -> String {
    let metadata = &job["metadata"];
    let scheduled = text(&metadata["annotations"]["batch.kubernetes.io/cronjob-scheduled-timestamp"]);
    match metadata["ownerReferences"][0]["uid"].as_str().filter(|_| !scheduled.is_empty()) {
        Some(cron_job) => digest(&format!("{cron_job}/{}", text(&metadata["name"]))),
        None => digest(text(&metadata["uid"])),
    }
}

fn lock(records: &Mutex<Records>) -> MutexGuard<'_, Records> {
    records.lock().unwrap_or_else(PoisonError::into_inner)
}

impl JobRecords {
    pub(crate) async fn open(guest: &Client, host: &Client, name: &str) -> Self {
        let api = RawApi::new(host, Kind::CONFIG_MAP, NAMESPACE);
        let name = job_records(name);
        let stored = loop {
            match api.get(&name).await {
                Ok(stored) => break stored,
                Err(error) => tracing::warn!(error = explain(&error), "cannot read the record of Jobs"),
            }
            sleep(PAUSE).await;
        };
        let earlier: Records = serde_json::from_str(text(&stored["data"][KEY])).unwrap_or_default();
        let (watches, current) = (Watches::default(), Arc::new(Mutex::new(earlier.clone())));
        let noted = current.clone();
        // Noted as it is seen, since a Job may be deleted in the moment that it ends.
        let jobs = watches.cache(dynamic_api(guest, &Kind::JOB.resource(), ""), Config::default(), move |job| {
            let job = Raw::json(job);
            let (progress, mut records) = (JobProgress::of(&job).clipped(LONGEST_INDEXES), lock(&noted));
            if progress.is_ahead_of(records.get(&key(&job)).map_or(&JobProgress::default(), |(_, known)| known)) {
                records.insert(key(&job), (Timestamp::now().as_second(), progress.clone()));
            }
            Some(progress)
        });
        Self { api, name, written: earlier.clone().into(), earlier, current, watches, _jobs: jobs }
    }

    pub(crate) fn has_earlier(&self) -> bool {
        !self.earlier.is_empty()
    }

    pub(crate) fn earlier(&self, job: &Value) -> Option<&JobProgress> {
        self.earlier.get(&key(job)).map(|(_, progress)| progress)
    }

    /// Never returns.
    pub(crate) async fn keep(&self) {
        loop {
            match self.flush().await {
                Ok(()) => _ = tokio::join!(sleep(PAUSE), self.watches.changed()),
                Err(error) => {
                    tracing::warn!(error = explain(&error), "cannot write the record of Jobs");
                    sleep(PAUSE).await;
                }
            }
        }
    }

    pub(crate) async fn flush(&self) -> kube::Result<()> {
        let mut written = self.written.lock().await;
        let records = {
            let mut current = lock(&self.current);
            if *current == *written {
                return Ok(());
            }
            trim(&mut current);
            current.clone()
        };
        self.api.patch(&self.name, &json!({"data": {KEY: json!(records).to_string()}})).await?;
        *written = records;
        Ok(())
    }
}

fn trim(records: &mut Records) {
    let mut newest_first = Vec::from_iter(std::mem::take(records));
    newest_first.sort_by_key(|(_, (changed, _))| std::cmp::Reverse(*changed));
    let mut size = 0;
    for (key, record) in newest_first {
        size += key.len() + json!(record).to_string().len() + 4;
        if size > BUDGET {
            break;
        }
        records.insert(key, record);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_keeps_the_newest_jobs_within_its_budget() {
        let done = JobProgress::of(
            &json!({"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}),
        );
        let mut records: Records =
            (0..20_000).map(|i| (digest(&i.to_string()), (1_800_000_000 + i, done.clone()))).collect();
        trim(&mut records);
        assert!(json!(records).to_string().len() <= BUDGET && records.len() > 9000, "{}", records.len());
        assert_eq!([0, 19_999].map(|i| records.contains_key(&digest(&i.to_string()))), [false, true]);
    }
}
