//! Which gang a pod belongs to. The webhook works that out from the pod's owners and writes it on the
//! pod, so that the queue needs to know no other project's kinds.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sublet_api::names::label::{GANG, GANG_SIZE};
use sublet_api::virtual_cluster;
use sublet_gpu::Catalogue;

use crate::gang::{self, KUEUE_GROUP, KUEUE_SIZE, LEADER, WORKER};
use crate::{Gang, PodSet, Template, text};

const STATED: &str = "label/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// Unique in the namespace. All stages of one workload share it, and are evicted together.
    pub gang: String,
    /// Members that are made only once others run are in a later stage, which is released by itself.
    pub stage: u32,
    /// How many pods the stage needs.
    pub size: u64,
    pub role: String,
    /// How many of those have this role. Any more are elastic.
    pub role_size: u64,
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
            return Some(Self {
                gang: format!("{STATED}{name}"),
                stage: 0,
                size,
                role: String::new(),
                role_size: size,
            });
        }

        // A Job may be a part of something larger. A RayJob's is not: it only submits the work.
        let whole = owners
            .iter()
            .find(|owner| !matches!(text(&owner["kind"]), "Job" | "CronJob" | "RayJob") && gang::is_known(owner));
        let owner = whole.or(owners.first().filter(|owner| owner["kind"] == "Job"))?;
        let stages = gang::stages(owner, None);
        let uses_gpus = |template: &Template| template.may_use_gpus(catalogue);
        // A TrainJob's templates are in its runtime.
        if !uses_gpus(&Template::of_pod(pod)) && !Template::all_in(owner).iter().any(uses_gpus) {
            return None;
        }
        let (role, group) = place_of(pod, owners, owner);
        let has_role = |member: &&PodSet| member.role.eq_ignore_ascii_case(role);
        let stage = stages.iter().position(|stage| stage.0.iter().any(|member| has_role(&member))).unwrap_or(0);
        let members = stages.get(stage)?;
        let (kind, metadata) = (text(&owner["kind"]), &owner["metadata"]);
        (whole.is_some() || members.size() > 1).then(|| Self {
            gang: format!("{kind}/{}/{}{group}", text(&metadata["name"]), text(&metadata["uid"])),
            stage: stage as u32,
            size: members.size(),
            role: role.to_lowercase(),
            role_size: members.0.iter().find(has_role).map_or(members.size(), |member| member.count),
        })
    }

    /// Any member can write the annotation that a syncer does, and the ledger has to hold it.
    pub fn is_sound(&self) -> bool {
        self.gang.len() <= 448 && self.role.len() <= 253 && self.size > 0 && self.role_size <= self.size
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
        let jobs = json!([{"name": "init"}, {"name": "node", "replicas": 3, "template": job(), "dependsOn": [{}]}]);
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
