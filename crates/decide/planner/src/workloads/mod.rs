//! The pods, grouped into what starts together and what is evicted together.

mod admitted;
mod all;
pub(crate) mod grouping;
mod pending;
mod queue;

pub(crate) use admitted::{Admitted, AdmittedId, Status};
pub(crate) use all::{FailureCache, VictimSearchKey, Workloads};
pub(crate) use pending::{Pending, PendingId, Progress};
pub(crate) use queue::TenantQueue;
use sublet_cluster::PodId;
use sublet_cluster::state::ClusterState;

/// The seconds for which a workload may hold its GPUs.
fn time_limit(state: &ClusterState, pods: &[PodId]) -> Option<u32> {
    let mut longest = None;
    for &pod in pods.iter().filter(|&&pod| state.demand(pod).uses_gpus()) {
        longest = longest.max(Some(state.time_limit(pod)?));
    }
    longest
}
