//! Fairness between the people of one tenant, and who counts as whom.

use crate::harness::*;

const SUBMITTER: &str = "sublet.dev/submitter";

fn ida_and_tom(gpus: Value) -> Value {
    json!({"members": [{"user": "ida"}, {"user": "tom"}, {"user": "turns-guest-editor"}], "gpus": gpus})
}

#[test]
fn a_colleagues_one_job_goes_before_the_rest_of_a_sweep() {
    let test_pool = TestPool::new("turns", &[2]);
    let team = test_pool.guest(ida_and_tom(json!({})));
    team.user("ida").create(&list((0..6).map(|index| test_pool.pod(&format!("sweep-{index}"), 1)))).ok();
    eventually_eq(|| team.running(), ["sweep-0", "sweep-1"]);
    team.user("tom").create(&test_pool.pod("the-only-one", 1)).ok();
    let place = |pod: &str| {
        let why: Value = serde_json::from_str(&team.sublet(&format!("why {pod} -o json")).stdout).unwrap();
        why["findings"][0]["place"].as_u64()
    };
    eventually_eq(|| ["the-only-one", "sweep-2", "sweep-5"].map(place), [1, 2, 5].map(Some));
    team.user("ida").run("delete pod sweep-0").ok();
    eventually_eq(|| team.running(), ["sweep-1", "the-only-one"]);
}

#[test]
fn a_person_is_held_to_the_cap_and_what_can_never_fit_it_is_refused() {
    let test_pool = TestPool::new("capped", &[8]);
    let team = test_pool.guest(ida_and_tom(json!({"maxPerUser": 2})));
    let (ida, tom) = (team.user("ida"), team.user("tom"));
    ida.create(&test_pool.pod("large", 3)).forbidden("[over-user-cap] one pod asks for 3 GPUs");
    ida.create(&gang_job("wide", 3, &test_pool.pod("", 1))).forbidden("[gang-over-user-cap]");
    ida.create(&test_pool.pod("first", 2)).ok();
    team.sees_running("first");
    ida.create(&test_pool.pod("second", 1)).ok();
    team.sees_waiting("second", "UserCap");
    tom.create(&test_pool.pod("other", 2)).ok();
    eventually_eq(|| team.running(), ["first", "other"]);
}

#[test]
fn made_up_owners_give_nobody_another_name() {
    const ACCOUNT: &str = "system:serviceaccount:tenant-owned:default";
    let team = Team::new("owned", ida_and_tom(json!({})));
    team.admin.run("create rolebinding driver --clusterrole edit --serviceaccount tenant-owned:default").ok();
    let (ida, tom, account) = (team.user("ida"), team.user("tom"), team.user(ACCOUNT));
    let forged = |name| gpu_pod(name, 1).annotate(SUBMITTER, "ida").set("/spec/nodeSelector/test", "nowhere");
    ida.create(&deployment("idas", &gpu_pod("", 1)).set("/spec/replicas", 0)).ok();
    let uid = ida.get("deployment idas")["metadata"]["uid"].take();
    let owned_by = |object: Value, kind: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "idas", "uid": uid, "controller": true});
        object.set("/metadata/ownerReferences", json!([owner]))
    };
    let sees_submitter = |pods: &str, name: &str| {
        team.admin.sees(&format!("pods -l case={pods}"), "/items/0/metadata/annotations/sublet.dev~1submitter", name)
    };

    // Sublet cannot read an owner of the second kind, as with Spark's driver or Argo's Workflow.
    for (name, kind) in [("colleague", "Deployment"), ("unknown", "Workflow")] {
        eventually(|| account.create(&owned_by(forged(name).label("case", name), kind)).result());
        sees_submitter(name, ACCOUNT);
    }
    let adopted = |name| owned_by(job(name, &forged("").label("case", name)).annotate(SUBMITTER, "ida"), "Deployment");
    tom.create(&adopted("toms")).ok();
    sees_submitter("toms", "tom");
    account.create(&adopted("accounts")).ok();
    sees_submitter("accounts", ACCOUNT);
    account.run("annotate --overwrite job accounts sublet.dev/submitter=ida").ok();
    assert_eq!(account.get("job accounts")["metadata"]["annotations"][SUBMITTER], ACCOUNT);

    let template = json!({"metadata": {"annotations": {SUBMITTER: "ida"}}, "spec": job("", &forged(""))["spec"]});
    let nightly = object("batch/v1", "CronJob", "nightly", json!({"schedule": "0 0 1 1 *", "jobTemplate": template}));
    tom.create(&nightly).forbidden("[submitter-in-template]");
}
