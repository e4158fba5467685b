//! Where a tenant lists `storage.classes`, a claim must be of one of them.

use serde_json::Value;
use sublet_api::Wall;
use sublet_workload::text;

use super::{Findings, one_of};
use crate::Context;

/// Deprecated, but it still beats `storageClassName`.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(super) fn check(claim: &Value, context: &Context, found: &mut Findings) {
    let Some(allowed) = &context.spec.rules.storage.classes else { return };
    let annotated = claim["metadata"]["annotations"].get(CLASS_ANNOTATION);
    let class = text(annotated.unwrap_or(&claim["spec"]["storageClassName"]));
    // A static volume has no class. It may be claimed once an admin has given it to the tenant.
    let given = context.volume.is_some_and(|volume| volume.tenant.as_deref() == Some(context.tenant));
    let message = match class {
        _ if allowed.contains_key(class) => return,
        "" if given => return,
        "" => "it names no storage class".to_owned(),
        _ => format!("tenant {} may not use the storage class {class}", context.tenant),
    };
    let fix = match one_of(allowed.keys()) {
        Some(classes) => format!("set storageClassName to {classes}"),
        None => "ask an admin to add a class to the Tenant's storage.classes".into(),
    };
    found.add(Wall::Storage, "storage-class", message, fix);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::refusals;

    #[test]
    fn the_old_annotation_is_no_way_around() {
        let tenant = json!({"storage": {"classes": {"standard": {}}}});
        let mut claim = json!({"kind": "PersistentVolumeClaim", "spec": {"storageClassName": "standard"}});
        assert_eq!(refusals(tenant.clone(), &claim), [""; 0]);
        claim["metadata"]["annotations"][CLASS_ANNOTATION] = json!("fast");
        assert_eq!(refusals(tenant, &claim), ["storage-class"]);
        assert_eq!(refusals(json!({}), &claim), [""; 0]);
    }
}
