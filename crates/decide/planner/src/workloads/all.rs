use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_api::WaitReason;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, DemandId, PoolId};
use typed_index_collections::TiVec;

use super::admitted::{Admitted, AdmittedId, Status};
use super::pending::{EquivalenceClass, Pending, PendingId, Progress};
use super::queue::TenantQueue;

#[derive(Default)]
pub(crate) struct Workloads {
    pub(crate) pending: TiVec<PendingId, Pending>,
    pub(crate) admitted: TiVec<AdmittedId, Admitted>,
    admitted_by_account: BTreeMap<AccountId, Vec<AdmittedId>>,
    pub(crate) queues: BTreeMap<AccountId, TenantQueue>,
    /// These start in this pass, in this order. The flag says that one passes the guarantee as a replacement.
    pub(crate) started: Vec<(PendingId, bool)>,
    /// These have allocations only to hold room.
    pub(crate) holding_room: Vec<PendingId>,
    /// Another tenant's guarantee could evict these, or they are leaving anyway. It is `None` until that is needed.
    pub(crate) over_quota: Option<Vec<AdmittedId>>,
    pub(crate) failures: FailureCache,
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
    pub(crate) fn add_admitted(&mut self, workload: Admitted) -> AdmittedId {
        if let Some(account) = workload.account {
            self.admitted_by_account.entry(account).or_default().push(self.admitted.next_key());
        }
        self.admitted.push_and_get_key(workload)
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

    /// Stops a workload whose allocations stay, so that nothing else takes that room in this pass.
    pub(crate) fn hold_room_for(&mut self, id: PendingId, reason: WaitReason) {
        self.holding_room.push(id);
        self.pending[id].stop(reason);
    }
}
