//! The gangs of a JobSet. A job that waits for another to be ready is a later stage of that one's gang. A job that waits
//! for another to complete is in the next gang.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::gang::{PodSet, count, job};
use crate::{items, text};

const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

/// One replicated job, with the positions of the earlier ones that it waits for.
struct Dependencies {
    ready: Vec<usize>,
    complete: Vec<usize>,
}

/// They are in the order in which they run.
pub(crate) fn gangs(spec: &Value, annotations: &Value) -> Vec<Vec<PodSet>> {
    let jobs = items(&spec["replicatedJobs"]);
    let dependencies = dependencies(spec);
    let phases = phases(&dependencies);
    let mut gangs: BTreeMap<usize, Vec<PodSet>> = BTreeMap::new();
    let mut last_stages: Vec<u32> = Vec::new();
    for (i, replicated) in jobs.iter().enumerate() {
        let one = job(&replicated["template"]["spec"], &format!("/spec/replicatedJobs/{i}/template/spec"), None);
        let times = |pods: u64| pods.saturating_mul(count(&replicated["replicas"]));
        let earlier = dependencies[i].ready.iter().filter(|&&other| phases[other] == phases[i]);
        let mut stage = earlier.map(|&other| last_stages[other] + 1).max().unwrap_or(0);
        let all = PodSet {
            role: text(&replicated["name"]).into(),
            count: times(one.count),
            replicas: times(one.replicas),
            stage,
            ..one.clone()
        };
        let gang = gangs.entry(phases[i]).or_default();
        let own = &replicated["template"]["metadata"]["annotations"];
        // JobSet then refuses a job's other pods until its first has a node.
        if one.count > 1 && (annotations[EXCLUSIVE].is_string() || own[EXCLUSIVE].is_string()) {
            stage += 1;
            let followers = times(one.count - 1);
            gang.push(PodSet { count: times(1), replicas: times(1), ..all.clone() });
            gang.push(PodSet { count: followers, replicas: followers, stage, per_leader: Some(one.count - 1), ..all });
        } else {
            gang.push(all);
        }
        last_stages.push(stage);
    }
    gangs.into_values().collect()
}

fn dependencies(spec: &Value) -> Vec<Dependencies> {
    let (mut all, mut positions) = (Vec::new(), BTreeMap::new());
    for (i, replicated) in items(&spec["replicatedJobs"]).iter().enumerate() {
        let mut found = Dependencies { ready: Vec::new(), complete: Vec::new() };
        if spec["startupPolicy"]["startupPolicyOrder"] == "InOrder" {
            found.ready.extend(i.checked_sub(1));
        }
        for dependency in items(&replicated["dependsOn"]) {
            let list = if dependency["status"] == "Complete" { &mut found.complete } else { &mut found.ready };
            list.extend(positions.get(text(&dependency["name"])));
        }
        positions.insert(text(&replicated["name"]), i);
        all.push(found);
    }
    all
}

/// Jobs of one phase run at the same time.
fn phases(jobs: &[Dependencies]) -> Vec<usize> {
    let mut phases: Vec<usize> = Vec::new();
    for job in jobs {
        let beside = job.ready.iter().map(|&other| phases[other]);
        phases.push(beside.chain(job.complete.iter().map(|&other| phases[other] + 1)).max().unwrap_or(0));
    }
    // A server that a later phase needs ready is of no use without that phase.
    let ending: BTreeSet<_> = jobs.iter().flat_map(|job| &job.complete).collect();
    for (i, job) in jobs.iter().enumerate().rev() {
        for &other in job.ready.iter().filter(|other| !ending.contains(other)) {
            phases[other] = phases[other].max(phases[i]);
        }
    }
    phases
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn replicated(name: &str, pods: u32, depends_on: &[(&str, &str)]) -> Value {
        let depends_on: Value =
            depends_on.iter().map(|(name, status)| json!({"name": name, "status": status})).collect();
        json!({"name": name, "dependsOn": depends_on, "template": {"spec": {"parallelism": pods}}})
    }

    /// Each pod set is `ROLE COUNT@STAGE`.
    fn shapes(spec: Value, annotations: Value) -> Vec<String> {
        let shape = |set: &PodSet| format!("{} {}@{}", set.role, set.count, set.stage);
        gangs(&spec, &annotations).iter().map(|gang| Vec::from_iter(gang.iter().map(shape)).join(", ")).collect()
    }

    #[test]
    fn stages_that_overlap_are_one_gang_and_those_that_follow_each_other_are_not() {
        let of = |jobs: &[Value]| shapes(json!({"replicatedJobs": jobs}), json!({}));
        let (init, after_init) = (replicated("init", 1, &[]), [("init", "Complete")]);
        assert_eq!(of(&[init.clone(), replicated("workers", 4, &[("init", "Ready")])]), ["init 1@0, workers 4@1"]);
        assert_eq!(
            of(&[init.clone(), replicated("learner", 2, &after_init), replicated("actor", 2, &after_init)]),
            ["init 1@0", "learner 2@0, actor 2@0"]
        );
        let client = replicated("client", 2, &[("init", "Complete"), ("server", "Ready")]);
        assert_eq!(of(&[init.clone(), replicated("server", 1, &[]), client]), ["init 1@0", "server 1@0, client 2@1"]);
        let jobs = [init, replicated("a", 2, &[]), replicated("b", 3, &[])];
        let in_order = json!({"replicatedJobs": jobs, "startupPolicy": {"startupPolicyOrder": "InOrder"}});
        assert_eq!(shapes(in_order, json!({})), ["init 1@0, a 2@1, b 3@2"]);
    }

    #[test]
    fn under_exclusive_placement_each_jobs_other_pods_follow_its_first() {
        let mut workers = replicated("workers", 3, &[]);
        workers["replicas"] = json!(2);
        let jobs = json!({"replicatedJobs": [workers, replicated("launcher", 1, &[("workers", "Ready")])]});
        assert_eq!(shapes(jobs, json!({EXCLUSIVE: "rack"})), ["workers 2@0, workers 4@1, launcher 1@2"]);
    }
}
