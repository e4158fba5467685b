//! The status of the Settings.

use serde_json::{Value, json};
use sublet_api::{ConditionReason, Settings, SettingsStatus, TenantStatus, Unreadable, Validate};
use sublet_runtime::condition;

/// The patch, if the status is out of date.
pub(crate) fn status(settings: &Settings) -> Option<Value> {
    let (ready, reason, message) = match (&settings.spec.unreadable, settings.validate().first()) {
        (Some(unreadable), _) => (false, ConditionReason::Unreadable, describe(unreadable, "no work starts")),
        (_, Some(wrong)) => (false, ConditionReason::InvalidSpec, wrong.to_string()),
        _ => (true, ConditionReason::InForce, "they are in force".into()),
    };
    let before = settings.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let ready = condition(before, settings.metadata.generation, (TenantStatus::READY, ready), reason.code(), message);
    let status = SettingsStatus { conditions: vec![ready] };
    (settings.status.as_ref() != Some(&status)).then(|| json!({"status": status}))
}

/// `closed` says what holds without a last good spec.
pub(crate) fn describe(unreadable: &Unreadable, closed: &str) -> String {
    if unreadable.has_last_good {
        format!("{unreadable}; correct it. The last good spec stays in force until Sublet restarts, and then {closed}")
    } else {
        format!("{unreadable}; correct it. Until then {closed}")
    }
}
