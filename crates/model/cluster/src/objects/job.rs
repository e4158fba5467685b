use serde_json::Value;
use sublet_workload::{items, text};

/// A Job that has not completed. It knows best how many of its pods are still to come.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub(crate) uid: String,
    pub(crate) parallelism: u64,
    /// The Job wants this many pods now.
    pub(crate) wanted: u64,
    /// It is neither suspended nor ending, and no other controller manages it.
    pub(crate) makes_pods: bool,
}

impl Job {
    pub fn from_object(job: &Value) -> Option<Self> {
        let (spec, status) = (&job["spec"], &job["status"]);
        let (parallelism, succeeded) = (spec["parallelism"].as_u64()?, status["succeeded"].as_u64().unwrap_or(0));
        let given_up = text(&status["failedIndexes"]).split(',').filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
        });
        let left = match spec["completions"].as_u64() {
            Some(completions) => completions.saturating_sub(succeeded).saturating_sub(given_up.sum()),
            // The first success tells such a Job to start no more.
            None if succeeded > 0 => 0,
            None => parallelism,
        };
        let uid = text(&job["metadata"]["uid"]).into();
        let stops = |condition: &Value| {
            ["Failed", "FailureTarget", "SuccessCriteriaMet"].contains(&text(&condition["type"]))
                && condition["status"] == "True"
        };
        let makes_pods = spec["suspend"] != true
            && ["", "kubernetes.io/job-controller"].contains(&text(&spec["managedBy"]))
            && !items(&status["conditions"]).iter().any(stops);
        status["completionTime"].is_null().then_some(Self {
            uid,
            parallelism,
            wanted: parallelism.min(left),
            makes_pods,
        })
    }
}
