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
