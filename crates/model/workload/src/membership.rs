//! Which gang a pod belongs to. The webhook works that out from the pod's owners and writes it on the
//! pod, so that the queue needs to know no other project's kinds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sublet_api::names::label::{GANG, GANG_SIZE};
use sublet_api::virtual_cluster;
use sublet_gpu::Catalogue;

use crate::gang::{self, KUEUE_GROUP, KUEUE_SIZE, LEADER, WORKER};
use crate::{Gang, PodSet, Source, Template, text};

const STATED: &str = "label/";
/// The outlines of a gang's later pods are on each earlier pod. Longer ones are left out, and get no room kept.
const MAX_OUTLINE_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// This is unique in the namespace. All stages of a gang share it.
    pub gang: String,
    /// Members that are made only once others run are in a later stage.
    pub stage: u32,
    /// How many pods the stage needs.
    pub size: u64,
    pub role: String,
    /// How many of those have this role. Any more are elastic.
    pub role_size: u64,
    /// In a JobSet or a later stage, this stage and the earlier ones need so many pods of each role.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<LaterPods>,
    /// The pod is of use only beside the leader with this UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    /// Once the gang has started, it goes on without this pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fails_alone: bool,
}

/// Pods of a later stage, which do not exist when the earlier ones are seated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaterPods {
    pub stage: u32,
    pub size: u64,
    pub role: String,
    pub role_size: u64,
    /// So many of them follow this very pod into its topology domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followers: Option<u64>,
    /// This is their `Template::outline`.
    pub pod: Value,
}

impl Membership {
    /// `owners` is the pod's chain of controllers, nearest first. An owner makes a gang only if some
    /// of its pods use GPUs.
    pub fn of(pod: &Value, owners: &[Value], catalogue: &Catalogue) -> Option<Self> {
        let nearest =
            |map: &str, key: &str| [pod].into_iter().chain(owners).find_map(|o| o["metadata"][map][key].as_str());
        let kueue = nearest("labels", KUEUE_GROUP).zip(nearest("annotations", KUEUE_SIZE));
        let size = nearest("labels", GANG_SIZE);
        if size == Some("1") {
            return None;
        }
        if let Some(derived) = pod["metadata"]["annotations"][virtual_cluster::GANG].as_str() {
            return serde_json::from_str(derived).ok().filter(Self::is_sound);
        }
        if let Some((name, size)) = nearest("labels", GANG).zip(size).or(kueue) {
            let size = size.parse().ok().filter(|size| *size > 1)?;
            return Some(Self { gang: format!("{STATED}{name}"), size, role_size: size, ..Self::default() });
        }

        let job = owners.first().filter(|owner| owner["kind"] == "Job");
        let owner = gang_owner(owners).or(job)?;
        let uses_gpus = |template: &Template| template.may_use_gpus(catalogue);
        // A TrainJob's templates are in its runtime.
        if !uses_gpus(&Template::of_pod(pod)) && !Template::all_in(owner).iter().any(uses_gpus) {
            return None;
        }
        let mut membership = Self::in_gangs_of(owner, pod, owners)?;
        membership.fails_alone = job.is_some_and(|job| job["spec"]["backoffLimitPerIndex"].is_u64());
        (owner["kind"] != "Job" || membership.size > 1).then_some(membership)
    }

    fn in_gangs_of(owner: &Value, pod: &Value, owners: &[Value]) -> Option<Self> {
        let (gangs, (role, group)) = (gang::gangs(owner, None), place_of(pod, owners, owner));
        let has_role = |set: &&PodSet| set.role.eq_ignore_ascii_case(role);
        let phase = gangs.iter().position(|gang| gang.0.iter().any(|set| has_role(&set))).unwrap_or(0);
        let gang = gangs.get(phase)?;
        // Under JobSet's exclusive placement, a role has a set for its Jobs' first pods and one for the others.
        let index = pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"].as_str();
        let mut sets = gang.0.iter().filter(has_role);
        let own = if index.is_none_or(|index| index == "0") { sets.next() } else { sets.next_back() };
        let stage = own.map_or(0, |set| set.stage);

        let (kind, metadata) = (text(&owner["kind"]), &owner["metadata"]);
        let phase = if phase == 0 { String::new() } else { format!("/{phase}") };
        let mut membership = Self {
            gang: format!("{kind}/{}/{}{group}{phase}", text(&metadata["name"]), text(&metadata["uid"])),
            stage,
            size: gang.size_of_stage(stage),
            role: role.to_lowercase(),
            role_size: own.map_or(gang.size_of_stage(stage), |set| set.count),
            later: own.map(|own| later_pods(gang, own, owner, owners)).unwrap_or_default(),
            ..Self::default()
        };
        // A LeaderWorkerSet's workers know their very leader instead.
        if kind == "JobSet" || stage > 0 && kind != "LeaderWorkerSet" {
            for set in gang.0.iter().filter(|set| set.stage <= stage) {
                let needed = membership.needs.entry(set.role.to_lowercase()).or_default();
                *needed = needed.saturating_add(set.count);
            }
        } else if kind == "LeaderWorkerSet" && role == WORKER {
            let leader = owners.iter().find(|owner| owner["kind"] == "Pod");
            membership.leader = leader.map(|leader| text(&leader["metadata"]["uid"]).into());
        }
        Some(membership)
    }

    /// This is for the copy of a pod in another cluster. It has another UID there, and the workers know only this one.
    pub fn for_a_copy_of(mut self, pod: &Value) -> Self {
        if self.role == LEADER && self.gang.starts_with("LeaderWorkerSet/") && self.leader.is_none() {
            self.leader = pod["metadata"]["uid"].as_str().map(String::from);
        }
        self
    }

    /// The UID by which the workers know this pod, if it is their leader.
    pub fn leads_as<'a>(&'a self, uid: &'a str) -> Option<&'a str> {
        (self.role == LEADER).then(|| self.leader.as_deref().unwrap_or(uid))
    }

    /// The UID of the owner that makes the gang.
    pub fn owner_uid(&self) -> Option<&str> {
        self.gang.split('/').nth(2)
    }

    /// Any member can write the annotation that a syncer does, and the ledger has to hold it.
    pub fn is_sound(&self) -> bool {
        let is_sound = |role: &str, role_size, size| role.len() <= 253 && size > 0 && role_size <= size;
        let later = self.later.iter().fold(0, |sum: u64, it| sum.saturating_add(it.followers.unwrap_or(it.role_size)));
        self.gang.len() <= 448
            && is_sound(&self.role, self.role_size, self.size)
            && self.later.iter().all(|it| it.stage > self.stage && is_sound(&it.role, it.role_size, it.size))
            && later <= Gang::LARGEST
    }

    /// Whether labels named the gang, and so a later one may take the same name.
    pub fn is_stated(&self) -> bool {
        self.gang.starts_with(STATED)
    }

    /// For people: the label's value, or the owner's kind and name.
    pub fn title(&self) -> String {
        match self.gang.strip_prefix(STATED) {
            Some(name) => name.into(),
            None => self.gang.split('/').take(2).collect::<Vec<_>>().join(" "),
        }
    }

    /// Whether a pod with this controller could get a gang from further up.
    pub fn may_come_from(owner: &Value) -> bool {
        owner.is_object() && !matches!(text(&owner["kind"]), "ReplicaSet" | "DaemonSet" | "ReplicationController")
    }
}

impl Gang {
    /// More pods than this cannot be recorded as one decision.
    pub const LARGEST: u64 = 4096;

    fn size_of_stage(&self, stage: u32) -> u64 {
        self.0.iter().filter(|set| set.stage == stage).fold(0, |size, set| size.saturating_add(set.count))
    }
}

/// The nearest owner that makes a gang of several parts. A RayJob's Job is no such part: it only submits the work. And
/// pods that another pod makes, such as Spark's executors, come and go by themselves.
pub(crate) fn gang_owner(owners: &[Value]) -> Option<&Value> {
    let is_a_whole =
        |owner: &&Value| !matches!(text(&owner["kind"]), "Job" | "CronJob" | "RayJob" | "RayCronJob" | "Pod");
    owners.iter().filter(is_a_whole).find(|owner| gang::is_known(owner))
}

/// What has to be seated together with a pod of the set `own`.
fn later_pods(gang: &Gang, own: &PodSet, owner: &Value, owners: &[Value]) -> Vec<LaterPods> {
    let (templates, mut later) = (Template::all_in(owner), Vec::new());
    let around = owners.iter().skip_while(|other| other["metadata"]["uid"] != owner["metadata"]["uid"]);
    for set in gang.0.iter().filter(|set| set.stage > own.stage && set.count > 0) {
        let follows_this_stage = set.per_leader.is_some() && set.stage == own.stage + 1;
        // Another role's followers come with their own leaders.
        if follows_this_stage && set.role != own.role && own.role != LEADER {
            continue;
        }
        let Source::Template(at) = &set.source else { continue };
        // With labels of their own, those pods will not be in this gang.
        let is_a_member = |template: &&Template| template.label(GANG_SIZE).or(template.label(KUEUE_GROUP)).is_none();
        let Some(template) = templates.iter().find(|template| template.pointer == *at).filter(is_a_member) else {
            continue;
        };
        later.push(LaterPods {
            stage: set.stage,
            size: gang.size_of_stage(set.stage),
            role: set.role.to_lowercase(),
            role_size: set.count,
            followers: set.per_leader.filter(|_| follows_this_stage),
            pod: template.outline(around.clone()),
        });
    }
    let bytes: usize = later.iter().map(|it| it.pod.to_string().len()).sum();
    if bytes <= MAX_OUTLINE_BYTES && gang.size() <= Gang::LARGEST { later } else { Vec::new() }
}

/// A pod's role, by the labels that each operator sets, and its group where the owner has several.
fn place_of<'a>(pod: &'a Value, owners: &'a [Value], owner: &Value) -> (&'a str, String) {
    let label = |key: &str| pod["metadata"]["labels"][key].as_str();
    if owner["kind"] != "LeaderWorkerSet" {
        let keys = [
            "jobset.sigs.k8s.io/replicatedjob-name",
            "training.kubeflow.org/replica-type",
            "training.kubeflow.org/job-role",
            "ray.io/group",
        ];
        return (keys.into_iter().find_map(label).unwrap_or_default(), String::new());
    }
    // Its own webhook sets the indexes, and may come after ours. The workers' StatefulSet is named after their leader.
    let set = owners.first().map_or("", |set| text(&set["metadata"]["name"]));
    let index = label("leaderworkerset.sigs.k8s.io/worker-index");
    let leads = index.map_or(owner["metadata"]["name"] == set, |index| index == "0");
    let leader = if leads { text(&pod["metadata"]["name"]) } else { set };
    let group = label("leaderworkerset.sigs.k8s.io/group-index").or(leader.rsplit('-').next()).unwrap_or_default();
    (if leads { LEADER } else { WORKER }, format!("/{group}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owner(api_group: &str, kind: &str, spec: Value) -> Value {
        json!({"apiVersion": format!("{api_group}/v1"), "kind": kind, "metadata": {"name": "x", "uid": "u"}, "spec": spec})
    }

    /// As `GANG STAGE ROLE_SIZE/SIZE`.
    fn place(labels: Value, owners: &[Value]) -> Option<String> {
        let gpus = json!({"resources": {"limits": {"nvidia.com/gpu": 1}}});
        let pod = json!({"metadata": {"name": "x-7", "labels": labels}, "spec": {"containers": [gpus]}});
        let found = Membership::of(&pod, owners, &Catalogue::default())?;
        Some(format!("{} {} {}/{}", found.gang, found.stage, found.role_size, found.size))
    }

    #[test]
    fn labels_go_before_owners_and_may_stand_on_one() {
        let mut job = owner("batch", "Job", json!({"parallelism": 4}));
        assert_eq!(place(json!({}), &[job.clone()]).unwrap(), "Job/x/u 0 4/4");
        assert_eq!(place(json!({GANG_SIZE: "1"}), &[job.clone()]), None);
        job["metadata"]["labels"] = json!({GANG: "g", GANG_SIZE: "6"});
        assert_eq!(place(json!({}), &[job]).unwrap(), "label/g 0 6/6");
        let kueue = json!({"metadata": {"labels": {KUEUE_GROUP: "k"}, "annotations": {KUEUE_SIZE: "3"}}});
        assert_eq!(Membership::of(&kueue, &[], &Catalogue::default()).unwrap().size, 3);
    }

    #[test]
    fn waves_services_and_work_without_gpus_are_no_gangs() {
        assert_eq!(place(json!({}), &[owner("batch", "Job", json!({"parallelism": 4, "completions": 9}))]), None);
        assert_eq!(place(json!({}), &[owner("apps", "StatefulSet", json!({"replicas": 4}))]), None);
        let job = owner("batch", "Job", json!({"parallelism": 4}));
        assert_eq!(Membership::of(&json!({}), &[job], &Catalogue::default()), None);
        let submitter = [owner("batch", "Job", json!({})), owner("ray.io", "RayJob", json!({}))];
        assert_eq!(place(json!({}), &submitter), None);
    }

    #[test]
    fn each_operators_labels_give_the_role_and_the_stage() {
        let job = || owner("batch", "Job", json!({"parallelism": 2}));
        let roles = json!({"Launcher": {}, "Worker": {"replicas": 4}});
        let mpi = json!({"mpiReplicaSpecs": roles, "launcherCreationPolicy": "WaitForWorkersReady"});
        let torch = json!({"elasticPolicy": {"minReplicas": 2}, "pytorchReplicaSpecs": {"Master": {}, "Worker": {"replicas": 8}}});
        let jobs = json!([{"name": "init"}, {"name": "node", "replicas": 3, "template": job(), "dependsOn": [{"name": "init", "status": "Ready"}]}]);
        let ray = json!({"enableInTreeAutoscaling": true, "workerGroupSpecs": [{"groupName": "gpu", "replicas": 5}]});
        let train = owner("trainer.kubeflow.org", "TrainJob", json!({"trainer": {"numNodes": 6}}));
        for (label, role, owners, expected) in [
            (
                "training.kubeflow.org/job-role",
                "launcher",
                vec![job(), owner("kubeflow.org", "MPIJob", mpi)],
                "MPIJob/x/u 1 1/1",
            ),
            (
                "training.kubeflow.org/replica-type",
                "worker",
                vec![owner("kubeflow.org", "PyTorchJob", torch)],
                "PyTorchJob/x/u 0 2/3",
            ),
            (
                "jobset.sigs.k8s.io/replicatedjob-name",
                "node",
                vec![job(), owner("jobset.x-k8s.io", "JobSet", json!({"replicatedJobs": jobs})), train],
                "JobSet/x/u 1 6/6",
            ),
            ("ray.io/group", "gpu", vec![owner("ray.io", "RayCluster", ray)], "RayCluster/x/u 0 0/1"),
        ] {
            assert_eq!(place(json!({label: role}), &owners).unwrap(), expected);
        }
    }

    #[test]
    fn each_group_of_a_leader_worker_set_is_a_gang_before_its_labels_are_set() {
        let set = owner("leaderworkerset.x-k8s.io", "LeaderWorkerSet", json!({"leaderWorkerTemplate": {"size": 3}}));
        let leaders = owner("apps", "StatefulSet", json!({}));
        let mut workers = leaders.clone();
        workers["metadata"]["name"] = json!("x-7");
        assert_eq!(place(json!({}), &[leaders.clone(), set.clone()]).unwrap(), "LeaderWorkerSet/x/u/7 0 1/3");
        assert_eq!(place(json!({}), &[workers, leaders, set]).unwrap(), "LeaderWorkerSet/x/u/7 0 2/3");
    }
}
