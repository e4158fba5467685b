use std::fmt;

use serde::Deserialize;

/// The reason of the condition `Dispatched`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DispatchReason {
    NoCluster,
    Suspended,
    ClusterPending,
    WaitingForData,
    Starting,
    Queued,
    Running,
    Finished,
    Refused,
    NotAllowed,
    Unreachable,
    /// Its MemberCluster is gone, though nobody made it leave.
    ClusterMissing,
    ClusterLeft,
    CopyDeleted,
}

impl fmt::Display for DispatchReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

/// The reason of the Event about work that has left a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveReason {
    Moved,
    FailedOver,
}

impl fmt::Display for MoveReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

/// The hub's reason why a tenant cannot use a member cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterReason {
    NotJoined,
    /// The member has yet to answer.
    ClusterPending,
    /// The member cannot be asked. That is no fault of the Tenant's.
    ClusterUnavailable,
    ClusterRefused,
    NameTaken,
    Dedicated,
    NotDedicated,
}

impl ClusterReason {
    pub fn code(self) -> &'static str {
        match self {
            Self::NotJoined => "NotJoined",
            Self::ClusterPending => "ClusterPending",
            Self::ClusterUnavailable => "ClusterUnavailable",
            Self::ClusterRefused => "ClusterRefused",
            Self::NameTaken => "NameTaken",
            Self::Dedicated => "Dedicated",
            Self::NotDedicated => "NotDedicated",
        }
    }
}
