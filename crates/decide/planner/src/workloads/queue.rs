use std::collections::BTreeMap;

use sublet_cluster::PoolId;

use super::pending::{EquivalenceClass, PendingId};
use crate::held_room::Hold;

/// One tenant's pending workloads.
#[derive(Default)]
pub(crate) struct TenantQueue {
    /// The first in line comes first.
    pub(crate) line: Vec<PendingId>,
    /// These pools are open to the tenant, and are tried in this order.
    pub(crate) pools: Vec<PoolId>,
    /// The workload at this position has the next turn in this round.
    pub(crate) next: usize,
    /// These classes have failed in this round. Each comes with its first workload.
    pub(crate) failed: BTreeMap<EquivalenceClass, PendingId>,
    pub(crate) holds: Vec<Hold>,
    /// Some of the tenant's running work has a time limit, so a hold may know when it is needed.
    pub(crate) keeps_time: bool,
    /// This is the first of its workloads that has found no place within the guarantee, and may borrow.
    pub(crate) first_borrower: Option<PendingId>,
}

impl TenantQueue {
    pub(crate) fn next_in_line(&self) -> Option<PendingId> {
        self.line.get(self.next).copied()
    }

    pub(crate) fn begin_round(&mut self) {
        self.next = 0;
        self.failed.clear();
    }
}
