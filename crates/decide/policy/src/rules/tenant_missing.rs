//! A namespace whose Tenant is gone has no budget.

use super::prelude::*;

const RULE: Rule =
    Rule::new("tenant-missing", Wall::Gpus, "new GPU pods and volume claims in a namespace whose Tenant is gone")
        .always();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    if !context.orphaned {
        return;
    }
    let gpus = pods.iter().any(|pod| pod.queued_by().any(|wall| wall == Wall::Gpus)).then_some(Wall::Gpus);
    if let Some(wall) = gpus.or((object["kind"] == "PersistentVolumeClaim").then_some(Wall::Storage)) {
        let message = format!("this namespace was tenant {}'s, and no ready Tenant lists it now", context.tenant);
        found.add(&RULE, "/metadata", message, "ask an admin to apply or mend its Tenant").wall = wall;
    }
}
