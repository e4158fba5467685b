//! Whether a workload may be evicted for another, and what that costs.

use std::ops::Add;

use sublet_api::WorkloadClass;
use sublet_cluster::AccountId;
use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::workloads::{Admitted, AdmittedId, Pending, Status};

/// A cheaper victim is worth a wait of up to this many milliseconds for its minimum run time.
const WORTH_WAITING: u64 = 60_000;

/// The order in which victims are spared. The fields are compared in this order, and each is a sum over the victims.
/// GPUs are counted in their smallest parts. What is leaving anyway costs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimCost {
    /// These GPUs are under a disruption budget that allows no eviction.
    under_a_disruption_budget: u64,
    /// A guarantee in their family covers these GPUs.
    covered: u64,
    /// These GPUs have over a minute of their minimum run time to go.
    far_from_min_run: u64,
    /// These GPUs are those of gangs and lone pods, and not of elastic workers.
    not_elastic: u64,
    gpus: u64,
    /// Each GPU counts as its class's priority.
    class: u128,
    /// This is in milliseconds.
    time_to_min_run: u64,
    /// Each GPU counts as the milliseconds that it has run.
    lost_work: u128,
}

impl VictimCost {
    pub(crate) const NOTHING: Self = Self {
        under_a_disruption_budget: 0,
        covered: 0,
        far_from_min_run: 0,
        not_elastic: 0,
        gpus: 0,
        class: 0,
        time_to_min_run: 0,
        lost_work: 0,
    };

    fn of(state: &ClusterState, victim: &Admitted) -> Option<Self> {
        let held: Gpus = state.allocations(victim.pods_to_go()).map(|allocation| allocation.gpus).sum();
        // It is never 0, which stands for what leaves anyway.
        let gpus = held.parts().max(1);
        let gpus_if = |holds: bool| if holds { gpus } else { 0 };
        let time_to_min_run = victim.end_of_min_run(state).since(state.now);
        let is_protected = victim.pods_to_go().any(|pod| state.snapshot.listers.is_protected(state.pod(pod)));
        let least = Self {
            under_a_disruption_budget: gpus_if(is_protected),
            class: gpus.into(),
            time_to_min_run,
            lost_work: u128::from(gpus) * u128::from(state.now.since(victim.since?)),
            ..Self::NOTHING
        };
        if victim.is_orphaned {
            // Nobody answers for it, so it goes before any work of a living tenant's.
            return Some(least);
        }
        Some(Self {
            covered: gpus_if(victim.covered_by.is_some()),
            far_from_min_run: gpus_if(time_to_min_run > WORTH_WAITING),
            not_elastic: gpus_if(!victim.is_elastic),
            gpus,
            class: u128::from(gpus) * u128::from(victim.class.map_or(0, WorkloadClass::priority).unsigned_abs()),
            ..least
        })
    }
}

impl Add for VictimCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            under_a_disruption_budget: self.under_a_disruption_budget.saturating_add(other.under_a_disruption_budget),
            covered: self.covered.saturating_add(other.covered),
            far_from_min_run: self.far_from_min_run.saturating_add(other.far_from_min_run),
            not_elastic: self.not_elastic.saturating_add(other.not_elastic),
            gpus: self.gpus.saturating_add(other.gpus),
            class: self.class.saturating_add(other.class),
            time_to_min_run: self.time_to_min_run.saturating_add(other.time_to_min_run),
            lost_work: self.lost_work.saturating_add(other.lost_work),
        }
    }
}

/// Whether a workload has to yield to one of its own tenant's, by their classes.
pub(crate) fn yields_to(state: &ClusterState, victim: &Admitted, preemptor: &Pending) -> bool {
    victim.account == Some(preemptor.account)
        && preemptor.class.is_some_and(|class| Some(class) < victim.class)
        && victim.is_preemptible()
        && !(victim.class == Some(WorkloadClass::Interactive) && victim.protects_interactive(state))
}

/// A workload that looks for victims.
pub(crate) struct Preemptor<'p> {
    pub(crate) workload: &'p Pending,
    pub(crate) mode: QuotaMode,
    /// This is its name in the ledger, if it has a nomination already.
    pub(crate) nominee: Option<&'p String>,
}

impl Preemptor<'_> {
    /// Returns `None` if it may not evict the victim.
    pub(crate) fn cost(
        &self,
        state: &ClusterState,
        decisions: &Decisions,
        id: AdmittedId,
        victim: &Admitted,
    ) -> Option<VictimCost> {
        match victim.status {
            Status::Terminating => return Some(VictimCost::NOTHING),
            Status::Evicting(eviction) => {
                // Only its own evictions can still be given up for its sake.
                let eviction = decisions.eviction(eviction);
                if self.nominee.is_none() || eviction.nominee.as_ref() != self.nominee || decisions.has_begun(eviction)
                {
                    return Some(VictimCost::NOTHING);
                }
            }
            Status::Running => {
                let may_name_more = self.nominee.is_none_or(|it| decisions.stored.unfinished_nominations.contains(it));
                if !may_name_more || state.snapshot.settings.queue.pause_evictions {
                    return None;
                }
            }
            Status::Frozen => return None,
        }
        let may_evict = self.may_reclaim(state, victim) || yields_to(state, victim, self.workload);
        let is_partly_frozen = victim.elastic_pods.iter().any(|pod| decisions.frozen.contains(pod));
        if !may_evict || self.workload.gang == Some(id) || is_partly_frozen {
            return None;
        }
        VictimCost::of(state, victim)
    }

    /// Whether the victim borrows from the guarantee that the preemptor starts in.
    fn may_reclaim(&self, state: &ClusterState, victim: &Admitted) -> bool {
        let QuotaMode::Guaranteed { account, credit } = self.mode else { return false };
        let is_above = |other| other != account && state.accounts.is_under(account, other);
        victim.is_preemptible()
            && victim.covered_by.is_none_or(is_above)
            && !state.accounts.is_under(victim.account.unwrap_or(AccountId::ROOT), account)
            // Two rollouts would otherwise take turns for ever.
            && !(credit > Gpus::ZERO && victim.pods_to_go().any(|pod| state.summary(pod).is_replacement))
    }
}
