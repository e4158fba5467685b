//! A scenario's objects as the API server would have them, after admission.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::scenario::{CARD, Devices, Node, Owner, Scenario, Workload};

pub(crate) const GRACE_SECONDS: u32 = 30;
const GPU: &str = "nvidia.com/gpu";
const SLICE: &str = "nvidia.com/mig-1g.10gb";

/// There are no Settings, so all defaults apply. Each tenant owns the namespace of its name.
#[derive(Default)]
pub struct RawCluster {
    /// This is in seconds since 1970.
    pub now: u32,
    pub tenants: Vec<Value>,
    pub pools: Vec<Value>,
    pub nodes: Vec<Value>,
    pub resource_slices: Vec<Value>,
    pub pods: Vec<Value>,
}

impl RawCluster {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let mut cluster = Self::default();
        for number in 0..scenario.tenants.len() {
            cluster.tenants.push(tenant(scenario, number));
        }
        for (number, pool) in scenario.pools.iter().enumerate().skip(1) {
            let tenants = pool.dedicated_to.map(|tenant| [format!("t{tenant}")]);
            let spec = json!({"nodeSelector": {"matchLabels": {"pool": format!("p{number}")}}, "tenants": tenants});
            cluster.pools.push(json!({"metadata": {"name": format!("p{number}")}, "spec": spec}));
        }
        for (number, it) in scenario.nodes.iter().enumerate() {
            let (name, devices) = (format!("n{number}"), scenario.pools[it.pool].devices);
            cluster.nodes.push(node(&name, it, devices));
            if devices == Devices::Named {
                let cards: Value = (0..it.cards).map(|card| json!({"name": format!("gpu-{card}")})).collect();
                let spec =
                    json!({"driver": "gpu.nvidia.com", "nodeName": name, "pool": {"name": name}, "devices": cards});
                cluster.resource_slices.push(json!({"metadata": {"name": name}, "spec": spec}));
            }
        }
        cluster
    }
}

fn tenant(scenario: &Scenario, number: usize) -> Value {
    let (name, own) = (format!("t{number}"), &scenario.tenants[number]);
    let children = || scenario.tenants.iter().filter(|other| other.parent == Some(number));
    let guaranteed = |pool: usize| own.guaranteed[pool] + children().map(|child| child.guaranteed[pool]).sum::<u32>();
    let mut gpus = json!({"guaranteed": guaranteed(0), "limit": own.limit});
    for pool in 1..scenario.pools.len() {
        gpus["pools"][format!("p{pool}")] = json!({"guaranteed": guaranteed(pool)});
    }
    let parent = own.parent.map(|parent| format!("t{parent}"));
    json!({"metadata": {"name": name}, "spec": {"parent": parent, "namespaces": [name], "gpus": gpus}})
}

fn node(name: &str, node: &Node, devices: Devices) -> Value {
    let product = if node.is_newer_model { "NVIDIA-H100-80GB-HBM3" } else { "NVIDIA-A100-SXM4-80GB" };
    let mut labels =
        json!({"kubernetes.io/hostname": name, "pool": format!("p{}", node.pool), "nvidia.com/gpu.product": product});
    let mut allocatable = json!({"cpu": node.cpus, "memory": format!("{}Gi", node.gibibytes), "pods": 110});
    match devices {
        Devices::Cards => allocatable[GPU] = json!(node.cards),
        Devices::Slices => {
            allocatable[SLICE] = json!(node.cards * CARD);
            labels["nvidia.com/mig.strategy"] = json!("mixed");
            labels[format!("{SLICE}.count")] = json!((node.cards * CARD).to_string());
        }
        Devices::Named => {}
    }
    json!({"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}})
}

/// `owner` is the name of the pod's workload.
pub(crate) fn pod(name: &str, owner: &str, workload: &Workload, stage: usize, now: u32) -> Value {
    let asked = workload.stages[stage];
    let mut limits = json!({"cpu": asked.cpus, "memory": format!("{}Gi", asked.gibibytes)});
    let mut metadata = json!({"namespace": format!("t{}", workload.tenant), "name": name, "uid": name, "creationTimestamp": time(now)});
    let mut spec = json!({"terminationGracePeriodSeconds": GRACE_SECONDS});
    if let Some(pool) = workload.pool {
        spec["nodeSelector"] = json!({"pool": format!("p{pool}")});
    }
    let kind = match workload.owner {
        Owner::None => None,
        Owner::Service => Some("ReplicaSet"),
        Owner::Job if workload.stages.len() == 1 => Some("Job"),
        Owner::Job => Some("JobSet"),
    };
    if let Some(kind) = kind {
        metadata["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": owner, "controller": true}]);
    }
    if workload.is_queued() {
        let annotations = &mut metadata["annotations"];
        match workload.devices {
            Devices::Cards => limits[GPU] = json!(asked.devices),
            Devices::Slices => limits[SLICE] = json!(asked.devices),
            Devices::Named => {
                spec["resourceClaims"] =
                    json!([{"name": "gpus", "resourceClaimTemplateName": format!("cards-{}", asked.devices)}]);
                annotations["sublet.dev/claims"] = json!(json!({"": {GPU: asked.devices.to_string()}}).to_string());
            }
        }
        if workload.refuses_to_borrow {
            annotations["sublet.dev/borrow"] = json!("false");
        }
        if let Some(kind) = kind.filter(|_| workload.pod_stages().count() > 1) {
            let gang = format!("{kind}/{owner}");
            let membership = json!({"gang": gang, "stage": stage, "size": asked.pods, "role": stage.to_string(), "roleSize": asked.pods});
            annotations["sublet.dev/member-of"] = json!(membership.to_string());
        }
        spec["priorityClassName"] = json!(format!("sublet-{}", json!(workload.class).as_str().unwrap_or_default()));
        spec["schedulingGates"] = json!([{"name": "sublet.dev/queue"}]);
    } else {
        metadata["annotations"] = json!({"sublet.dev/admitted": "true"});
    }
    spec["containers"] = json!([{"name": "main", "resources": {"limits": limits}}]);
    json!({"metadata": metadata, "spec": spec})
}

fn time(second: u32) -> String {
    Timestamp::from_second(second.into()).unwrap_or_default().to_string()
}
