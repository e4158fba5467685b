//! Writes to a namespace that exists. An adopted one gets back each label and annotation that we took
//! over, such as its own Pod Security level, as soon as we no longer set it.

use std::collections::BTreeMap;

use kube::Client;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use sublet_api::names::{annotation, label};
use sublet_client::lift_gates;
use sublet_runtime::refusal_code;
use sublet_tenancy::Object;

use crate::attempts::Outcome;
use crate::caretaker::Caretaker;
use crate::live::Whole;
use crate::write;

/// Longer annotations are other tools' records, which we never set.
const LONGEST_KEPT: usize = 512;

pub(crate) async fn apply(client: &Client, wanted: &Object, live: &Whole) -> kube::Result<Outcome> {
    let mut changes = give_back(live, wanted, false);
    if let Some(before) = before_adoption(live, wanted) {
        changes["annotations"][annotation::BEFORE_ADOPTION] = json!(before.to_string());
    }
    if changes == json!({"labels": {}, "annotations": {}}) {
        return write::apply(client, wanted, None).await;
    }
    merge(client, wanted, changes.clone()).await?;
    let outcome = write::apply(client, wanted, None).await?;
    // A value that equalled the former one did not change hands, and the apply has removed it.
    merge(client, wanted, changes).await?;
    Ok(outcome)
}

/// The record of what the namespace had by itself, if that is to change.
fn before_adoption(live: &Whole, wanted: &Object) -> Option<Value> {
    if !live.labels.contains_key(label::TENANT) && !live.labels.contains_key(label::MANAGED) {
        let mut annotations = live.annotations.clone();
        annotations.retain(|key, value| value.len() <= LONGEST_KEPT && !key.starts_with("sublet.dev/"));
        return Some(json!({"labels": live.labels, "annotations": annotations}));
    }
    // Its Pod Security level may have been set while that wall was only audited.
    let (key, mut before) = (label::POD_SECURITY_ENFORCE, recorded(live));
    let is_enforced = live.annotations.contains_key(annotation::POD_SECURITY);
    let level = live.labels.get(key).filter(|_| !is_enforced && wanted.labels.contains_key(key))?;
    if before["labels"][key] == **level {
        return None;
    }
    before["labels"][key] = json!(level);
    Some(before)
}

fn recorded(live: &Whole) -> Value {
    let before = live.annotations.get(annotation::BEFORE_ADOPTION).and_then(|text| serde_json::from_str(text).ok());
    before.filter(|before: &Value| before["labels"].is_object()).unwrap_or_else(|| json!({"labels": {}}))
}

/// For a namespace that no Tenant lists any more.
pub(crate) async fn release(client: &Client, live: &Whole) -> kube::Result<Outcome> {
    let (name, kept) = (&live.ours.id.name, sublet_tenancy::released_namespace(&live.ours));
    let mut changes = give_back(live, &kept, true);
    changes["labels"][label::TENANT] = Value::Null;
    changes["annotations"][annotation::BEFORE_ADOPTION] = Value::Null;
    let caretaker = Caretaker::enter(client, name, "sublet-release").await?;
    // Before, since nothing would remind us after a crash; and after, for pods made in between.
    lift_gates(client, Some(name)).await?;
    match merge(client, &kept, changes).await {
        Err(error) if refusal_code(&error) != Some(404) => return Err(error),
        _ => lift_gates(client, Some(name)).await?,
    };
    caretaker.leave().await?;
    Ok(Outcome::Done(None))
}

/// For each key of ours that is not in `kept`: its value before adoption, or null. On a release, that
/// former value also goes before the one in `kept`.
pub(crate) fn give_back(live: &Whole, kept: &Object, release: bool) -> Value {
    let before = recorded(live);
    let changes = |map: &str, ours: &BTreeMap<String, String>, kept: &BTreeMap<String, String>| {
        let going = ours.keys().filter(|key| release || !kept.contains_key(*key));
        let former = |key: &String| before[map][key].as_str().or(kept.get(key).map(String::as_str)).map(String::from);
        json!(going.map(|key| (key, former(key))).collect::<BTreeMap<_, _>>())
    };
    json!({
        "labels": changes("labels", &live.ours.labels, &kept.labels),
        "annotations": changes("annotations", &live.ours.annotations, &kept.annotations),
    })
}

/// Under another name than the operator's, so that these fields do not count as ours.
async fn merge(client: &Client, namespace: &Object, metadata: Value) -> kube::Result<()> {
    let params = PatchParams { field_manager: Some("sublet-adoption".into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"metadata": metadata}));
    write::api(client, &namespace.id).patch_metadata(&namespace.id.name, &params, &patch).await.map(drop)
}
