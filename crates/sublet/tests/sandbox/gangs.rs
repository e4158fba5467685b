//! All or nothing.

use crate::harness::*;

#[test]
fn of_two_jobs_that_each_need_both_nodes_one_runs_and_then_the_other() {
    let test_pool = TestPool::new("deadlock", &[8, 8]);
    let teams = [test_pool.owner(0), test_pool.guest(json!({}))];
    let job = gang_job("train", 2, &test_pool.pod("", 8)).set("/spec/completionMode", "Indexed");
    std::thread::scope(|scope| teams.iter().for_each(|team| _ = scope.spawn(|| team.editor.apply(&job).ok())));
    let winner = eventually(|| teams.iter().position(|team| team.running().len() == 2).ok_or("neither runs"));
    let (winner, loser) = (&teams[winner], &teams[1 - winner]);
    loser.sees_waiting("train", "NoRoom");
    assert_eq!(loser.gated().len(), 2);
    let member = winner.editor.list("pods").remove(0);
    assert_eq!(member["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");

    // A member that is replaced gets its place back, though the other gang is older than it.
    winner.admin.patch("job train", json!({"spec": {"backoffLimit": 1}})).ok();
    winner.editor.run(&format!("delete pod {}", member["metadata"]["name"])).ok();
    eventually_eq(|| winner.running().len(), 2);
    winner.admin.run("annotate pods --all sandbox.sublet.dev/run-for=0s").ok();
    loser.editor.sees("job train", "/status/ready", 2);
}

#[test]
fn an_incomplete_gang_holds_nothing_and_a_last_wave_needs_no_more_than_is_left() {
    let test_pool = TestPool::new("waves", &[4]);
    let team = test_pool.guest(json!({}));
    let members = gang("g", 3, &test_pool.pod("", 1));
    team.editor.apply(&list(members[..2].to_vec())).ok();
    team.sees_waiting("g0", "GangIncomplete");

    let waves = gang_job("waves", 2, &test_pool.pod("", 2).run_for("0s")).set("/spec/completions", 5);
    team.editor.apply(&waves.label("sublet.dev/gang", "waves").label("sublet.dev/gang-size", "2")).ok();
    team.editor.sees("job waves", "/status/succeeded", 5);
    team.editor.apply(&members[2]).ok();
    eventually_eq(|| team.running(), ["g0", "g1", "g2"]);
}

/// No operator runs here, so the test makes each owner's pods, with the labels that its operator sets.
#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn each_known_owners_pods_start_together() {
    ["kubeflow.org", "jobset", "trainer", "leaderworkerset", "ray.io"]
        .iter()
        .for_each(|crds| Cluster::shared().install_crds(crds));
    let test_pool = TestPool::new("kin", &[8]);
    let team = test_pool.guest(json!({}));
    let template = job("", &test_pool.pod("", 1))["spec"]["template"].take().set("/metadata/annotations", json!({}));
    let replicas = |count: u32| json!({"replicas": count, "template": template});
    let jobs = json!([{"name": "node", "replicas": 1, "template": {"spec": {"parallelism": 3, "completions": 3, "template": template}}}]);
    let (kubeflow, set) = ("training.kubeflow.org/replica-type", "jobset.sigs.k8s.io/replicatedjob-name");
    let ray = json!({
        "headGroupSpec": {"template": template},
        "workerGroupSpecs": [{"groupName": "gpu", "replicas": 2, "minReplicas": 2, "maxReplicas": 2, "template": template}],
    });
    let trainer = json!({"numNodes": 3, "resourcesPerNode": {"limits": {"nvidia.com/gpu": 1}}});
    let owners = [
        (
            "kubeflow.org/v1",
            "PyTorchJob",
            json!({"pytorchReplicaSpecs": {"Master": replicas(1), "Worker": replicas(2)}}),
            kubeflow,
            ["master", "worker", "worker"],
        ),
        (
            "kubeflow.org/v2beta1",
            "MPIJob",
            json!({"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": {"Launcher": replicas(1), "Worker": replicas(3)}}),
            "training.kubeflow.org/job-role",
            ["worker"; 3],
        ),
        ("jobset.x-k8s.io/v1alpha2", "JobSet", json!({"replicatedJobs": jobs}), set, ["node"; 3]),
        (
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            json!({"runtimeRef": {"name": "torch"}, "trainer": trainer}),
            set,
            ["node"; 3],
        ),
        (
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            json!({"leaderWorkerTemplate": {"size": 3, "workerTemplate": template}}),
            "leaderworkerset.sigs.k8s.io/worker-index",
            ["0", "1", "2"],
        ),
        ("ray.io/v1", "RayCluster", ray, "ray.io/group", ["headgroup", "gpu", "gpu"]),
    ];
    for (version, kind, spec, key, roles) in owners {
        let name = kind.to_lowercase();
        let uid =
            team.admin.create(&object(version, kind, &name, spec).class("training")).json()["metadata"]["uid"].take();
        let owner = json!([{"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": true}]);
        let member = |i: usize| {
            let pod = test_pool.pod(&format!("{name}-{i}"), 1).set("/metadata/ownerReferences", owner.clone());
            pod.label(key, roles[i]).label("leaderworkerset.sigs.k8s.io/group-index", "0")
        };
        team.admin.create(&list([member(0), member(1)])).ok();
        team.sees_waiting(&name, "GangIncomplete");
        eventually(|| {
            let why = team.sublet(&format!("why {name}/{name}"));
            if why.stdout.contains(&format!("its gang {kind} {name} does not have all of its 3 pods")) {
                Ok(())
            } else {
                Err(why)
            }
        });
        team.admin.create(&member(2)).ok();
        eventually_eq(|| team.running().len(), 3);
        // Its places would be kept for as long as it lives.
        team.admin.run(&format!("delete {name} {name}")).ok();
        team.clear();
    }
}
