//! Sandboxes that are like GKE, EKS and AKS, with Sublet's default values.

use std::time::Instant;

use crate::harness::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const REQUESTS: &str = "pods,podtemplates,resourceclaimtemplates -n sublet-placeholders";

fn steer(cluster: &Cluster, data: Value) {
    cluster.admin().patch("configmap sandbox-cloud -n kube-system", json!({"data": data})).ok();
}

fn large_nodes(cluster: &Cluster) -> Vec<Value> {
    let mut nodes = cluster.admin().list("nodes");
    nodes.retain(|node| node["metadata"]["annotations"]["sandbox.sublet.dev/group"].is_string());
    nodes
}

#[track_caller]
fn sees_told(team: &Team, job: &str, words: &str) {
    eventually(|| match team.sublet(&format!("why {job}")).stdout {
        told if told.contains(words) => Ok(()),
        told => Err(told),
    });
}

fn does_the_main_job(cloud: &str, platform: &str, stock_out: &str) {
    let cluster = Cluster::start(&format!("like-{cloud}"), &format!("--like {cloud}"));
    let admin = cluster.admin();
    admin.apply(&settings(json!({"defaultPool": {"minRunSeconds": 0}}))).ok();
    let owner = Team::on(&cluster, "owner", json!({"gpus": {"guaranteed": 24}}));
    let guest = Team::on(&cluster, "guest", json!({}));
    let h100 = gpu_pod("", 8).annotate("sublet.dev/gpu-model", "H100");

    // A loan, which buys no node, and a reclaim.
    guest.editor.create(&gang_job("loan", 2, &h100)).ok();
    eventually_eq(|| guest.running().len(), 2);
    owner.editor.create(&gang_job("first", 2, &h100)).ok();
    eventually_eq(|| owner.running().len(), 2);
    assert_eq!(guest.events("loan", "Reclaimed").len(), 1);
    sees_told(&guest, "loan", "has nodes added only for work within a guarantee");
    assert_eq!((large_nodes(&cluster).len(), admin.names(REQUESTS).len()), (2, 0));
    let scheduler = owner.editor.list("pods")[0]["spec"]["schedulerName"].take();
    assert_eq!(scheduler == "default-scheduler", cloud != "gke");
    guest.clear();
    owner.clear();

    // The idle nodes go, and a gang that is larger than they were waits through a stock-out.
    steer(&cluster, json!({"speed": "200", "stockOut": "true"}));
    eventually_eq(|| large_nodes(&cluster).len(), 0);
    owner.editor.create(&gang_job("large", 3, &h100.annotate("sublet.dev/topology", ZONE))).ok();
    sees_told(&owner, "large", "has been asked for nodes with room for 3 more of its pods, of 8 nvidia.com/gpu each");
    sees_told(&owner, "large", stock_out);
    let waiting = owner.gated();
    steer(&cluster, json!({"speed": "20", "stockOut": "false"}));
    eventually_eq(|| owner.running(), waiting);
    let zones = Vec::from_iter(large_nodes(&cluster).into_iter().map(|node| node["metadata"]["labels"][ZONE].clone()));
    assert_eq!(zones, vec![zones[0].clone(); 3]);
    for pod in owner.editor.list("pods") {
        assert_eq!(pod["spec"]["nodeSelector"]["kubernetes.io/hostname"], pod["spec"]["nodeName"]);
    }
    eventually_eq(|| admin.names(REQUESTS), [""; 0]);
    assert!(cloud != "gke" || admin.names("provisioningrequests -A").is_empty());

    // The small card counts as one GPU, however many pods share it.
    let (small, since) = (gpu_pod("", 1).class("interactive").annotate("sublet.dev/gpu-memory", "2Gi"), Instant::now());
    let pods = if cloud == "gke" { 8 } else { 1 };
    guest.editor.create(&list((0..pods).map(|i| small.clone().set("/metadata/name", format!("s{i}"))))).ok();
    eventually_eq(|| guest.running().len(), pods);
    admin.sees("tenant guest", "/status/usage/gpus", 1);
    admin.sees("tenant owner", "/status/usage/gpus", 24);
    let seconds = eventually(|| {
        let bill = cluster.sublet("usage --by model -o json").json();
        let is_small = |row: &&Value| ["L4", "T4"].iter().any(|model| row.to_string().contains(model));
        let hours = bill["rows"].as_array().unwrap().iter().find(is_small).and_then(|row| row["gpuHours"].as_f64());
        hours.map(|hours| hours * 3600.0).filter(|seconds| *seconds > 1.0).ok_or(bill)
    });
    assert!(seconds <= since.elapsed().as_secs_f64() + 1.0, "{seconds}");
    if cloud == "aks" {
        let mut theirs = admin.get("mutatingwebhookconfiguration sublet").set("/metadata", json!({"name": "theirs"}));
        theirs["webhooks"].as_array_mut().unwrap().iter_mut().for_each(|webhook| webhook["rules"] = json!([]));
        admin.create(&theirs).ok();
        let is_edited =
            |name| admin.get(&format!("mutatingwebhookconfiguration {name}")).to_string().contains("managedby");
        eventually_eq(|| ["theirs", "sublet"].map(is_edited), [true, false]);
    }
    let report = cluster.sublet("doctor").stdout;
    assert!(report.contains(platform) && report.contains("these pools are elastic: default"), "{report}");
}

#[test]
fn the_main_job_is_done_on_gke() {
    does_the_main_job("gke", "GKE", "its ProvisioningRequest says Provisioned=False: Capacity is not found");
}

#[test]
fn the_main_job_is_done_on_eks() {
    does_the_main_job("eks", "EKS", "karpenter answered: Failed to schedule pod, the cloud is out of stock");
}

#[test]
fn the_main_job_is_done_on_aks() {
    does_the_main_job("aks", "AKS", "cluster-autoscaler answered: pod didn't trigger scale-up: the cloud is out of");
}

#[test]
fn replicas_get_a_node_in_each_zone_and_a_gang_a_new_one_for_the_one_that_it_has_lost() {
    let cluster = Cluster::start("zones", "--like gke");
    let team = Team::on(&cluster, "alpha", json!({"gpus": {"guaranteed": 32}}));
    steer(&cluster, json!({"speed": "20"}));
    let h100 = gpu_pod("", 8).annotate("sublet.dev/gpu-model", "H100");
    team.editor.create(&gang_job("train", 2, &h100).set("/spec/backoffLimit", 6)).ok();
    eventually_eq(|| team.running().len(), 2);
    let member = team.editor.list("pods").remove(0);
    let (pod, node) = (member["metadata"]["name"].as_str().unwrap(), member["spec"]["nodeName"].as_str().unwrap());
    team.admin.run(&format!("delete node {node}")).ok();
    team.admin.run(&format!("delete pod {pod} --force")).ok();
    eventually_eq(|| (team.running().len(), large_nodes(&cluster).len()), (2, 2));

    let apart = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "chat"}}}]);
    let replica = h100.set("/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution", apart);
    team.editor.create(&deployment("chat", &replica.class("batch-inference")).set("/spec/replicas", 2)).ok();
    eventually_eq(|| team.running().len(), 4);
    eventually_eq(|| cluster.admin().names(REQUESTS), [""; 0]);
    assert_eq!(large_nodes(&cluster).len(), 4);
}

#[test]
fn replicas_keep_off_the_nodes_that_come_for_a_gang_at_the_same_time() {
    let cluster = Cluster::start("together", "--like eks");
    let [trainer, server] = [("trainer", 24), ("server", 16)].map(|(name, gpus)| {
        Team::on(&cluster, name, json!({"classes": ["real-time", "training"], "gpus": {"guaranteed": gpus}}))
    });
    // The queue has to have seen the large nodes, to know their shape afterwards.
    let learnt = || cluster.admin().get("configmap autoscaling -n sublet-system")["data"].to_string();
    eventually_eq(|| learnt().contains("p5.48xlarge"), true);
    cluster.admin().run("delete nodes -l karpenter.sh/nodepool").ok();
    cluster.admin().run("cordon ip-10-0-9-1.ec2.internal").ok();
    steer(&cluster, json!({"speed": "10"}));
    let replica = gpu_pod("", 1).class("real-time").set("/spec/containers/0/resources/limits/memory", "8Gi");
    trainer.editor.create(&gang_job("train", 3, &gpu_pod("", 8))).ok();
    server.editor.create(&deployment("chat", &replica).set("/spec/replicas", 16)).ok();
    eventually_eq(|| (trainer.running().len(), server.running().len()), (3, 16));
    assert_eq!([trainer.events("train", "NotBound"), server.events("chat", "NotBound")].concat(), [""; 0]);
}

#[test]
fn a_node_is_consolidated_under_borrowed_work_and_not_under_guaranteed_work() {
    let cluster = Cluster::start("consolidation", "--like eks");
    let owner = Team::on(&cluster, "owner", json!({"gpus": {"guaranteed": 2}}));
    let guest = Team::on(&cluster, "guest", json!({}));
    let h100 = |name, gpus| gpu_pod(name, gpus).annotate("sublet.dev/gpu-model", "H100");
    owner.editor.create(&job("own", &h100("", 2))).ok();
    guest.editor.create(&h100("filler", 6)).ok();
    eventually_eq(|| owner.running().len() + guest.running().len(), 2);
    guest.editor.create(&job("loan", &h100("", 2))).ok();
    eventually_eq(|| guest.running().len(), 2);
    // A sync of the Job that is due already could see the eviction before the queue does.
    guest.editor.sees("job loan", "/status/ready", 1);
    guest.editor.run("delete pod filler").ok();
    let (own, loan) = (owner.editor.list("pods").remove(0), guest.editor.list("pods").remove(0));
    assert_ne!(own["spec"]["nodeName"], loan["spec"]["nodeName"]);
    assert_eq!(own["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");

    steer(&cluster, json!({"speed": "200"}));
    eventually_eq(|| large_nodes(&cluster).len(), 1);
    guest.editor.sees(
        "pods --field-selector status.phase=Running",
        "/items/0/spec/nodeName",
        own["spec"]["nodeName"].clone(),
    );
    assert_eq!(owner.running(), [own["metadata"]["name"].as_str().unwrap()]);
    assert!(guest.editor.get("job loan")["status"]["failed"].is_null());
}

#[test]
fn placeholders_yield_their_gpus_and_outlive_neither_a_crash_with_a_cancel_nor_an_uninstall() {
    let cluster = Cluster::start("placeholders", "--dra --without-sublet");
    let (admin, serve) = (cluster.admin(), Serve::install(&cluster));
    admin.apply(&pool("burst", json!({"nodeSelector": {"matchLabels": {"test": "burst"}}, "elastic": {}}))).ok();
    admin.create(&list(dra_node("first", "burst", 2))).ok();
    let only_there = |guaranteed| json!({"gpus": {"pools": {"burst": {"guaranteed": guaranteed}}}});
    let (owner, guest) = (Team::on(&cluster, "owner", only_there(6)), Team::on(&cluster, "guest", only_there(0)));
    let there = |name| gpu_pod(name, 2).on_nodes("burst").annotate("sublet.dev/pool", "burst");
    eventually(|| owner.editor.create(&gang_job("train", 3, &there(""))).result());
    let placeholders = || {
        let pods = admin.list("pods -n sublet-placeholders");
        let bound = pods.iter().filter(|pod| pod["spec"]["nodeName"] == "first").count();
        (bound, pods.len() - bound)
    };
    eventually_eq(placeholders, (1, 2));

    guest.editor.create(&there("loan")).ok();
    guest.sees_running("loan");
    eventually_eq(placeholders, (0, 2));

    let port = serve.port;
    drop(serve);
    owner.editor.run("delete job train").ok();
    let _serve = Serve::start(&cluster, port);
    eventually_eq(|| admin.names(&REQUESTS.replace("pods,", "pods,resourceclaims,")), [""; 0]);

    admin.apply(&settings(json!({"queue": {"pauseEvictions": true}}))).ok();
    eventually(|| owner.editor.create(&gang_job("again", 2, &there(""))).result());
    eventually_eq(placeholders, (0, 2));
    admin.create(&list([dra_node("second", "burst", 2), dra_node("third", "burst", 2)].concat())).ok();
    eventually_eq(|| (owner.running().len(), placeholders()), (2, (0, 0)));

    owner.editor.create(&there("last")).ok();
    eventually_eq(placeholders, (0, 1));
    cluster.sublet("uninstall").ok();
    eventually_eq(|| admin.names(REQUESTS), [""; 0]);
}

#[test]
fn the_queue_can_make_only_restricted_pods_and_only_among_the_placeholders() {
    let admin = Cluster::shared().admin();
    let queue = admin.with("--as sublet");
    let can_create = |namespace: &str| queue.can(&format!("create pods -n {namespace}"));
    assert_eq!(["sublet-placeholders", "sublet-system", "kube-system"].map(can_create), [true, false, false]);
    let privileged = pod("p", json!({})).set("/spec/hostPID", true);
    admin.with("-n sublet-placeholders").dry_run(&privileged).forbidden("violates PodSecurity \"restricted");
}
