//! Ends a Job in its controller's place. The API server checks a Job's status closely, whoever writes it.

use serde_json::{Value, json};
use sublet_api::Outcome;

use crate::{items, text};

/// `now` is in the API server's form.
pub fn end_job(status: &mut Value, outcome: Outcome, reason: &str, message: &str, now: &str) {
    for field in ["active", "ready", "terminating"] {
        status[field] = json!(0);
    }
    status["uncountedTerminatedPods"] = Value::Null;
    if status["startTime"].is_null() {
        status["startTime"] = json!(now);
    }
    let kinds = match outcome {
        Outcome::Complete => {
            // Times in this form sort as text.
            status["completionTime"] = json!(now.max(text(&status["startTime"])));
            ["SuccessCriteriaMet", "Complete"]
        }
        Outcome::Failed => ["FailureTarget", "Failed"],
    };
    let mut conditions = items(&status["conditions"]).to_vec();
    for kind in kinds {
        if !conditions.iter().any(|it| it["type"] == kind) {
            conditions.push(json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now}));
        }
    }
    status["conditions"] = conditions.into();
}

/// Whether a Job with this spec counts no failure for a pod that is evicted, whatever it exits with.
pub fn ignores_disruptions(spec: &Value) -> bool {
    let rule = &spec["podFailurePolicy"]["rules"][0];
    rule["action"] == "Ignore" && items(&rule["onPodConditions"]).iter().any(is_a_disruption)
}

/// This takes a pod's condition, or a `podFailurePolicy`'s pattern for one, whose status is `True` by default.
pub fn is_a_disruption(condition: &Value) -> bool {
    condition["type"] == "DisruptionTarget" && condition["status"].as_str().is_none_or(|status| status == "True")
}
