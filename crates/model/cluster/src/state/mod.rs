//! Who holds what, on each node and in each tenant's account. A `Trial` undoes its changes exactly, so a decision can
//! be tried out. The state owns all that it has, so a clone can be run forward.

mod accounts;
mod allocation;
mod blocks;
mod check;
mod claim_demands;
mod claims;
mod cluster_state;
mod deleted_tenants;
mod demands;
mod former_pools;
mod gpu_health;
mod nodes;
mod outlook;
mod pins;
mod pod_affinity;
mod preferences;
mod tenure;
mod topology;
mod trial;

pub use accounts::{Account, Accounts, Balance, QuotaMode, Rejection};
pub use allocation::{Allocation, DeviceAllocation};
pub use blocks::{Blocks, Reach};
pub use check::{NEAR_MAINTENANCE_SECONDS, PlacementRequest};
pub use cluster_state::{ClusterState, Decided, STUCK_SECONDS};
pub use demands::{DemandInfo, DeviceRequest};
pub use nodes::{GroupInfo, NodeInfo, Nodes, Pool};
pub use outlook::Outlook;
pub use pod_affinity::AffinityGroup;
pub use preferences::PreferenceScores;
pub use trial::Trial;
