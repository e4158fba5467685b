//! A JobSet that starts in stages, with the test in its controller's part.

use super::*;

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn stages_are_admitted_seated_and_reclaimed_as_one_and_members_see_why() {
    Cluster::shared().install_crds("jobset");
    let test_pool = TestPool::new("staged", &[4, 4, 4]);
    let (owner, team) = (test_pool.owner(4), test_pool.guest(json!({})));
    let set =
        |name: &str, workers| JobSet::in_order(name, &test_pool.pod("", 4), &[("driver", 1), ("workers", workers)]);
    eventually(|| team.editor.dry_run(&set("huge", 3)).failure("[gang-too-large]"))
        .forbidden("4 pods have to run at once");

    let [first, second] = ["first", "second"].map(|name| JobSet::submit(&team, &set(name, 2)));
    first.make_job(&team, 0);
    eventually_eq(|| team.running().len(), 1);
    second.make_job(&team, 0);
    team.editor.create(&test_pool.pod("small", 1)).ok();
    team.sees_waiting("small", "RoomHeld");
    first.make_job(&team, 1);
    team.editor.sees("job first-workers-0", "/status/ready", 2);
    assert_eq!(sees_printed(&team, "why jobset/second", "[NoRoom]"), Some(1));
    let listed = team.sublet("jobs -o json").json();
    assert!(listed.as_array().unwrap().iter().all(|job| job["user"] == "staged-guest-editor"), "{listed}");

    owner.editor.create(&test_pool.pod("own", 4)).ok();
    owner.sees_running("own");
    eventually_eq(|| team.running(), ["small"]);
    assert_eq!(team.events("first", "Reclaimed").len(), 1);

    team.editor.create(&set("later", 1).set("/spec/suspend", true)).ok();
    assert_eq!(sees_printed(&team, "why jobsets.jobset.x-k8s.io/later", "it is suspended"), Some(1));
    let lost = set("refused", 1).set("/spec/replicatedJobs/0/template/spec/template/spec/serviceAccountName", "nobody");
    JobSet::submit(&team, &lost).make_job(&team, 0);
    sees_printed(&team, "why jobset/refused", "serviceaccount \"nobody\" not found");
    for asked in ["jobset/refused", "job/refused-driver-0"] {
        assert_eq!(team.sublet(&format!("jobs {asked} -o json")).json()[0]["state"], "Refused");
    }
}
