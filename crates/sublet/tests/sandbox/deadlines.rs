//! Evictions by the clock, on a cluster whose clocks are short.

use crate::harness::*;

fn queue(cluster: &Cluster, queue: Value) {
    cluster.admin().apply(&settings(json!({"queue": queue, "defaultPool": {"minRunSeconds": 0}}))).ok();
}

fn cluster(name: &str, gpus: &[u32]) -> Cluster {
    let cluster = Cluster::private(name);
    cluster.admin().run("delete nodes --all").ok();
    cluster.admin().create(&list(gpus.iter().zip(0..).map(|(gpus, i)| node(&format!("n{i}"), "own", *gpus)))).ok();
    cluster
}

fn work(name: &str, gpus: u32) -> Value {
    gpu_pod(name, gpus).on_nodes("own")
}

#[test]
fn a_pause_and_a_disruption_budget_delay_a_reclaim_and_older_pods_are_never_evicted() {
    let cluster = cluster("budgets", &[4, 4]);
    let (admin, guest) = (cluster.admin(), cluster.admin().with("-n tenant-guest"));
    queue(&cluster, json!({"pauseEvictions": true}));
    admin.run("create namespace tenant-guest").ok();
    eventually(|| guest.apply(&work("ancient", 4)).result());
    guest.sees("pod ancient", "/status/phase", "Running");
    let (owner, guest) =
        (Team::on(&cluster, "owner", json!({"gpus": {"guaranteed": 8}})), Team::on(&cluster, "guest", json!({})));
    let budget = json!({"minAvailable": 2, "selector": {"matchLabels": {"job-name": "guarded"}}});
    guest
        .editor
        .apply(&list([gang_job("guarded", 2, &work("", 2)), object("policy/v1", "PodDisruptionBudget", "all", budget)]))
        .ok();
    guest.editor.sees("poddisruptionbudget all", "/status/currentHealthy", 2);
    guest.editor.sees("tenant guest", "/status/usage/gpus", 8);

    owner.editor.apply(&list([work("first", 4), work("second", 4)])).ok();
    owner.sees_waiting("first", "NoRoom");
    queue(&cluster, json!({}));
    owner.sees_waiting("first", "Reclaiming");
    eventually_eq(|| cluster.log("sublet").contains("would violate the pod's disruption budget"), true);
    let is_untouched =
        |pod: &Value| pod["metadata"]["finalizers"].is_array() && pod["metadata"]["deletionTimestamp"].is_null();
    assert!(guest.editor.list("pods -l job-name=guarded").iter().all(is_untouched));

    queue(&cluster, json!({"disruptionBudgetSeconds": 1}));
    owner.sees_running("first");
    owner.sees_waiting("second", "NoRoom");
    eventually_eq(|| guest.gated().len(), 2);
    assert_eq!(guest.running(), ["ancient"]);
    assert_eq!(guest.editor.get("job guarded")["status"]["failed"], Value::Null);
}

#[test]
fn work_that_cannot_bind_never_starts_or_runs_too_long_gives_its_gpus_back() {
    let cluster = cluster("deadlines", &[2, 2, 2]);
    queue(&cluster, json!({"bindTimeoutSeconds": 2}));
    let team = Team::on(&cluster, "team", json!({"maxRunSeconds": {"interactive": 1}}));
    // Something that the planner cannot know of refuses every binding to one node.
    let name = "not-n0";
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"], "operations": ["CREATE"]}]);
    let policy = json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "object.target.name != 'n0'"}]});
    let version = "admissionregistration.k8s.io/v1";
    let binding = object(
        version,
        "ValidatingAdmissionPolicyBinding",
        name,
        json!({"policyName": name, "validationActions": ["Deny"]}),
    );
    team.admin.create(&list([object(version, "ValidatingAdmissionPolicy", name, policy), binding])).ok();
    let probe =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "p"}, "target": {"name": "n0"}}).to_string();
    let bind = "create --raw /api/v1/namespaces/tenant-team/pods/p/binding -f -";
    let _ = eventually(|| team.admin.with_input(bind, &probe).failure(name));

    team.editor.apply(&gang_job("moves", 2, &work("", 2))).ok();
    team.editor.sees("job moves", "/status/ready", 2);
    assert!(team.events("moves", "NotBound")[0].contains("to n0 within 2 s"));
    assert_eq!(team.editor.get("job moves")["status"]["failed"], Value::Null);
    team.clear();
    team.admin.run("delete node n0").ok();

    team.editor.apply(&job("endless", &work("", 1).class("interactive")).set("/spec/backoffLimit", 0)).ok();
    team.editor.sees("job endless", "/status/failed", 1);
    assert_eq!(team.events("endless", "MaxRunTime"), ["It has run for 1 s, the longest that interactive work may."]);

    queue(&cluster, json!({"readyTimeoutSeconds": 2}));
    team.editor.apply(&gang_job("stuck", 2, &work("", 2).annotate("sandbox.sublet.dev/start-in", "1h"))).ok();
    team.sees_waiting("stuck", "Backoff");
    assert!(team.events("stuck", "NotReady")[0].contains("did not start within 2 s"));
    team.editor.apply(&work("next", 2)).ok();
    team.sees_running("next");
}

#[test]
fn a_member_cannot_keep_lent_gpus_by_what_it_does_to_its_pods() {
    let cluster = cluster("dodge", &[3]);
    queue(&cluster, json!({"disruptionBudgetSeconds": 1, "bindTimeoutSeconds": 1}));
    let owner = Team::on(&cluster, "owner", json!({"gpus": {"guaranteed": 3}}));
    let guest = Team::on(&cluster, "guest", json!({"maxGracePeriodSeconds": 2}));
    let fill = |name: &str| {
        let annotations = guest.editor.get(&format!("pod {name}"))["metadata"]["annotations"].take();
        let used: usize =
            annotations.as_object().unwrap().iter().map(|(key, value)| key.len() + value.as_str().unwrap().len()).sum();
        let patch = json!({"metadata": {"annotations": {"x": "x".repeat((256 << 10) - used - 1)}}});
        guest.editor.with_input(&format!("patch pod {name} --patch-file /dev/stdin"), &patch.to_string()).ok();
    };
    let slow = work("slow", 1).annotate("sandbox.sublet.dev/stop-in", "1h");
    guest.editor.create(&list([slow, work("busy", 1), job("full", &work("", 1)), work("waits", 3)])).ok();
    eventually_eq(|| guest.running().len(), 3);
    guest.editor.run("annotate pod busy sublet.dev/priority=9").forbidden("only while it waits");
    fill(&guest.editor.names("pods -l job-name=full")[0]);
    fill("waits");
    guest.editor.run("delete pod slow --grace-period=9999999 --wait=false").ok();
    guest.editor.sees_gone("pod slow");

    // With this name many times over, one kubectl changes the pod as fast as it can.
    let change = |round| {
        list((0..200).map(|i| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "busy", "labels": {"n": format!("{round}-{i}")}}})))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..100).all(|round| {
                guest.editor.with_input("apply --server-side --validate=false -f -", &change(round).to_string()).code
                    == Some(0)
            })
        });
        owner.editor.create(&work("own", 3)).ok();
        owner.sees_running("own");
    });

    // It cannot be released, and does not hold the room for that.
    guest.editor.run("delete job full").ok();
    owner.clear();
    guest.editor.sees_gone("pod waits");
}
