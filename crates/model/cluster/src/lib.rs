//! The model of a cluster. It is pure, with no client and no clock, and it decides nothing.
//!
//! ```text
//! raw objects --objects--> Snapshot --state--> ClusterState --> the planner
//!                              \--------------------\--views--> holdings, offers, the order in line
//! ```
//!
//! What is in use is counted from the pods each time, so no counter can drift. Hash maps are only looked into and
//! never iterated, so one snapshot always gives one answer.

mod calendar;
mod departures;
pub mod gangs;
mod ids;
mod objects;
pub mod packing;
mod snapshot;
pub mod state;
mod time;
pub mod views;

pub use calendar::{Calendar, Reservation, Window};
pub use departures::{Departure, deletions};
pub use ids::{AccountId, DemandId, ModelId, NodeId, PodId, PoolId};
pub use objects::{
    Backfill, Capacity, ClaimAllocation, ClaimReader, ClaimRef, Claimed, Demand, DisruptionBudget, GpuReport,
    GpuWarning, Job, Lister, Listers, Named, Namespace, Node, Person, Pin, Pod, PodReader, PodState, PodSummary,
    QueueKey, Requests, ResourceClaim, Start, StorageClass, Terms, Volume, VolumeClaim,
};
pub use snapshot::{Placeholders, Snapshot};
pub use sublet_workload::Owner;
pub use time::Time;
