//! What the model needs of each kind of object. Each is read once from its raw JSON.

mod affinity;
mod constraints;
mod demand;
mod disruption_budget;
mod gpu_report;
mod interner;
mod job;
mod listers;
mod namespace;
mod node;
mod pin;
mod pod;
mod pod_reader;
mod resource_claim;
mod start;
mod summary;
mod volume;

pub(crate) use affinity::{AffinityRule, Relation};
pub use demand::Demand;
pub use disruption_budget::DisruptionBudget;
pub use gpu_report::{GpuReport, GpuWarning};
pub use job::Job;
pub(crate) use listers::VolumeAffinity;
pub use listers::{Lister, Listers, Named};
pub use namespace::Namespace;
pub use node::Node;
pub use pin::Pin;
pub use pod::{Backfill, Capacity, Claimed, Pod, PodState, Terms};
pub use pod_reader::PodReader;
pub use resource_claim::{ClaimAllocation, ClaimReader, ClaimRef, Requests, ResourceClaim};
pub use start::Start;
pub use summary::{Person, PodSummary, QueueKey};
pub use volume::{StorageClass, Volume, VolumeClaim};
