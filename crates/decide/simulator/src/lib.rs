//! From a trace to a report, through the planner that runs in a cluster. Pure: its clock is the trace's,
//! and its only randomness is seeded.

mod estimates;
mod measure;
pub mod openb;
mod own_cluster;
mod plot;
mod replay;
mod scenario;
#[cfg(test)]
mod targets;
#[cfg(test)]
mod tests;

pub use estimates::{Accuracy, invent_limits, judge_estimates};
pub use measure::{Outcome, TenantOutcome, Waits, compare};
pub use plot::plot;
pub use replay::{Log, Overload, replay};
pub use scenario::{Compute, Job, NodeShape, Policy, Scenario, guarantees_by_use, nodes_for};

fn rounded(value: f64, decimals: i32) -> f64 {
    (value * 10f64.powi(decimals)).round() / 10f64.powi(decimals)
}

/// `part` as a percentage, or `None` of nothing.
fn percent(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| rounded(100.0 * part / whole, 2))
}
