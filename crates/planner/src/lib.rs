//! The queue's decisions: from a snapshot of tenants, nodes and pods to the pods that may start and
//! where. Pure, with no client and no clock. What is in use is derived from the pods each time, and
//! never kept as a counter.

mod budget;
mod constraints;
mod node;
mod placement;
mod plan;
mod pod;
#[cfg(test)]
mod tests;
mod wait;

pub use constraints::Constraints;
pub use node::Node;
pub use placement::Pin;
pub use plan::{Plan, Release, Snapshot, plan};
pub use pod::{Pod, State};
pub use wait::Wait;
