//! A claim cannot name a volume that another tenant has used: the data may still be on it.

use serde_json::Value;
use sublet_api::Wall;
use sublet_workload::text;

use super::Findings;
use crate::Context;

pub(super) fn check(claim: &Value, context: &Context, found: &mut Findings) {
    let name = text(&claim["spec"]["volumeName"]);
    let user = context.volume.and_then(|volume| volume.tenant.as_deref());
    if !name.is_empty() && user.is_some_and(|user| user != context.tenant) {
        let message = format!("volume {name} belongs to another tenant");
        found.add(Wall::Storage, "volume-used", message, "remove volumeName to get a volume of your own");
    }
}
