//! A cluster in a few vectors, with just enough of its controllers to carry out a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use sublet_api::autoscaling::{Autoscaling, STAY};
use sublet_api::names::annotation::CORDONED;
use sublet_api::names::annotation::{
    ABANDONED, ADMITTED, ALLOWED, MEMBER_OF, POOL, RELEASED, REPLACEMENT, TERMS, TURN,
};
use sublet_api::names::label::CAPACITY;
use sublet_api::{GpuPool, Pools, SettingsSpec};
use sublet_cluster::*;
use sublet_cluster::{Calendar, Reservation, Window};
use sublet_gpu::dra::{DeviceClass, OwnRequest, Slice};
use sublet_gpu::mig::{self, Phase};
use sublet_workload::{Maker, text};

use crate::Cordon;
use crate::*;

/// Each tenant owns the namespace of its name. Pods' names are unique.
#[derive(Clone, Default)]
pub(super) struct World {
    pub(super) now: Time,
    pub(super) settings: Value,
    pub(super) tenants: Vec<Value>,
    pub(super) pools: Vec<GpuPool>,
    pub(super) nodes: Vec<Value>,
    pub(super) pods: Vec<Value>,
    /// Owners, disruption budgets, claims, volumes, storage classes, namespaces, GpuNodes, the objects of DRA, windows,
    /// and the reservations that are in force.
    pub(super) others: Vec<Value>,
    pub(super) ledger: Ledger,
    pub(super) hours_used: BTreeMap<String, f64>,
    pub(super) batch: Option<usize>,
    /// Someone else binds the pods that have DRA claims.
    pub(super) has_a_scheduler: bool,
    pub(super) is_1_34: bool,
    /// This is learnt at each step, as by the queue.
    pub(super) autoscaling: Arc<Autoscaling>,
    pub(super) placeholders: Placeholders,
    pub(super) node_requests: Vec<NodeRequest>,
    pub(super) nodes_to_clear: Vec<String>,
    /// Of the last plan.
    pub(super) usage: BTreeMap<String, Usage>,
    pub(super) wake: Option<Time>,
    pub(super) messages: Vec<String>,
    /// Each waiting pod has its reason, with the advice.
    pub(super) reasons: BTreeMap<String, String>,
    /// Each as `POD: REASON`.
    pub(super) warnings: Vec<String>,
    made: u32,
    /// The last plan was made for these.
    last_pods: Vec<Arc<Pod>>,
}

/// Tenant `a`, and nodes `n0`, `n1` and so on with these many cards.
pub(super) fn world(tenant: Value, nodes: &[u32]) -> World {
    let mut world = World { now: Time(0).after(1_000_000), settings: json!({}), ..World::default() };
    world.tenant("a", tenant);
    for (i, gpus) in nodes.iter().enumerate() {
        world.node(&format!("n{i}"), *gpus);
    }
    world
}

impl World {
    pub(super) fn tenant(&mut self, name: &str, mut spec: Value) {
        spec["namespaces"] = json!([name]);
        self.tenants.retain(|tenant| tenant["metadata"]["name"] != name);
        self.tenants.push(json!({"metadata": {"name": name}, "spec": spec}));
    }

    pub(super) fn pool(&mut self, name: &str, spec: Value) {
        self.pools.push(GpuPool::new(name, serde_json::from_value(spec).unwrap()));
    }

    pub(super) fn node(&mut self, name: &str, gpus: u32) -> &mut Value {
        self.nodes.push_mut(json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"allocatable": {"cpu": 64, "pods": 110, "nvidia.com/gpu": gpus}},
        }))
    }

    /// Each is made a millisecond after the last.
    pub(super) fn waiting(&mut self, tenant: &str, name: &str, gpus: u32) -> &mut Value {
        (self.made, self.now) = (self.made + 1, Time(self.now.0 + 1));
        let uid = format!("uid-{:05}", self.made);
        self.pods.push_mut(json!({
            "metadata": {"namespace": tenant, "name": name, "uid": uid, "creationTimestamp": self.now.to_string()},
            "spec": {
                "priorityClassName": "sublet-training",
                "schedulingGates": [{"name": "sublet.dev/queue"}],
                "containers": [{"resources": {"limits": {"cpu": 1, "nvidia.com/gpu": gpus}}}],
            },
        }))
    }

    /// Released by the queue an hour ago.
    pub(super) fn running(&mut self, tenant: &str, name: &str, node: &str, gpus: u32) -> &mut Value {
        let released = Time(self.now.0 - 3_600_000).to_string();
        let pod = self.waiting(tenant, name, gpus).annotate(RELEASED, &released);
        bind(pod, node);
        pod
    }

    /// The waiting pods `NAME0`, `NAME1` and so on, of one Job but in no gang.
    pub(super) fn sweep(&mut self, tenant: &str, name: &str, pods: usize, gpus: u32) -> &mut [Value] {
        for i in 0..pods {
            self.waiting(tenant, &format!("{name}{i}"), gpus).owner("Job", name);
        }
        let first = self.pods.len() - pods;
        &mut self.pods[first..]
    }

    /// A pod without GPUs, which the scheduler has bound an hour ago.
    pub(super) fn cpu_pod(&mut self, tenant: &str, name: &str, node: &str, cpus: u32) -> &mut Value {
        let created = Time(self.now.0 - 3_600_000).to_string();
        let pod = self.waiting(tenant, name, 0).annotate(ADMITTED, "true");
        pod["metadata"]["creationTimestamp"] = json!(created);
        pod["spec"] = json!({"containers": [{"resources": {"limits": {"cpu": cpus}}}]});
        bind(pod, node);
        pod
    }

    /// Pods `NAME0`, `NAME1` and so on.
    pub(super) fn gang(&mut self, tenant: &str, name: &str, size: u32, gpus: u32) -> &mut [Value] {
        (0..size).for_each(|i| _ = self.waiting(tenant, &format!("{name}{i}"), gpus).member(name, size));
        let first = self.pods.len() - size as usize;
        &mut self.pods[first..]
    }

    pub(super) fn pod(&mut self, name: &str) -> &mut Value {
        self.pods.iter_mut().find(|pod| pod["metadata"]["name"] == name).unwrap()
    }

    pub(super) fn node_named(&mut self, name: &str) -> &mut Value {
        self.nodes.iter_mut().find(|node| node["metadata"]["name"] == name).unwrap()
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.pods.retain(|pod| pod["metadata"]["name"] != name);
    }

    pub(super) fn pass(&mut self, seconds: u32) {
        self.now = self.now.after(seconds);
    }

    /// The pods that were being deleted are gone, and their owners have made new ones of the same names.
    pub(super) fn restart_evicted(&mut self) {
        let evicted: Vec<_> =
            self.pods.extract_if(.., |pod| pod["metadata"]["deletionTimestamp"].is_string()).collect();
        for mut old in evicted {
            let new = self.waiting(text(&old["metadata"]["namespace"]), text(&old["metadata"]["name"]), 0);
            if let Some(annotations) = old["metadata"]["annotations"].as_object_mut() {
                annotations.retain(|key, _| {
                    ![RELEASED, REPLACEMENT, ABANDONED, POOL, TERMS, TURN, STAY[0].0, STAY[1].0].contains(&key.as_str())
                });
            }
            if let Some(labels) = old["metadata"]["labels"].as_object_mut() {
                labels.remove(CAPACITY);
            }
            for field in ["labels", "annotations", "ownerReferences"] {
                new["metadata"][field] = old["metadata"][field].take();
            }
            for field in ["priorityClassName", "containers", "volumes"] {
                new["spec"][field] = old["spec"][field].take();
            }
        }
    }

    /// Plans and carries out. Says for each pod its node, `anywhere`, why it waits, or `evicted: CAUSE`,
    /// and for each node that is written to, its layout.
    pub(super) fn step(&mut self) -> Value {
        self.step_where(|_| true)
    }

    /// Makes a pass after the minimum run time, and returns the pods that it evicts.
    pub(super) fn victims(&mut self) -> Vec<String> {
        self.pass(60);
        let outcome = self.step();
        let evicted = outcome.as_object().unwrap().iter().filter(|(_, outcome)| text(outcome).starts_with("evicted"));
        evicted.map(|(name, _)| name.clone()).collect()
    }

    /// Only the writes that pass `lands` are made.
    pub(super) fn step_where(&mut self, mut lands: impl FnMut(&str) -> bool) -> Value {
        // The ledger is as it comes back from the API server.
        let stored = serde_json::from_value(json!(self.ledger)).unwrap();
        let ledger = Ledger { lowered_budget: self.ledger.lowered_budget, ..stored };
        let snapshot = self.snapshot();
        let plan = plan(&snapshot, &ledger, self.now, self.batch.unwrap_or(usize::MAX));
        self.last_pods.clone_from(&snapshot.pods);
        self.autoscaling = snapshot.pools.autoscaling().clone();
        self.carry_out(plan, &mut lands)
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        let settings: SettingsSpec = serde_json::from_value(self.settings.clone()).unwrap();
        let spec = |tenant: &Value| {
            let spec = serde_json::from_value(tenant["spec"].clone()).unwrap();
            (text(&tenant["metadata"]["name"]).to_owned(), Arc::new(spec))
        };
        let mut reader = PodReader::default();
        let mut pods: Vec<_> = self.pods.iter().filter_map(|pod| reader.read(pod)).map(Arc::new).collect();
        pods.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        let departures = self.departures(&pods);
        let mut claims = ClaimReader::default();
        let listers = Listers {
            resource_claims: self.all("ResourceClaim", |claim| Some(claims.read(claim))),
            claim_templates: self.all("ResourceClaimTemplate", |template| Some(claims.spec(template))),
            device_classes: self.all("DeviceClass", |class| Some(DeviceClass::from_object(class))),
            makers: self.makers(&departures),
            namespaces: self.all("Namespace", |namespace| {
                let map = |key| serde_json::from_value(namespace["metadata"][key].clone()).unwrap();
                Namespace::new(&map("labels"), &map("annotations"))
            }),
            jobs: self.all("Job", Job::from_object),
            disruption_budgets: self.all("PodDisruptionBudget", DisruptionBudget::from_object),
            volume_claims: self.all("PersistentVolumeClaim", VolumeClaim::from_object),
            volumes: self.all("PersistentVolume", |volume| Some(Volume::from_object(volume))),
            late_binding_classes: self.all("StorageClass", StorageClass::from_object),
            gpu_reports: self
                .all("GpuNode", |node| Some(GpuReport::new(&serde_json::from_value(node.clone()).unwrap()))),
        };
        let slices: Vec<_> = self.others.iter().filter_map(Slice::from_object).map(Arc::new).collect();
        let node = |node: &Value| {
            let node = Node::from_object(node, &settings.catalogue);
            let own: Vec<_> = slices.iter().filter(|slice| slice.node == node.name).cloned().collect();
            Arc::new(if own.is_empty() { node } else { node.with_slices(&own, &settings.catalogue) })
        };
        let nodes: Vec<_> = self.nodes.iter().map(node).collect();
        let pools = Pools::new(&self.pools).with_autoscaling(self.autoscaling.clone());
        let learnt = views::learn_shapes(&pools, &nodes, None, &settings.catalogue, self.now);
        Arc::new(Snapshot {
            placeholders: self.placeholders.clone(),
            calendar: Arc::new(self.calendar()),
            hours_used: self.hours_used.clone(),
            tenants: self.tenants.iter().map(spec).collect(),
            deleted_since: self.ledger.deleted_since().clone(),
            pools: Arc::new(pools.with_autoscaling(Arc::new(learnt))),
            nodes,
            pods,
            settings: Arc::new(settings),
            listers,
            departures,
            stand_ins: Vec::new(),
            has_the_scheduler_of_1_34: self.is_1_34,
        })
    }

    fn calendar(&self) -> Calendar {
        let mut calendar = Calendar::default();
        for object in &self.others {
            let (name, spec) = (text(&object["metadata"]["name"]), || object["spec"].clone());
            match text(&object["kind"]) {
                "GpuReservation" => {
                    calendar.reservations.extend(Reservation::new(name, &serde_json::from_value(spec()).unwrap()))
                }
                "MaintenanceWindow" => {
                    calendar.windows.extend(Window::new(name, &serde_json::from_value(spec()).unwrap()))
                }
                _ => {}
            }
        }
        calendar
    }

    fn departures(&self, pods: &[Arc<Pod>]) -> Vec<Departure> {
        let mut departures = Vec::new();
        for pod in deletions(&self.last_pods, pods) {
            let raw = self.pods.iter().find(|raw| raw["metadata"]["uid"] == pod.uid).unwrap_or(&Value::Null);
            if raw["status"]["phase"] != "Succeeded" {
                let failed = PodReader::default().read_failed(raw).filter(|_| raw["status"]["phase"] == "Failed");
                departures.push(Departure { has_failed: failed.is_some(), pod: failed.map_or(pod.clone(), Arc::new) });
            }
        }
        departures
    }

    /// An owner that is not among the other objects has been deleted.
    fn makers(&self, departures: &[Departure]) -> Lister<Maker> {
        let mut asked = self.ledger.makers();
        asked.extend(departures.iter().filter_map(|it| Some((it.pod.namespace.as_str(), it.pod.maker()?))));
        let answer = |(namespace, owner): (&str, &Owner)| {
            let object = self.others.iter().find(|other| other["metadata"]["uid"] == owner.uid);
            Named::new(namespace, &owner.uid, object.map_or(Maker::Idle, Maker::of))
        };
        asked.into_iter().map(answer).collect()
    }

    fn carry_out(&mut self, plan: Plan, mut lands: impl FnMut(&str) -> bool) -> Value {
        let mut outcome = json!({});
        plan.waiting.values().flatten().for_each(|(pod, wait)| outcome[&pod.name] = json!(wait.code()));
        let reasons =
            plan.waiting.values().flatten().map(|(pod, it)| (pod.name.clone(), format!("{it}; {}", it.help())));
        self.reasons = reasons.collect();
        self.messages.clear();
        for order in &plan.orders {
            match order {
                Order::Release { pod, pin, at, replacement, terms, beside, claims, marks } => {
                    self.messages.extend(beside.map(|class| format!("{} is beside {class}", pod.name)));
                    outcome[&pod.name] = match pin {
                        Some(Pin::Hostname(node) | Pin::Name(node) | Pin::Claim(node) | Pin::Movable { node, .. }) => {
                            json!(node)
                        }
                        Some(pin) => json!(pin),
                        None => json!("anywhere"),
                    };
                    if lands(&pod.name) {
                        self.write_claims(pod, claims);
                        let binds = !self.has_a_scheduler || pod.own_claim.is_none() && pod.resource_claims.is_empty();
                        let raw = self
                            .pod(&pod.name)
                            .annotate(RELEASED, &at.to_string())
                            .annotate(REPLACEMENT, &replacement.to_string())
                            .record(terms.as_ref());
                        marks.iter().for_each(|(key, value)| _ = raw.annotate(key, value));
                        raw["spec"]["schedulingGates"] = json!([]);
                        for (field, value) in
                            pin.iter().flat_map(|pin| pin.spec_patch(&pod.demand).as_object().cloned().unwrap())
                        {
                            raw["spec"][field] = value;
                        }
                        match pin {
                            Some(
                                Pin::Hostname(node) | Pin::Name(node) | Pin::Claim(node) | Pin::Movable { node, .. },
                            ) if binds && is_untouched(&raw["status"]) => bind(raw, node),
                            _ => {}
                        }
                    }
                }
                Order::Evict { pods, cause, message, force } => {
                    self.messages.push(message.clone());
                    for (pod, grace) in pods {
                        outcome[&pod.name] =
                            json!(format!("{}: {}", if *force { "forced" } else { "evicted" }, cause.code()));
                        if lands(&pod.name) {
                            self.pod(&pod.name)["metadata"]["deletionGracePeriodSeconds"] = json!(grace);
                            self.pod(&pod.name)["metadata"]["deletionTimestamp"] =
                                json!(self.now.after(*grace).to_string());
                        }
                    }
                }
                Order::Claim { pod, claims } => self.write_claims(pod, claims),
                Order::Nominate { pod, node } => self.pod(&pod.name)["status"]["nominatedNodeName"] = json!(node),
                Order::Record { pod, terms } => _ = self.pod(&pod.name).record(Some(terms)),
                Order::Mark { pod, marks } => {
                    marks.iter().for_each(|(key, value)| _ = self.pod(&pod.name).annotate(key, value))
                }
                Order::ShortenGrace { pod, grace } => outcome[&pod.name] = json!(format!("hurried to {grace} s")),
                Order::KeepTurn { pod, turn } => _ = self.pod(&pod.name).annotate(TURN, &turn.to_string()),
                Order::DeclareLost { pod } => outcome[&pod.name] = json!("lost"),
                Order::Abandon { pod, mark } => {
                    outcome[&pod.name] = json!("abandoned");
                    if lands(&pod.name) {
                        self.pod(&pod.name).annotate(ABANDONED, &mark.to_string());
                    }
                }
            }
        }
        for Relabel { node, to, .. } in &plan.relabels {
            let phase = if to.phase == Phase::Settled { "settled in" } else { "to" };
            outcome[node] = json!(format!("{phase} {}", to.layout.name));
            if lands(node) {
                let node = self.node_named(node).annotate(mig::RECORD, &json!(to).to_string());
                if to.phase != Phase::Settled {
                    node.label(mig::CONFIG, &to.layout.name).label(mig::STATE, "");
                }
            }
        }
        for Cordon { node, is_on } in &plan.cordons {
            outcome[node] = json!(if *is_on { "cordoned" } else { "uncordoned" });
            self.node_named(node).annotate(CORDONED, &is_on.to_string())["spec"]["unschedulable"] = json!(is_on);
        }
        self.warnings = plan.warnings.iter().map(|(pod, w)| format!("{}: {}", pod.name, w.concern.code())).collect();
        self.warnings.extend(plan.maintenance_notices.iter().map(|it| format!("{}: Maintenance", it.pod.name)));
        self.usage = plan.usage.iter().map(|(name, usage)| (name.to_string(), usage.clone())).collect();
        (self.node_requests, self.nodes_to_clear) = (plan.node_requests, Vec::from_iter(plan.nodes_to_clear));
        (self.ledger, self.wake) = (plan.ledger, plan.wake);
        outcome
    }

    fn write_claims(&mut self, pod: &Pod, writes: &ClaimWrites) {
        self.others.retain(|other| writes.stale.is_none_or(|stale| other["metadata"]["uid"] != stale.uid));
        if let Some((claim, requests)) = pod.own_claim.as_ref().zip(writes.own.as_ref()) {
            self.made += 1;
            let owner =
                json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true});
            let metadata = json!({"namespace": pod.namespace, "name": claim.name, "uid": format!("claim-{}", self.made), "ownerReferences": [owner]});
            self.others
                .push(json!({"kind": "ResourceClaim", "metadata": metadata, "spec": OwnRequest::spec(requests)}));
        }
        for (_, claim) in &writes.allow {
            self.others
                .iter_mut()
                .find(|other| other["metadata"]["uid"] == claim.uid)
                .unwrap()
                .annotate(ALLOWED, &claim.uid);
        }
    }

    fn all<T>(&self, kind: &str, mut read: impl FnMut(&Value) -> Option<T>) -> Lister<T> {
        let of_kind = self.others.iter().filter(|other| other["kind"] == kind);
        of_kind.filter_map(|other| Some(Named::after(other, read(other)?))).collect()
    }

    /// The pods with this value of the label `sublet.dev/capacity`.
    pub(super) fn labelled(&self, capacity: &str) -> Vec<&str> {
        let pods = self.pods.iter().filter(|pod| pod["metadata"]["labels"][CAPACITY] == capacity);
        pods.map(|pod| text(&pod["metadata"]["name"])).collect()
    }

    /// The GPUs that each of these tenants holds.
    pub(super) fn held<const N: usize>(&self, tenants: [&str; N]) -> [f64; N] {
        tenants.map(|tenant| self.usage[tenant].held.rounded())
    }
}

/// A test gives a pod a status to keep the scheduler from binding it.
fn is_untouched(status: &Value) -> bool {
    status
        .as_object()
        .is_none_or(|fields| fields.keys().all(|it| it == "nominatedNodeName" || it == "resourceClaimStatuses"))
}

fn bind(pod: &mut Value, node: &str) {
    pod["spec"]["schedulingGates"] = json!([]);
    pod["spec"]["nodeName"] = json!(node);
    pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "resourceClaimStatuses": pod["status"]["resourceClaimStatuses"]});
}

pub(super) trait Edit {
    fn annotate(&mut self, key: &str, value: &str) -> &mut Self;
    fn label(&mut self, key: &str, value: &str) -> &mut Self;
    fn record(&mut self, terms: Option<&Terms>) -> &mut Self;
    fn class(&mut self, class: &str) -> &mut Self;
    fn cpus(&mut self, cpus: u32) -> &mut Self;
    fn owner(&mut self, kind: &str, name: &str) -> &mut Self;
    /// No two pods with this label `app` share a node.
    fn apart(&mut self, app: &str) -> &mut Self;
    /// In a gang by its labels.
    fn member(&mut self, gang: &str, size: u32) -> &mut Self;
    /// In an owner's gang: its stage, its role and the places for that, and the size of the stage.
    fn role(&mut self, gang: &str, stage: u32, role: (&str, u32), size: u32) -> &mut Self;
}

impl Edit for Value {
    fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self["metadata"]["annotations"][key] = json!(value);
        self
    }

    fn label(&mut self, key: &str, value: &str) -> &mut Self {
        self["metadata"]["labels"][key] = json!(value);
        self
    }

    fn record(&mut self, terms: Option<&Terms>) -> &mut Self {
        let Some(terms) = terms else { return self };
        self.annotate(TERMS, &json!(terms).to_string()).label(CAPACITY, terms.capacity.name())
    }

    fn class(&mut self, class: &str) -> &mut Self {
        self["spec"]["priorityClassName"] = json!(format!("sublet-{class}"));
        self
    }

    fn cpus(&mut self, cpus: u32) -> &mut Self {
        self["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!(cpus);
        self
    }

    fn owner(&mut self, kind: &str, name: &str) -> &mut Self {
        self["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true}]);
        self
    }

    fn apart(&mut self, app: &str) -> &mut Self {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
        self["spec"]["affinity"] =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        self.label("app", app)
    }

    fn member(&mut self, gang: &str, size: u32) -> &mut Self {
        self.label("sublet.dev/gang", gang).label("sublet.dev/gang-size", &size.to_string());
        self.role(&format!("label/{gang}"), 0, ("", size), size)
    }

    fn role(&mut self, gang: &str, stage: u32, (role, places): (&str, u32), size: u32) -> &mut Self {
        self.annotate(
            MEMBER_OF,
            &json!({"gang": gang, "stage": stage, "size": size, "role": role, "roleSize": places}).to_string(),
        )
    }
}
