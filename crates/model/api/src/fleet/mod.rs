//! What a hub, its members and the tenants of both have to agree on.

mod member_cluster;
mod offer;
mod placement;
mod reasons;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::member_cluster::{Doubt, Health, MemberCluster, MemberClusterSpec, MemberClusterStatus};
pub use self::offer::{ClusterStatus, FreeCapacity, Hardware, Offer, OfferedGroup, SharedTenant};
pub use self::placement::{Departure, Placement};
pub use self::reasons::{ClusterReason, DispatchReason, MoveReason};
pub use crate::gpu_budget::ClusterBudget;
use crate::{Tenant, is_default};

/// On a hub it holds the credentials for its members, and on a member the service accounts of its hubs.
pub const NAMESPACE: &str = "sublet-fleet";
/// A dispatched Job's `managedBy`.
pub const MANAGER: &str = "sublet.dev/fleet";
/// The `schedulerName` of a pod that is to run in a member. No scheduler has it.
pub const SCHEDULER: &str = "sublet-fleet";
/// A scheduling gate and a label in the template of a Deployment on the hub. Its pods stand in for those in a member.
pub const STAND_IN: &str = "fleet.sublet.dev/stand-in";
/// The key of a virtual node's taint. Its value is the member's name.
pub const TAINT: &str = "sublet.dev/virtual-node";
/// The condition that says where a Job or a Deployment is, and what it does there.
pub const DISPATCHED: &str = "Dispatched";
/// The Secret, in each of a tenant's namespaces on the hub, with which its members read that namespace in each cluster.
pub const VIEWER_TOKENS: &str = "sublet-fleet";
/// What the hub itself is called among the clusters. No member may have this name.
pub const HUB: &str = "hub";
/// An annotation on what a hub keeps in a member: a digest of what it was made from.
pub const STAMP: &str = "fleet.sublet.dev/stamp";
/// An annotation on a share's Tenant: which hub it is for, and what that calls the member.
pub const JOINED_AS: &str = "fleet.sublet.dev/joined-as";

/// An annotation on a MemberCluster: for each namespace, the time up to which its copies may be taken for deleted.
pub const SETTLED: &str = "fleet.sublet.dev/settled";
/// The ClusterRole that a hub has in its namespaces in a member, beside an editor's.
pub const HUB_ROLE: &str = "sublet-hub";
/// The ClusterRole that the fleet role has in the namespaces of the tenants with `clusters`.
pub const DISPATCHER_ROLE: &str = "sublet-dispatcher";

/// The service account, in each of a hub's namespaces in a member, whose tokens are its tenants' passes.
pub fn reader(share: &str) -> String {
    format!("sublet-{share}-reader")
}

pub fn is_a_reader(account: &str) -> bool {
    account.starts_with("sublet-") && account.ends_with("-reader")
}

/// The identity of the hub that a share is for.
pub fn hub_of(share: &Tenant) -> Option<&str> {
    share.metadata.annotations.as_ref()?.get(JOINED_AS)?.split('/').next()
}

/// Whether a user is the service account of a hub.
pub fn is_a_hub(user: &str) -> bool {
    user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split(':').next()) == Some(NAMESPACE)
}

pub fn virtual_node(member: &str) -> String {
    format!("member-{member}")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetSettings {
    /// How long a member has to be unreachable before work that allows it is sent elsewhere. Default: 300.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover_after_seconds: Option<u32>,
    /// How long work waits in one member before it moves to another that has room. Default: 300.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub move_after_seconds: Option<u32>,
}

impl FleetSettings {
    pub fn failover_after(&self) -> u32 {
        self.failover_after_seconds.unwrap_or(300)
    }

    pub fn move_after(&self) -> u32 {
        self.move_after_seconds.unwrap_or(300)
    }
}
