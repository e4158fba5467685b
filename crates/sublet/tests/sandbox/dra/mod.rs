//! GPUs that come through DRA. The tests that share a sandbox keep to different nodes of it.

mod claims;
mod elsewhere;
mod outages;

use std::sync::LazyLock;

use sublet_gpu::dra::simulated;

use crate::harness::*;

const MEMORY: &str = "sublet.dev/gpu-memory";

fn cluster() -> &'static Cluster {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start("dra", "--dra"));
    &CLUSTER
}

/// A pool `NAME` of these nodes, which only the tenants `NAME` and `NAME-guest` may use.
fn add_pool(name: &str, objects: Vec<Value>) {
    let (admin, nodes) = (cluster().admin(), objects.iter().filter(|it| it["kind"] == "Node").count());
    let spec = json!({"nodeSelector": {"matchLabels": {"test": name}}, "tenants": [name, format!("{name}-guest")], "minRunSeconds": 0});
    admin.create(&list([pool(name, spec)].into_iter().chain(objects))).ok();
    admin.sees(&format!("gpupool {name}"), "/status/nodes", nodes);
    eventually_eq(|| admin.get(&format!("nodes -l test={name}")).to_string().contains("not-ready"), false);
}

fn on(node: &str, pod: Value) -> Value {
    pod.set("/spec/nodeSelector/kubernetes.io~1hostname", node)
}

#[test]
fn a_plain_job_gets_the_chosen_cards_is_billed_and_leaves_no_claim() {
    let team = Team::on(cluster(), "plain", json!({"gpus": {"limit": 6}}));
    let pod = on("h100-1", gpu_pod("", 2));
    team.editor.create(&gang_job("train", 3, &pod)).ok();
    eventually_eq(|| team.running().len(), 3);
    for name in team.running() {
        let terms = team.editor.get(&format!("pod {name}"))["metadata"]["annotations"]["sublet.dev/terms"].take();
        let chosen = serde_json::from_str::<Value>(terms.as_str().unwrap()).unwrap()["claimed"]["devices"].take();
        let allocated: Value =
            team.devices(&name).iter().map(|it| json!([it.replace("h100-1/gpu", "GPU-h100-1"), null])).collect();
        assert_eq!((chosen.as_array().unwrap().len(), chosen), (2, allocated));
    }
    team.editor.create(&on("h100-1", gpu_pod("more", 1))).ok();
    team.sees_waiting("more", "GpuLimit");
    assert_eq!(team.editor.names("resourceclaims").len(), 3, "a waiting pod has no claim");
    assert_eq!(team.sublet("jobs -o json").json()[0]["gpus"], 6);
    assert!(team.sublet("why more").stdout.contains("Its GPUs come through DRA."));
    team.admin.sees("tenant plain", "/status/usage/gpus", 6);

    team.editor.run("annotate pods --all sandbox.sublet.dev/run-for=1s").ok();
    team.editor.sees("pod more", "/status/phase", "Succeeded");
    eventually_eq(|| team.editor.names("resourceclaims"), [""; 0]);
    eventually(|| {
        let rows = cluster().sublet("usage -o json").json()["rows"].take();
        let is_billed = |row: &Value| row["tenant"] == "plain" && row["gpuHours"].as_f64() > Some(0.0);
        if rows.as_array().unwrap().iter().any(is_billed) { Ok(()) } else { Err(rows) }
    });
}

#[test]
fn memory_and_mig_names_get_a_share_a_slice_or_a_partition() {
    let team = Team::on(cluster(), "parts", json!({"defaultClass": "batch-inference"}));
    let by_memory = |name, memory| unclassed_pod(name, 1).annotate(MEMORY, memory);
    let named = |name, resource: &str| pod(name, json!({"limits": {resource: 1}}));
    for (pod, device, kind) in [
        (by_memory("share", "30Gi"), "h100-shared-1/gpu-1", "time-sliced"),
        (by_memory("beside", "30Gi"), "h100-shared-1/gpu-1", "time-sliced"),
        (by_memory("next", "79Gi"), "h100-shared-1/gpu-0", "time-sliced"),
        (on("a100-mig-1", by_memory("slice", "9Gi")), "a100-mig-1/gpu-0-mig-2g10gb-14-2", "mig"),
        (named("cut", "nvidia.com/mig-4g.20gb"), "a100-dynamic-1/gpu-0-mig-4g20gb-5-0", "mig"),
        (by_memory("card", "30Gi"), "a100-dynamic-1/gpu-1", "whole"),
    ] {
        let name = pod["metadata"]["name"].as_str().unwrap();
        team.editor.create(&pod).ok();
        team.sees_running(name);
        assert_eq!(team.devices(name), [device]);
        team.editor.sees(&format!("pod {name}"), "/metadata/annotations/sublet.dev~1device", kind);
    }
    // Three shares with their margins, two sevenths, four sevenths and a card.
    team.admin.sees("tenant parts", "/status/usage/gpus", 3.62);
    assert_eq!(team.sublet("why share -o json").json()["findings"][0]["memoryCap"], "policed");
}

#[test]
fn a_guarantee_reclaims_its_cards_in_a_pool_of_both_kinds() {
    add_pool("both", [dra_node("both-dra", "both", 4), vec![node("both-plugin", "both", 2)]].concat());
    let owner = Team::on(cluster(), "both", json!({"gpus": {"pools": {"both": {"guaranteed": 4}}}}));
    let guest = Team::on(cluster(), "both-guest", json!({}));
    let pod = |name, gpus| gpu_pod(name, gpus).on_nodes("both");
    eventually(|| {
        owner.editor.dry_run(&pod("p", 1)).json()["metadata"]["annotations"]["sublet.dev/served-by"]
            .as_str()
            .map(drop)
            .ok_or("no choice")
    });

    guest.editor.create(&deployment("fill", &pod("", 1).class("batch-inference")).set("/spec/replicas", 6)).ok();
    eventually_eq(|| guest.running().len(), 6);
    assert!(guest.sublet("why fill").stdout.contains("through the device plugin. Either kind of node"));
    owner.editor.create(&pod("own", 4)).ok();
    owner.sees_running("own");
    assert_eq!((owner.devices("own").len(), guest.running().len()), (4, 2));
    owner.editor.sees("pod own", "/metadata/labels/sublet.dev~1capacity", "guaranteed");
}

#[test]
fn a_gang_goes_where_its_network_cards_are_and_those_are_no_gpus() {
    let nic = |node| simulated::pool(node, "dra.net", vec![json!({"devices": [{"name": "eth0"}]})]);
    let nodes = ["nic-0", "nic-1", "nic-2"].map(|name| dra_node(name, "nic", 2)).concat();
    let selectors = json!({"selectors": [{"cel": {"expression": "device.driver == 'dra.net'"}}]});
    add_pool(
        "nic",
        [nodes, nic("nic-1"), nic("nic-2"), vec![object("resource.k8s.io/v1", "DeviceClass", "dranet", selectors)]]
            .concat(),
    );
    let team = Team::on(cluster(), "nic", json!({}));
    team.editor.create(&claim_template("nic", json!({"deviceClassName": "dranet"}))).ok();
    let pod = claiming("", "resourceClaimTemplateName", "nic")
        .set("/spec/containers/0/resources/limits/nvidia.com~1gpu", 1)
        .on_nodes("nic");
    team.editor.create(&list([gang("x", 2, &pod), gang("y", 2, &pod)].concat())).ok();
    eventually_eq(|| team.running(), ["x0", "x1"]);
    team.sees_waiting("y0", "NoRoom");
    team.admin.sees("tenant nic", "/status/usage/gpus", 2);
    assert_eq!(team.gated(), ["y0", "y1"]);
}

#[test]
fn run_makes_a_compute_domain_and_its_gang_stays_in_one_clique() {
    let team = Team::on(cluster(), "nvlink", json!({"defaultClass": "training"}));
    let run = |name: &str, model: &str| {
        team.sublet(&format!("run --name {name} --gpus 4 --nodes 2 --gpu-model {model} -d image"))
    };
    let outcome = run("wide", "GB200");
    assert!(!outcome.stderr.contains("ComputeDomain"), "{outcome:#?}");
    outcome.ok();
    eventually_eq(|| team.running().len(), 2);
    let mut channels: Vec<_> =
        team.running().iter().flat_map(|pod| team.devices(pod)).filter(|it| it.contains("channel")).collect();
    channels.sort();
    assert_eq!(channels, ["gb200-1/channel-0", "gb200-3/channel-0"]);
    run("wide", "GB200").fails("choose another name");
    assert!(!team.sublet("run --gpus 8 --nodes 2 --gpu-model H100 --dry-run image").ok().contains("ComputeDomain"));
    let tried = team.sublet("run --gpus 4 --nodes 2 --gpu-model GB200 --dry-run image");
    assert!(tried.stdout.contains("kind: ComputeDomain") && !tried.stderr.contains("ComputeDomain"), "{tried:#?}");
    assert_eq!(team.editor.names("computedomains"), ["wide"]);
    team.sublet("cancel wide").ok();
    eventually_eq(|| team.editor.names("computedomains"), [""; 0]);
}
