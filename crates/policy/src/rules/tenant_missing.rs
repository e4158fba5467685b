//! A namespace whose Tenant is gone has no budget, so it gets no new GPUs or volumes.

use serde_json::Value;
use sublet_api::Wall;

use super::Findings;
use crate::Context;
use crate::pod::Pod;

pub(super) fn check_pod(pod: &Pod, found: &mut Findings) {
    if pod.queued_by().any(|wall| wall == Wall::Gpus) {
        check(Wall::Gpus, pod.context, found);
    }
}

pub(super) fn check_claim(_: &Value, context: &Context, found: &mut Findings) {
    check(Wall::Storage, context, found);
}

fn check(wall: Wall, context: &Context, found: &mut Findings) {
    if context.orphaned {
        let message = format!("this namespace's tenant {} does not exist or is not ready", context.tenant);
        found.add(wall, "tenant-missing", message, "ask an admin to apply the Tenant");
    }
}
