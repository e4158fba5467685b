use std::fmt;

use serde::{Serialize, Serializer};
use sublet_api::fleet::DispatchReason;

/// Why a pod or a Job is in its state. Its code is a part of the output.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    /// The queue or the hub has not looked at it yet.
    Unseen,
    NoPods,
    FailedCreate,
    Suspended,
    Scheduled,
    Unscheduled {
        scheduler_has_tried: bool,
    },
    Bound {
        container_waits: bool,
    },
    CannotStart,
    Running,
    Terminating,
    Dispatch(DispatchReason),
    /// The object's status has this code, from the queue or from Kubernetes.
    Reported(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unscheduled { .. } => f.write_str("Unscheduled"),
            Self::Bound { .. } => f.write_str("Bound"),
            Self::Dispatch(reason) => write!(f, "{reason}"),
            Self::Reported(code) => f.write_str(code),
            plain => write!(f, "{plain:?}"),
        }
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
