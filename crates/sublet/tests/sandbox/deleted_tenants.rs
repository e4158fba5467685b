//! The GPU pods that outlive their Tenant.

use crate::harness::*;

#[test]
fn they_count_are_billed_and_listed_and_what_was_borrowed_goes_first() {
    let mut stage = Stage::new("deleted");
    let _parent = stage.team("lab", json!({"gpus": {"guaranteed": 2, "limit": 6}}));
    let gone = stage.team("gone", json!({"parent": "lab", "gpus": {"guaranteed": 2}}));
    let sibling = stage.team("sibling", json!({"parent": "lab"}));
    let (guest, owner) = (stage.team("guest", json!({})), stage.team("owner", json!({"gpus": {"guaranteed": 6}})));
    for name in ["own", "borrowed0", "borrowed1"] {
        gone.editor.create(&Stage::pod(name, 2)).ok();
        gone.sees_running(name);
    }
    // As the youngest borrower, it would otherwise be the first victim.
    guest.editor.create(&Stage::pod("young", 2)).ok();
    guest.sees_running("young");
    gone.admin.run("delete tenant gone").ok();
    stage.restart();

    sibling.editor.create(&Stage::pod("over", 1)).ok();
    sibling.sees_waiting("over", "GpuLimit");
    let listed = "the deleted tenant gone still holds GPUs in tenant-gone, with borrowed0, borrowed1, own";
    for command in ["status", "doctor"] {
        let outcome = stage.cluster.sublet(command);
        assert!(outcome.stdout.contains(listed), "{outcome:#?}");
    }
    let before = stage.billed("gone");
    eventually(|| Some(stage.billed("gone")).filter(|billed| *billed > before + 6.0).ok_or("it is billed no more"));
    sibling.clear();

    for name in ["first", "second"] {
        owner.editor.create(&Stage::pod(name, 2)).ok();
        owner.sees_running(name);
    }
    assert_eq!((gone.running(), guest.running()), (vec!["own".to_owned()], vec!["young".to_owned()]));
    owner.editor.create(&Stage::pod("third", 2)).ok();
    owner.sees_running("third");
    assert_eq!((gone.running(), guest.running()), (vec!["own".to_owned()], vec![]));

    // The bad commit is undone.
    gone.change(json!({"parent": "lab", "gpus": {"guaranteed": 2}}));
    gone.admin.sees("tenant gone", "/status/usage/gpus", 2);
    assert_eq!(stage.cluster.sublet("status -o json").json()["deletedTenants"], json!([]));
}
