use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// Keeps the time of the last transition while the status stays the same.
pub fn condition(
    before: &[Condition],
    generation: Option<i64>,
    (kind, holds): (&str, impl Into<Option<bool>>),
    reason: &str,
    message: String,
) -> Condition {
    let status = holds.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let same = before.iter().find(|old| old.type_ == kind && old.status == status);
    // Whole seconds, as the API server will give it back.
    let now = || Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default());
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: sublet_api::clip(&message).into(),
        observed_generation: generation,
        last_transition_time: same.map_or_else(now, |old| old.last_transition_time.clone()),
    }
}
