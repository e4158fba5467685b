use super::{Cluster, Edit, Team, Value, gpu_pod, job, json, list, node, pool};

/// A pool of its own on the shared cluster, with the nodes `NAME-0`, `NAME-1` and so on, and no minimum
/// run time. Only the tenants `NAME-owner` and `NAME-guest` may use it.
pub struct TestPool(&'static str);

impl TestPool {
    pub fn new(name: &'static str, gpus: &[u32]) -> Self {
        Self::of(name, gpus.iter().zip(0..).map(|(gpus, i)| node(&format!("{name}-{i}"), name, *gpus)).collect())
    }

    pub fn of(name: &'static str, nodes: Vec<Value>) -> Self {
        let (admin, count) = (Cluster::shared().admin(), nodes.len());
        let tenants = ["owner", "guest"].map(|role| format!("{name}-{role}"));
        let spec = json!({"nodeSelector": {"matchLabels": {"test": name}}, "tenants": tenants, "minRunSeconds": 0});
        admin.create(&list([pool(name, spec)].into_iter().chain(nodes))).ok();
        admin.sees(&format!("gpupool {name}"), "/status/nodes", count);
        let is_tainted = || admin.get(&format!("nodes -l test={name}")).to_string().contains("not-ready");
        super::eventually_eq(is_tainted, false);
        Self(name)
    }

    pub fn owner(&self, guaranteed: u32) -> Team {
        let spec =
            json!({"gpus": {"pools": {self.0: {"guaranteed": guaranteed}}}, "classes": ["real-time", "training"]});
        Team::new(&format!("{}-owner", self.0), spec)
    }

    pub fn guest(&self, spec: Value) -> Team {
        Team::new(&format!("{}-guest", self.0), spec)
    }

    pub fn pod(&self, name: &str, gpus: u32) -> Value {
        gpu_pod(name, gpus).on_nodes(self.0)
    }
}

/// A Job that runs in one wave, and so is a gang. One counted failure ends it.
pub fn gang_job(name: &str, size: u32, pod: &Value) -> Value {
    job(name, pod).set("/spec/parallelism", size).set("/spec/completions", size).set("/spec/backoffLimit", 0)
}

/// The pods `NAME0`, `NAME1` and so on, in a gang by their labels.
pub fn gang(name: &str, size: u32, pod: &Value) -> Vec<Value> {
    let pod = pod.clone().label("sublet.dev/gang", name).label("sublet.dev/gang-size", &size.to_string());
    (0..size).map(|i| pod.clone().set("/metadata/name", format!("{name}{i}"))).collect()
}
