//! What Sublet changes in a pod. A second pass changes nothing.

mod defaults;
mod queue;

use serde_json::Value;
use sublet_workload::Template;

use crate::Context;
use crate::patch::Patch;
use crate::pod::Pod;

/// The JSON Patch operations for a new pod.
pub fn mutate_pod(object: &Value, context: &Context) -> Vec<Value> {
    let pod = Pod::new(Template::of_pod(object), context);
    let mut patch = Patch::new(object);
    queue::enter(&pod, &mut patch);
    defaults::fill(&pod, &mut patch);
    patch.finish()
}

/// Puts our changes back into an update that would undo them, as when a pod's file is applied again.
/// The API server would refuse that update, since a pod's spec is frozen.
pub fn restore_pod(object: &Value, old: &Value) -> Vec<Value> {
    let mut patch = Patch::new(object);
    queue::restore(object, old, &mut patch);
    patch.finish()
}
