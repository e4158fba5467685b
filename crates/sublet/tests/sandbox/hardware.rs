//! Class, hardware and capacity, on the sandbox's nodes.

use crate::harness::*;

const MEMORY: &str = "sublet.dev/gpu-memory";

#[test]
fn each_pod_runs_on_the_smallest_device_that_fits() {
    let team = Team::new("fit", json!({}));
    for (name, class, memory, node) in [
        ("slot", "interactive", "3Gi", "t4-1"),
        ("single", "training", "3Gi", "a100-mig-2"),
        ("mixed", "training", "10GB", "a100-mig-1"),
    ] {
        // On the Job, to show that its pod inherits both.
        team.editor.apply(&job(name, &unclassed_pod("", 1)).class(class).annotate(MEMORY, memory)).ok();
        team.editor.sees(&format!("pods -l job-name={name}"), "/items/0/spec/nodeName", node);
        team.editor.sees(&format!("job {name}"), "/status/ready", 1);
    }
    let limits = &team.editor.list("pods -l job-name=mixed")[0]["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!((&limits["nvidia.com/mig-2g.10gb"], &limits["nvidia.com/gpu"]), (&json!("1"), &Value::Null));
    team.editor.sees("tenant fit", "/status/usage/gpus", 0.68);
}

#[test]
fn what_can_never_run_is_refused_with_the_nearest_thing_that_could() {
    let team = Team::new("never", json!({"gpus": {"limit": 16, "maxPerNode": 4}}));
    let refused = |object: Value, reason| team.editor.dry_run(&object).forbidden(reason);
    refused(
        gpu_pod("p", 1).annotate(MEMORY, "80Gi"),
        "80Gi fits no card here; the H100 has 79.6Gi; did you mean 80GB?",
    );
    team.editor.dry_run(&gpu_pod("p", 1).annotate(MEMORY, "80GB").annotate("sublet.dev/interconnect", "nvlink")).ok();
    refused(deployment("d", &gpu_pod("", 1).annotate("sublet.dev/min-cuda", "13")), "the H100 has 12.4");
    refused(gpu_pod("p", 5), "[over-node-cap]");
    let gang = job("j", &gpu_pod("", 4)).set("/spec/parallelism", 5);
    refused(gang.clone(), "[gang-over-limit] its 5 pods need 20 GPUs at once");
    team.editor.dry_run(&gang.clone().set("/spec/completions", 50)).ok();

    team.editor.apply(&gang.set("/spec/parallelism", 2).set("/spec/suspend", true)).ok();
    team.editor.patch("job j", json!({"spec": {"parallelism": 5}})).forbidden("[gang-over-limit]");
    team.editor.run(&format!("annotate job j {MEMORY}=800Gi")).forbidden("[no-such-hardware]");
}

#[test]
fn memory_is_filled_in_and_real_time_pods_are_guaranteed() {
    let team = Team::new(
        "memory",
        json!({"classes": ["real-time", "training"], "gpus": {"guaranteed": 2}, "containers": {"defaultRequest": {"memory": "1Gi"}}}),
    );
    let created = team.editor.dry_run(&gpu_pod("p", 2).annotate("sublet.dev/gpu-model", "H100"));
    assert!(
        created.stderr.contains("Warning: [memory-share] container main has no memory limit, and gets 512Gi"),
        "{created:#?}"
    );
    assert_eq!(created.json()["spec"]["containers"][0]["resources"]["limits"]["memory"], "512Gi");

    let serving = gpu_pod("p", 1).class("real-time");
    team.editor.dry_run(&serving).forbidden("[real-time-memory]");
    let serving = serving.set("/spec/containers/0/resources/limits/memory", "8Gi");
    for pod in [
        serving.clone().set("/spec/containers/0/resources/requests/cpu", 2),
        serving.set("/spec/resources/limits/cpu", 4),
    ] {
        assert_eq!(team.editor.dry_run(&pod).json()["status"]["qosClass"], "Guaranteed");
    }
}

#[test]
fn the_class_comes_from_the_top_of_a_chain_of_owners() {
    let team = Team::new("chain", json!({}));
    let template = json!({"spec": job("", &unclassed_pod("", 1))["spec"]});
    let nightly = object("batch/v1", "CronJob", "nightly", json!({"schedule": "0 0 29 2 *", "jobTemplate": template}));
    team.editor.apply(&nightly).forbidden("[class-required]");
    team.editor.apply(&nightly.class("batch-inference")).ok();
    team.editor.run("create job now --from cronjob/nightly").ok();
    team.editor.sees("pods -l job-name=now", "/items/0/spec/priorityClassName", "sublet-batch-inference");
}

#[test]
fn settings_and_pools_shape_what_is_admitted() {
    let cluster = Cluster::private("hardware");
    let team = Team::on(&cluster, "alpha", json!({"defaultClass": "interactive", "gpus": {"limit": 9}}));
    let admin = &team.admin;

    // Nodes that are down still count.
    admin.run("cordon -l nvidia.com/gpu.family=hopper").ok();
    for name in ["h100-1", "h100-2", "h100-3", "h100-4"] {
        let zero = json!({"nvidia.com/gpu": "0"});
        admin
            .patch(
                &format!("node {name} --subresource status"),
                json!({"status": {"capacity": zero, "allocatable": zero}}),
            )
            .ok();
    }
    team.editor.apply(&unclassed_pod("patient", 8)).ok();
    team.sees_waiting("patient", "NoNode");

    let big = unclassed_pod("big", 1).annotate(MEMORY, "140GB");
    team.editor.dry_run(&big).forbidden("[no-such-hardware]");
    let shape = json!({"labels": {"nvidia.com/gpu.product": "NVIDIA-H200"}, "allocatable": {"nvidia.com/gpu": 8, "memory": "1Ti"}});
    admin.apply(&pool("burst", json!({"nodeSelector": {"matchLabels": {"pool": "burst"}}, "elastic": shape}))).ok();
    eventually(|| team.editor.dry_run(&big).result());

    let mps = node("mps", "mps", 4)
        .label("nvidia.com/gpu.product", "NVIDIA-L4-SHARED")
        .label("nvidia.com/gpu.replicas", "4")
        .label("nvidia.com/gpu.sharing-strategy", "mps");
    admin.create(&mps).ok();
    let share = unclassed_pod("share", 1).annotate(MEMORY, "5000Mi");
    let cap = json!({"name": "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "value": "0=5000M"});
    eventually_eq(|| team.editor.dry_run(&share).json()["spec"]["containers"][0]["env"].get(0).cloned(), Some(cap));
    let env = team.editor.dry_run(&share).json()["spec"]["containers"][0]["env"].take();
    let others: Vec<_> = env.as_array().unwrap()[1..].iter().map(|entry| &entry["name"]).collect();
    assert_eq!(others, ["NVIDIA_GPU_MEMORY_REQUEST", "NVIDIA_GPU_MEMORY_LIMIT"]);

    let amd = pod("amd", json!({"limits": {"amd.com/gpu": 2}}));
    team.editor.dry_run(&amd).forbidden("[accelerator-unknown]");
    let room = json!({"cpu": "8", "memory": "64Gi", "pods": "9", "amd.com/gpu": "2"});
    let taints = json!([{"key": "amd.com/gpu", "effect": "NoSchedule"}]);
    admin.create(&node("amd", "amd", 0).set("/status", json!({"capacity": room})).set("/spec/taints", taints)).ok();
    admin.apply(&settings(json!({"accelerators": {"amd.com/gpu": {"perCard": 1}}}))).ok();
    eventually(|| team.editor.apply(&amd).result());
    team.sees_running("amd");
    admin.sees("tenant alpha", "/status/usage/gpus", 2);
    admin.sees("resourcequota sublet-backstop", "/spec/hard/requests.amd.com~1gpu", "0");
}
