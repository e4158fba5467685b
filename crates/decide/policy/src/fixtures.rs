use std::ops::Range;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use sublet_api::{Booking, GpuPool, Pools, TenantSpec};
use sublet_gpu::NodeHardware;
use sublet_gpu::cloud::INSTANCE_TYPE;
use sublet_gpu::dra::ClaimSpec;
use sublet_gpu::dra::simulated::{self, Mode, Model};
use sublet_workload::ClaimedDevices;

use crate::{ClusterInfo, Context, Hardware, Lookups, Verdict, judge, mutate};

pub(crate) const NONE: [&str; 0] = [];

/// The tenant `alpha`, in the namespace of that name.
#[derive(Default)]
pub(crate) struct Case {
    spec: TenantSpec,
    pub(crate) cluster_info: ClusterInfo,
    pub(crate) nodes: Vec<Value>,
    slices: Vec<Value>,
    pub(crate) lookups: Lookups,
    pub(crate) user: &'static str,
}

impl Case {
    pub(crate) fn new(tenant: Value) -> Self {
        Self { spec: serde_json::from_value(with(tenant, "/namespaces", json!(["alpha"]))).unwrap(), ..Self::default() }
    }

    pub(crate) fn settings(mut self, settings: Value) -> Self {
        self.cluster_info.settings = serde_json::from_value(settings).unwrap();
        self
    }

    pub(crate) fn pools(mut self, pools: Value) -> Self {
        let pool = |(name, spec): (&String, &Value)| GpuPool::new(name, serde_json::from_value(spec.clone()).unwrap());
        self.cluster_info.pools = Pools::new(&pools.as_object().unwrap().iter().map(pool).collect::<Vec<_>>());
        self
    }

    /// A reservation `r`. The hours count from now, which is the start of 1970.
    pub(crate) fn reserved(mut self, pool: &str, gpus: i64, hours: Range<i64>) -> Self {
        let [start, end] = [hours.start, hours.end].map(|hour| Timestamp::from_second(hour * 3600).unwrap());
        let booking = Booking { name: "r".into(), pool: pool.into(), gpus, own_gpus: gpus, start, end };
        self.lookups.calendar.reservations.push(booking);
        self
    }

    /// With 64 CPUs and 512Gi. Labels are `key=value` words, under `nvidia.com/`.
    pub(crate) fn node(mut self, resource: &str, count: u32, labels: &str) -> Self {
        let labels = labels.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let labels: Value = labels.map(|(key, value)| (format!("nvidia.com/{key}"), value)).collect();
        let allocatable = json!({"cpu": 64, "memory": "512Gi", resource: count});
        self.nodes.push(json!({"metadata": {"labels": labels}, "status": {"allocatable": allocatable}}));
        self
    }

    /// A node with only a cloud's labels, as `key=value` words. `type` is its instance type, and the others are GKE's.
    pub(crate) fn cloud_node(mut self, count: u32, labels: &str) -> Self {
        let key = |key| if key == "type" { INSTANCE_TYPE.into() } else { format!("cloud.google.com/{key}") };
        let labels = labels.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let labels: Value = labels.map(|(name, value)| (key(name), value)).collect();
        let allocatable = json!({"cpu": 64, "memory": "512Gi", "nvidia.com/gpu": count});
        self.nodes.push(json!({"metadata": {"labels": labels}, "status": {"allocatable": allocatable}}));
        self
    }

    /// A node whose cards a DRA driver hands out.
    pub(crate) fn dra_node(mut self, name: &str, model: Model, cards: u32, mode: Mode) -> Self {
        let metadata = json!({"name": name, "labels": {"kind": "dra"}});
        self.nodes.push(
            json!({"kind": "Node", "metadata": metadata, "status": {"allocatable": {"cpu": 64, "memory": "512Gi"}}}),
        );
        self.slices.extend(simulated::cards(name, model, cards, mode));
        self
    }

    /// Two nodes of H100s, an A100 in 3g slices, a time-sliced T4 and an L4 under MPS.
    pub(crate) fn mixed_cluster(self) -> Self {
        let h100 = "gpu.product=NVIDIA-H100-80GB-HBM3 gpu.family=hopper gpu.compute.major=9 gpu.compute.minor=0 \
                    cuda.runtime-version.major=12 cuda.runtime-version.minor=4";
        let a100 = "gpu.product=NVIDIA-A100-SXM4-40GB gpu.family=ampere mig-3g.20gb.count=2 mig-3g.20gb.memory=20096";
        self.node("nvidia.com/gpu", 8, h100)
            .node("nvidia.com/gpu", 8, h100)
            .node("nvidia.com/mig-3g.20gb", 2, a100)
            .node("nvidia.com/gpu", 4, "gpu.product=Tesla-T4-SHARED gpu.family=turing gpu.replicas=4")
            .node("nvidia.com/gpu.shared", 2, "gpu.product=NVIDIA-L4 gpu.replicas=2 gpu.sharing-strategy=mps")
    }

    /// With two nodes of this card.
    pub(crate) fn member(mut self, name: &str, card: &str, count: u32, spec: Value) -> Self {
        let shape = json!({"pool": "default", "nodes": 2, "labels": {"nvidia.com/gpu.product": card}, "allocatable": {"nvidia.com/gpu": count}});
        let cluster = json!({"metadata": {"name": name}, "spec": spec, "status": {"hardware": {"shapes": [shape]}}});
        let member = crate::MemberInfo::new(&serde_json::from_value(cluster).unwrap(), [], &self.cluster_info.settings);
        self.cluster_info.members.get_or_insert_default().push(member);
        self
    }

    pub(crate) fn claim_template(mut self, name: &str, request: Value) -> Self {
        let template = json!({"spec": {"spec": {"devices": {"requests": [{"exactly": request}]}}}});
        let devices = ClaimedDevices::of(&ClaimSpec::of(&template), |_| None, &self.cluster_info.settings.catalogue);
        self.lookups.claims.insert(("ResourceClaimTemplate".into(), name.into()), devices);
        self
    }

    pub(crate) fn in_context<T>(&self, act: impl FnOnce(&Context) -> T) -> T {
        let catalogue = &self.cluster_info.settings.catalogue;
        let nodes = NodeHardware::all(&self.nodes, &self.slices, catalogue);
        let cluster_info = &ClusterInfo {
            hardware: Hardware::new(&nodes, &self.cluster_info.pools, catalogue),
            ..self.cluster_info.clone()
        };
        let (tenant, spec, lookups) = ("alpha", &self.spec, &self.lookups);
        act(&Context {
            cluster_info,
            tenant,
            spec,
            lineage: &[tenant],
            orphaned: false,
            namespace: tenant,
            user: self.user,
            lookups,
        })
    }

    pub(crate) fn verdict(&self, object: &Value, old: Option<&Value>) -> Verdict {
        self.in_context(|context| judge(object, old, context))
    }

    pub(crate) fn refusals(&self, object: &Value) -> Vec<&'static str> {
        codes(self.verdict(object, None))
    }

    pub(crate) fn update_refusals(&self, object: &Value, old: &Value) -> Vec<&'static str> {
        codes(self.verdict(object, Some(old)))
    }

    /// Its one violation, in full.
    pub(crate) fn refusal(&self, object: &Value) -> String {
        let violations = self.verdict(object, None).violations;
        assert_eq!(violations.len(), 1, "{violations:#?}");
        violations[0].to_string()
    }

    pub(crate) fn warnings(&self, object: &Value) -> String {
        self.verdict(object, None).warnings.join("\n")
    }

    pub(crate) fn updated(&self, pod: &Value, old: Option<&Value>) -> Value {
        let patch = self.in_context(|context| mutate(pod, old, context)).patch;
        let mut after = pod.clone();
        json_patch::patch(&mut after, &serde_json::from_value::<json_patch::Patch>(patch.into()).unwrap()).unwrap();
        after
    }

    /// Also asserts that a second pass is empty, and that the verdict is the same before and after.
    pub(crate) fn mutated(&self, pod: &Value) -> Value {
        let after = self.updated(pod, None);
        assert_eq!(self.in_context(|context| mutate(&after, None, context)).patch, [Value::Null; 0]);
        assert_eq!(self.refusals(&after), self.refusals(pod));
        after
    }
}

fn codes(verdict: Verdict) -> Vec<&'static str> {
    let mut codes: Vec<_> = verdict.violations.iter().map(|violation| violation.code).collect();
    codes.dedup();
    codes
}

/// Sets the field at a JSON Pointer, making the maps on the way.
pub(crate) fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    let field = path.split('/').skip(1).fold(&mut object, |field, key| match key.parse::<usize>() {
        Ok(index) => &mut field[index],
        Err(_) => &mut field[key.replace("~1", "/")],
    });
    *field = value.into();
    object
}

pub(crate) fn pod(resources: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"},
        "spec": {"containers": [{"name": "main", "image": "x", "resources": resources}]},
    })
}

pub(crate) fn gpu_pod(class: Option<&str>) -> Value {
    let pod = pod(json!({"limits": {"nvidia.com/gpu": 1}}));
    class.map_or(pod.clone(), |class| with(pod, "/metadata/labels/workload-class", class))
}

/// A pod of a class that asks for `count` GPUs, with annotations under `sublet.dev/`.
pub(crate) fn asking(class: &str, count: u32, annotations: Value) -> Value {
    let annotations =
        annotations.as_object().unwrap().iter().map(|(key, value)| (format!("sublet.dev/{key}"), value.clone()));
    let pod = with(gpu_pod(Some(class)), "/metadata/annotations", annotations.collect::<Value>());
    with(pod, "/spec/containers/0/resources/limits/nvidia.com~1gpu", count)
}

pub(crate) fn job(parallelism: u32, pod: Value) -> Value {
    let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {}, "spec": {"parallelism": parallelism, "template": template}})
}
