//! Plays JobSet's controller in its order: it makes a replicated job only once the one before is ready.

use super::{Edit, Team, Value, gang_job, json, object};

pub struct JobSet(Value);

impl JobSet {
    /// Each of its jobs has a name and a number of pods. It needs the CRD.
    pub fn in_order(name: &str, pod: &Value, jobs: &[(&str, u32)]) -> Value {
        let replicated = |&(role, pods): &(&str, u32)| {
            let spec = gang_job("", pods, pod)["spec"].take().set("/template/metadata", json!({}));
            json!({"name": role, "replicas": 1, "template": {"spec": spec}})
        };
        let spec = json!({"startupPolicy": {"startupPolicyOrder": "InOrder"}, "replicatedJobs": Vec::from_iter(jobs.iter().map(replicated))});
        object("jobset.x-k8s.io/v1alpha2", "JobSet", name, spec).class("training")
    }

    #[track_caller]
    pub fn submit(team: &Team, set: &Value) -> Self {
        Self(team.editor.create(set).json())
    }

    #[track_caller]
    pub fn make_job(&self, team: &Team, position: usize) {
        let (name, replicated) =
            (self.0["metadata"]["name"].as_str().unwrap(), &self.0["spec"]["replicatedJobs"][position]);
        let name_of = |position: usize| {
            format!("{name}-{}-0", self.0["spec"]["replicatedJobs"][position]["name"].as_str().unwrap())
        };
        if let Some(before) = position.checked_sub(1) {
            let pods = self.0["spec"]["replicatedJobs"][before]["template"]["spec"]["parallelism"].clone();
            team.admin.sees(&format!("job {}", name_of(before)), "/status/ready", pods);
        }
        let owner = json!({"apiVersion": self.0["apiVersion"], "kind": "JobSet", "name": name, "uid": self.0["metadata"]["uid"], "controller": true});
        let labels = json!({"jobset.sigs.k8s.io/replicatedjob-name": replicated["name"]});
        let job = object("batch/v1", "Job", &name_of(position), replicated["template"]["spec"].clone())
            .set("/metadata/ownerReferences", json!([owner]))
            .set("/metadata/labels", labels.clone())
            .set("/spec/template/metadata/labels", labels);
        team.admin.with("--as system:jobset --as-group system:masters").create(&job).ok();
    }
}
