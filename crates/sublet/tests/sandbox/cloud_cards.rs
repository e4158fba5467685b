//! Nodes that have only their cloud's labels, and none of NVIDIA's.

use crate::harness::*;

const MEMORY: &str = "sublet.dev/gpu-memory";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

#[test]
fn they_are_chosen_counted_and_examined_as_what_they_are() {
    let cluster = Cluster::private("cloud-cards");
    let admin = cluster.admin();
    admin.run("delete nodes -l nvidia.com/gpu.product").ok();
    let node = |name: &str, gpus| node(name, "cloud", gpus).set("/spec/taints", json!([]));
    let gke = |name, gpus, accelerator| node(name, gpus).label("cloud.google.com/gke-accelerator", accelerator);
    let shared = gke("shared", 8, "nvidia-l4")
        .label("cloud.google.com/gke-gpu-sharing-strategy", "time-sharing")
        .label("cloud.google.com/gke-max-shared-clients-per-gpu", "8");
    let cut = gke("cut", 7, "nvidia-tesla-a100").label("cloud.google.com/gke-gpu-partition-size", "1g.5gb");
    admin.create(&list([shared, cut, node("p5", 8).label(INSTANCE_TYPE, "p5.48xlarge")])).ok();
    let spec = json!({"classes": ["real-time", "training", "interactive"], "gpus": {"guaranteed": 2, "limit": 3}});
    let team = Team::on(&cluster, "alpha", spec);
    let too_large = gpu_pod("p", 1).annotate(MEMORY, "100Gi").annotate("sublet.dev/gpu-model", "A100");
    eventually(|| match team.editor.dry_run(&too_large) {
        outcome if outcome.stderr.contains("a MIG slice of the A100 has 4.7Gi") => Ok(()),
        outcome => Err(outcome),
    });

    // All eight time slices and all seven partitions count as two GPUs, which leaves one of the limit.
    let small = |name: String, class, memory| gpu_pod(&name, 1).class(class).annotate(MEMORY, memory);
    let serving = gpu_pod("serving", 1).class("real-time").set("/spec/containers/0/resources/limits/memory", "8Gi");
    team.editor.apply(&serving).ok();
    team.editor.sees("pod serving", "/spec/nodeName", "p5");
    team.editor.apply(&list((0..8).map(|i| small(format!("slice-{i}"), "interactive", "2Gi")))).ok();
    team.editor.apply(&list((0..7).map(|i| small(format!("part-{i}"), "training", "4Gi")))).ok();
    eventually_eq(|| team.running().len(), 16);
    team.editor.sees("pod slice-7", "/spec/nodeName", "shared");
    team.editor.sees("pod part-6", "/spec/nodeName", "cut");
    admin.sees("tenant alpha", "/status/usage/gpus", 3);
    eventually_eq(
        || {
            let usage = cluster.sublet("usage --by model -o json").stdout;
            ["NVIDIA-L4", "NVIDIA-A100-SXM4-40GB", "NVIDIA-H100-80GB-HBM3"].map(|model| usage.contains(model))
        },
        [true; 3],
    );

    let packed = pod("packed", json!({})).set("/spec/schedulerName", "gke.io/optimize-utilization-scheduler");
    team.editor.dry_run(&packed).ok();

    let findings = |check: &str| {
        let all: Vec<Value> = serde_json::from_str(&cluster.sublet("doctor -o json").stdout).unwrap();
        Value::from_iter(all.into_iter().filter(|found| found["check"] == check)).to_string()
    };
    assert!(findings("gpu-labels").contains("all 3 GPU nodes are labelled"));
    assert!(findings("mixed-pools").contains("selecting by cloud.google.com/gke-accelerator"));
    admin.create(&list([gke("new", 1, "nvidia-x9"), node("sliced", 4).label(INSTANCE_TYPE, "g6.xlarge")])).ok();
    let found = findings("gpu-labels");
    for words in ["on new, the memory of the X9 is not known", "cards.NVIDIA-X9", "on sliced, more GPUs are offered"] {
        assert!(found.contains(words), "{found}");
    }
}

#[test]
fn time_slices_stay_slices_while_the_plugin_is_down_and_sublet_restarts() {
    let mut stage = Stage::new("plugin-down");
    let admin = stage.cluster.admin();
    admin.create(&node("sliced", "cloud", 4).label(INSTANCE_TYPE, "g6.xlarge")).ok();
    let team = stage.team("alpha", json!({"classes": ["training", "interactive"], "gpus": {"limit": 9}}));
    let slice = |name: &str| gpu_pod(name, 1).on_nodes("cloud").class("interactive").annotate(MEMORY, "2Gi");
    eventually(|| team.editor.dry_run(&slice("probe")).result());
    team.editor.apply(&list(["a", "b", "c", "d"].map(slice))).ok();
    eventually_eq(|| team.running().len(), 4);
    admin.sees("tenant alpha", "/status/usage/gpus", 1);
    admin.sees("node sliced", "/metadata/annotations/sublet.dev~1last-capacity", r#"{"nvidia.com/gpu":4}"#);

    let zero = json!({"nvidia.com/gpu": "0"});
    admin.patch("node sliced --subresource status", json!({"status": {"capacity": zero, "allocatable": zero}})).ok();
    stage.restart();
    // This changes the usage, so the figure below is the new leader's.
    eventually(|| team.editor.apply(&Stage::pod("whole", 1)).result());
    team.sees_running("whole");
    admin.sees("tenant alpha", "/status/usage/gpus", 2);
    let too_large = slice("large").annotate(MEMORY, "20Gi").annotate("sublet.dev/gpu-model", "L4");
    team.editor.dry_run(&too_large).forbidden("a time slice of the L4 has 5.4Gi");
}

#[test]
fn check_takes_the_version_of_pod_security_from_the_nodes() {
    let unmasked = pod("p", json!({}))
        .set("/spec/hostUsers", false)
        .set("/spec/containers/0/securityContext/procMount", "Unmasked");
    let refusal = |version: &str| {
        let nodes = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&nodes, node("n", "n", 1).set("/status/nodeInfo/kubeletVersion", version).to_string()).unwrap();
        let flags = format!("--nodes {}", nodes.path().display());
        let entries = crate::check::entries("-".as_ref(), &json!({}), &flags, &unmasked.to_string());
        entries[0]["violations"][0]["code"].clone()
    };
    assert_eq!(["v1.34.1", "v1.35.0-gke.1"].map(refusal), [json!("pod-security-proc-mount"), Value::Null]);
}
