//! A member's GPU pod, from kubectl to a node.

use crate::harness::*;

const GATES: &str = "/spec/schedulingGates";

#[test]
fn a_members_pod_is_classed_queued_pinned_and_bound() {
    let team = Team::new("main", json!({"members": [{"group": "main-team"}], "gpus": {"guaranteed": 2, "limit": 2}}));
    let gina = team.user("gina --as-group main-team");
    assert_eq!(gina.names("networkpolicies"), ["sublet-allow", "sublet-default-deny"]);
    assert_eq!(gina.names("resourcequotas"), ["sublet-backstop"]);
    let privileged = pod("root", json!({})).set("/spec/containers/0/securityContext/privileged", true);
    gina.dry_run(&privileged).forbidden("violates PodSecurity \"baseline:latest\"");

    gina.apply(&unclassed_pod("first", 2)).forbidden("[class-required] it asks for GPUs but has no workload-class");
    let created = gina.create(&gpu_pod("first", 2)).json();
    assert_eq!(created["spec"]["schedulingGates"], json!([{"name": "sublet.dev/queue"}]));
    team.sees_running("first");
    let spec = &gina.get("pod first")["spec"];
    assert_eq!(spec["priorityClassName"], "sublet-training");
    assert_eq!((&spec["priority"], &spec["preemptionPolicy"]), (&json!(50000), &json!("Never")));
    assert_eq!(spec["nodeSelector"]["kubernetes.io/hostname"], spec["nodeName"]);
    assert!(spec["nodeName"].as_str().unwrap().starts_with("h100-"), "{spec}");
    let scheduled = "events --field-selector involvedObject.name=first,reason=Scheduled";
    gina.sees(scheduled, "/items/0/reportingComponent", "default-scheduler");

    gina.apply(&gpu_pod("second", 1)).ok();
    team.sees_waiting("second", "GpuLimit");
    gina.patch("pod second", json!({"spec": {"schedulingGates": null}})).forbidden("only Sublet's queue may lift");
    gina.sees("pod second", GATES, json!([{"name": "sublet.dev/queue"}]));
    let status = Cluster::shared().sublet("status main").ok();
    assert!(status.contains("tenant-main/second waits: it would take tenant main over its limit of 2"), "{status}");
    let columns = gina.run("get tenant main").ok();
    let words: Vec<_> = columns.split_whitespace().collect();
    assert_eq!(words[..6], ["NAME", "READY", "GUARANTEED", "LIMIT", "USED", "WAITING"]);
    assert_eq!(words[10..16], ["main", "True", "2", "2", "2", "1"]);

    gina.run("delete pod first").ok();
    team.sees_running("second");
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn public_manifests_run_with_only_a_class_label() {
    let team = Team::new("public", json!({}));
    for file in ["nvidia-gpu-operator--gpu-pod.yaml", "nvidia-k8s-device-plugin--testdata-job-1.yaml"] {
        let manifest = read_objects(corpus("manifests").join(file)).remove(0);
        team.editor.apply(&manifest).forbidden("[class-required]");
        team.editor.apply(&manifest.class("training")).ok();
    }
    eventually_eq(|| team.editor.list("pods --field-selector status.phase=Running").len(), 2);
    team.admin.run("annotate pods --all sandbox.sublet.dev/run-for=0s").ok();
    team.editor.sees("pod gpu-operator-test", "/status/phase", "Succeeded");
    team.editor.sees("job j-e2e-1", "/status/succeeded", 1);
}

#[test]
fn a_workload_is_refused_when_submitted_and_lends_its_class_to_its_pods() {
    let team = Team::new("owners", json!({}));
    let unclassed = unclassed_pod("", 1);
    team.editor.apply(&job("train", &unclassed)).forbidden("Fix: set the label workload-class to training, batch");
    team.editor.apply(&job("train", &unclassed).class("real-time")).forbidden("[class-not-allowed]");

    team.editor.apply(&job("train", &unclassed.clone().run_for("0s")).class("training")).ok();
    team.editor.sees("job train", "/status/succeeded", 1);
    team.editor.apply(&deployment("serve", &unclassed).class("batch-inference")).ok();
    team.editor.sees("deployment serve", "/status/readyReplicas", 1);
    team.editor.sees("pods -l app=serve", "/items/0/spec/priorityClassName", "sublet-batch-inference");
}

#[test]
fn a_pods_file_can_be_applied_again() {
    let team = Team::new("again", json!({"gpus": {"limit": 1}}));
    let file = |name| {
        gpu_pod(name, 1)
            .set("/spec/tolerations", json!([{"key": "spot", "operator": "Exists"}]))
            .set("/spec/priorityClassName", "system-cluster-critical")
    };
    team.editor.apply(&file("runs")).ok();
    team.sees_running("runs");
    team.editor.apply(&file("waits")).ok();
    for name in ["runs", "waits"] {
        team.editor.apply(&file(name).label("round", "two")).ok();
        team.editor.sees(&format!("pod {name}"), "/spec/priorityClassName", "sublet-training");
    }
    team.sees_waiting("waits", "GpuLimit");
}

#[test]
fn a_burst_stops_at_the_limit_and_at_the_size_of_the_nodes() {
    let (capped, free) = (Team::new("burst-capped", json!({"gpus": {"limit": 5}})), Team::new("burst-free", json!({})));
    free.admin.create(&list(["burst-1", "burst-2"].map(|name| node(name, "burst", 4)))).ok();
    let burst =
        job("burst", &gpu_pod("", 1).on_nodes("burst")).set("/spec/parallelism", 20).label("sublet.dev/gang-size", "1");
    for (team, running, reason) in [(&capped, 5, "GpuLimit"), (&free, 3, "NoRoom")] {
        team.editor.apply(&burst).ok();
        team.admin.sees(&format!("tenant {}", team.name), "/status/usage/waitingPods", 20 - running);
        team.editor.sees("job burst", "/status/ready", running);
        team.sees_waiting("burst", reason);
    }
    capped.editor.run("delete job burst").ok();
    free.editor.sees("job burst", "/status/ready", 8);
    assert_eq!(free.editor.get("job burst")["status"]["failed"], Value::Null);
}

#[test]
fn a_slice_counts_as_its_part_of_a_card() {
    let team = Team::new("slices", json!({"gpus": {"limit": 1}, "defaultClass": "interactive"}));
    for (name, resource, node) in [("mig", "mig-3g.20gb", "a100-mig-1"), ("slot", "gpu.shared", "t4-2")] {
        team.editor.apply(&pod(name, json!({"limits": {format!("nvidia.com/{resource}"): 1}}))).ok();
        team.editor.sees(&format!("pod {name}"), "/spec/nodeName", node);
    }
    team.editor.sees("tenant slices", "/status/usage/gpus", 0.68);
}

#[test]
fn nodes_that_share_a_hostname_are_pinned_by_name() {
    let team = Team::new("twins", json!({}));
    let twins = ["twin-1", "twin-2"].map(|name| node(name, "twins", 1).label("kubernetes.io/hostname", "twin"));
    team.admin.create(&list(twins)).ok();
    let term = json!({"matchExpressions": [{"key": "test", "operator": "In", "values": ["twins"]}]});
    let required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    team.editor.apply(&gpu_pod("a", 1).on_nodes("twins")).ok();
    team.editor.sees("pod a", "/spec/nodeName", "twin-1");
    team.editor.apply(&gpu_pod("b", 1).on_nodes("twins").set(required, json!([term]))).ok();
    team.editor.sees("pod b", "/spec/nodeName", "twin-2");
    team.editor.sees("pod b", &format!("{required}/0/matchFields/0/values"), json!(["twin-2"]));
}
