//! How long a pod may hold its room, and how early it has to be told to leave.

use sublet_api::{Rules, WorkloadClass};

use super::cluster_state::{ClusterState, STUCK_SECONDS};
use crate::ids::{AccountId, PodId};
use crate::time::Time;

/// An eviction's writes, and the kubelet's report of the end, take less than this.
const SLACK_SECONDS: u32 = 5;

impl ClusterState {
    pub fn max_run_seconds(&self, account: AccountId, class: WorkloadClass) -> Option<u32> {
        self.accounts.spec(account)?.rules.max_run_seconds.get(class)
    }

    pub fn max_grace_seconds(&self, pod: PodId) -> u32 {
        let spec = self.account_of(pod).and_then(|account| self.accounts.spec(account));
        spec.map_or_else(|| Rules::default().grace_period_cap(), |spec| spec.rules.grace_period_cap())
    }

    /// The seconds that a pod may run, by its `activeDeadlineSeconds` or its tenant's `maxRunSeconds`.
    pub fn time_limit(&self, pod: PodId) -> Option<u32> {
        self.summary(pod).time_limit.into_iter().chain(self.enforced_run_time(pod)).min()
    }

    fn enforced_run_time(&self, pod: PodId) -> Option<u32> {
        let (account, class) = (self.account_of(pod)?, self.demand(pod).demand.class?);
        let present = self.max_run_seconds(account, class).filter(|_| !self.snapshot.settings.queue.pause_evictions)?;
        match &self.pod(pod).terms {
            // It may be spared a limit that was lowered after its start.
            Some(terms) if self.accounts.spec(account)?.rules.evict_over_max_run != Some(true) => {
                Some(terms.max_run_seconds?.max(present))
            }
            _ => Some(present),
        }
    }

    pub fn grace_seconds(&self, pod: PodId) -> u32 {
        self.pod(pod).grace_seconds.min(self.max_grace_seconds(pod))
    }

    /// When a pod's limit and its grace period are over. One that waits is taken to start now.
    pub fn gone_by(&self, pod: PodId) -> Option<Time> {
        let summary = self.summary(pod);
        let start = summary.released.unwrap_or(self.now);
        summary.ends.or_else(|| Some(start.after(self.time_limit(pod)?).after(self.grace_seconds(pod))))
    }

    /// Whether a pod has been told to stop, and can still be counted on to leave.
    pub fn is_stopping(&self, pod: PodId) -> bool {
        self.summary(pod).ends.is_some_and(|end| self.now < end.after(STUCK_SECONDS))
    }

    /// Whether an owner keeps such a pod running for good, and so starts it again elsewhere.
    pub fn is_a_replica(&self, pod: PodId) -> bool {
        let summary = self.summary(pod);
        summary.is_endless && summary.is_made_again && self.demand(pod).demand.class != Some(WorkloadClass::Interactive)
    }

    pub fn has_a_disruption_budget(&self, pod: PodId) -> bool {
        self.snapshot.listers.disruption_budgets_of(self.pod(pod)).next().is_some()
    }

    /// A pod that is evicted at this time is gone by the other, unless a disruption budget delays that.
    pub fn last_call(&self, pod: PodId, gone_by: Time) -> Time {
        gone_by.before(self.grace_seconds(pod)).before(SLACK_SECONDS)
    }

    /// The same with time for a service to move, and for a disruption budget to let the pod go.
    pub fn first_call(&self, pod: PodId, gone_by: Time) -> Time {
        let moves_first = self.is_a_replica(pod) || self.has_a_disruption_budget(pod);
        let seconds = if moves_first { self.snapshot.settings.queue.disruption_budget_wait() } else { 0 };
        self.last_call(pod, gone_by).before(seconds)
    }
}
