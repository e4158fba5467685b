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
use sublet_api::WorkloadClass;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, PodId};

/// The seconds that a workload may run, by its pods' `activeDeadlineSeconds` or its tenant's `maxRunSeconds`.
fn time_limit(state: &ClusterState, account: AccountId, class: WorkloadClass, pods: &[PodId]) -> Option<u32> {
    let declared = pods.iter().try_fold(0, |longest, &pod| Some(state.summary(pod).time_limit?.max(longest)));
    declared.into_iter().chain(state.max_run_seconds(account, class)).min()
}
