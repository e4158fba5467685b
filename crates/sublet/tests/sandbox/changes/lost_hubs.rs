//! A hub loses its MemberCluster, lets a member go, is rebuilt, or is followed by a stranger.

use super::*;

const SHARE: &str = "--gpus 8";

#[test]
fn a_missing_member_ends_nothing_and_leaving_says_what_it_ends() {
    let hub = Cluster::private("missing");
    let member = hub.with_member("research", SHARE);
    let team = Team::on(&hub, "alpha", in_research(json!({})));
    let there = team.there(&member);
    team.editor
        .create(&list([job("train", &gpu_pod("", 7)), deployment("serve", &gpu_pod("", 1))].map(for_fleet)))
        .ok();
    let pods = sees_pods(&there, 2);
    team.sees_dispatch("job train", "Running", "research");

    team.admin.run("delete membercluster research").ok();
    team.sees_dispatch("job train", "ClusterMissing", "sublet settle --cluster research");
    assert!(doubts(&hub)[0].contains("Job tenant-alpha/train"));
    assert!(!team.sublet("jobs").ok().contains("Failed"));
    hub.try_to_join("research", &member, SHARE).ok();
    team.sees_dispatch("job train", "Running", "research");
    assert_eq!((running_uids(&there), doubts(&hub)), (pods.clone(), vec![]));

    team.editor.create(&for_fleet(job("waiting", &gpu_pod("", 4)))).ok();
    team.sees_dispatch("job waiting", "Queued", "research");
    team.admin.patch("membercluster research", json!({"spec": {"drain": true}})).ok();
    let endings = "  Job tenant-alpha/train, which fails\n  Deployment tenant-alpha/serve, which loses its pods";
    let listed = hub.sublet("fleet leave research --dry-run").ok();
    assert!(listed.contains(endings) && !listed.contains("waiting"), "{listed}");
    assert_eq!(running_uids(&there), pods);
    assert!(hub.sublet("fleet leave research").ok().starts_with(&format!("Leaving ends:\n{endings}")));
    team.sees_dispatch("job train", "ClusterLeft", "not run again");
    team.sees_dispatch("job waiting", "NoCluster", "");
    hub.try_to_join("research", &member, SHARE).ok();
    team.sees_dispatch("job waiting", "Running", "research");
    team.sees_dispatch("deployment serve", "Running", "research");
    assert_eq!(["train", "waiting"].map(|job| starts(&there, job)), [1, 1]);

    // The member is gone for good.
    team.admin.run("delete membercluster research").ok();
    team.sees_dispatch("job waiting", "ClusterMissing", "");
    assert!(hub.sublet("settle --cluster research").ok().contains("Job tenant-alpha/waiting"));
    team.sees_dispatch("job waiting", "ClusterLeft", "not run again");
    assert_eq!(doubts(&hub), [""; 0]);
}

#[test]
fn a_rebuilt_hub_takes_its_work_back_and_a_stranger_gets_none_of_it() {
    let lost = Cluster::private("lost-hub");
    let member = lost.with_member("research", SHARE);
    let team = Team::on(&lost, "web", in_research(json!({})));
    let (there, pod) = (team.there(&member), using_secret("key", gpu_pod("", 1)));
    let done = job("done", &gpu_pod("", 1).run_for("1ms"));
    let owner = team.editor.create(&secret("owner", "a")).json();
    let owners = json!([{"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid(&owner)}]);
    let train = job("train", &pod).set("/metadata/ownerReferences", owners);
    let work = [train, done, deployment("serve", &pod), deployment("from-git", &pod)].map(for_fleet);
    team.editor.create(&list([secret("key", "a"), service("serve")].into_iter().chain(work.clone()))).ok();
    sees_complete(&team.editor, "done");
    team.sees_dispatch("job train", "Running", "research");
    let backup = team.admin.list("job/train job/done deployment/serve");
    let backup = list(backup.into_iter().chain([work[3].clone()]));
    team.editor.create(&for_fleet(job("unsaved", &gpu_pod("", 1)))).ok();
    let pods = sees_pods(&there, 4);
    let saved_tenant = team.object(in_research(json!({})));
    lost.switch("pause");

    // With the share withdrawn, the next hub may be anyone's.
    let hub = Cluster::private("lost-hub-next");
    let admin = hub.admin().with("-n tenant-web");
    hub.try_to_join("research", &member, SHARE)
        .bad_input("another hub's share with namespace tenant-web of tenant web");
    there.run("delete tenant fleet").ok();
    there.sees_gone("tenant web");
    let joined = hub.try_to_join("research", &member, SHARE).ok();
    assert!(joined.contains("stay closed") && joined.contains("tenant-web of tenant web (Jobs: 3, Deployments: 2"));
    admin.apply(&saved_tenant.clone().set("/spec/members", users(&["stranger"]))).ok();
    assert!(admin.sees_condition("tenant web", "Ready", "NameTaken").contains("--take-over"));
    assert_eq!((read_secret(&there.with("--as stranger"), "key"), running_uids(&there)), (None, pods.clone()));

    // The manual's steps, in its order.
    admin.apply(&saved_tenant).ok();
    assert!(hub.try_to_join("research", &member, &format!("{SHARE} --take-over")).ok().contains("which now go to"));
    admin.sees_ready("web");
    eventually(|| Some(doubts(&hub)).filter(|all| all.concat().contains("Job tenant-web/train")).ok_or("no doubt"));
    admin.sees("tenant web", "/status/clusters/0/gpus", 4);
    admin.create(&list([secret("key", "a"), service("serve")])).ok();
    admin.create(&backup).ok();
    sees_complete(&admin, "done");
    admin.sees("job train", "/status/ready", 1);
    for name in ["serve", "from-git"] {
        admin.run(&format!("rollout status deployment/{name} --timeout 60s")).ok();
    }
    let in_doubt = "/status/inDoubt/tenant-web/objects";
    admin.sees("membercluster research", in_doubt, json!(["Job unsaved"]));
    assert_eq!((running_uids(&there), starts(&there, "")), (pods.clone(), 5));
    assert_eq!(there.names("services,secrets"), ["serve", "key"]);

    assert!(hub.sublet("settle --cluster research").ok().contains("Job tenant-web/unsaved"));
    assert!(sees_pods(&there, 3).is_subset(&pods));
    eventually_eq(|| doubts(&hub), [""; 0]);
    admin.run("delete job train").ok();
    there.sees_gone("job train");
    lost.switch("resume");
}
