//! A pod's copy, and the changes to it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sublet_api::names::{annotation, label};
use sublet_api::virtual_cluster::{GANG, OWNER, SERVICE};
use sublet_gpu::Catalogue;
use sublet_workload::{Lineage, Membership, Template, VirtualNode, items, text};

use super::{Target, copy, digest, keys, own, spec};

/// `owners` is its chain of controllers, nearest first. The host cannot see them, so the copy says what they would.
pub(crate) fn pod(original: &Value, owners: &[Value], target: &Target) -> Value {
    let mut copy = copy(original, target);
    spec::translate(&mut copy["spec"], text(&original["metadata"]["uid"]), target);

    if Template::of_pod(original).may_use_gpus(&Catalogue::default()) {
        let is_inherited =
            |key: &str| key == label::CLASS || key.starts_with("sublet.dev/") && key != annotation::SUBMITTER;
        for (map, owner) in ["labels", "annotations"].into_iter().flat_map(|map| owners.iter().map(move |it| (map, it)))
        {
            for (key, value) in own(owner, map).into_iter().filter(|(key, _)| is_inherited(key)) {
                copy["metadata"][map].as_object_mut().map(|entries| entries.entry(key).or_insert(value));
            }
        }
    }
    let annotations = &mut copy["metadata"]["annotations"];
    annotations[keys::NAMESPACE] = json!(target.namespace);
    annotations[keys::ACCOUNT] = json!(spec::account(&original["spec"]));
    describe(copy, original, Membership::of(original, owners, &Catalogue::default()), Lineage::of(original, owners))
}

/// The hub's admission has already written on it all that its owners say.
pub(crate) fn pod_of_hub(original: &Value, node: &VirtualNode, target: &Target) -> Value {
    let mut copy = copy(original, target);
    node.carry_over(&mut copy["spec"]);
    spec::leave_hub(&mut copy["spec"]);
    let annotated = |key| text(&original["metadata"]["annotations"][key]);
    let lineage = serde_json::from_str(annotated(annotation::LINEAGE)).unwrap_or_default();
    describe(copy, original, serde_json::from_str(annotated(annotation::MEMBER_OF)).ok(), lineage)
}

fn describe(mut copy: Value, original: &Value, gang: Option<Membership>, lineage: Lineage) -> Value {
    copy["spec"]["schedulingGates"] = json!([{"name": keys::GATE}]);
    let annotations = &mut copy["metadata"]["annotations"];
    annotations[keys::STAMP] = record(&changeable(original));
    if let Some(gang) = gang {
        annotations[GANG] = json!(json!(gang.for_a_copy_of(original)).to_string());
    }
    if let Some(service) = lineage.service {
        annotations[SERVICE] = json!(json!(service).to_string());
    }
    if let Some(owner) = items(&original["metadata"]["ownerReferences"]).iter().find(|it| it["controller"] == true) {
        annotations[OWNER] = json!(owner.to_string());
    }
    copy
}

/// A workload as the host would have to accept it for its pods to run. It is only ever a dry run.
pub(crate) fn workload(original: &Value, target: &Target) -> Value {
    let mut copy = copy(original, target);
    for template in Template::all_in(original) {
        if let Some(it) = copy.pointer_mut(&template.pointer) {
            spec::translate(it, "0", target);
        }
    }
    // The guest has generated one already.
    if original["kind"] == "Job" {
        copy["spec"]["manualSelector"] = json!(true);
    }
    copy
}

/// The parts of a pod that can change, each as `PLACE/KEY`.
fn changeable(pod: &Value) -> BTreeMap<String, Value> {
    let mut parts = BTreeMap::new();
    for map in ["labels", "annotations"] {
        parts.extend(own(pod, map).into_iter().map(|(key, value)| (format!("{map}/{key}"), value)));
    }
    for list in ["initContainers", "containers"] {
        parts.extend(
            items(&pod["spec"][list]).iter().map(|it| (format!("{list}/{}", text(&it["name"])), it["image"].clone())),
        );
    }
    parts.extend(pod["spec"].get("activeDeadlineSeconds").map(|it| ("spec/activeDeadlineSeconds".into(), it.clone())));
    parts
}

/// The host may change a copy in its own ways, so the original is compared with this record of it, and not with that.
fn record(parts: &BTreeMap<String, Value>) -> Value {
    json!(json!(parts.iter().map(|(part, value)| (part, digest(value))).collect::<BTreeMap<_, _>>()).to_string())
}

fn recorded(copy: &Value) -> BTreeMap<String, String> {
    serde_json::from_str(text(&copy["metadata"]["annotations"][keys::STAMP])).unwrap_or_default()
}

/// The parts of the original that have changed since they were copied.
pub(crate) fn changed(original: &Value, copy: &Value) -> Vec<String> {
    let (before, now) = (recorded(copy), changeable(original));
    let changed = now.iter().filter(|(part, value)| before.get(*part) != Some(&digest(value))).map(|(part, _)| part);
    changed.chain(before.keys().filter(|part| !now.contains_key(*part))).cloned().collect()
}

/// Copies these parts. It touches no gate and no pin.
pub(crate) fn patch(original: &Value, copy: &Value, parts: &[String]) -> Value {
    let (mut record, now) = (recorded(copy), changeable(original));
    let mut patch = json!({"metadata": {"uid": copy["metadata"]["uid"]}});
    for part in parts {
        match now.get(part) {
            Some(value) => record.insert(part.clone(), digest(value)),
            None => record.remove(part),
        };
        let value = now.get(part).cloned().unwrap_or_default();
        match part.split_once('/').unwrap_or_default() {
            (map @ ("labels" | "annotations"), key) => patch["metadata"][map][key] = value,
            ("spec", field) => patch["spec"][field] = value,
            (list, name) => {
                let image = json!({"name": name, "image": value});
                patch["spec"][list] = items(&patch["spec"][list]).iter().cloned().chain([image]).collect();
            }
        }
    }
    patch["metadata"]["annotations"][keys::STAMP] = json!(json!(record).to_string());
    patch
}

/// A patch for each ephemeral container that `other` lacks.
pub(crate) fn debuggers(original: &Value, other: &Value, target: &Target) -> Vec<Value> {
    let is_new =
        |it: &&Value| !items(&other["spec"]["ephemeralContainers"]).iter().any(|old| old["name"] == it["name"]);
    let patch = |debugger: &Value| {
        let mut debugger = debugger.clone();
        spec::container(&mut debugger, target);
        json!({"spec": {"ephemeralContainers": [debugger]}})
    };
    items(&original["spec"]["ephemeralContainers"]).iter().filter(is_new).map(patch).collect()
}
