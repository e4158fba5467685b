//! How a Job or another workload has ended.

use std::fmt;

use serde_json::Value;
use sublet_workload::{ENDINGS, ignores_disruptions, is_a_disruption, items, text};

use crate::logs::main_state;
use crate::warnings::Warnings;

/// With these reasons, the Job controller says that the cause is in its pods.
const FOR_ITS_PODS: [&str; 4] =
    ["BackoffLimitExceeded", "FailedIndexes", "MaxFailedIndexesExceeded", "PodFailurePolicy"];

pub(crate) enum Ending {
    Succeeded,
    Failed { exit_status: u8, cause: String },
}

impl Ending {
    pub(crate) fn exit_status(&self) -> u8 {
        match self {
            Self::Succeeded => 0,
            Self::Failed { exit_status, .. } => *exit_status,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("has succeeded"),
            Self::Failed { cause, .. } => write!(f, "has failed: {cause}"),
        }
    }
}

pub(crate) fn ending(owner: &Value, pods: &[Value], warnings: &Warnings) -> Option<Ending> {
    let status = &owner["status"];
    let condition =
        items(&status["conditions"]).iter().find(|it| it["status"] == "True" && ENDINGS.contains(&text(&it["type"])));
    // Argo Workflows has a phase, and the condition `Completed` however it went.
    let (end, said) = match text(&status["phase"]) {
        phase if ENDINGS.contains(&phase) => (phase, status),
        _ => (text(&condition?["type"]), condition?),
    };
    if !matches!(end, "Failed" | "Error") {
        return Some(Ending::Succeeded);
    }
    let for_this_cause =
        |cause: &str| Some(Ending::Failed { exit_status: 1, cause: cause.trim_end_matches('.').into() });
    if !FOR_ITS_PODS.contains(&text(&said["reason"])) {
        let words = [&said["message"], &said["reason"]].into_iter().map(text).find(|words| !words.is_empty());
        return for_this_cause(words.unwrap_or("its controller gives no cause"));
    }

    let failed = pods.iter().filter(|pod| pod["status"]["phase"] == "Failed" && !was_evicted(owner, pod));
    // The others were stopped because of the first.
    let first = failed.min_by_key(|pod| {
        (pod["metadata"]["deletionTimestamp"].is_string(), text(&main_state(pod)["terminated"]["finishedAt"]))
    });
    let Some(pod) = first else {
        let eviction = warnings.last_eviction(owner).filter(|it| it.eviction().is_some_and(|it| it.costs_a_retry()));
        return for_this_cause(eviction.map_or(text(&said["message"]), |it| &it.message));
    };
    let (end, name) = (&main_state(pod)["terminated"], text(&pod["metadata"]["name"]));
    let status =
        end["exitCode"].as_u64().and_then(|code| u8::try_from(code).ok()).filter(|code| *code > 0).unwrap_or(1);
    let how = match (text(&pod["status"]["reason"]), text(&end["reason"])) {
        ("DeadlineExceeded", _) => "reached its time limit".into(),
        (_, "OOMKilled") => "ran out of memory".into(),
        (_, "StartError") => format!("could not start ({})", text(&end["message"])),
        ("", _) => format!("exited with {status}"),
        (reason, _) => format!("was stopped ({reason}: {})", text(&pod["status"]["message"])),
    };
    Some(Ending::Failed { exit_status: status, cause: format!("pod {name} {how}") })
}

/// The exit of such a pod says nothing about why its Job has failed.
fn was_evicted(job: &Value, pod: &Value) -> bool {
    // The queue gives a pod this deadline where the eviction has to count as a failure.
    pod["metadata"]["deletionTimestamp"].is_string() && pod["spec"]["activeDeadlineSeconds"] == 1
        || ignores_disruptions(&job["spec"]) && items(&pod["status"]["conditions"]).iter().any(is_a_disruption)
}
