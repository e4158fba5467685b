//! Owners in tenant `a`, and the pods that they make, as those are after admission.

use sublet_api::names::annotation::{LINEAGE, MEMBER_OF};
use sublet_gpu::Catalogue;
use sublet_workload::{Lineage, Membership, text};

use super::*;

/// Its UID is its name.
pub(super) fn owner(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": "a", "name": name, "uid": name}, "spec": spec})
}

pub(super) fn template(gpus: u32) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {"cpu": 1, "nvidia.com/gpu": gpus}}});
    json!({"spec": {"priorityClassName": "sublet-training", "containers": [container]}})
}

pub(super) fn job(name: &str, pods: u32, gpus: u32) -> Value {
    owner("batch/v1", "Job", name, json!({"parallelism": pods, "completions": pods, "template": template(gpus)}))
}

/// Each of its jobs has a name, a number of pods, and their GPUs.
pub(super) fn job_set(name: &str, jobs: &[(&str, u32, u32)]) -> Value {
    let replicated = |&(role, pods, gpus): &(&str, u32, u32)| json!({"name": role, "template": {"spec": job(role, pods, gpus)["spec"]}});
    owner(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        name,
        json!({"replicatedJobs": Vec::from_iter(jobs.iter().map(replicated))}),
    )
}

/// Each group has a leader and one worker.
pub(super) fn leader_worker_set(name: &str, groups: u32, gpus: u32) -> Value {
    let spec = json!({"replicas": groups, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template(gpus)}});
    owner("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec)
}

fn reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

impl World {
    /// A waiting pod. Its owners, the nearest first, are in the cluster from then on.
    pub(super) fn made_by(&mut self, owners: &[&Value], name: &str, gpus: u32, labels: &[(&str, &str)]) -> &mut Value {
        let mut chain: Vec<Value> = owners.iter().copied().cloned().collect();
        for (i, above) in owners.iter().enumerate().skip(1) {
            chain[i - 1]["metadata"]["ownerReferences"] = reference(above);
        }
        for owner in &chain {
            self.others.retain(|other| other["metadata"]["uid"] != owner["metadata"]["uid"]);
            self.others.push(owner.clone());
        }
        let pod = self.waiting(text(&owners[0]["metadata"]["namespace"]), name, gpus);
        pod["metadata"]["ownerReferences"] = reference(owners[0]);
        for (key, value) in labels {
            pod.label(key, value);
        }
        if let Some(index) = pod["metadata"]["labels"][INDEX].as_str().map(String::from) {
            pod.annotate(INDEX, &index);
        }
        if let Some(membership) = Membership::of(pod, &chain, &Catalogue::default()) {
            pod.annotate(MEMBER_OF, &json!(membership).to_string());
        }
        let lineage = json!(Lineage::of(pod, &chain)).to_string();
        pod.annotate(LINEAGE, &lineage)
    }

    pub(super) fn of_job(&mut self, job: &Value, names: &[&str]) {
        let gpus = job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"].as_u64();
        for name in names {
            self.made_by(&[job], name, gpus.unwrap() as u32, &[]);
        }
    }

    pub(super) fn of_job_set(&mut self, set: &Value, role: &str, name: &str, gpus: u32) -> &mut Value {
        let replicated =
            set["spec"]["replicatedJobs"].as_array().unwrap().iter().find(|it| it["name"] == role).unwrap();
        let (label, job_name) =
            ("jobset.sigs.k8s.io/replicatedjob-name", format!("{}-{role}", text(&set["metadata"]["name"])));
        let mut job = owner("batch/v1", "Job", &job_name, replicated["template"]["spec"].clone());
        job.label(label, role)["metadata"]["namespace"] = set["metadata"]["namespace"].clone();
        self.made_by(&[&job, set], name, gpus, &[(label, role)])
    }

    /// Without a leader, it is one. A worker's StatefulSet belongs to its leader's pod.
    pub(super) fn of_group(
        &mut self,
        set: &Value,
        group: &str,
        leader: Option<&str>,
        name: &str,
        gpus: u32,
    ) -> &mut Value {
        let (set_name, mut owners) = (text(&set["metadata"]["name"]), Vec::new());
        if let Some(leader) = leader {
            let mut pod = self.pod(leader).clone();
            (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
            owners = vec![owner("apps/v1", "StatefulSet", &format!("{leader}-workers"), json!({})), pod];
        }
        owners.extend([owner("apps/v1", "StatefulSet", &format!("{set_name}-leaders"), json!({})), set.clone()]);
        let labels = [
            ("leaderworkerset.sigs.k8s.io/name", set_name),
            ("leaderworkerset.sigs.k8s.io/group-index", group),
            ("leaderworkerset.sigs.k8s.io/worker-index", if leader.is_some() { "1" } else { "0" }),
            ("leaderworkerset.sigs.k8s.io/template-revision-hash", text(&set["spec"]["revision"])),
        ];
        self.made_by(&Vec::from_iter(&owners), name, gpus, &labels)
    }

    pub(super) fn owner_named(&mut self, name: &str) -> &mut Value {
        self.others.iter_mut().find(|other| other["metadata"]["name"] == name).unwrap()
    }

    pub(super) fn fail(&mut self, pod: &str) {
        self.pod(pod)["status"] = json!({"phase": "Failed"});
    }

    /// It has 30 seconds to stop.
    pub(super) fn delete(&mut self, pod: &str) {
        self.pod(pod)["metadata"]["deletionTimestamp"] = json!(self.now.after(30).to_string());
    }
}

pub(super) const INDEX: &str = "batch.kubernetes.io/job-completion-index";
