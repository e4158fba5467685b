//! Elastic pools: the queue asks for nodes, and pins the work once they exist.

use sublet_api::autoscaling::{KARPENTER_POOL, STAY, ZONE};
use sublet_gpu::dra::simulated::{self, H100, Mode};
use sublet_workload::text;

use super::dated::Declare;
use super::owners::*;
use super::*;

const TYPE: &str = "node.kubernetes.io/instance-type";
const PRODUCT: &str = "nvidia.com/gpu.product";

impl World {
    /// One of Karpenter's, which comes now.
    fn bought(&mut self, name: &str, gpus: u32, zone: &str) -> &mut Value {
        self.pass(1);
        let now = self.now.to_string();
        let node = self.node(name, gpus).label(KARPENTER_POOL, "gpu").label(TYPE, &format!("x{gpus}"));
        node["metadata"]["creationTimestamp"] = json!(now);
        node.label(ZONE, zone).label(PRODUCT, if gpus == 8 { "NVIDIA-H100-80GB-HBM3" } else { "NVIDIA-L4" })
    }

    /// Each set of placeholders, as its number and its terms.
    fn asked(&self) -> Vec<String> {
        let mut all = Vec::new();
        for set in self.node_requests.iter().flat_map(|request| &request.sets) {
            let terms = set.terms.iter().map(|term| {
                let rules = term.match_expressions.iter().flatten().map(|rule| {
                    let key = rule.key.rsplit('/').next().unwrap();
                    format!(" {key} {} {}", rule.operator, rule.values.clone().unwrap_or_default().join(","))
                });
                rules.collect::<String>()
            });
            all.push(format!("{}{}", set.missing, Vec::from_iter(terms).join(" or")));
        }
        all
    }
}

/// It has had these nodes, and has none now.
fn at_zero(tenant: Value, seen: &[(u32, &str)]) -> World {
    let mut world = world(tenant, &[]);
    for (i, (gpus, zone)) in seen.iter().enumerate() {
        world.bought(&format!("old{i}"), *gpus, zone);
    }
    world.step();
    world.nodes.clear();
    world
}

fn guaranteed(gpus: u32) -> Value {
    json!({"gpus": {"guaranteed": gpus}})
}

#[test]
fn a_gang_asks_for_what_is_missing_and_is_pinned_whole_once_all_is_there() {
    let mut world = at_zero(guaranteed(16), &[(8, "a")]);
    world.gang("a", "g", 2, 8);
    assert_eq!(world.step(), json!({"g0": "NodesAsked", "g1": "NodesAsked"}));
    assert_eq!(world.asked(), ["2 nodepool In gpu instance-type In x8"]);
    let name = world.node_requests[0].name.clone();
    world.placeholders.answers.insert(name.clone(), "karpenter answered: none are left".into());

    world.bought("first", 8, "a");
    world.pass(86_400);
    assert_eq!(world.step(), json!({"g0": "NodesAsked", "g1": "NodesAsked"}), "a stock-out evicts nothing");
    assert!(
        world.reasons["g0"].contains("room for 1 more of its pods, of 8 nvidia.com/gpu each; karpenter answered: none")
    );
    assert_eq!((&world.node_requests[0].name, world.node_requests[0].sets[0].count), (&name, 2));

    world.bought("second", 8, "a");
    world.placeholders.nodes = ["first".into(), "second".into()].into();
    assert_eq!(world.step(), json!({}), "the placeholders have to go first");
    assert_eq!((world.nodes_to_clear.len(), world.asked().len()), (2, 0));
    world.placeholders.nodes.clear();
    assert_eq!(world.step(), json!({"g0": "first", "g1": "second"}));
    assert_eq!(world.labelled("guaranteed"), ["g0", "g1"]);
}

#[test]
fn only_guaranteed_work_buys_nodes_and_it_reclaims_before_it_buys() {
    let mut world = at_zero(guaranteed(16), &[(8, "a")]);
    world.tenant("b", json!({}));
    world.waiting("b", "guest", 8).owner("Job", "guest");
    world.step();
    assert!(world.asked().is_empty() && world.reasons["guest"].contains("only for work within a guarantee"));
    world.bought("n", 8, "a");
    world.pass(900);
    assert_eq!(world.step(), json!({"guest": "n"}));

    world.gang("a", "g", 2, 8);
    world.waiting("a", "beyond", 8).annotate("sublet.dev/borrow", "false").annotate("sublet.dev/priority", "-1");
    world.pod("beyond")["spec"]["nodeSelector"] = json!({ZONE: "b"});
    assert_eq!(world.victims(), [""; 0]);
    assert_eq!(world.asked(), ["1 nodepool In gpu instance-type In x8"]);
    assert!(world.reasons["beyond"].contains("may not borrow"), "{:?}", world.reasons);
    world.bought("m", 8, "a");
    assert_eq!(world.victims(), ["guest"]);
    assert_eq!(world.asked(), [""; 0]);
}

#[test]
fn a_pool_that_was_declared_with_its_node_buys_for_borrowers_within_their_limits_and_max_nodes() {
    let mut world = world(json!({"gpus": {"limit": 20}}), &[4]);
    let node = json!({"allocatable": {"cpu": 64, "nvidia.com/gpu": 8}, "maxNodes": 3});
    world.pool("burst", json!({"nodeSelector": {"matchLabels": {"pool": "burst"}}, "elastic": node}));
    world.tenant("b", json!({}));
    world.waiting("a", "fixed", 4);
    world.gang("a", "g", 2, 8);
    world.waiting("a", "over", 1);
    world.waiting("b", "typo", 1)["spec"]["nodeSelector"] = json!({"pool": "brust"});
    world.waiting("b", "hungry", 1).cpus(65);
    world.gang("b", "h", 2, 8);
    world.waiting("b", "linux", 1)["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    assert_eq!(
        world.step(),
        json!({"fixed": "n0", "g0": "NodesAsked", "g1": "NodesAsked", "over": "GpuLimit", "typo": "NoNode",
            "hungry": "NoNode", "h0": "NoRoom", "h1": "NoRoom", "linux": "NodesAsked"})
    );
    assert_eq!(world.asked(), ["2 pool In burst", "1 pool In burst os In linux"]);
    assert!(world.reasons["h0"].contains("would need more than its 3 nodes"));

    world.pools[0].spec.elastic.as_mut().unwrap().borrowers_buy = Some(false);
    world.step();
    assert_eq!(world.asked(), [""; 0]);
}

#[test]
fn small_pods_share_the_nodes_that_max_nodes_allows() {
    let mut world = at_zero(guaranteed(100), &[(8, "a")]);
    world.pool("p", json!({"nodeSelector": {"matchLabels": {KARPENTER_POOL: "gpu"}}, "elastic": {"maxNodes": 2}}));
    world.tenant("a", json!({"gpus": {"pools": {"p": {"guaranteed": 100}}}}));
    world.sweep("a", "s", 20, 1);
    world.step();
    assert_eq!(world.asked(), ["1 nodepool In gpu instance-type In x8"; 16]);
}

#[test]
fn a_label_that_software_sets_becomes_the_kinds_of_node_that_have_had_it() {
    let mut world = at_zero(guaranteed(16), &[(8, "a"), (1, "a")]);
    world.waiting("a", "any", 1);
    world.waiting("a", "model", 1).annotate("sublet.dev/gpu-model", "H100");
    world.waiting("a", "product", 1)["spec"]["nodeSelector"] = json!({PRODUCT: "NVIDIA-L4"});
    world.waiting("a", "unseen", 1)["spec"]["nodeSelector"] = json!({PRODUCT: "NVIDIA-B200"});
    world.waiting("a", "host", 1)["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "old0"});
    world.waiting("a", "larger", 4).cpus(100);
    let outcome = world.step();
    assert_eq!((&outcome["unseen"], &outcome["host"]), (&json!("NoNode"), &json!("NoNode")));
    assert_eq!(
        world.asked(),
        ["1", "1 nodepool In gpu instance-type In x8", "1 nodepool In gpu instance-type In x1", "1"]
    );
}

#[test]
fn the_first_gpu_node_is_asked_for_where_an_autoscaler_runs_but_not_beside_fixed_ones() {
    let mut world = world(guaranteed(16), &[]);
    world.gang("a", "g", 2, 8).iter_mut().for_each(|pod| _ = pod.annotate("sublet.dev/topology", ZONE));
    assert_eq!(world.step()["g0"], "NoNode");
    world.node("cpu", 0).label(KARPENTER_POOL, "general");
    world.step();
    assert_eq!((world.asked(), world.node_requests[0].sets[0].together.as_deref()), (vec!["2".into()], Some(ZONE)));
    world.node("fixed", 8);
    world.step();
    assert_eq!(world.asked(), [""; 0]);
}

#[test]
fn a_gang_asks_in_one_zone_tries_the_next_in_time_and_stays_where_nodes_have_come() {
    let mut world = at_zero(guaranteed(24), &[(8, "a"), (8, "b")]);
    world.gang("a", "g", 3, 8).iter_mut().for_each(|pod| _ = pod.annotate("sublet.dev/topology", ZONE));
    let zone_after = |world: &mut World, seconds| {
        world.pass(seconds);
        world.step();
        world.asked()[0][..11].to_owned()
    };
    assert_eq!(zone_after(&mut world, 0), "3 zone In a");
    assert_eq!(zone_after(&mut world, 900), "3 zone In b");
    world.pass(600);
    world.bought("n", 8, "b");
    assert_eq!(zone_after(&mut world, 600), "2 zone In b");
}

#[test]
fn nodes_that_come_and_do_not_suit_are_not_bought_without_end() {
    let block = "cloud.google.com/gce-topology-block";
    let mut world = at_zero(guaranteed(16), &[(8, "a")]);
    world.gang("a", "g", 2, 8).iter_mut().for_each(|pod| _ = pod.annotate("sublet.dev/topology", block));
    world.step();
    assert_eq!(world.asked(), ["2 zone In a nodepool In gpu instance-type In x8"]);
    world.bought("n", 8, "a").label(block, "one");
    world.bought("m", 8, "a").label(block, "two");
    world.step();
    assert!(
        world.asked()[0].starts_with("0 ") && world.reasons["g0"].contains("do not suit it"),
        "{:?}",
        world.reasons
    );
}

#[test]
fn a_pod_whose_volume_is_in_one_zone_asks_there() {
    let mut world = at_zero(guaranteed(8), &[(8, "a")]);
    let rule = json!({"key": ZONE, "operator": "In", "values": ["c"]});
    world.others.extend([
        json!({"kind": "PersistentVolumeClaim", "metadata": {"namespace": "a", "name": "data"}, "spec": {"volumeName": "v"}, "status": {"phase": "Bound"}}),
        json!({"kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}}),
    ]);
    world.waiting("a", "p", 1)["spec"]["volumes"] = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
    world.step();
    assert_eq!(world.asked(), ["1 zone In c"]);
}

#[test]
fn the_default_pools_placeholders_keep_out_of_other_pools() {
    let mut world = at_zero(guaranteed(8), &[(8, "a")]);
    world.pool("theirs", json!({"nodeSelector": {"matchLabels": {"team": "b"}}, "tenants": ["b"]}));
    world.waiting("a", "p", 1);
    world.step();
    assert_eq!(world.asked(), ["1 team NotIn b"]);
}

#[test]
fn a_placeholder_for_dra_nodes_has_a_claim_in_place_of_the_resource() {
    let mut world = world(guaranteed(8), &[]);
    world.others.extend(simulated::classes());
    world.node("n", 0).label(KARPENTER_POOL, "gpu");
    world.others.extend(simulated::cards("n", H100, 4, Mode::Whole));
    world.step();
    world.nodes.clear();
    world.plain("a", "p", 2);
    assert_eq!(world.step(), json!({"p": "NodesAsked"}));
    let set = &world.node_requests[0].sets[0];
    assert_eq!((set.claim.len(), Vec::from_iter(set.request.keys())), (2, vec![&"cpu".to_owned()]));
}

#[test]
fn only_replicas_and_borrowed_work_with_an_owner_can_be_moved_by_an_autoscaler() {
    let mut world = world(guaranteed(3), &[]);
    world.tenant("b", json!({}));
    world.bought("n", 8, "a");
    let chat = owner("apps/v1", "Deployment", "chat", json!({"replicas": 1}));
    let set = owner("apps/v1", "ReplicaSet", "chat-1", json!({}));
    world.made_by(&[&set, &chat], "replica", 1, &[]).class("batch-inference");
    world.waiting("a", "own", 1).owner("Job", "own");
    world.waiting("a", "willing", 1).owner("Job", "willing").annotate(STAY[1].0, "true");
    world.waiting("b", "loan", 1).owner("Job", "loan");
    world.waiting("b", "bare", 1);
    world.waiting("b", "unwilling", 1).owner("Job", "unwilling").annotate(STAY[0].0, "30m");
    world.pass(900);
    world.step();
    let mut facts = |name| {
        let pod = world.pod(name);
        let marks = STAY.map(|(key, _)| text(&pod["metadata"]["annotations"][key]).to_owned()).join(" ");
        (marks, pod["spec"]["nodeSelector"].is_object(), pod["spec"]["affinity"].to_string().contains("x8"))
    };
    assert_eq!(["replica", "loan"].map(&mut facts), [(); 2].map(|()| (" ".into(), false, true)));
    assert_eq!(facts("willing"), (" true".into(), false, true));
    assert_eq!(["own", "bare"].map(&mut facts), [(); 2].map(|()| ("true false".into(), true, false)));
    assert_eq!(facts("unwilling"), ("30m false".into(), true, false));

    world.tenant("b", guaranteed(3));
    (0..3).for_each(|_| _ = world.step());
    assert_eq!(world.pod("loan")["metadata"]["annotations"][STAY[0].0], "true", "it is guaranteed now");
}

#[test]
fn a_pod_is_tied_to_its_node_where_the_same_kind_of_node_is_in_another_pool_too() {
    let mut world = world(json!({}), &[]);
    world.pool("theirs", json!({"nodeSelector": {"matchLabels": {"team": "b"}}, "tenants": ["b"]}));
    world.bought("n", 8, "a");
    world.bought("m", 8, "a").label("team", "b");
    world.waiting("a", "loan", 1).owner("Job", "loan");
    world.step();
    assert_eq!(world.pod("loan")["spec"]["nodeSelector"], json!({"kubernetes.io/hostname": "n"}));
}

#[test]
fn a_stored_release_to_a_whole_pool_is_given_up_and_its_pod_asks_for_a_node() {
    let mut world = at_zero(guaranteed(8), &[(8, "a")]);
    let uid = world.waiting("a", "p", 8)["metadata"]["uid"].clone();
    let release = json!({"at": world.now, "pods": {text(&uid): {"pool": "default"}}});
    world.ledger = serde_json::from_value(json!({"releases": [release]})).unwrap();
    assert_eq!(world.step(), json!({"p": "abandoned"}));
    assert_eq!(world.step(), json!({"p": "NodesAsked"}));
}

#[test]
fn a_whole_card_is_not_asked_for_in_words_that_a_time_slice_meets() {
    for (seen, expected) in
        [(&[(8, "a")][..], "1 nodepool In gpu instance-type In x8"), (&[], "1 pool In p instance-type NotIn small")]
    {
        let mut world = at_zero(json!({"gpus": {"guaranteed": 8, "pools": {"p": {"guaranteed": 8}}}}), seen);
        let shared = world.node("shared", 8).label(TYPE, "small").label("nvidia.com/gpu.replicas", "8");
        shared
            .label("cloud.google.com/gke-accelerator", "nvidia-l4")
            .label("cloud.google.com/gke-gpu-sharing-strategy", "time-sharing");
        shared.label("cloud.google.com/gke-max-shared-clients-per-gpu", "8").label("pool", "p");
        if seen.is_empty() {
            shared["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]);
            world.pool("p", json!({"nodeSelector": {"matchLabels": {"pool": "p"}}, "elastic": {}}));
        }
        world.waiting("a", "whole", 1).annotate("sublet.dev/pool", if seen.is_empty() { "p" } else { "default" });
        world.step();
        assert_eq!(world.asked(), [expected]);
    }
}

#[test]
fn replicas_that_keep_apart_or_spread_ask_for_one_node_in_each_domain_that_is_open() {
    let selector = json!({"matchLabels": {"app": "chat"}});
    let apart = |key| json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": selector}]}});
    let spread = json!([{"topologyKey": ZONE, "maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
    for (field, rule, label, asked) in [
        ("affinity", apart("kubernetes.io/hostname"), "kubernetes.io/hostname", "1"),
        ("affinity", apart(ZONE), ZONE, "1 zone NotIn a"),
        ("topologySpreadConstraints", spread, ZONE, "1 zone Exists  zone NotIn a"),
    ] {
        let mut world = at_zero(guaranteed(8), &[(8, "a")]);
        world.bought("n", 8, "a");
        world.sweep("a", "s", 3, 1).iter_mut().for_each(|pod| pod.label("app", "chat")["spec"][field] = rule.clone());
        assert_eq!(world.step(), json!({"s0": "n", "s1": "NodesAsked", "s2": "NodesAsked"}));
        assert_eq!(world.asked(), [asked; 2]);
        let [first, second] = [0, 1].map(|position| &world.node_requests[position].sets[0]);
        assert_eq!((&first.apart_by, &first.workload), (&vec![label.to_owned()], &second.workload));
    }
}

#[test]
fn a_member_whose_node_is_lost_asks_for_another_with_the_guarantee_that_is_kept_for_it() {
    let mut world = at_zero(guaranteed(16), &[]);
    let job = owner("batch/v1", "Job", "g", json!({"parallelism": 2, "completions": 2}));
    for (node, pod) in [("n", "g0"), ("m", "g1")] {
        world.bought(node, 8, "a");
        world.made_by(&[&job], pod, 8, &[]);
    }
    (0..2).for_each(|_| _ = world.step());
    let lost = world.pod("g1")["spec"]["nodeName"].clone();
    world.nodes.retain(|node| node["metadata"]["name"] != lost);
    world.remove("g1");
    world.step();
    world.made_by(&[&job], "g2", 8, &[]);
    assert_eq!(world.step(), json!({"g2": "NodesAsked"}));
    assert_eq!(world.usage["a"].kept.rounded(), 8.0);
    world.bought("new", 8, "a");
    assert_eq!(world.step(), json!({"g2": "new"}));
}

#[test]
fn a_higher_class_buys_a_node_before_it_evicts_its_own_tenants_work() {
    for (gpus, expected) in [(17, &[][..]), (16, &["g0", "g1"])] {
        let mut world = at_zero(guaranteed(gpus), &[]);
        ["n", "m"].into_iter().for_each(|node| _ = world.bought(node, 8, "a"));
        world.gang("a", "g", 2, 8);
        world.step();
        world.waiting("a", "chat", 1).class("real-time");
        assert_eq!(world.victims(), expected);
        assert_eq!(world.asked().len(), usize::from(expected.is_empty()));
    }
}

#[test]
fn a_gang_asks_in_a_zone_that_has_never_had_such_a_node() {
    let mut world = at_zero(guaranteed(24), &[(8, "a")]);
    world.gang("a", "g", 3, 8).iter_mut().for_each(|pod| _ = pod.annotate("sublet.dev/topology", ZONE));
    let mut named = world.clone();
    named.pods.iter_mut().for_each(|pod| pod["spec"]["nodeSelector"] = json!({ZONE: "b"}));
    named.step();
    assert!(named.asked()[0].starts_with("3 zone In b"), "{:?}", named.asked());

    world.node("cpu", 0).label(ZONE, "c");
    world.bought("only", 8, "a");
    world.step();
    assert!(world.asked()[0].starts_with("2 zone In a"));
    world.pass(901);
    world.step();
    assert!(world.asked()[0].starts_with("3 zone In c"), "{:?}", world.asked());
    world.pass(900);
    world.step();
    assert_eq!(world.node_requests[0].sets[0].together.as_deref(), Some(ZONE));
}

#[test]
fn a_pool_that_has_all_of_its_nodes_keeps_each_tenants_blocks() {
    let in_p = |gpus: u32| json!({"gpus": {"pools": {"p": {"guaranteed": gpus}}}});
    let mut world = world(in_p(8), &[]);
    world.pool("p", json!({"nodeSelector": {"matchLabels": {KARPENTER_POOL: "gpu"}}, "elastic": {"maxNodes": 2}}));
    world.tenant("b", in_p(8));
    world.bought("n", 8, "a");
    world.bought("m", 8, "a");
    world.sweep("b", "s", 2, 1).iter_mut().for_each(|pod| _ = pod.apart("spread"));
    world.pass(900);
    world.step();
    world.waiting("a", "large", 8);
    assert_eq!(world.victims().len(), 1);
}

#[test]
fn a_pod_that_is_larger_than_the_known_nodes_with_its_card_asks_for_that_card() {
    let mut world = at_zero(guaranteed(8), &[]);
    world.bought("n", 1, "a").label("karpenter.k8s.aws/instance-gpu-name", "l4");
    world.waiting("a", "p", 4).annotate("sublet.dev/gpu-model", "L4");
    world.step();
    assert_eq!(world.asked(), ["1 instance-gpu-name In l4"]);
}

#[test]
fn all_guaranteed_work_starts_as_nodes_come_one_by_one_and_each_node_is_needed() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = at_zero(guaranteed(200), &[(8, "a"), (8, "b")]);
        world.tenant("b", guaranteed(200));
        world.tenant("guest", json!({}));
        for number in 0..random.u32(2..8) {
            let (tenant, name) = (["a", "b", "guest"][random.usize(..3)], format!("w{number}-"));
            let (in_one_zone, class) = (random.bool(), ["training", "batch-inference"][random.usize(..2)]);
            for pod in world.gang(tenant, &name, random.u32(1..4), 1 << random.u32(..4)) {
                pod.class(class).owner("Job", &name);
                if in_one_zone {
                    pod.annotate("sublet.dev/topology", ZONE);
                }
            }
        }
        let of_owners = |pod: &&Value| pod["metadata"]["namespace"] != "guest";
        for round in 0..50 {
            world.victims();
            assert!(world.pods.iter().filter(of_owners).all(|it| it["metadata"]["deletionTimestamp"].is_null()));
            world.restart_evicted();
            assert!(world.node_requests.iter().all(|request| !request.work.starts_with("guest/")), "seed {seed}");
            if let Some(asked) = world.asked().into_iter().find(|asked| !asked.starts_with('0')) {
                world.bought(&format!("n{round}"), 8, if asked.contains("zone In b") { "b" } else { "a" });
            }
        }
        let used = Vec::from_iter(world.pods.iter().filter(of_owners).map(|pod| text(&pod["spec"]["nodeName"])));
        assert!(!used.contains(&"") && world.node_requests.is_empty(), "seed {seed}: {:?}", world.reasons);
        let unused = world.nodes.iter().filter(|node| !used.contains(&text(&node["metadata"]["name"]))).count();
        assert_eq!(unused, 0, "seed {seed}");
    }
}

#[test]
fn a_pod_that_is_not_tied_to_a_new_node_is_nominated_first_and_goes_if_it_strays_into_a_gangs_room() {
    let mut world = world(guaranteed(16), &[]);
    world.tenant("b", json!({}));
    ["l", "m", "n"].into_iter().for_each(|node| _ = world.bought(node, 8, "a"));
    world.gang("a", "g", 2, 8).iter_mut().for_each(|pod| pod["status"] = json!({"phase": "Pending"}));
    world.waiting("b", "loan", 1).owner("Job", "loan");
    assert_eq!(world.step(), json!({"g0": "l", "g1": "m"}));
    assert_eq!(world.pod("loan")["status"]["nominatedNodeName"], "n");
    world.pass(1);
    assert_eq!(world.step(), json!({"loan": "n"}));

    world.pod("loan")["spec"]["nodeName"] = json!("m");
    assert_eq!(world.step(), json!({}));
    world.pod("g1")["status"]["conditions"] = json!([{"type": "PodScheduled", "reason": "Unschedulable"}]);
    assert_eq!(world.step(), json!({"loan": "evicted: NotBound"}));
}

#[test]
fn replicas_that_keep_together_ask_for_one_node() {
    let mut world = at_zero(guaranteed(16), &[(8, "a")]);
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "chat"}}});
    for pod in world.sweep("a", "s", 2, 4) {
        pod.label("app", "chat")["spec"]["affinity"] =
            json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    }
    world.step();
    let together = world.node_requests.iter().map(|request| request.sets[0].together.as_deref());
    assert_eq!(Vec::from_iter(together), [Some("kubernetes.io/hostname"); 2]);
}

#[test]
fn nodes_for_a_reservation_are_asked_for_ten_minutes_ahead_and_kept_until_its_start() {
    let mut world = at_zero(guaranteed(0), &[(8, "a")]);
    world.reserve("r", json!({"tenant": "a", "gpus": 8}), [900, 4000]).unwrap();
    world.job("a", "train", 8).no_borrow();
    world.step();
    assert_eq!(world.asked(), [""; 0]);
    world.pass(300);
    assert_eq!(world.step(), json!({"train": "NodesAsked"}));
    let name = world.node_requests[0].name.clone();

    world.bought("new", 8, "a");
    assert_eq!(world.step(), json!({"train": "Reserved"}));
    assert_eq!((&world.node_requests[0].name, world.node_requests[0].sets[0].missing), (&name, 0));
    world.pass(599);
    assert_eq!((world.step(), world.node_requests.len()), (json!({"train": "new"}), 0));
}
