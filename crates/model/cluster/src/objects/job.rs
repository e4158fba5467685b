use serde_json::Value;
use sublet_workload::{Owner, ignores_disruptions, items, text};

use crate::time::Time;

/// A Job knows best how many of its pods are still to come.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub(crate) uid: String,
    pub(crate) created: Time,
    pub(crate) parallelism: u64,
    /// The Job wants this many pods now.
    pub(crate) wanted: u64,
    /// So many of the pods that it began with will not come again.
    pub(crate) finished: u64,
    /// It is neither suspended nor ending, and no other controller manages it.
    pub(crate) makes_pods: bool,
    /// Its spec has changed, so its older pods may know of no gang.
    pub(crate) has_changed: bool,
    /// It has no `completions`, and several pods.
    pub(crate) is_a_work_queue: bool,
    pub(crate) has_a_success: bool,
    /// Its `podFailurePolicy` counts no evicted pod. It then replaces a pod only once that has ended.
    pub ignores_disruptions: bool,
    /// Its own `activeDeadlineSeconds` ends it then, whether its pods have started or not.
    pub deadline: Option<Time>,
    /// This is the UID of its JobSet, and its role there.
    pub(crate) part_of: Option<(String, String)>,
}

impl Job {
    /// A Job that has completed matters only as a part of a JobSet.
    pub fn from_object(job: &Value) -> Option<Self> {
        let (metadata, spec, status) = (&job["metadata"], &job["spec"], &job["status"]);
        let (parallelism, succeeded) = (spec["parallelism"].as_u64()?, status["succeeded"].as_u64().unwrap_or(0));
        let (completions, is_complete) = (spec["completions"].as_u64(), !status["completionTime"].is_null());
        let given_up = text(&status["failedIndexes"]).split(',').filter_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
        });
        let left = match completions {
            _ if is_complete => 0,
            Some(completions) => completions.saturating_sub(succeeded).saturating_sub(given_up.sum()),
            // The first success tells such a Job to start no more.
            None if succeeded > 0 => 0,
            None => parallelism,
        };
        let stops = |condition: &Value| {
            ["Failed", "FailureTarget", "SuccessCriteriaMet"].contains(&text(&condition["type"]))
                && condition["status"] == "True"
        };
        let started = Time::read(&status["startTime"]);
        let seconds = spec["activeDeadlineSeconds"].as_u64().and_then(|seconds| seconds.try_into().ok());
        let role = metadata["labels"]["jobset.sigs.k8s.io/replicatedjob-name"].as_str();
        let part_of = role.and_then(|role| Some((Owner::of(job)?.uid, role.to_lowercase())));
        (!is_complete || part_of.is_some()).then(|| Self {
            uid: text(&metadata["uid"]).into(),
            created: Time::read(&metadata["creationTimestamp"]).unwrap_or_default(),
            parallelism,
            wanted: parallelism.min(left),
            finished: parallelism.min(completions.unwrap_or(u64::MAX)).saturating_sub(left),
            makes_pods: spec["suspend"] != true
                && metadata["deletionTimestamp"].is_null()
                && ["", "kubernetes.io/job-controller"].contains(&text(&spec["managedBy"]))
                && !items(&status["conditions"]).iter().any(stops),
            has_changed: metadata["generation"].as_u64() > Some(1),
            is_a_work_queue: completions.is_none() && parallelism > 1,
            has_a_success: succeeded > 0,
            ignores_disruptions: ignores_disruptions(spec),
            deadline: started.zip(seconds).map(|(started, seconds)| started.after(seconds)),
            part_of,
        })
    }
}
