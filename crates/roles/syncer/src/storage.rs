//! A tenant's storage limits are quotas on each namespace, and a guest can make namespaces. So the syncer holds the sum
//! of all its claims to the same limit.

use kube::api::ListParams;
use serde_json::Value;
use sublet_api::{Kind, Wall};
use sublet_gpu::{Quantity, quantities};
use sublet_runtime::refusal_code;
use sublet_workload::text;

use crate::Syncer;

/// Why a claim's copy may not be made, or grow to this.
pub(crate) async fn overdraft(syncer: &Syncer, copy: &Value) -> kube::Result<Option<String>> {
    let spec = syncer.namespace_caches.spec();
    let classes = spec.rules.storage.classes.iter().flatten().filter(|_| spec.rules.enforces(Wall::Storage));
    // The host gives one that names no class its default, which may be any of them.
    let may_be_of = |name: &&String| class_of(copy).is_none_or(|class| class == *name);
    let limits: Vec<_> =
        classes.filter(|(name, _)| may_be_of(name)).filter_map(|(name, it)| Some((name, it.limit?))).collect();
    if limits.is_empty() {
        return Ok(None);
    }
    // Not from the watches, which may lack the last one.
    let mut others = Vec::new();
    for namespace in syncer.namespace_caches.granted() {
        let listed = match syncer.host_api(Kind::VOLUME_CLAIM, &namespace).list(&ListParams::default()).await {
            // It is only just being made.
            Err(error) if refusal_code(&error) == Some(403) && syncer.namespace_caches.get(&namespace).is_none() => {
                continue;
            }
            listed => listed?,
        };
        let is_other =
            |it: &&Value| ["namespace", "name"].iter().any(|key| it["metadata"][key] != copy["metadata"][key]);
        others.extend(listed.iter().filter(is_other).map(|it| (class_of(it).map(String::from), size(it))));
    }
    Ok(limits.into_iter().find_map(|(class, limit)| {
        let held = others
            .iter()
            .filter(|(its, _)| its.as_ref() == Some(class))
            .fold(Quantity::ZERO, |sum, (_, size)| sum + *size);
        (held + size(copy) > limit).then(|| {
            format!(
                "[storage-limit] this virtual cluster may claim {limit} of {class}, and its other claims hold {held}. \
                 Fix: ask for less, delete a claim, or ask an admin of the host to raise the limit."
            )
        })
    }))
}

fn class_of(claim: &Value) -> Option<&str> {
    let annotated = &claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"];
    [annotated, &claim["spec"]["storageClassName"]].into_iter().find(|class| class.is_string()).map(text)
}

fn size(claim: &Value) -> Quantity {
    quantities(&claim["spec"]["resources"]["requests"]).remove("storage").unwrap_or_default()
}
