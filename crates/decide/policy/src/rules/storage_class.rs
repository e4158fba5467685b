use super::prelude::*;

const RULE: Rule =
    Rule::new("storage-class", Wall::Storage, "a volume claim outside the tenant's `storage.classes`, if it lists any");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Object(check));

/// Deprecated, but it still beats `storageClassName`.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    let Some(allowed) = &context.spec.rules.storage.classes else { return };
    let is_claim = object["kind"] == "PersistentVolumeClaim";
    let mut claims = Vec::from_iter(is_claim.then_some((String::new(), object)));
    let of_set = items(&object["spec"]["volumeClaimTemplates"]).iter().enumerate();
    claims.extend(of_set.map(|(i, claim)| (format!("/spec/volumeClaimTemplates/{i}"), claim)));
    for (pod, (i, volume)) in
        pods.iter().flat_map(|pod| items(&pod.spec()["volumes"]).iter().enumerate().map(move |v| (pod, v)))
    {
        let claim = volume["ephemeral"].get("volumeClaimTemplate");
        claims.extend(claim.map(|claim| (pod.at(&format!("volumes/{i}/ephemeral/volumeClaimTemplate")), claim)));
    }
    // A static volume has no class. It may be claimed once an admin has given it to the tenant.
    let given = context.lookups.volume.as_ref().is_some_and(|volume| volume.tenant.as_deref() == Some(context.tenant));
    for (at, claim) in claims {
        let class =
            claim["metadata"]["annotations"].get(CLASS_ANNOTATION).unwrap_or(&claim["spec"]["storageClassName"]);
        let message = match text(class) {
            class if allowed.contains_key(class) => continue,
            // The cluster's default class is filled in only when the claim is created.
            "" if given || class.is_null() && claim["metadata"]["uid"].is_null() => continue,
            "" => "it names no storage class".to_owned(),
            class => format!("tenant {} may not use the storage class {class}", context.tenant),
        };
        let fix = match one_of(allowed.keys()) {
            Some(classes) => format!("set storageClassName to {classes}"),
            None => "ask an admin to add a class to the Tenant's storage.classes".into(),
        };
        found.add(&RULE, format!("{at}/spec/storageClassName"), message, fix);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn neither_the_old_annotation_nor_a_template_is_a_way_around() {
        let case = Case::new(json!({"storage": {"classes": {"standard": {}}}}));
        let claim = json!({"kind": "PersistentVolumeClaim", "spec": {"storageClassName": "standard"}});
        assert_eq!(case.refusals(&claim), NONE);
        let claim = with(claim, "/metadata/annotations", json!({super::CLASS_ANNOTATION: "fast"}));
        assert_eq!(case.refusals(&claim), ["storage-class"]);
        assert_eq!(
            case.refusals(&json!({"kind": "StatefulSet", "spec": {"volumeClaimTemplates": [claim]}})),
            ["storage-class"]
        );
        assert_eq!(Case::new(json!({})).refusals(&claim), NONE);
    }
}
