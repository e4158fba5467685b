//! Nothing that a member writes can stop the queue.

use crate::harness::*;

#[test]
fn huge_and_odd_fields_reach_no_ledger_status_or_event() {
    let mut stage = Stage::new("odd-pods");
    let (odd, owner) = (stage.team("odd", json!({})), stage.team("owner", json!({"gpus": {"guaranteed": 8}})));
    let huge = |letter: &str| letter.repeat(400_000);
    // kubectl would parse what the API server only stores.
    let create = |pod: String| odd.editor.with_input("create --raw /api/v1/namespaces/tenant-odd/pods -f -", &pod).ok();
    for letter in ["a", "b", "c"] {
        let controller = json!({"apiVersion": "example.com/v1", "kind": "Sweep", "name": huge(letter), "uid": huge(letter), "controller": true});
        create(
            Stage::pod(&format!("owned-{letter}"), 1).set("/metadata/ownerReferences", json!([controller])).to_string(),
        );
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": huge(letter)}}]);
        create(Stage::pod(&format!("claims-{letter}"), 1).set("/spec/volumes", volumes).to_string());
    }
    let manager = json!({"manager": "odd", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "time": "9999-12-31T23:59:59Z", "fieldsV1": "DEEP"});
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(200), "}".repeat(200));
    create(
        Stage::pod("deep", 1).set("/metadata/managedFields", json!([manager])).to_string().replace("\"DEEP\"", &deep),
    );

    let in_phase = |phase: &str| odd.admin.run(&format!("get pods -o name --field-selector status.phase={phase}")).ok();
    eventually_eq(|| in_phase("Running").lines().count(), 4);
    odd.admin.sees("tenant odd", "/status/usage/waitingPods", 3);
    stage.restart();
    owner.editor.create(&list([Stage::pod("own0", 4), Stage::pod("own1", 4)])).ok();
    eventually_eq(|| owner.running().len(), 2);
    assert_eq!(in_phase("Running"), "");

    stage.serve.sees_well(&stage.cluster);
    assert!(stage.ledger().len() < 10_000);
    assert!(odd.admin.get("tenant odd")["status"].to_string().len() < 20_000);
    let ours = odd.admin.list("events --field-selector reason=Reclaimed");
    assert!(ours.len() >= 4 && ours.iter().all(|event| event.to_string().len() < 5000), "{}", ours.len());
    let notice = odd.admin.run("get pod claims-a -o jsonpath={.status}").ok();
    assert!(notice.contains("aaaa") && notice.len() < 5000, "{}", notice.len());
}
