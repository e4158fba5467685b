use serde_json::{Value, json};
use sublet_api::Wall;
use sublet_api::names::annotation::SUBMITTER;

use super::annotation_path;
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "submitter",
    Wall::Gpus,
    "writes on a workload who submitted it, and the same on its GPU pods, for the usage records",
)
.always();

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let user = pod.context.user;
    // A Deployment's ReplicaSet has a copy that is not guarded, so the outermost owner counts.
    let of_owners = || pod.context.lookups.owners.iter().rev().find_map(written);
    let submitter = if is_by_a_controller(pod.object, user) { of_owners() } else { Some(on_behalf(pod.object, user)) };
    write(submitter.filter(|_| pod.uses_gpus), patch);
}

/// For a workload, which keeps its first submitter whoever changes it.
pub(super) fn sign(object: &Value, old: Option<&Value>, user: &str, patch: &mut Patch) {
    // A controller that copies its owner's annotations would put them back for ever.
    if !is_by_a_controller(object, user) {
        write(old.map_or(Some(on_behalf(object, user)), written), patch);
    }
}

/// A hub says who submitted it there.
fn on_behalf<'a>(object: &'a Value, user: &'a str) -> &'a str {
    written(object).filter(|_| sublet_api::fleet::is_a_hub(user)).unwrap_or(user)
}

fn is_by_a_controller(object: &Value, user: &str) -> bool {
    user.starts_with("system:") && object["metadata"]["ownerReferences"][0].is_object()
}

fn written(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][SUBMITTER].as_str()
}

fn write(submitter: Option<&str>, patch: &mut Patch) {
    match submitter.filter(|name| !name.is_empty()) {
        Some(name) => patch.set(&annotation_path(SUBMITTER), json!(name)),
        None => patch.discard(&annotation_path(SUBMITTER)),
    }
}
