//! Sublet's custom resources and well-known names: everything that users write or store.
//! Holds types and their validation, and decides nothing.

mod allow;
pub mod autoscaling;
mod bounds;
mod bypass;
mod class;
mod crd;
pub mod fleet;
mod gpu_account;
mod gpu_budget;
mod gpu_node;
mod gpu_pool;
mod gpu_reservation;
mod holder;
mod job_progress;
mod kinds;
mod maintenance_window;
mod members;
mod mig;
pub mod names;
mod network;
mod node_group;
mod node_selector;
mod notice;
mod period;
mod promise;
mod queue;
mod reasons;
mod rules;
mod settings;
mod start_estimate;
mod status;
mod syntax;
mod tenant;
mod topology;
mod unreadable;
mod usage_record;
mod usage_settings;
mod validate;
pub mod virtual_cluster;

pub use allow::{Allow, is_under};
pub use bounds::clip;
pub use bypass::Bypass;
pub use class::WorkloadClass;
pub use crd::crds;
pub use fleet::MemberCluster;
pub use gpu_account::GpuAccount;
pub use gpu_budget::{GpuBudget, PoolBudget, WhenFull, WhenSpent};
pub use gpu_node::{GpuDevice, GpuNode, GpuNodeSpec, GpuNodeStatus, GpuUser};
pub use gpu_pool::{CpuPods, Elastic, GpuPool, GpuPoolSpec, GpuPoolStatus, Pools, pool_list};
pub use gpu_reservation::{GpuReservation, GpuReservationSpec, GpuReservationStatus, Lender};
pub use holder::{Holder, OwnWalls, Team};
pub use job_progress::{JobProgress, Outcome};
pub use kinds::Kind;
pub use maintenance_window::{BusyNode, MaintenanceWindow, MaintenanceWindowSpec, MaintenanceWindowStatus};
pub use members::{Role, Subject, TenantMember};
pub use mig::MigOnDemand;
pub use network::{Bandwidth, Mesh, Network, Peer};
pub use node_group::NodeGroup;
pub use node_selector::NodeSelector;
pub use notice::Notice;
pub use promise::Overpromise;
pub use queue::{PoolPolicy, QueueSettings, SecondsByClass};
pub use reasons::{ConditionReason, EvictionReason, GpuConcern, WaitReason};
pub use rules::{
    Compute, Containers, Mode, NamespaceMetadata, PodSecurity, Quota, Rules, Storage, StorageBudget, Wall, WallMode,
    Walls,
};
pub use settings::{Exemption, Platform, PlatformNetwork, Settings, SettingsSpec, SettingsStatus};
pub use start_estimate::{Basis, Estimate, StartEstimate, StartEstimateSpec, StartEstimateStatus, WorkloadEstimate};
pub use status::{Audit, Booking, HourBudget, PoolUsage, Shortage, Usage, WaitingPod};
pub use syntax::{Invalid, is_label_key, is_label_value, is_subdomain};
pub use tenant::{Derived, Isolation, Tenant, TenantSpec, TenantStatus, lineage};
pub use topology::TopologySettings;
pub use unreadable::{LastGood, Unreadable};
pub use usage_record::{Amounts, Gap, UsageDay, UsageKey, UsageRecord, UsageRecordSpec, UsageRow};
pub use usage_settings::{Price, UsageSettings};
pub use validate::Validate;

/// Keeps unset fields out of stored objects, so that GitOps tools see no difference.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
