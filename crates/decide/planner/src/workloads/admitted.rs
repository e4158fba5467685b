use smallvec::SmallVec;
use sublet_api::WorkloadClass;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, Backfill, PodId, PoolId, QueueKey, Time, id};
use sublet_gpu::Gpus;

use crate::decisions::{Decisions, EvictionId};

id!(pub(crate) AdmittedId);

/// A workload that holds room: one released pod, or a gang's minimum.
pub(crate) struct Admitted {
    pub(crate) account: Option<AccountId>,
    pub(crate) pods: SmallVec<[PodId; 1]>,
    /// These elastic workers of its gang go when it goes.
    pub(crate) elastic_pods: Vec<PodId>,
    /// Each elastic worker of its gang is also a workload of its own.
    pub(crate) workers: Vec<AdmittedId>,
    /// An elastic worker has its gang's minimum here, if that runs.
    pub(crate) core: Option<AdmittedId>,
    pub(crate) is_elastic: bool,
    /// This is the highest class among its pods with GPUs.
    pub(crate) class: Option<WorkloadClass>,
    pub(crate) gpus: Gpus,
    /// The queue released it at this time. Without one, it is never evicted.
    pub(crate) since: Option<Time>,
    pub(crate) status: Status,
    /// This is the nearest account whose guarantee covers it by number. One that borrows from everyone has none.
    pub(crate) covered_by: Option<AccountId>,
    /// Its Tenant is deleted.
    pub(crate) is_orphaned: bool,
    /// Its class does not protect it, since its Tenant was deleted long ago, it went around the queue, or its
    /// reservation is over.
    pub(crate) has_lost_protection: bool,
    pub(crate) backfill: Option<Backfill>,
    /// It starts in this pass.
    pub(crate) is_new: bool,
    /// It is stopping, and its guaranteed place is kept for the next pod of its workload.
    pub(crate) is_kept: bool,
    /// Some pods of its gang are still to come.
    pub(crate) is_incomplete: bool,
    /// Its Job would make none of its pods again.
    pub(crate) is_finishing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Running,
    /// Nothing can be decided about it in this pass.
    Frozen,
    /// It is marked for this eviction.
    Evicting(EvictionId),
    Terminating,
}

impl Admitted {
    pub(crate) fn new(state: &ClusterState, decisions: &Decisions, pods: &[PodId], mut status: Status) -> Self {
        let account = state.account_of(pods[0]);
        let with_gpus = || pods.iter().copied().filter(|&pod| state.demand(pod).uses_gpus());
        // `None` is the least, so one pod that predates us protects its gang.
        let since = with_gpus().map(|pod| decisions.released_at(state, pod)).min();
        let summary = state.summary(pods[0]);
        let admitted = summary.yields_cpu.then_some(summary.created);
        let since = since.unwrap_or_else(|| decisions.released_at(state, pods[0]).or(admitted));
        if status == Status::Running && pods.iter().any(|pod| decisions.frozen.contains(pod)) {
            status = Status::Frozen;
        }
        let protected_until = account.and_then(|account| state.accounts[account].protected_until());
        Self {
            account,
            pods: pods.into(),
            elastic_pods: Vec::new(),
            workers: Vec::new(),
            core: None,
            is_elastic: false,
            class: with_gpus().filter_map(|pod| state.demand(pod).demand.class).min(),
            gpus: state.allocations(pods.iter().copied()).map(|allocation| allocation.gpus).sum(),
            since: since.filter(|_| account.is_some_and(|account| state.accounts[account].enforces_gpus)),
            status,
            backfill: summary.backfill,
            is_new: false,
            is_kept: false,
            is_incomplete: false,
            is_finishing: false,
            covered_by: None,
            is_orphaned: protected_until.is_some(),
            has_lost_protection: protected_until.is_some_and(|until| until <= state.now)
                || pods.iter().all(|&pod| state.summary(pod).is_unqueued)
                || pods.iter().any(|&pod| has_outlived_its_reservation(state, pod)),
        }
    }

    /// The pods that its eviction would end.
    pub(crate) fn pods_to_go(&self) -> impl Iterator<Item = PodId> {
        self.pods.iter().chain(&self.elastic_pods).copied()
    }

    pub(crate) fn pods_with_gpus(&self, state: &ClusterState) -> impl Iterator<Item = PodId> {
        self.pods.iter().copied().filter(|&pod| state.demand(pod).uses_gpus())
    }

    pub(crate) fn gpus_in(&self, state: &ClusterState, pool: PoolId) -> Gpus {
        state.allocations(self.pods.iter().copied()).filter(|it| it.pool == pool).map(|it| it.gpus).sum()
    }

    /// The pool of its first GPU.
    pub(crate) fn pool(&self, state: &ClusterState) -> Option<PoolId> {
        state.allocations(self.pods.iter().copied()).find(|it| it.has_gpus()).map(|it| it.pool)
    }

    /// Its place in its tenant's line, if it still waited.
    pub(crate) fn key(&self, state: &ClusterState) -> Option<QueueKey> {
        self.pods.iter().map(|&pod| state.summary(pod).queue_key).min()
    }

    pub(crate) fn is_guaranteed(&self, state: &ClusterState) -> bool {
        state.allocations(self.pods.iter().copied()).any(|allocation| allocation.capacity.is_guaranteed())
    }

    pub(crate) fn may_borrow(&self, state: &ClusterState) -> bool {
        self.pods_with_gpus(state).all(|pod| state.demand(pod).demand.may_borrow || state.summary(pod).is_unqueued)
    }

    pub(crate) fn is_protected_notebook(&self, state: &ClusterState) -> bool {
        self.class == Some(WorkloadClass::Interactive) && self.protects_interactive(state)
    }

    pub(crate) fn is_a_stand_in(&self, state: &ClusterState) -> bool {
        self.pods.iter().all(|&pod| state.summary(pod).is_a_stand_in)
    }

    pub(crate) fn may_be_promoted(&self, state: &ClusterState) -> bool {
        (self.status == Status::Running || self.is_new) && !self.is_incomplete && !self.is_a_stand_in(state)
    }

    /// Whether it has GPUs, and anyone could ever have it evicted for those.
    pub(crate) fn is_preemptible(&self, state: &ClusterState) -> bool {
        self.since.is_some()
            && self.class.is_some_and(|class| class != WorkloadClass::RealTime || !self.is_guaranteed(state))
    }

    /// Whether nothing is lost with it but the work since its last checkpoint.
    pub(crate) fn is_replaceable(&self, state: &ClusterState) -> bool {
        !self.is_finishing
            && self.class != Some(WorkloadClass::Interactive)
            && self.pods.iter().all(|&pod| state.summary(pod).is_made_again)
    }

    /// When it has to have ended, if anything says so.
    pub(crate) fn latest_end(&self, state: &ClusterState) -> Option<Time> {
        Some(self.since?.after(super::time_limit(state, &self.pods)?))
    }

    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.status, Status::Terminating | Status::Evicting(_))
    }

    /// Services, notebooks and pods that are stuck would be waited for in vain.
    pub(crate) fn will_end(&self, state: &ClusterState) -> bool {
        let pod = state.summary(self.pods[0]);
        self.is_leaving() || pod.ends.is_none() && (!pod.is_endless || self.latest_end(state).is_some())
    }

    /// Whether its tenant keeps interactive work from being evicted for its own higher classes.
    pub(crate) fn protects_interactive(&self, state: &ClusterState) -> bool {
        let spec = self.account.and_then(|account| state.accounts.spec(account));
        spec.is_some_and(|spec| spec.rules.protect_interactive == Some(true))
    }

    /// When it has had its minimum run time.
    pub(crate) fn end_of_min_run(&self, state: &ClusterState) -> Time {
        if self.is_a_stand_in(state) {
            return state.now;
        }
        let is_lone = self.pods.len() == 1;
        let allocations = state.allocations(self.pods.iter().copied()).filter(|it| it.has_gpus() || is_lone);
        let min_run = allocations.map(|allocation| state.nodes.pools[allocation.pool].policy.min_run()).max();
        self.since.unwrap_or_default().after(min_run.unwrap_or(0))
    }
}

fn has_outlived_its_reservation(state: &ClusterState, pod: PodId) -> bool {
    let place = state.account_of(pod).zip(state.allocation(pod)).filter(|_| state.summary(pod).is_reserved);
    place.is_some_and(|(account, allocation)| {
        let balance = state.accounts.balance(account, allocation.pool);
        !balance.is_reserved()
            || balance.in_guarantee > balance.protected() + balance.given()
            || balance.given() == Gpus::ZERO && state.blocks.is_overdrawn(account, allocation.pool)
    })
}
