//! The queue's decisions: from a snapshot of the cluster and the ledger to the next ledger and the
//! writes that it calls for. Pure, with no client and no clock. What is in use is derived from the
//! pods each time, and never kept as a counter.
//!
//! `input` turns raw objects into small values, `state` counts what they hold, and `decide` takes the
//! turns. Hash maps are only ever looked into, so one snapshot always gives one plan.

mod decide;
mod history;
mod input;
mod ledger;
mod offer;
pub mod packing;
mod pin;
mod plan;
mod state;
#[cfg(test)]
mod tests;
mod time;
mod understaffed;
mod wait;

pub use decide::{Effect, Harm, Holding, Holdings, harm, holdings, plan};
pub use input::{
    Claim, Demand, DisruptionBudget, Job, Namespace, Node, Owner, Pod, PodReader, Report, Snapshot, State,
    Surroundings, Terms, Volume,
};
pub use ledger::{Cause, Ledger, Relabel};
pub use offer::offer;
pub use pin::Pin;
pub use plan::{Concern, Order, Plan, Usage, Warning};
pub use time::Time;
pub use understaffed::understaffed_jobs;
pub use wait::Wait;
