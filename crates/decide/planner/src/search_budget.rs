//! Bounds the searches that look at all that runs and may well find nothing. Each tenant has its own budget, so that
//! one tenant's hopeless work keeps no other's from being looked at.

use std::collections::{BTreeMap, BTreeSet};

use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, DemandId};

use crate::timer::Timer;
use crate::workloads::{Pending, Workloads};

/// In one pass, a tenant may search for so many kinds of workload for each purpose.
const KINDS_A_TENANT: usize = 4;
/// The searches of one pass look at about this many running workloads in all. Beyond that, tenants take turns, a second
/// each. That takes a cluster of thousands of nodes.
const WORKLOADS_A_PASS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Hold,
    /// A workload looks for room among what is leaving anyway.
    Leavers,
    /// A borrower looks for other borrowers to evict.
    Lending,
}

pub(crate) struct SearchBudget {
    spent: BTreeMap<(AccountId, Purpose), BTreeSet<(DemandId, usize)>>,
    shared_left: usize,
    /// This tenant may search even when the shared searches are used up.
    has_the_turn: Option<AccountId>,
}

impl SearchBudget {
    pub(crate) fn new(state: &ClusterState, workloads: &Workloads) -> Self {
        let turn = (state.now.0 / 1000).unsigned_abs() as usize % workloads.queues.len().max(1);
        Self {
            spent: BTreeMap::new(),
            shared_left: WORKLOADS_A_PASS / workloads.admitted.len().max(1),
            has_the_turn: workloads.queues.keys().nth(turn).copied(),
        }
    }

    /// Says whether the workload may search. Like workloads of one tenant get one search between them.
    pub(crate) fn spend(&mut self, state: &ClusterState, timer: &Timer, purpose: Purpose, workload: &Pending) -> bool {
        if self.shared_left == 0 && self.has_the_turn != Some(workload.account) {
            timer.wake_at(state.now.after(1));
            return false;
        }
        let spent = self.spent.entry((workload.account, purpose)).or_default();
        let may_search = spent.len() < KINDS_A_TENANT && spent.insert(kind(state, workload));
        self.shared_left = self.shared_left.saturating_sub(may_search.into());
        may_search
    }

    /// A search that has found something does not count against its tenant.
    pub(crate) fn refund(&mut self, state: &ClusterState, purpose: Purpose, workload: &Pending) {
        self.spent.entry((workload.account, purpose)).or_default().remove(&kind(state, workload));
    }
}

fn kind(state: &ClusterState, workload: &Pending) -> (DemandId, usize) {
    (state.demand_id(workload.pods[0]), workload.pods.len())
}
