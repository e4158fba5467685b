//! The queue's decisions: from a snapshot of the cluster and the ledger, to the next ledger and the writes that it
//! calls for. It is pure, with no client and no clock. `pass` has the order of the steps.
//!
//! | Module | Decides |
//! |---|---|
//! | `workloads` | which pods start together, which are evicted together, and each tenant's order |
//! | `places` | which room is kept for a pod that an owner is about to make, and who takes it |
//! | `rollouts` | how a service's new pods replace its old ones |
//! | `fair_share` | whose turn it is, and what is its due |
//! | `placement`, `node_choice` | which nodes a workload gets |
//! | `topology` | how close a gang's pods lie |
//! | `preferences` | which other nodes its pods would rather have |
//! | `devices` | which other DRA devices a pod gets, if the scheduler cannot give it those |
//! | `rights` | by which right it starts |
//! | `capacity` | which running work is guaranteed |
//! | `preemption` | whom it may evict, and who costs least |
//! | `held_room` | which room is kept for work that cannot start yet |
//! | `admission` | what one turn does with all those |
//! | `pauses` | who may not borrow, or evict, for a while |
//! | `mig` | which nodes change their layout |
//! | `scale_up` | which nodes an autoscaler is asked for |
//! | `deadlines` | what has run out of time or budget |
//! | `calendar` | what reservations, maintenance windows and spent GPU-hours call for |
//! | `estimates` | when waiting work will start, by running all this forward |
//! | `output` | the orders, the waiting pods' reasons and the tenants' usage |

mod admission;
mod calendar;
mod capacity;
mod deadlines;
mod decisions;
mod devices;
mod estimates;
mod evictions;
mod fair_share;
mod harm;
mod held_room;
mod ledger;
mod mig;
mod node_choice;
mod output;
mod pass;
mod pauses;
mod placement;
mod places;
mod plan;
mod preemption;
mod preferences;
mod rights;
mod rollouts;
mod scale_up;
mod search_budget;
mod start;
#[cfg(test)]
mod tests;
mod timer;
mod topology;
mod workloads;

pub use calendar::preview::{Displacement, displacement};
pub use estimates::{RunTimes, estimate, estimate_new, estimate_waiting};
pub use harm::{Effect, Harm, harm, shortages};
pub use ledger::{Ledger, Relabel};
pub use pass::plan;
pub use plan::{ClaimWrites, Cordon, MaintenanceNotice, NodeRequest, Order, PlaceholderSet, Plan, PoolUsage, Usage};
