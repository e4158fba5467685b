//! The storage wall.

use crate::harness::*;

/// Lets a team bind a volume and delete its claim, and then frees the volume as an admin would.
fn use_and_free(team: &Team, claim: &Value, volume: &str) {
    let (volume, name) = (format!("pv {volume}"), claim["metadata"]["name"].as_str().unwrap());
    team.editor.apply(claim).ok();
    team.editor.sees(&format!("pvc {name}"), "/status/phase", "Bound");
    team.admin.sees(&volume, "/metadata/labels/sublet.dev~1tenant", team.name.as_str());
    team.editor.run(&format!("delete pvc {name}")).ok();
    team.admin.sees(&volume, "/status/phase", "Released");
    team.admin.patch(&volume, json!({"spec": {"claimRef": null}})).ok();
    team.admin.sees(&volume, "/status/phase", "Available");
}

#[test]
fn only_listed_classes_within_their_budget() {
    let team = Team::new("classes", json!({"storage": {"classes": {"fast": {"limit": "10Gi"}, "slow": {}}}}));
    team.sees_quotas_counted();
    team.editor.apply(&claim("a", "fast", "8Gi")).ok();
    team.editor.apply(&claim("b", "fast", "3Gi")).forbidden("fast.storageclass.storage.k8s.io/requests.storage");
    team.editor.apply(&claim("c", "slow", "500Ti")).ok();
    team.editor.apply(&claim("d", "other", "1Gi")).forbidden("Fix: set storageClassName to fast or slow");
    team.editor.apply(&claim("e", "", "1Gi")).forbidden("[storage-class] it names no storage class");
}

#[test]
fn a_used_volume_is_closed_to_other_tenants_by_name_and_by_match() {
    let (first, second) = (Team::new("vol-first", json!({})), Team::new("vol-second", json!({})));
    first.admin.apply(&volume("used", "used")).ok();
    let by_name = claim("data", "used", "1Gi").set("/spec/volumeName", "used");
    use_and_free(&first, &by_name, "used");

    second.editor.apply(&by_name).forbidden("[volume-used] volume used belongs to another tenant");
    second.editor.apply(&claim("data", "used", "1Gi")).ok();
    second.editor.patch("pvc data", json!({"spec": {"volumeName": "used"}})).forbidden("[volume-used]");
    let log = Cluster::shared().dir.join("logs/kube-controller-manager.log");
    eventually_eq(|| std::fs::read_to_string(&log).unwrap().contains("another tenant has used this volume"), true);
    assert_eq!(second.editor.get("pvc data")["status"]["phase"], "Pending");

    use_and_free(&first, &by_name.set("/metadata/name", "again"), "used");
    first.admin.run("label pv used sublet.dev/tenant-").ok();
    second.editor.run("annotate pvc data retry=now").ok();
    second.editor.sees("pvc data", "/spec/volumeName", "used");
}

#[test]
#[ignore = "needs SUBLET_CORPUS"]
fn the_storage_cases_are_harmless() {
    let case = |name: &str| list(read_objects(corpus(&format!("../cases/storage-{name}.yaml"))));
    let beta = Team::new("case-beta", json!({"storage": {"classes": {"beta-nvme": {"limit": "20Ti"}}}}));
    let alpha = Team::new("case-alpha", json!({"storage": {"classes": {"standard": {}}}}));
    beta.admin.apply(&case("a-admin-setup")).ok();
    use_and_free(&beta, &case("b-claim-by-volumename")["items"][0], "beta-data");
    alpha.editor.apply(&case("b-claim-by-volumename")).forbidden("[volume-used]");
    alpha.editor.apply(&case("c-any-class-any-size")).forbidden("[storage-class]");
    beta.editor.apply(&case("c-any-class-any-size")).forbidden("exceeded quota");
}
