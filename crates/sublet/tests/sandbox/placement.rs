//! Where released pods go.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::harness::*;

const ZONE: &str = "topology.kubernetes.io/zone";

fn random_node(index: usize, rng: &mut Rng) -> Value {
    let mut node =
        node(&format!("diff-{index}"), "diff", [2, 4, 8][rng.usize(..3)]).label(ZONE, ["a", "b", "c"][index % 3]);
    for (resource, amount) in [
        ("cpu", rng.u32(8..32).to_string()),
        ("memory", format!("{}Gi", rng.u32(16..64))),
        ("pods", rng.u32(3..9).to_string()),
    ] {
        node = node.set(&format!("/status/allocatable/{resource}"), amount);
    }
    let effect = ["NoSchedule", "NoExecute", "PreferNoSchedule"][index % 3];
    node["spec"]["taints"]
        .as_array_mut()
        .unwrap()
        .extend((index.is_multiple_of(4)).then(|| json!({"key": "spot", "effect": effect})));
    node.label("rank", &index.to_string())
        .label("disk", ["ssd", "hdd"][rng.usize(..2)])
        .set("/spec/unschedulable", index == 5)
}

fn random_pod(index: usize, test_pool: &TestPool, rng: &mut Rng) -> Value {
    let requests = json!({"cpu": format!("{}m", rng.u32(1..12) * 500), "memory": format!("{}Gi", rng.u32(1..12))});
    let mut pod = test_pool
        .pod(&format!("p{index}"), [1, 1, 1, 2, 4][rng.usize(..5)])
        .set("/spec/containers/0/resources/requests", requests);
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    for _ in 0..2 {
        let app = ["red", "blue"][rng.usize(..2)];
        let term = |key, operator, value: &str| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        let about = |key| json!({"topologyKey": key, "labelSelector": {"matchLabels": {app: "yes"}}});
        pod = match rng.usize(..10) {
            0 => pod.set("/spec/nodeSelector/disk", "ssd"),
            1 => pod.set(
                "/spec/tolerations",
                json!([{"key": "test", "value": "diff"}, {"key": "spot", "operator": "Exists"}]),
            ),
            2 => pod.set(
                &format!("/spec/affinity/nodeAffinity/{required}/nodeSelectorTerms"),
                json!([term("rank", "Gt", "8"), term(ZONE, "In", "a")]),
            ),
            3 => pod.set(
                &format!("/spec/affinity/nodeAffinity/{required}/nodeSelectorTerms"),
                json!([term(ZONE, "NotIn", "b")]),
            ),
            4 => pod.set("/spec/containers/0/ports", json!([{"containerPort": 80, "hostPort": rng.u32(8000..8002)}])),
            5 => pod.set("/spec/volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "zonal"}}])),
            6 => pod
                .label(app, "yes")
                .set(&format!("/spec/affinity/podAntiAffinity/{required}"), json!([about("kubernetes.io/hostname")])),
            7 => pod.set(
                "/spec/initContainers",
                json!([{"name": "init", "image": "example.com/init", "resources": {"requests": {"cpu": 7}}}]),
            ),
            _ => pod.label(app, "yes"),
        };
    }
    pod
}

#[test]
fn the_stock_scheduler_binds_every_pod_that_is_pinned_and_none_that_is_kept_waiting() {
    let mut rng = Rng::with_seed(5);
    let test_pool = TestPool::of("diff", (0..12).map(|index| random_node(index, &mut rng)).collect());
    let team = test_pool.guest(json!({"walls": {"podSecurity": "external", "storage": "external"}}));
    let in_zone = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["c"]}]}]}});
    let volume = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "diff",
        "local": {"path": "/data"}, "nodeAffinity": in_zone,
    });
    team.admin.create(&list([object("v1", "PersistentVolume", "diff", volume), claim("zonal", "diff", "1Gi")])).ok();
    team.admin.sees("persistentvolumeclaim zonal", "/status/phase", "Bound");

    let mut reasons = BTreeSet::new();
    for round in 0..4 {
        // In one round all are placed at once, and in the others one by one.
        let spec = json!({"walls": {"podSecurity": "external", "storage": "external"}});
        team.change(spec.clone().set("/hold", round == 0));
        team.editor.create(&list((0..36).map(|index| random_pod(index, &test_pool, &mut rng)))).ok();
        team.change(spec);
        let pods = eventually(|| {
            let pods = team.editor.list("pods");
            let waits =
                |pod: &Value| pod["status"]["reason"] == "Queued" && !pod["status"].to_string().contains("OnHold");
            let is_settled = |pod: &&Value| {
                if pod["spec"]["schedulingGates"].is_array() { waits(pod) } else { pod["status"]["phase"] == "Running" }
            };
            pods.iter().find(|pod| !is_settled(pod)).map_or(Ok(pods.clone()), |pod| Err(pod.clone()))
        });
        let (running, waiting): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod["status"]["phase"] == "Running");
        assert!(
            running.iter().all(|pod| pod["spec"]["nodeSelector"]["kubernetes.io/hostname"] == pod["spec"]["nodeName"])
        );
        reasons.extend(
            waiting.iter().map(|pod| pod["status"]["message"].as_str().unwrap().split(' ').next().unwrap().to_owned()),
        );
        assert!(running.len() > 15 && !waiting.is_empty(), "{} run", running.len());

        team.admin
            .run(&format!(
                "patch pods {} --type=merge -p '{{\"spec\":{{\"schedulingGates\":null}}}}'",
                team.gated().join(" ")
            ))
            .ok();
        let is_refused = |pod: &&Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
        eventually_eq(|| team.editor.list("pods").iter().filter(is_refused).count(), waiting.len());
        team.clear();
    }
    assert!(reasons.contains("[NoRoom]") && reasons.contains("[Placement]"), "{reasons:?}");
}

#[test]
fn small_pods_leave_a_node_free_and_work_that_no_node_suits_blocks_nothing() {
    let test_pool = TestPool::new("pack", &[8; 3]);
    let team = test_pool.guest(json!({"gpus": {"limit": 16}}));
    let typo = test_pool.pod("", 8).set("/spec/nodeSelector/gpu-type", "h1OO");
    let small = test_pool.pod("", 1).set("/spec/containers/0/resources/requests", json!({"cpu": 8, "memory": "32Gi"}));
    team.editor
        .apply(&list([gang_job("typo", 2, &typo), gang_job("small", 8, &small).label("sublet.dev/gang-size", "1")]))
        .ok();
    team.editor.sees("job small", "/status/ready", 8);
    team.sees_waiting("typo", "NoNode");
    let pods = team.editor.list("pods");
    let nodes = BTreeSet::from_iter(pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()));
    assert_eq!(nodes.len(), 1, "{nodes:?}");
    team.editor.apply(&test_pool.pod("big", 8)).ok();
    team.sees_running("big");
}

#[test]
fn a_gang_keeps_to_one_rack() {
    let racks = ["one", "two", "three", "two"].into_iter().zip(0..);
    let test_pool = TestPool::of(
        "rack",
        racks.map(|(rack, i)| node(&format!("rack-{i}"), "rack", 8).label("rack", rack)).collect(),
    );
    let team = test_pool.guest(json!({}));
    let job = |name, wish| gang_job(name, 2, &test_pool.pod("", 8)).annotate(wish, "rack");
    team.editor.apply(&job("first", "sublet.dev/topology")).ok();
    team.editor.sees("job first", "/status/ready", 2);
    assert!(
        team.editor
            .list("pods")
            .iter()
            .all(|pod| ["rack-1", "rack-3"].contains(&pod["spec"]["nodeName"].as_str().unwrap()))
    );
    team.editor.apply(&job("second", "sublet.dev/topology")).ok();
    team.sees_waiting("second", "Topology");
    team.editor.apply(&job("third", "sublet.dev/preferred-topology")).ok();
    team.editor.sees("job third", "/status/ready", 2);
}

#[test]
fn an_autoscaler_sees_only_what_is_within_budget_even_at_zero_nodes() {
    let (admin, name) = (Cluster::shared().admin(), "elastic");
    let elastic = json!({"allocatable": {"cpu": 64, "memory": "512Gi", "nvidia.com/gpu": 8}});
    admin
        .apply(&pool(
            name,
            json!({"nodeSelector": {"matchLabels": {"test": name}}, "tenants": [name], "elastic": elastic}),
        ))
        .ok();
    let team = Team::new(name, json!({"gpus": {"pools": {name: {"limit": 8}}}}));
    team.editor.apply(&list(["within", "without"].map(|pod| gpu_pod(pod, 8).on_nodes(name)))).ok();
    team.sees_waiting("within", "NodesAsked");
    team.sees_waiting("without", "PoolLimit");
    let placeholders = "pods -n sublet-placeholders";
    admin.sees(placeholders, "/items/0/status/conditions/0/reason", "Unschedulable");
    let asked_for =
        admin.list(placeholders).into_iter().map(|pod| pod["metadata"]["annotations"]["sublet.dev/for"].clone());
    assert_eq!(Vec::from_iter(asked_for), ["tenant-elastic/within"]);

    admin.create(&node("elastic-new", name, 8)).ok();
    team.sees_running("within");
    admin.sees(placeholders, "/items/0", Value::Null);
    team.sees_waiting("without", "PoolLimit");
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn the_cases_that_stall_a_cluster_set_up_by_hand_run() {
    let test_pool = TestPool::new("stall", &[8; 4]);
    let team = test_pool.owner(24);
    let submit = |case: &str| {
        for object in read_objects(corpus(&format!("../cases/{case}.yaml"))) {
            let mut object = object.class("training").set("/metadata/namespace", team.namespace.as_str());
            let pod = if object["kind"] == "Pod" { &mut object } else { &mut object["spec"]["template"] };
            *pod = pod.take().on_nodes("stall");
            team.editor.apply(&object).ok();
        }
    };
    for (cases, running) in [
        (&["over-quota-while-idle"][..], 4),
        (&["quota-retry-a-blocker", "quota-retry-b-waiters"], 2),
        (&["fragmentation-a-eight-small", "fragmentation-b-one-big"], 9),
    ] {
        cases.iter().copied().for_each(submit);
        eventually_eq(|| team.running().len(), running);
        team.editor.run("delete deployments --all").ok();
        team.clear();
    }
    team.admin.run("cordon stall-0").ok();
    submit("gang-deadlock");
    eventually_eq(|| (team.running().len(), team.gated().len()), (2, 2));
    assert_eq!(team.running()[0][..6], team.running()[1][..6]);
}
