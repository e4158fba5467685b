//! What the original shows. Pure. The API server checks a Job's status closely, whoever manages it.

use jiff::Timestamp;
use serde_json::{Value, json};
use sublet_api::fleet::{DISPATCHED, DispatchReason, Placement};
use sublet_api::names::annotation;
use sublet_api::{JobProgress, Outcome};
use sublet_workload::{end_job, items, text};

pub(super) const ENDS: [&str; 2] = ["Complete", "Failed"];
/// With one of these its outcome is settled, and they cannot be taken back.
pub(super) const VERDICTS: [&str; 2] = ["SuccessCriteriaMet", "FailureTarget"];

pub(super) fn has_any(object: &Value, kinds: &[&str]) -> bool {
    items(&object["status"]["conditions"]).iter().any(|it| it["status"] == "True" && kinds.contains(&text(&it["type"])))
}

/// The original, as it is to be written back through its status.
pub(super) struct Shown {
    pub(super) object: Value,
    now: Timestamp,
}

impl Shown {
    pub(super) fn new(object: &Value, now: Timestamp) -> Self {
        Self { object: object.clone(), now }
    }

    pub(super) fn placed(mut self, placement: &Placement) -> Self {
        self.object["metadata"]["annotations"][annotation::PLACEMENT] = json!(json!(placement).to_string());
        self
    }

    /// `None` stands for `Unknown`.
    pub(super) fn saying(self, holds: Option<bool>, reason: DispatchReason, message: String) -> Self {
        self.with_condition(DISPATCHED, holds, &reason.to_string(), message)
    }

    pub(super) fn with_condition(mut self, kind: &str, holds: Option<bool>, reason: &str, message: String) -> Self {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let mut all = items(&self.object["status"]["conditions"]).to_vec();
        let place = all.iter().position(|it| it["type"] == kind).unwrap_or(all.len());
        all.resize(all.len().max(place + 1), json!({"type": kind}));
        if all[place]["status"] != status {
            all[place]["lastTransitionTime"] = json!(format!("{:.0}", self.now));
        }
        (all[place]["status"], all[place]["reason"], all[place]["message"]) =
            (json!(status), json!(reason), json!(message));
        self.object["status"]["conditions"] = all.into();
        self
    }

    /// A Job's counts never fall and its start never moves, though it may have had an earlier copy.
    pub(super) fn following(mut self, copy: &Value) -> Self {
        let (before, mut status) = (self.object["status"].take(), json!({}));
        for field in ["active", "ready", "terminating", "completedIndexes", "failedIndexes"] {
            if let Some(value) = copy["status"].get(field) {
                status[field] = value.clone();
            }
        }
        for field in ["succeeded", "failed"] {
            if let Some(count) = before[field].as_u64().max(copy["status"][field].as_u64()) {
                status[field] = json!(count);
            }
        }
        if let Some(start) = before.get("startTime").or(copy["status"].get("startTime")) {
            status["startTime"] = start.clone();
        }
        if let Some(end) = copy["status"]["completionTime"].as_str() {
            // By another cluster's clock. Times in this form sort as text.
            status["completionTime"] = json!(end.max(text(&status["startTime"])));
        }
        let has_been_suspended = self.object["spec"]["suspend"] == true;
        let theirs =
            items(&copy["status"]["conditions"]).iter().filter(|it| it["type"] != "Suspended" || has_been_suspended);
        let ours = items(&before["conditions"]).iter().filter(|it| it["type"] == DISPATCHED);
        status["conditions"] = ours.chain(theirs).cloned().collect();
        self.object["status"] = status;
        self
    }

    /// For a Job whose copy has gone before its end was seen here. It fails, unless it is known to have succeeded.
    pub(super) fn lost(mut self, progress: &JobProgress, reason: DispatchReason, message: &str) -> Self {
        let status = &mut self.object["status"];
        if progress.is_ahead_of(&JobProgress::of(&json!({"status": status}))) {
            for (field, value) in progress.as_status().as_object().into_iter().flatten() {
                status[field] = value.clone();
            }
        }
        end_job(
            status,
            progress.outcome.unwrap_or(Outcome::Failed),
            &reason.to_string(),
            message,
            &format!("{:.0}", self.now),
        );
        self.saying(Some(false), reason, message.into())
    }
}
