//! A Job's pod is made and evicted while the Job controller has no watch on pods.

use crate::harness::*;

const ROLE: &str = "clusterrole system:kube-controller-manager";
const REMINDED: &str = "/metadata/annotations/sublet.dev~1reminded";

/// `make soak` also waits out the Job controller's five minutes.
#[test]
fn a_job_whose_controller_never_saw_its_evicted_pod_gets_another() {
    let cluster = Cluster::private("reminders");
    let (admin, pod) = (cluster.admin(), |name| gpu_pod(name, 1).on_nodes("one"));
    admin.run("delete nodes --all").ok();
    admin.create(&list([node("n0", "one", 1), settings(json!({"defaultPool": {"minRunSeconds": 0}}))])).ok();
    let guest = Team::on(&cluster, "guest", json!({}));
    let owner = Team::on(&cluster, "owner", json!({"gpus": {"guaranteed": 1}}));
    guest.editor.apply(&job("whole", &gpu_pod("", 1).on_nodes("none"))).ok();
    eventually_eq(|| guest.admin.names("pods").len(), 1);

    // After a restart it would otherwise be blind only for a moment.
    let rules = admin.get(ROLE)["rules"].take();
    let only_jobs =
        serde_json::from_str::<Value>(&rules.to_string().replace(r#"["*"],"resources""#, r#"["batch"],"resources""#));
    let for_good = json!({"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}});
    admin.patch(ROLE, json!({"metadata": for_good, "rules": only_jobs.unwrap()})).ok();
    cluster.restart_api_server();

    let pods = || guest.admin.list("pods -l job-name=borrower");
    eventually(|| guest.editor.apply(&gang_job("borrower", 1, &pod(""))).result());
    eventually_eq(|| pods().iter().filter(|pod| pod["status"]["phase"] == "Running").count(), 1);
    owner.editor.create(&pod("claim")).ok();
    owner.sees_running("claim");
    assert_eq!(pods(), [Value::Null; 0]);
    admin.patch(ROLE, json!({"rules": rules})).ok();

    // The leader exits, and the sandbox starts another.
    admin.run("delete lease queue -n sublet-system").ok();
    eventually(|| guest.admin.get("job borrower").pointer(REMINDED).map(drop).ok_or("no reminder"));
    assert_eq!(guest.admin.get("job whole").pointer(REMINDED), None);

    if soak_setting("WAIT", 0) > 0 {
        owner.clear();
        within(A_STALLED_JOB, || {
            guest
                .admin
                .get("job borrower")
                .pointer("/status/ready")
                .filter(|ready| **ready == 1)
                .map(drop)
                .ok_or("no pod")
        });
        assert_eq!(guest.admin.get("job borrower")["status"]["failed"], Value::Null);
    }
}
