//! A member follows its hub's moves, renames and bad commits.

use super::*;

/// Starts a Job and a Deployment that use the Secret `key`, and finishes another Job. Returns the running pods.
fn start_work(team: &Team, user: &str, there: &Kubectl) -> BTreeSet<String> {
    let pod = using_secret("key", gpu_pod("", 1));
    let work = [job("train", &pod), job("done", &gpu_pod("", 1).run_for("1ms")), deployment("serve", &pod)];
    team.user(user).create(&list([secret("key", "first")].into_iter().chain(work.map(for_fleet)))).ok();
    sees_complete(&team.admin, "done");
    sees_pods(there, 2)
}

/// New work runs there, and the earlier work is untouched.
#[track_caller]
fn sees_work_go_on(user: &Kubectl, there: &Kubectl, pods: &BTreeSet<String>, name: &str) {
    eventually(|| user.create(&for_fleet(job(name, &gpu_pod("", 1).run_for("1ms")))).result());
    sees_complete(user, name);
    assert_eq!((&running_uids(there), there.names("pods -l job-name=done").len()), (pods, 1));
}

#[test]
fn a_namespace_that_moves_changes_hands_in_the_member_before_any_secret_follows() {
    let spec = |namespaces: &[&str], members: &[&str]| json!({"namespaces": namespaces, "members": users(members)});
    let (red, there) = fleet().team("red", spec(&["proj", "red-home"], &["rita"]));
    let (blue, _) = fleet().team("blue", spec(&["blue-home"], &["bob", "bea"]));
    let pods = start_work(&red, "rita", &there);
    let read_there = |user: &str| read_secret(&there.with(&format!("--as {user}")), "key");
    assert_eq!((read_there("rita"), read_there("bob")), (Some("first".into()), None));

    blue.admin.apply(&blue.object(in_research(spec(&["blue-home", "proj"], &["bob", "bea"])))).ok();
    red.admin.apply(&red.object(in_research(spec(&["red-home"], &["rita"])))).ok();
    eventually(|| red.user("bob").apply(&secret("key", "second")).result());
    eventually(|| {
        let (by_bob, by_rita) = (read_there("bob"), read_there("rita"));
        assert_ne!(by_rita.as_deref(), Some("second"));
        if by_bob.as_deref() == Some("second") && by_rita.is_none() { Ok(()) } else { Err((by_bob, by_rita)) }
    });
    ["red", "blue"].into_iter().for_each(|name| red.admin.sees_ready(name));
    sees_work_go_on(&red.user("bob"), &there, &pods, "after");

    blue.change(in_research(spec(&["blue-home", "proj"], &["bob"])));
    eventually_eq(|| read_there("bea"), None);

    // To have given one namespace away is not to have been renamed.
    let guaranteed = json!([{"name": "research", "gpus": {"guaranteed": 1}}]);
    red.change(spec(&["red-home"], &["rita"]).set("/clusters", guaranteed));
    let home = red.admin.with("-n red-home");
    home.create(&for_fleet(job("kept", &gpu_pod("", 1)))).ok();
    red.admin.sees("tenant red", "/status/clusters/0/gpus", 1);
    red.admin.run("delete tenant red").ok();
    there.sees("tenant red", "/status/inForce/hold", true);
    assert_eq!(there.get("tenant red")["status"]["inForce"]["gpus"]["guaranteed"], 1);
    home.run("delete job kept").ok();
}

#[test]
fn a_renamed_tenant_keeps_its_namespace_and_its_work_in_the_member() {
    let spec = json!({"namespaces": ["team"], "members": users(&["tess"])});
    let (team, there) = fleet().team("old", spec.clone());
    let pods = start_work(&team, "tess", &there);
    rename(&team.admin, ("old", "new"), &in_research(spec));
    sees_work_go_on(&team.user("tess"), &there, &pods, "after");
    assert_eq!(read_secret(&there.with("--as tess"), "key").unwrap(), "first");
    there.sees_gone("tenant old");
    there.sees("tenant new", "/status/usage/gpus", 2);
}

#[test]
fn a_bad_commit_that_is_reverted_ends_nothing_in_the_member() {
    let (team, there) = fleet().team("reverted", json!({}));
    let pods = start_work(&team, "reverted-editor", &there);
    let (mistake, has_access) = (team.object(json!({})), || there.with("--as reverted-editor").can("get secrets"));
    let plan = fleet().hub.plan("", &mistake).stderr;
    assert!(plan.contains("tenant reverted would leave cluster research: its work there would go on"), "{plan}");

    for (name, is_deleted) in [("after-edit", false), ("after-deletion", true)] {
        if is_deleted {
            team.admin.run("delete tenant reverted").ok();
        } else {
            team.admin.apply(&mistake).ok();
        }
        eventually_eq(has_access, false);
        eventually_eq(|| team.admin.get("deployment serve")["status"].to_string().contains("NotAllowed"), true);
        team.change(in_research(json!({})));
        sees_work_go_on(&team.editor, &there, &pods, name);
        assert!(has_access());
    }
    assert!(team.sublet("why done").ok().contains("in cluster research"));
}
