use std::sync::Arc;

use smallvec::SmallVec;
use sublet_api::{WaitReason, WorkloadClass};
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{AccountId, Backfill, DemandId, NodeId, Person, PodId, PoolId, QueueKey, Time, id};
use sublet_gpu::Gpus;

use super::admitted::AdmittedId;
use crate::topology::segments::Segment;

id!(pub(crate) PendingId);

/// A workload that waits: one pod, or the waiting part of a gang's minimum.
pub(crate) struct Pending {
    pub(crate) account: AccountId,
    /// The largest pod comes first.
    pub(crate) pods: SmallVec<[PodId; 1]>,
    /// These pods of its gang's minimum have been released.
    pub(crate) peers: Box<[PodId]>,
    pub(crate) segments: Box<[Segment]>,
    /// This is the part of its gang that runs.
    pub(crate) gang: Option<AdmittedId>,
    /// Its peers run, and cannot do without it.
    pub(crate) completes_the_gang: bool,
    /// This workload has to start first.
    pub(crate) after: Option<PendingId>,
    /// This is the lowest class among its pods with GPUs.
    pub(crate) class: Option<WorkloadClass>,
    pub(crate) may_borrow: bool,
    /// It has been reclaimed too often, and borrows nothing for now.
    pub(crate) is_paused: bool,
    /// It could have its own tenant's work evicted, and has not since it can borrow.
    pub(crate) has_waived_a_right: bool,
    /// Evictions for it have come to nothing, so there may be none now.
    pub(crate) has_a_reclaim_pause: bool,
    /// It has GPUs, and the queue hands them out.
    pub(crate) uses_gpus: bool,
    pub(crate) is_of_a_service: bool,
    /// A place has been kept for it.
    pub(crate) is_an_heir: bool,
    /// Its tenant's GPU-hours are spent, so no guarantee covers it.
    pub(crate) only_borrows: bool,
    /// It has room on nodes whose maintenance is not near.
    pub(crate) shuns_maintenance: bool,
    /// This is in seconds.
    pub(crate) time_limit: Option<u32>,
    /// This is set when it starts.
    pub(crate) backfill: Option<Backfill>,
    pub(crate) since: Time,
    /// This is `None` if more than its pods' demand decides what becomes of it.
    pub(crate) equivalence: Option<EquivalenceClass>,
    /// An earlier try has failed on these nodes.
    pub(crate) avoided_nodes: Box<[String]>,
    /// Workloads of one equivalence class share a reason.
    pub(crate) reason: Option<Arc<WaitReason>>,
    pub(crate) progress: Progress,
}

/// Workloads with so many pods of one demand. What fails for one of them fails for all.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct EquivalenceClass {
    pub(crate) demand: DemandId,
    pub(crate) pods: u32,
    /// People differ only under a `maxPerUser`.
    pub(crate) person: Option<Person>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    InLine,
    /// Nothing more is tried for it in this pass.
    Stopped,
    Started,
}

impl Pending {
    pub(crate) fn reason(&self) -> Option<&WaitReason> {
        self.reason.as_deref()
    }

    pub(crate) fn borrows_now(&self) -> bool {
        self.may_borrow && !self.is_paused
    }

    pub(crate) fn person(&self, state: &ClusterState) -> Person {
        state.summary(self.pods[0]).person
    }

    pub(crate) fn key(&self, state: &ClusterState) -> Option<QueueKey> {
        self.pods.iter().map(|&pod| state.summary(pod).queue_key).min()
    }

    /// The released members that use GPUs and have a node. The rest of the gang is placed by them.
    pub(crate) fn placed_gpu_peers(&self, state: &ClusterState) -> impl Iterator<Item = (PodId, NodeId)> {
        let with_gpus = self.peers.iter().filter(|&&peer| state.demand(peer).uses_gpus());
        with_gpus.filter_map(|&peer| Some((peer, state.allocation(peer)?.node?)))
    }

    /// The least that it can count in a pool. Returns `None` if it cannot run there.
    pub(crate) fn least_gpus(&self, state: &ClusterState, pool: PoolId) -> Option<Gpus> {
        self.pods.iter().map(|&pod| state.least_gpus(pod, pool)).sum()
    }

    /// When it would have ended at the latest if it started now.
    pub(crate) fn latest_end(&self, state: &ClusterState) -> Option<Time> {
        Some(state.now.after(self.time_limit?))
    }

    /// From this time on it has waited long, and room is held for it.
    pub(crate) fn holds_from(&self, state: &ClusterState) -> Time {
        self.since.after(state.snapshot.settings.queue.hold_room_after())
    }

    /// Keeps the reason that came closest to a start.
    pub(crate) fn note(&mut self, reason: WaitReason) {
        if self.reason().is_none_or(|earlier| reason.is_closer_than(earlier)) {
            self.reason = Some(Arc::new(reason));
        }
    }

    pub(crate) fn stop(&mut self, reason: impl Into<Arc<WaitReason>>) {
        self.reason = Some(reason.into());
        self.progress = Progress::Stopped;
    }

    /// Only limits apply to work whose GPUs the queue does not hand out.
    pub(crate) fn mode_if_queued(&self, mode: QuotaMode) -> Option<QuotaMode> {
        self.uses_gpus.then_some(mode)
    }

    /// The ledger names a workload by the lowest UID of its pods.
    pub(crate) fn nominee(&self, state: &ClusterState) -> String {
        self.pods.iter().map(|&pod| &state.pod(pod).uid).min().cloned().unwrap_or_default()
    }

    /// A node label, and whether one value of it is required and not just preferred.
    pub(crate) fn topology<'s>(&self, state: &'s ClusterState) -> Option<(&'s str, bool)> {
        if !self.uses_gpus {
            return None;
        }
        let has_role_segments = self.segments.iter().any(|segment| segment.is_a_role);
        let demands = self.pods.iter().map(|&pod| state.demand(pod));
        let of_the_gang = demands.filter(|it| !(has_role_segments && it.demand.topology.is_for_its_role));
        let asked = of_the_gang.filter_map(|demand| demand.topology());
        asked.max_by_key(|(_, is_required)| *is_required)
    }
}
