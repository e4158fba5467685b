//! The gang table: which of a workload's pods have to run at the same time.
//!
//! Members that a controller makes only once others run are a later stage of the same gang. Pods that begin once others
//! have ended are another gang. Elastic workers are left out, and Deployments and StatefulSets are no gangs.

use serde_json::Value;
use sublet_api::names::label::{GANG, GANG_SIZE};

use crate::{Resources, Template, items, job_set, requested, text};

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
    /// The gang needs this many.
    pub count: u64,
    /// Its owner makes this many, with the elastic ones.
    pub(crate) replicas: u64,
    /// Its pods are made once those of the lower stages run.
    pub(crate) stage: u32,
    /// So many of its pods follow each pod of the stage before, into that pod's topology domain.
    pub(crate) per_leader: Option<u64>,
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
        gangs(object, stated).into_iter().filter(|gang| stated != Some(1) && gang.size() > 1).collect()
    }

    /// All the pods of a known kind, as the gangs that run one after the other.
    pub fn sequence_of(object: &Value) -> Vec<Self> {
        gangs(object, Template::all_in(object).iter().find_map(stated_size))
    }

    /// The name and the size of the gang that a template's labels put its pods in.
    pub fn stated<'a>(template: &Template<'a>) -> Option<(&'a str, u64)> {
        template.label(GANG).or(template.label(KUEUE_GROUP)).zip(stated_size(template).filter(|size| *size > 1))
    }
}

pub(crate) fn is_known(object: &Value) -> bool {
    !gangs(object, None).is_empty()
}

/// In the order in which they start.
pub(crate) fn gangs(object: &Value, stated: Option<u64>) -> Vec<Gang> {
    let (spec, group) = (&object["spec"], text(&object["apiVersion"]).split('/').next().unwrap_or_default());
    let annotations = &object["metadata"]["annotations"];
    let gangs = match (group, text(&object["kind"])) {
        // A controller's pod may have siblings of other sizes, and their owner has been judged.
        ("v1", "Pod") if !items(&object["metadata"]["ownerReferences"]).is_empty() => Vec::new(),
        ("v1", "Pod") => vec![vec![member("", stated.unwrap_or(1), "")]],
        ("batch", "Job") => vec![vec![job(spec, "/spec", stated)]],
        ("batch", "CronJob") => vec![vec![job(&spec["jobTemplate"]["spec"], "/spec/jobTemplate/spec", stated)]],
        ("kubeflow.org", _) => vec![kubeflow(spec)],
        ("trainer.kubeflow.org", "TrainJob") => {
            let source = Source::Request(requested(&spec["trainer"]["resourcesPerNode"]));
            vec![vec![PodSet { source, ..member("node", count(&spec["trainer"]["numNodes"]), "") }]]
        }
        ("jobset.x-k8s.io", "JobSet") => job_set::gangs(spec, annotations),
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => vec![leader_and_workers(spec, annotations)],
        ("ray.io", "RayCluster") => vec![ray(spec, "/spec")],
        ("ray.io", "RayJob") => vec![ray(&spec["rayClusterSpec"], "/spec/rayClusterSpec")],
        ("ray.io", "RayCronJob") => {
            vec![ray(&spec["jobTemplate"]["rayClusterSpec"], "/spec/jobTemplate/rayClusterSpec")]
        }
        ("ray.io", "RayService") => vec![ray(&spec["rayClusterConfig"], "/spec/rayClusterConfig")],
        _ => Vec::new(),
    };
    gangs.into_iter().filter(|members| !members.is_empty()).map(Gang).collect()
}

fn stated_size(template: &Template) -> Option<u64> {
    let kueue = || template.label(KUEUE_GROUP).and(template.nearest("annotations", KUEUE_SIZE)?.1.as_str());
    let size = template.label(GANG_SIZE).filter(|size| *size == "1" || template.label(GANG).is_some());
    size.or_else(kueue)?.parse().ok()
}

/// Most counts default to 1.
pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(1)
}

fn member(role: &str, count: u64, template: &str) -> PodSet {
    let source = Source::Template(format!("{template}/spec"));
    PodSet { role: role.into(), count, replicas: count, stage: 0, per_leader: None, source }
}

/// A Job in several waves is a queue of work, unless its labels say otherwise.
pub(crate) fn job(spec: &Value, at: &str, stated: Option<u64>) -> PodSet {
    let parallelism = count(&spec["parallelism"]);
    let completions = spec["completions"].as_u64().unwrap_or(parallelism);
    let one_wave = if completions <= parallelism { completions } else { 1 };
    let replicas = parallelism.min(completions);
    PodSet { replicas, ..member("", stated.map_or(one_wave, |size| size.min(replicas)), &format!("{at}/template")) }
}

/// PyTorchJob, MPIJob and their kin.
fn kubeflow(spec: &Value) -> Vec<PodSet> {
    let lists = spec.as_object().into_iter().flatten().filter(|(field, _)| field.ends_with("ReplicaSpecs"));
    let mut members = Vec::new();
    for (field, roles) in lists {
        for (role, replica) in roles.as_object().into_iter().flatten() {
            let template = format!("{}/template", crate::pointer(&format!("/spec/{field}"), role));
            let mut pods = member(role, count(&replica["replicas"]), &template);
            if let Some(least) = spec["elasticPolicy"]["minReplicas"].as_u64().filter(|_| role == "Worker") {
                pods.count = pods.count.min(least);
            }
            if role == "Launcher" && spec["launcherCreationPolicy"] == "WaitForWorkersReady" {
                pods.stage = 1;
            }
            members.push(pods);
        }
    }
    members
}

/// One group. The set's replicas are copies of it, like a Deployment's.
fn leader_and_workers(spec: &Value, annotations: &Value) -> Vec<PodSet> {
    let (group, at) = (&spec["leaderWorkerTemplate"], "/spec/leaderWorkerTemplate");
    let leader = if group["leaderTemplate"].is_object() { "leaderTemplate" } else { "workerTemplate" };
    let leader = member(LEADER, 1, &format!("{at}/{leader}"));
    let mut workers = member(WORKER, count(&group["size"]).saturating_sub(1), &format!("{at}/workerTemplate"));
    // With an exclusive topology, the workers are made only once the leader has a node.
    if annotations["leaderworkerset.sigs.k8s.io/exclusive-topology"].is_string() {
        workers.per_leader = Some(workers.count);
    }
    if workers.per_leader.is_some() || spec["startupPolicy"] == "LeaderReady" {
        workers.stage = 1;
    }
    vec![leader, workers]
}

fn ray(spec: &Value, at: &str) -> Vec<PodSet> {
    let mut members = vec![member("headgroup", 1, &format!("{at}/headGroupSpec/template"))];
    for (i, group) in items(&spec["workerGroupSpecs"]).iter().enumerate().filter(|(_, g)| g["suspend"] != true) {
        let number = |field: &str| group[field].as_u64().unwrap_or(0);
        let wanted =
            number("replicas").min(group["maxReplicas"].as_u64().unwrap_or(u64::MAX)).max(number("minReplicas"));
        let fixed = if spec["enableInTreeAutoscaling"] == true { number("minReplicas") } else { wanted };
        let (hosts, template) = (count(&group["numOfHosts"]), format!("{at}/workerGroupSpecs/{i}/template"));
        let pods = member(text(&group["groupName"]), fixed.saturating_mul(hosts), &template);
        members.push(PodSet { replicas: wanted.saturating_mul(hosts), ..pods });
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
    fn later_stages_are_in_the_minimum_and_elastic_workers_are_not() {
        let role = |replicas: u32| json!({"replicas": replicas, "template": pod()});
        let jobs =
            |replicas: u32| json!({"replicas": replicas, "template": {"spec": {"parallelism": 2, "template": pod()}}});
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
                vec![5],
            ),
            ("jobset.x-k8s.io", "JobSet", json!({"replicatedJobs": [jobs(1), jobs(3)]}), vec![8]),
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
