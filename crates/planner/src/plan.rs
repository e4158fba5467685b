use std::collections::BTreeMap;

use sublet_gpu::Gpus;

use crate::{Cause, Ledger, Pin, Pod, Relabel, Terms, Time, Wait};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan<'a> {
    /// To be stored before any order is carried out, and to be in the next snapshot.
    pub ledger: Ledger,
    /// All that the ledger still calls for. An order comes again until the pods show it done.
    pub orders: Vec<Order<'a>>,
    /// The same for nodes.
    pub relabels: Vec<Relabel>,
    /// What the agents have found about pods. Each comes again for as long as it holds.
    pub warnings: Vec<(&'a Pod, &'a Warning)>,
    /// Each tenant's pods that go on waiting, in the order of their turn.
    pub waiting: BTreeMap<&'a str, Vec<(&'a Pod, Wait)>>,
    pub usage: BTreeMap<&'a str, Usage>,
    /// When time alone may change the plan.
    pub wake: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order<'a> {
    Release {
        pod: &'a Pod,
        /// `None` leaves the choice of a node to the scheduler.
        pin: Option<Pin>,
        at: Time,
        /// It passes its tenant's guarantee to replace another pod.
        replacement: bool,
        /// `None` for a pod without GPUs.
        terms: Option<Terms>,
    },
    /// Write these on a pod that was released before terms were recorded.
    Record { pod: &'a Pod, terms: Terms },
    Evict {
        /// Each with its grace period in seconds.
        pods: Vec<(&'a Pod, u32)>,
        cause: Cause,
        message: String,
        /// Disruption budgets no longer count: time is up, or a part of the gang has gone.
        force: bool,
    },
    /// Delete it again with this grace period in seconds, since it was deleted with more than its tenant may have.
    Hurry { pod: &'a Pod, grace: u32 },
    /// Write `mark` on the pod, so that no late write of a decision that was given up can land.
    Abandon { pod: &'a Pod, mark: Time },
}

impl<'a> Order<'a> {
    /// Those that it writes to.
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        let (one, several) = match self {
            Self::Release { pod, .. }
            | Self::Record { pod, .. }
            | Self::Hurry { pod, .. }
            | Self::Abandon { pod, .. } => (Some(*pod), &[][..]),
            Self::Evict { pods, .. } => (None, pods.as_slice()),
        };
        one.into_iter().chain(several.iter().map(|(pod, _)| *pod))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub concern: Concern,
    pub since: Time,
    /// For how many seconds a pod has been seen above its share.
    pub(crate) lasted: u32,
    pub message: String,
}

/// Each name is the reason of an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    GpuMemoryExceeded,
    GpuIdle,
    GpuNotGiven,
}

impl Concern {
    pub fn code(self) -> String {
        format!("{self:?}")
    }
}

/// What a tenant holds with its sub-tenants, this plan's releases included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub guaranteed: u32,
    pub held: Gpus,
    pub borrowed: Gpus,
    pub lent: Gpus,
    pub over_limit: Gpus,
    /// What its own waiting pods ask for.
    pub waiting: Gpus,
    /// Some of that would be within its guarantee, and lacks only room.
    pub is_owed: bool,
}
