use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use sublet_api::{GpuPool, Pools, TenantSpec};

use super::*;

/// Raw objects, as the API server would send them. Each tenant owns the namespace of its name.
#[derive(Default)]
struct World {
    tenants: BTreeMap<String, TenantSpec>,
    pools: Vec<GpuPool>,
    catalogue: sublet_gpu::Catalogue,
    nodes: Vec<Value>,
    pods: Vec<Value>,
}

impl World {
    fn tenant(&mut self, name: &str, mut spec: Value) {
        spec["namespaces"] = json!([name]);
        self.tenants.insert(name.into(), serde_json::from_value(spec).unwrap());
    }

    fn node(&mut self, name: &str, gpus: u32) -> &mut Value {
        self.nodes.push_mut(json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"allocatable": {"cpu": 64, "pods": 110, "nvidia.com/gpu": gpus}},
        }))
    }

    fn waiting(&mut self, tenant: &str, name: &str, gpus: u32) -> &mut Value {
        let created = format!("{:04}", self.pods.len());
        self.pods.push_mut(json!({
            "metadata": {"namespace": tenant, "name": name, "creationTimestamp": created},
            "spec": {
                "priorityClassName": "sublet-training",
                "schedulingGates": [{"name": "sublet.dev/queue"}],
                "containers": [{"resources": {"limits": {"cpu": 1, "nvidia.com/gpu": gpus}}}],
            },
        }))
    }

    fn running(&mut self, tenant: &str, node: &str, gpus: u32) -> &mut Value {
        let pod = self.waiting(tenant, "running", gpus);
        pod["spec"]["nodeName"] = json!(node);
        pod
    }

    /// Plans and carries out the releases. Says for each pod its node, `anywhere` or why it waits.
    fn step(&mut self) -> Value {
        let nodes: Vec<_> = self.nodes.iter().map(|node| Node::from_object(node, &self.catalogue)).collect();
        let pods: Vec<_> = self.pods.iter().filter_map(Pod::from_object).collect();
        let pools = Pools::new(&self.pools);
        let plan = plan(&Snapshot {
            tenants: self.tenants.iter().map(|(name, spec)| (name.as_str(), spec)).collect(),
            pools: &pools,
            catalogue: &self.catalogue,
            nodes: nodes.iter().collect(),
            pods: pods.iter().collect(),
        });
        let mut outcome = json!({});
        for (pod, wait) in plan.waiting.values().flatten() {
            outcome[&pod.name] = json!(wait.code());
        }
        for Release { pod, pin } in &plan.releases {
            let raw = self.pods.iter_mut().find(|raw| raw["metadata"]["name"] == pod.name).unwrap();
            raw["spec"]["schedulingGates"] = json!([]);
            outcome[&pod.name] = json!("anywhere");
            if let (Some(pin @ (Pin::Hostname(node) | Pin::Name(node))), State::Waiting(of)) = (pin, &pod.state) {
                outcome[&pod.name] = json!(node);
                for (field, value) in pin.spec_patch(of).as_object().unwrap() {
                    raw["spec"][field] = value.clone();
                }
            }
        }
        outcome
    }
}

fn world(tenant: Value, nodes: &[u32]) -> World {
    let mut world = World::default();
    world.tenant("a", tenant);
    for (i, gpus) in nodes.iter().enumerate() {
        world.node(&format!("n{i}"), *gpus);
    }
    world
}

#[test]
fn a_pod_over_the_limit_waits_until_one_ends() {
    let mut world = world(json!({"gpus": {"limit": 4}}), &[8]);
    world.waiting("a", "first", 3);
    world.waiting("a", "second", 2);
    world.waiting("a", "small", 1);
    assert_eq!(world.step(), json!({"first": "n0", "second": "GpuLimit", "small": "n0"}));

    world.pods[0]["spec"]["nodeName"] = json!("n0");
    world.pods[0]["metadata"]["deletionTimestamp"] = json!("now");
    assert_eq!(world.step(), json!({"second": "GpuLimit"}), "a terminating pod still holds its GPUs");
    world.pods[0]["status"]["phase"] = json!("Failed");
    assert_eq!(world.step(), json!({"second": "n0"}));
}

#[test]
fn small_pods_are_packed_and_strangers_are_counted() {
    let mut world = world(json!({}), &[8, 8, 8]);
    world.running("kube-system", "n1", 6);
    world.waiting("a", "small", 2);
    world.waiting("a", "big", 8);
    world.waiting("a", "big2", 8);
    world.waiting("a", "late", 1);
    world.waiting("a", "huge", 9);
    let expected = json!({"small": "n1", "big": "n0", "big2": "n2", "late": "NoRoom", "huge": "NoNode"});
    assert_eq!(world.step(), expected);
}

#[test]
fn whole_cards_stay_off_nodes_that_are_sliced_cordoned_tainted_or_not_selected() {
    let mut world = world(json!({}), &[]);
    world.node("sliced", 1)["metadata"]["labels"]["nvidia.com/gpu.product"] = json!("Tesla-T4-SHARED");
    world.node("cordoned", 1)["spec"]["unschedulable"] = json!(true);
    world.node("down", 1)["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]);
    world.node("tainted", 1)["spec"]["taints"] = json!([{"key": "k", "value": "v", "effect": "NoSchedule"}]);
    world.waiting("a", "plain", 1);
    let tolerations = json!([{"key": "k", "value": "v"}]);
    let picky = &mut world.waiting("a", "picky", 1)["spec"];
    picky["tolerations"] = tolerations.clone();
    picky["nodeSelector"] = json!({"zone": "b"});
    world.waiting("a", "tolerant", 1)["spec"]["tolerations"] = tolerations;
    assert_eq!(world.step(), json!({"plain": "NoNode", "picky": "NoNode", "tolerant": "tainted"}));
}

#[test]
fn a_shared_hostname_is_pinned_by_name_and_read_back() {
    let mut world = world(json!({}), &[1, 1]);
    for (node, rack) in world.nodes.iter_mut().zip(["1", "2"]) {
        node["metadata"]["labels"] = json!({"kubernetes.io/hostname": "same", "rack": rack});
    }
    let terms = json!([{}, {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["1"]}]}]);
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    world.waiting("a", "first", 1)["spec"]["affinity"] = json!({"nodeAffinity": required});
    assert_eq!(world.step(), json!({"first": "n1"}));
    world.waiting("a", "second", 1);
    world.waiting("a", "third", 1);
    assert_eq!(world.step(), json!({"second": "n0", "third": "NoRoom"}));
}

#[test]
fn a_guarantee_goes_first_and_then_the_higher_class() {
    let mut world = world(json!({}), &[1]);
    world.tenant("b", json!({"gpus": {"guaranteed": 1}}));
    world.waiting("a", "borrower", 1);
    world.waiting("b", "notebook", 1)["spec"]["priorityClassName"] = json!("sublet-interactive");
    world.waiting("b", "training", 1);
    assert_eq!(world.step(), json!({"borrower": "NoRoom", "notebook": "NoRoom", "training": "n0"}));
}

#[test]
fn a_parents_limits_cover_its_children() {
    let mut world = world(json!({"gpus": {"maxPerNode": 2}, "quota": {"cpu": 3}}), &[8]);
    world.tenant("kid", json!({"parent": "a"}));
    world.running("a", "n0", 2);
    world.waiting("kid", "gpu", 1);
    for name in ["cpu1", "cpu2", "cpu3"] {
        world.waiting("kid", name, 0);
    }
    assert_eq!(world.step(), json!({"gpu": "NodeCap", "cpu1": "anywhere", "cpu2": "anywhere", "cpu3": "Quota"}));
}

#[test]
fn a_deleted_parent_still_limits_its_children_together() {
    let kid = json!({"parent": "gone", "gpus": {"limit": 8}});
    let mut world = world(kid.clone(), &[8, 8]);
    world.tenant("b", kid);
    world.running("a", "n0", 8);
    world.waiting("b", "more", 1);
    assert_eq!(world.step(), json!({"more": "GpuLimit"}));
}

#[test]
fn a_pod_goes_to_the_smallest_device_of_its_kind_that_meets_its_needs() {
    let mut world = world(json!({}), &[]);
    for (name, product, memory) in
        [("big", "H100", "81559"), ("mig", "A100-MIG-3g.40gb", "40320"), ("small", "L4", "23034")]
    {
        let labels = &mut world.node(name, 2)["metadata"]["labels"];
        labels["nvidia.com/gpu.product"] = json!(product);
        labels["nvidia.com/gpu.memory"] = json!(memory);
    }
    for (name, device, memory) in
        [("a", "whole", "20Gi"), ("b", "whole", "30Gi"), ("c", "mig", "1Gi"), ("d", "mig", "50Gi")]
    {
        world.waiting("a", name, 1)["metadata"]["annotations"] =
            json!({"sublet.dev/device": device, "sublet.dev/gpu-memory": memory});
    }
    assert_eq!(world.step(), json!({"a": "small", "b": "big", "c": "mig", "d": "NoNode"}));
}

#[test]
fn claims_count_and_a_shared_one_only_once() {
    let mut world = world(json!({"gpus": {"limit": 3}}), &[]);
    for (name, claim) in [("first", "shared"), ("second", "shared"), ("own", "")] {
        let claims = json!({claim: {"nvidia.com/gpu": "2"}}).to_string();
        world.waiting("a", name, 0)["metadata"]["annotations"] = json!({"sublet.dev/claims": claims});
    }
    assert_eq!(world.step(), json!({"first": "anywhere", "second": "anywhere", "own": "GpuLimit"}));
}

#[test]
fn a_tenant_orders_its_own_work() {
    let mut world = world(json!({}), &[1]);
    world.waiting("a", "older", 1);
    world.waiting("a", "urgent", 1)["metadata"]["annotations"] = json!({"sublet.dev/priority": "1"});
    assert_eq!(world.step(), json!({"older": "NoRoom", "urgent": "n0"}));
}

#[test]
fn a_pool_is_closed_to_other_tenants_and_classes() {
    let mut world = world(json!({"gpus": {"pools": {"own": {"limit": 1}}}}), &[8]);
    world.tenant("kid", json!({"parent": "a"}));
    world.tenant("b", json!({}));
    let pool = |name, spec| GpuPool::new(name, serde_json::from_value(spec).unwrap());
    world.pools.push(pool("all", json!({"nodeSelector": {}})));
    world.pools.push(pool("own", json!({"nodeSelector": {}, "tenants": ["a"], "classes": ["training"]})));
    world.waiting("b", "stranger", 1);
    world.waiting("a", "notebook", 1)["spec"]["priorityClassName"] = json!("sublet-interactive");
    world.waiting("kid", "first", 1);
    world.waiting("kid", "second", 1);
    let expected = json!({"stranger": "NoNode", "notebook": "NoNode", "first": "n0", "second": "PoolLimit"});
    assert_eq!(world.step(), expected);
}

#[test]
fn an_audit_holds_nothing_back_and_a_lost_tenant_gets_nothing() {
    let mut world = world(json!({"mode": "audit", "gpus": {"limit": 0}, "quota": {"cpu": 0}}), &[8]);
    world.waiting("a", "audited", 1);
    world.waiting("gone", "orphan", 1);
    assert_eq!(world.step(), json!({"audited": "anywhere"}));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn limits_and_nodes_hold_and_a_second_pass_releases_nothing(
        nodes in prop::collection::vec(1..9u32, 1..5),
        limits in [0..20u32, 0..20u32],
        pods in prop::collection::vec((0..2usize, 1..9u32), 0..24),
    ) {
        let mut world = world(json!({"gpus": {"limit": limits[0]}}), &nodes);
        world.tenant("b", json!({"gpus": {"limit": limits[1]}}));
        for (i, (tenant, gpus)) in pods.iter().enumerate() {
            world.waiting(["a", "b"][*tenant], &i.to_string(), *gpus);
        }
        let outcome = world.step();
        let (mut by_tenant, mut by_node) = ([0, 0], vec![0; nodes.len()]);
        let node_of = |i: usize| outcome[i.to_string()].as_str()?.strip_prefix('n')?.parse::<usize>().ok();
        for (i, (tenant, gpus)) in pods.iter().enumerate() {
            if let Some(node) = node_of(i) {
                by_tenant[*tenant] += gpus;
                by_node[node] += gpus;
            }
        }
        prop_assert!(by_tenant.iter().zip(limits).all(|(held, limit)| *held <= limit));
        prop_assert!(by_node.iter().zip(&nodes).all(|(held, size)| held <= size));
        for (i, (tenant, gpus)) in pods.iter().enumerate().filter(|(i, _)| node_of(*i).is_none()) {
            let room = by_node.iter().zip(&nodes).any(|(held, size)| held + gpus <= *size);
            prop_assert!(!room || by_tenant[*tenant] + gpus > limits[*tenant], "pod {} could run", i);
        }
        prop_assert!(world.step().as_object().unwrap().values().all(|v| !v.as_str().unwrap().starts_with('n')));
    }
}
