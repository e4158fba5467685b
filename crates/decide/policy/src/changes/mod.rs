//! What Sublet changes in a pod, one change to a file. Each writes fields of its own, and a second
//! pass changes nothing.

pub(crate) mod anti_affinity;
mod bandwidth;
mod defaults;
mod device;
mod fleet;
mod gang;
mod grace_period;
mod guaranteed;
mod hide_gpus;
mod memory_cap;
mod memory_share;
mod placement;
mod priority;
mod queue;
mod restore;
mod scheduling_group;
mod submitter;
pub(crate) mod tolerations;

use std::borrow::Cow;

use serde_json::{Value, json};
use sublet_workload::{FleetRequest, OwnClaim, Template, stand_in};

use crate::hardware::OtherSource;
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;
use crate::{Context, Requester};

/// Each is made where its wall is enforced, unless an exemption waives it.
type Change = (&'static Rule, fn(&Pod, &mut Patch));

const CHANGES: [Change; 17] = [
    (&queue::RULE, queue::classify),
    (&gang::RULE, gang::apply),
    (&scheduling_group::RULE, scheduling_group::apply),
    (&submitter::RULE, submitter::apply),
    (&device::RULE, device::apply),
    (&memory_share::RULE, memory_share::apply),
    (&guaranteed::RULE, guaranteed::apply),
    (&hide_gpus::RULE, hide_gpus::apply),
    // After the others that change a variable, while their indexes hold.
    (&memory_cap::RULE, memory_cap::apply),
    (&placement::RULE, placement::apply),
    (&anti_affinity::RULE, anti_affinity::apply),
    (&defaults::RULE, defaults::apply),
    (&priority::RULE, priority::apply),
    // Before any toleration is removed, while their indexes hold.
    (&fleet::RULE, fleet::apply),
    (&tolerations::RULE, tolerations::narrow),
    (&grace_period::RULE, grace_period::apply),
    (&bandwidth::RULE, bandwidth::apply),
];

pub(crate) fn rules() -> impl Iterator<Item = &'static Rule> {
    CHANGES.iter().map(|(rule, _)| *rule)
}

#[derive(Clone, Debug, Default)]
pub struct Mutation {
    /// JSON Patch operations.
    pub patch: Vec<Value>,
    pub warnings: Vec<String>,
    /// Both kinds of node would serve the pod as well, so it should be mutated again with a turn.
    pub wants_a_turn: bool,
}

/// For a new pod or, with `old`, for an update of one.
pub fn mutate(object: &Value, old: Option<&Value>, context: &Context) -> Mutation {
    if stand_in::is_one(object) {
        let mut patch = Patch::new(object);
        if old.is_none() {
            fleet::empty_stand_in(object, &mut patch);
        }
        return Mutation { patch: patch.operations, ..Mutation::default() };
    }
    // A pod that has been here before, or is a copy of one, must not keep the name of a claim.
    if let (Cow::Owned(mut written), None) = (OwnClaim::as_written(object), old) {
        let mutation = mutate(&written, None, context);
        apply(&mut written, mutation.patch);
        let patch = json_patch::diff(object, &written).0.iter().map(|operation| json!(operation)).collect();
        return Mutation { patch, ..mutation };
    }
    // Its member chooses its device and its nodes.
    let elsewhere = FleetRequest::of(object).filter(|_| context.spec.rules.enforces(fleet::RULE.wall));
    let cluster_info = elsewhere.map(|_| context.cluster_info.without_nodes());
    let context = &Context { cluster_info: cluster_info.as_ref().unwrap_or(context.cluster_info), ..*context };
    let pod = Pod::new(object, Template::of_pod(object), context);
    let mut patch = Patch::new(object);
    if let Some(old) = old {
        restore::put_back(&pod, old, &mut patch);
        tolerations::on_update(&pod, old, &mut patch);
        hide_gpus::in_new_containers(&pod, old, &mut patch);
    } else {
        apply_all(&pod, &mut patch);
        queue::gate(&pod, &mut patch);
        restore::record(&pod, &mut patch);
    }
    let wants_a_turn = old.is_none() && pod.choice().is_some_and(|choice| choice.other_source == OtherSource::AsWell);
    Mutation { patch: patch.operations, warnings: patch.warnings, wants_a_turn }
}

/// Says whether all operations could be made.
fn apply(object: &mut Value, operations: Vec<Value>) -> bool {
    let patch = serde_json::from_value::<json_patch::Patch>(operations.into());
    patch.is_ok_and(|patch| json_patch::patch(object, &patch).is_ok())
}

/// For an object that holds templates.
pub fn mutate_workload(object: &Value, old: Option<&Value>, user: &str, requester: Requester) -> Mutation {
    let mut patch = Patch::new(object);
    submitter::sign(object, old, user, requester, &mut patch);
    fleet::hold(object, old, &mut patch);
    Mutation { patch: patch.operations, warnings: patch.warnings, wants_a_turn: false }
}

/// What the submitter of a template should know of the changes that its pods will get.
pub(crate) fn warnings(object: &Value, pod: &Pod) -> Vec<String> {
    let mut patch = Patch::new(object);
    apply_all(pod, &mut patch);
    patch.warnings
}

fn apply_all(pod: &Pod, patch: &mut Patch) {
    CHANGES.iter().filter(|(rule, _)| pod.is_under(rule)).for_each(|(_, apply)| apply(pod, patch));
}

fn annotation_path(key: &str) -> String {
    sublet_workload::pointer("/metadata/annotations", key)
}
