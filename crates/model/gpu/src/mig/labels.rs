//! The labels and the annotation of a node that can be cut into slices.

use crate::Labels;

/// The label by which mig-manager is asked for a layout.
pub const CONFIG: &str = "nvidia.com/mig.config";
/// The label in which it answers.
pub const STATE: &str = "nvidia.com/mig.config.state";
/// The annotation that holds our `Record`, as JSON.
pub const RECORD: &str = "sublet.dev/mig";
/// The label that says whether slices are offered under one resource name, `single`, or by profile, `mixed`.
pub const STRATEGY: &str = "nvidia.com/mig.strategy";

/// Whether mig-manager is changing a node, whoever asked it to.
pub fn is_at_work(labels: &Labels) -> bool {
    labels.get(STATE).is_some_and(|state| state == "pending" || state == "rebooting")
}
