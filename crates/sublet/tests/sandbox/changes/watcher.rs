//! Watches every pod in a fleet, and knows nothing of Sublet. A pod's label `work` says what it belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use crate::harness::*;

/// A pod that has had a node.
#[derive(Clone, Debug)]
struct Run {
    work: String,
    cluster: &'static str,
    has_succeeded: bool,
    /// It was deleted, or has failed, before it could succeed.
    was_ended: bool,
}

#[derive(Default)]
pub struct PodWatcher {
    /// By UID.
    runs: Arc<Mutex<BTreeMap<String, Run>>>,
    /// The UIDs of the pods that were ended for a cause.
    excused: BTreeSet<String>,
}

impl PodWatcher {
    /// Until that cluster ends.
    pub fn watch(&self, name: &'static str, cluster: &Cluster) {
        let (admin, runs, kubeconfig) = (cluster.admin(), self.runs.clone(), cluster.kubeconfig());
        std::thread::spawn(move || {
            while kubeconfig.exists() {
                let mut watch = admin.command("get --raw '/api/v1/pods?watch=1&labelSelector=work'");
                let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
                for line in BufReader::new(watch.stdout.take().unwrap()).lines().map_while(Result::ok) {
                    note(&mut runs.lock().unwrap(), name, &serde_json::from_str(&line).unwrap_or_default());
                }
                watch.wait().unwrap();
            }
        });
    }

    /// The cluster of each of its pods that runs now, sorted.
    pub fn running(&self, work: &str) -> Vec<&'static str> {
        let runs = self.runs.lock().unwrap();
        let alive = runs.values().filter(|run| run.work == work && !run.has_succeeded && !run.was_ended);
        let mut clusters: Vec<_> = alive.map(|run| run.cluster).collect();
        clusters.sort_unstable();
        clusters
    }

    /// For work that a step was meant to stop in one place and start in another.
    pub fn excuse(&mut self, work: &str) {
        let runs = self.runs.lock().unwrap();
        let ended = runs.iter().filter(|(_, run)| run.work == work && run.was_ended);
        self.excused.extend(ended.map(|(uid, _)| uid.clone()));
    }

    /// No pod was ended without cause, and no work has had more pods than `most` gives it.
    #[track_caller]
    pub fn confirms(&self, most: impl Fn(&str) -> usize) {
        let runs = self.runs.lock().unwrap().clone();
        let mut counts = BTreeMap::<_, usize>::new();
        for run in runs.iter().filter(|(uid, _)| !self.excused.contains(*uid)).map(|(_, run)| run) {
            assert!(!run.was_ended, "a pod was ended without cause: {run:?}");
            *counts.entry(&run.work).or_default() += 1;
        }
        assert!(!counts.is_empty(), "it has seen no pod");
        for (work, count) in counts {
            assert!(count <= most(work), "{work} has had {count} pods");
        }
    }
}

fn note(runs: &mut BTreeMap<String, Run>, cluster: &'static str, event: &Value) {
    let (metadata, phase) = (&event["object"]["metadata"], &event["object"]["status"]["phase"]);
    let (Some(uid), Some(work)) = (metadata["uid"].as_str(), metadata["labels"]["work"].as_str()) else { return };
    if event["object"]["spec"]["nodeName"].is_null() {
        return;
    }
    let new = Run { work: work.into(), cluster, has_succeeded: false, was_ended: false };
    let run = runs.entry(uid.into()).or_insert(new);
    run.has_succeeded |= phase == "Succeeded" && !run.was_ended;
    let is_going = event["type"] == "DELETED" || metadata["deletionTimestamp"].is_string() || phase == "Failed";
    run.was_ended |= is_going && !run.has_succeeded;
}
