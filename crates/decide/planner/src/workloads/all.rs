use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_api::WaitReason;
use sublet_cluster::NodeId;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, DemandId, PodId, PoolId, Time};
use typed_index_collections::TiVec;

use super::admitted::{Admitted, AdmittedId, Status};
use super::pending::{EquivalenceClass, Pending, PendingId, Progress};
use super::queue::TenantQueue;
use crate::decisions::Decisions;
use crate::fair_share::{FairShares, is_below_proportion};
use crate::held_room::{Hold, Needed, Seats};
use crate::pass::Assumption;

#[derive(Default)]
pub(crate) struct Workloads {
    pub(crate) pending: TiVec<PendingId, Pending>,
    pub(crate) admitted: TiVec<AdmittedId, Admitted>,
    admitted_by_account: BTreeMap<AccountId, Vec<AdmittedId>>,
    pub(crate) queues: BTreeMap<AccountId, TenantQueue>,
    /// These start in this pass, in this order. The flag says that one passes the guarantee as a replacement.
    pub(crate) started: Vec<(PendingId, bool)>,
    /// These are not guaranteed, or are leaving anyway. It is `None` until that is needed.
    pub(crate) over_quota: Option<Vec<AdmittedId>>,
    pub(crate) failures: FailureCache,
    pub(crate) shares: FairShares,
    /// This says whether any borrower has run long enough to be rebalanced, and when the last one started.
    pub(crate) borrowers_ages: OnceCell<(bool, Option<Time>)>,
    /// These pools have fewer GPUs than are guaranteed, and a tenant below its proportion has found no room there.
    pub(crate) contested: BTreeSet<PoolId>,
    /// Some pod without GPUs could take room that is being freed, since it does not wait for the queue.
    pub(crate) has_unqueued_rivals: bool,
    /// These pods are past their grace period on a dead node.
    pub(crate) lost: Vec<PodId>,
    pub(crate) preferences_followed: usize,
    /// These nodes are lent only to work that is gone by this time, at which they are needed.
    pub(crate) held_nodes: BTreeMap<NodeId, Time>,
    pub(crate) assumption: Assumption,
}

/// What need not be tried twice. Room only shrinks during the turns, so a failure stays one until room is let go.
#[derive(Default)]
pub(crate) struct FailureCache {
    /// The pool has no room for the demand, whoever asks.
    pub(crate) no_room: BTreeSet<(DemandId, PoolId)>,
    pub(crate) no_victims: BTreeSet<VictimSearchKey>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimSearchKey {
    pub(crate) class: EquivalenceClass,
    pub(crate) pools: Vec<PoolId>,
    pub(crate) family: Option<AccountId>,
}

impl FailureCache {
    pub(crate) fn clear(&mut self) {
        self.no_room.clear();
        self.no_victims.clear();
    }
}

impl Workloads {
    pub(crate) fn assume(&mut self, assumption: Assumption) {
        self.assumption = assumption;
        if assumption == Assumption::Worst {
            for workload in &mut self.pending {
                workload.is_paused = true;
            }
        }
    }

    pub(crate) fn add_admitted(&mut self, workload: Admitted) -> AdmittedId {
        if let Some(account) = workload.account {
            self.admitted_by_account.entry(account).or_default().push(self.admitted.next_key());
        }
        self.admitted.push_and_get_key(workload)
    }

    /// Work whose release is in the ledger counts as running from then on, as it will in the next pass.
    pub(crate) fn thaw_released(&mut self, decisions: &Decisions) {
        for workload in self.admitted.iter_mut().rev().take_while(|workload| workload.is_new) {
            if workload.core.is_none() && workload.pods.iter().any(|pod| decisions.in_flight.contains_key(pod)) {
                workload.status = Status::Running;
                self.over_quota = None;
            }
        }
    }

    pub(crate) fn accounts_with_admitted(&self) -> impl Iterator<Item = AccountId> {
        self.admitted_by_account.keys().copied()
    }

    /// Whether an account gets no more of its guarantee now, since the pool is short and another has less of its own.
    pub(crate) fn must_stand_back(&self, state: &ClusterState, account: AccountId, pool: PoolId) -> bool {
        self.contested.contains(&pool) && !is_below_proportion(state, account, pool)
    }

    pub(crate) fn admitted_ids_in(&self, account: AccountId) -> &[AdmittedId] {
        self.admitted_by_account.get(&account).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn admitted_in(&self, account: AccountId) -> impl Iterator<Item = &Admitted> {
        self.admitted_ids_in(account).iter().map(|&id| &self.admitted[id])
    }

    pub(crate) fn queue_of(&self, id: PendingId) -> &TenantQueue {
        &self.queues[&self.pending[id].account]
    }

    pub(crate) fn queue_of_mut(&mut self, id: PendingId) -> &mut TenantQueue {
        self.queues.entry(self.pending[id].account).or_default()
    }

    /// A gang's pod starts only with its gang, and not while that is being evicted. This also updates the workload's
    /// reason.
    pub(crate) fn check_gang(&mut self, state: &ClusterState, id: PendingId) -> bool {
        let workload = &self.pending[id];
        let follows = workload.after.is_some_and(|first| self.pending[first].progress != Progress::Started);
        let is_evicted = workload.gang.is_some_and(|gang| matches!(self.admitted[gang].status, Status::Evicting(_)));
        let is_blocked = follows || is_evicted;
        if is_blocked && let Some(membership) = &state.pod(workload.pods[0]).membership {
            self.pending[id].reason = Some(Arc::new(WaitReason::GangFirst(membership.title())));
        } else if matches!(workload.reason(), Some(WaitReason::GangFirst(_))) {
            self.pending[id].reason = None;
        }
        !is_blocked
    }

    /// Stops a workload whose allocations stay, so that they hold the room.
    pub(crate) fn hold_room_for(&mut self, id: PendingId, needed: Needed, reason: WaitReason) {
        self.queue_of_mut(id).holds.push(Hold { owner: id, seats: Seats::Nodes, needed });
        self.pending[id].stop(reason);
    }
}
