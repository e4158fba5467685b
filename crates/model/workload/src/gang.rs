//! The gang table: which of a workload's pods have to run at the same time.
//!
//! Members that a controller makes only once others run form a later stage, and elastic
//! workers beyond the minimum are left out. Deployments and StatefulSets are no gangs.

use serde_json::Value;
use sublet_api::names::label::{GANG, GANG_SIZE};

use crate::{Resources, Template, items, requested, text};

pub(crate) const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
pub(crate) const KUEUE_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub(crate) const LEADER: &str = "leader";
pub(crate) const WORKER: &str = "worker";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gang(pub Vec<PodSet>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSet {
    /// As its operator labels such pods, but for the case.
    pub role: String,
    pub count: u64,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The JSON Pointer of a pod spec.
    Template(String),
    /// The template is elsewhere, and only this is known of it.
    Request(Resources),
}

impl Gang {
    pub fn size(&self) -> u64 {
        self.0.iter().fold(0, |size, member| size.saturating_add(member.count))
    }

    /// The gangs of two or more pods that an object stands for.
    pub fn all_in(object: &Value) -> Vec<Self> {
        let stated =
            Template::all_in(object).iter().find_map(stated_size).or_else(|| stated_size(&Template::of_pod(object)));
        stages(object, stated).into_iter().filter(|gang| stated != Some(1) && gang.size() > 1).collect()
    }

    /// All the pods of a known kind that have to run at once, in the order in which they start.
    pub fn stages_of(object: &Value) -> Vec<Self> {
        stages(object, Template::all_in(object).iter().find_map(stated_size))
    }

    /// The name and the size of the gang that a template's labels put its pods in.
    pub fn stated<'a>(template: &Template<'a>) -> Option<(&'a str, u64)> {
        template.label(GANG).or(template.label(KUEUE_GROUP)).zip(stated_size(template).filter(|size| *size > 1))
    }
}

pub(crate) fn is_known(object: &Value) -> bool {
    !stages(object, None).is_empty()
}

/// In the order in which they start.
pub(crate) fn stages(object: &Value, stated: Option<u64>) -> Vec<Gang> {
    let (spec, group) = (&object["spec"], text(&object["apiVersion"]).split('/').next().unwrap_or_default());
    let annotations = &object["metadata"]["annotations"];
    let stages = match (group, text(&object["kind"])) {
        // A controller's pod may have siblings of other sizes, and their owner has been judged.
        ("v1", "Pod") if !items(&object["metadata"]["ownerReferences"]).is_empty() => Vec::new(),
        ("v1", "Pod") => vec![vec![member("", stated.unwrap_or(1), "")]],
        ("batch", "Job") => vec![vec![job(spec, "/spec", stated)]],
        ("batch", "CronJob") => vec![vec![job(&spec["jobTemplate"]["spec"], "/spec/jobTemplate/spec", stated)]],
        ("kubeflow.org", _) => kubeflow(spec),
        ("trainer.kubeflow.org", "TrainJob") => {
            let source = Source::Request(requested(&spec["trainer"]["resourcesPerNode"]));
            vec![vec![PodSet { role: "node".into(), count: count(&spec["trainer"]["numNodes"]), source }]]
        }
        ("jobset.x-k8s.io", "JobSet") => job_set(spec, annotations),
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => leader_and_workers(spec, annotations),
        ("ray.io", "RayCluster") => vec![ray(spec, "/spec")],
        ("ray.io", "RayJob") => vec![ray(&spec["rayClusterSpec"], "/spec/rayClusterSpec")],
        ("ray.io", "RayService") => vec![ray(&spec["rayClusterConfig"], "/spec/rayClusterConfig")],
        _ => Vec::new(),
    };
    stages.into_iter().filter(|members| !members.is_empty()).map(Gang).collect()
}

fn stated_size(template: &Template) -> Option<u64> {
    let kueue = || template.label(KUEUE_GROUP).and(template.nearest("annotations", KUEUE_SIZE)?.1.as_str());
    let size = template.label(GANG_SIZE).filter(|size| *size == "1" || template.label(GANG).is_some());
    size.or_else(kueue)?.parse().ok()
}

/// Most counts default to 1.
fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(1)
}

fn member(role: &str, count: u64, template: &str) -> PodSet {
    PodSet { role: role.into(), count, source: Source::Template(format!("{template}/spec")) }
}

/// A Job in several waves is a queue of work, unless its labels say otherwise.
fn job(spec: &Value, at: &str, stated: Option<u64>) -> PodSet {
    let parallelism = count(&spec["parallelism"]);
    let completions = spec["completions"].as_u64().unwrap_or(parallelism);
    let one_wave = if completions <= parallelism { completions } else { 1 };
    member("", stated.map_or(one_wave, |size| size.min(parallelism).min(completions)), &format!("{at}/template"))
}

/// PyTorchJob, MPIJob and their kin.
fn kubeflow(spec: &Value) -> Vec<Vec<PodSet>> {
    let lists = spec.as_object().into_iter().flatten().filter(|(field, _)| field.ends_with("ReplicaSpecs"));
    let (mut together, mut later) = (Vec::new(), Vec::new());
    for (field, roles) in lists {
        for (role, replica) in roles.as_object().into_iter().flatten() {
            let elastic = spec["elasticPolicy"]["minReplicas"].as_u64().filter(|_| role == "Worker");
            let replicas = count(&replica["replicas"]).min(elastic.unwrap_or(u64::MAX));
            let waits = role == "Launcher" && spec["launcherCreationPolicy"] == "WaitForWorkersReady";
            let stage = if waits { &mut later } else { &mut together };
            stage.push(member(
                role,
                replicas,
                &format!("{}/template", crate::pointer(&format!("/spec/{field}"), role)),
            ));
        }
    }
    vec![together, later]
}

fn job_set(spec: &Value, annotations: &Value) -> Vec<Vec<PodSet>> {
    let mut stages = vec![Vec::new()];
    for (i, replicated) in items(&spec["replicatedJobs"]).iter().enumerate() {
        let at = format!("/spec/replicatedJobs/{i}/template/spec");
        let mut pods = job(&replicated["template"]["spec"], &at, None);
        // Then JobSet refuses a job's other pods until its first has a node.
        let exclusive = [annotations, &replicated["template"]["metadata"]["annotations"]]
            .iter()
            .any(|annotations| annotations["alpha.jobset.sigs.k8s.io/exclusive-topology"].is_string());
        pods.count = if exclusive { 1 } else { pods.count }.saturating_mul(count(&replicated["replicas"]));
        pods.role = text(&replicated["name"]).into();
        let in_order = i > 0 && spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
        if in_order || !items(&replicated["dependsOn"]).is_empty() {
            stages.push(vec![pods]);
        } else {
            stages[0].push(pods);
        }
    }
    stages
}

/// One group. The set's replicas are copies of it, like a Deployment's.
fn leader_and_workers(spec: &Value, annotations: &Value) -> Vec<Vec<PodSet>> {
    let (group, at) = (&spec["leaderWorkerTemplate"], "/spec/leaderWorkerTemplate");
    let leader = if group["leaderTemplate"].is_object() { "leaderTemplate" } else { "workerTemplate" };
    let leader = member(LEADER, 1, &format!("{at}/{leader}"));
    let workers = member(WORKER, count(&group["size"]).saturating_sub(1), &format!("{at}/workerTemplate"));
    // With an exclusive topology, the workers are made only once the leader has a node.
    let exclusive = annotations["leaderworkerset.sigs.k8s.io/exclusive-topology"].is_string();
    if exclusive || spec["startupPolicy"] == "LeaderReady" {
        vec![vec![leader], vec![workers]]
    } else {
        vec![vec![leader, workers]]
    }
}

fn ray(spec: &Value, at: &str) -> Vec<PodSet> {
    let mut members = vec![member("headgroup", 1, &format!("{at}/headGroupSpec/template"))];
    for (i, group) in items(&spec["workerGroupSpecs"]).iter().enumerate().filter(|(_, g)| g["suspend"] != true) {
        let number = |field: &str| group[field].as_u64().unwrap_or(0);
        let fixed = if spec["enableInTreeAutoscaling"] == true { 0 } else { number("replicas") };
        let replicas = fixed.min(group["maxReplicas"].as_u64().unwrap_or(u64::MAX)).max(number("minReplicas"));
        let template = format!("{at}/workerGroupSpecs/{i}/template");
        members.push(member(
            text(&group["groupName"]),
            replicas.saturating_mul(count(&group["numOfHosts"])),
            &template,
        ));
    }
    members
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Also asserts that each member points at a template.
    fn sizes(api_version: &str, kind: &str, labels: Value, spec: Value) -> Vec<u64> {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"labels": labels}, "spec": spec});
        let (gangs, templates) = (Gang::all_in(&object), Template::all_in(&object));
        for member in gangs.iter().flat_map(|gang| &gang.0) {
            if let Source::Template(at) = &member.source {
                assert!(templates.iter().any(|template| template.pointer == *at), "{at}");
            }
        }
        gangs.iter().map(Gang::size).collect()
    }

    fn pod() -> Value {
        json!({"spec": {"containers": [{}]}})
    }

    #[test]
    fn a_job_is_a_gang_if_it_runs_in_one_wave() {
        let job = |labels, parallelism: u32, completions: Option<u32>| {
            sizes(
                "batch/v1",
                "Job",
                labels,
                json!({"parallelism": parallelism, "completions": completions, "template": pod()}),
            )
        };
        assert_eq!(job(json!({}), 4, Some(4)), [4]);
        assert_eq!(job(json!({}), 4, None), [4]);
        assert_eq!(job(json!({}), 4, Some(100)), [0; 0]);
        assert_eq!(job(json!({GANG_SIZE: "1"}), 4, Some(4)), [0; 0]);
        assert_eq!(job(json!({GANG: "g", GANG_SIZE: "2"}), 4, Some(100)), [2]);
        assert_eq!(sizes("v1", "Pod", json!({GANG: "g", GANG_SIZE: "3"}), pod()["spec"].take()), [3]);
        assert_eq!(sizes("apps/v1", "Deployment", json!({}), json!({"replicas": 3, "template": pod()})), [0; 0]);
    }

    #[test]
    fn later_stages_and_elastic_workers_are_left_out_of_the_minimum() {
        let role = |replicas: u32| json!({"replicas": replicas, "template": pod()});
        let jobs =
            |replicas: u32| json!({"replicas": replicas, "template": {"spec": {"parallelism": 2, "template": pod()}}});
        let mut dependent = jobs(3);
        dependent["dependsOn"] = json!([{"name": "first"}]);
        let mpi = json!({"Launcher": role(1), "Worker": role(4)});
        let workers = json!([{"replicas": 5, "minReplicas": 2, "numOfHosts": 2, "template": pod()}]);
        let cluster = json!({"headGroupSpec": role(1), "workerGroupSpecs": workers});
        let group = json!({"size": 3, "workerTemplate": pod()});
        for (api_group, kind, spec, expected) in [
            (
                "kubeflow.org",
                "PyTorchJob",
                json!({"pytorchReplicaSpecs": {"Master": role(1), "Worker": role(3)}}),
                vec![4],
            ),
            (
                "kubeflow.org",
                "PyTorchJob",
                json!({"elasticPolicy": {"minReplicas": 2}, "pytorchReplicaSpecs": {"Worker": role(8)}}),
                vec![2],
            ),
            ("kubeflow.org", "MPIJob", json!({"mpiReplicaSpecs": mpi}), vec![5]),
            (
                "kubeflow.org",
                "MPIJob",
                json!({"mpiReplicaSpecs": mpi, "launcherCreationPolicy": "WaitForWorkersReady"}),
                vec![4],
            ),
            ("jobset.x-k8s.io", "JobSet", json!({"replicatedJobs": [jobs(1), dependent, jobs(1)]}), vec![4, 6]),
            ("trainer.kubeflow.org", "TrainJob", json!({"trainer": {"numNodes": 2}}), vec![2]),
            (
                "leaderworkerset.x-k8s.io",
                "LeaderWorkerSet",
                json!({"replicas": 9, "leaderWorkerTemplate": group}),
                vec![3],
            ),
            ("ray.io", "RayJob", json!({"rayClusterSpec": cluster}), vec![11]),
            (
                "ray.io",
                "RayCluster",
                json!({"enableInTreeAutoscaling": true, "headGroupSpec": role(1), "workerGroupSpecs": workers}),
                vec![5],
            ),
        ] {
            assert_eq!(sizes(&format!("{api_group}/v1"), kind, json!({}), spec), expected, "{kind}");
        }
    }
}
