//! The other tenant's data may still be on it.

use super::prelude::*;

const RULE: Rule =
    Rule::new("volume-used", Wall::Storage, "a claim that names a volume that another tenant has used").always();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Object(check));

fn check(object: &Value, _: &[Pod], context: &Context, found: &mut Findings) {
    let name = text(&object["spec"]["volumeName"]);
    let user = context.lookups.volume.as_ref().and_then(|volume| volume.tenant.as_deref());
    if !name.is_empty() && user.is_some_and(|user| user != context.tenant) {
        let message = format!("volume {name} belongs to another tenant");
        found.add(&RULE, "/spec/volumeName", message, "remove volumeName to get a volume of your own");
    }
}
