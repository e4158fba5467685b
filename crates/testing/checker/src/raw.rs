//! A scenario's objects as the API server would have them, after admission.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::dra;
use crate::scenario::{CARD, Devices, Node, Owner, Reservation, Scenario, Stage, Window, Workload};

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
    /// The queue may cordon these.
    pub nodes: Vec<Value>,
    /// These are the MaintenanceWindows, and the GpuReservations that were accepted.
    pub calendar: Vec<Value>,
    /// Each tenant has used so many GPU-hours this month, with its children.
    pub hours_used: BTreeMap<String, f64>,
    /// These are the ResourceSlices, the DeviceClass and the claim templates.
    pub hardware: Vec<Value>,
    /// The queue may add ResourceClaims, and remove them.
    pub claims: Vec<Value>,
    /// These are the Jobs, JobSets and ReplicaSets. Each is deleted when its work has ended.
    pub owners: Vec<Value>,
    pub pods: Vec<Value>,
}

impl RawCluster {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let mut cluster = Self { hardware: vec![dra::class()], ..Self::default() };
        for number in 0..scenario.tenants.len() {
            cluster.tenants.push(tenant(scenario, number));
            cluster.hardware.extend([1, 2, 4, 8].map(|cards| dra::template(&format!("t{number}"), cards)));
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
                cluster.hardware.push(dra::slice(&name, it.cards));
            }
        }
        cluster
    }
}

fn tenant(scenario: &Scenario, number: usize) -> Value {
    let (name, own) = (format!("t{number}"), &scenario.tenants[number]);
    let children = || scenario.tenants.iter().filter(|other| other.parent == Some(number));
    let guaranteed = |pool: usize| own.guaranteed[pool] + children().map(|child| child.guaranteed[pool]).sum::<u32>();
    let mut gpus = json!({"guaranteed": guaranteed(0), "limit": own.limit, "maxPerUser": own.max_per_user});
    if let Some(budget) = own.budget {
        gpus["hoursPerMonth"] = json!(f64::from(budget.gpu_minutes) / 60.0);
        gpus["whenSpent"] = json!(if budget.waits { "wait" } else { "borrow" });
    }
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

pub(crate) fn reservation(number: usize, it: &Reservation) -> Value {
    let from: Value =
        it.from.iter().map(|(tenant, gpus)| json!({"tenant": format!("t{tenant}"), "gpus": gpus})).collect();
    let pool = if it.pool == 0 { "default".into() } else { format!("p{}", it.pool) };
    let (tenant, start, end) = (format!("t{}", it.tenant), time(it.start), time(it.end));
    let spec = json!({"tenant": tenant, "gpus": it.cards, "pool": pool, "from": from, "start": start, "end": end});
    json!({"kind": "GpuReservation", "metadata": {"name": format!("r{number}")}, "spec": spec})
}

pub(crate) fn window(number: usize, it: &Window) -> Value {
    let names: Value = it.nodes.iter().map(|node| format!("n{node}")).collect();
    let selector = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]});
    let spec = json!({"nodeSelector": selector, "start": time(it.start), "end": time(it.end)});
    json!({"kind": "MaintenanceWindow", "metadata": {"name": format!("m{number}")}, "spec": spec})
}

pub(crate) fn owner(name: &str, workload: &Workload) -> Option<Value> {
    let job = |stage: &Stage| json!({"parallelism": stage.pods, "completions": stage.pods});
    let (version, kind, spec) = match (workload.owner, &workload.stages[..]) {
        (Owner::None, _) => return None,
        (Owner::Service, _) => ("apps/v1", "ReplicaSet", json!({"replicas": workload.pod_stages().count()})),
        (Owner::Job, [stage]) => ("batch/v1", "Job", job(stage)),
        (Owner::Job, stages) => {
            let replicated = |(number, stage)| json!({"name": format!("{number}"), "template": {"spec": job(stage)}});
            let jobs: Value = stages.iter().enumerate().map(replicated).collect();
            let spec = json!({"replicatedJobs": jobs, "startupPolicy": {"startupPolicyOrder": "InOrder"}});
            ("jobset.x-k8s.io/v1alpha2", "JobSet", spec)
        }
    };
    let metadata = json!({"namespace": format!("t{}", workload.tenant), "name": name, "uid": name});
    Some(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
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
    if let Some(seconds) = workload.time_limit {
        spec["activeDeadlineSeconds"] = json!(seconds);
    }
    let object = self::owner(owner, workload);
    let kind = object.as_ref().and_then(|object| object["kind"].as_str());
    if let Some(object) = &object {
        metadata["ownerReferences"] = json!([{"apiVersion": object["apiVersion"], "kind": kind, "name": owner, "uid": owner, "controller": true}]);
    }
    if workload.is_queued() {
        let annotations = &mut metadata["annotations"];
        match workload.devices {
            Devices::Cards => limits[GPU] = json!(asked.devices),
            Devices::Slices => limits[SLICE] = json!(asked.devices),
            Devices::Named if !workload.has_a_template => {
                spec["resourceClaims"] =
                    json!([{"name": "sublet-gpus", "resourceClaimName": format!("sublet-gpus-{name}")}]);
                annotations["sublet.dev/requested-gpus"] =
                    json!(json!({"main": {GPU: asked.devices.to_string()}}).to_string());
            }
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
            let mut membership = part(workload, stage);
            membership["gang"] = json!(format!("{kind}/{owner}/{owner}"));
            if kind == "JobSet" {
                membership["needs"] =
                    (0..=stage).map(|stage| (stage.to_string(), workload.stages[stage].pods)).collect();
            }
            membership["later"] = (stage + 1..workload.stages.len()).map(|stage| later_pods(workload, stage)).collect();
            annotations["sublet.dev/member-of"] = json!(membership.to_string());
        }
        spec["priorityClassName"] = json!(format!("sublet-{}", json!(workload.class).as_str().unwrap_or_default()));
        spec["schedulingGates"] = json!([{"name": "sublet.dev/queue"}]);
    } else {
        metadata["annotations"] = json!({"sublet.dev/admitted": "true"});
    }
    if workload.person > 0 {
        metadata["annotations"]["sublet.dev/submitter"] = json!(format!("u{}", workload.person));
    }
    spec["containers"] = json!([{"name": "main", "resources": {"limits": limits}}]);
    json!({"metadata": metadata, "spec": spec})
}

fn part(workload: &Workload, stage: usize) -> Value {
    let pods = workload.stages[stage].pods;
    json!({"stage": stage, "size": pods, "role": stage.to_string(), "roleSize": pods})
}

fn later_pods(workload: &Workload, stage: usize) -> Value {
    let mut later = part(workload, stage);
    later["pod"] = pod("", "", &Workload { owner: Owner::None, ..workload.clone() }, stage, 0);
    later
}

fn time(second: u32) -> String {
    Timestamp::from_second(second.into()).unwrap_or_default().to_string()
}
