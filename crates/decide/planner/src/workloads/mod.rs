//! The pods, grouped into what starts together and what is evicted together.

mod admitted;
mod all;
pub(crate) mod grouping;
mod pending;
mod queue;

pub(crate) use admitted::{Admitted, AdmittedId, STUCK_SECONDS, Status};
pub(crate) use all::{FailureCache, VictimSearchKey, Workloads};
pub(crate) use pending::{Pending, PendingId, Progress};
pub(crate) use queue::HeadOfLineBlock;
