//! What it costs to evict a workload.

use std::ops::Add;

use sublet_api::WorkloadClass;
use sublet_cluster::state::ClusterState;
use sublet_gpu::Gpus;

use crate::workloads::Admitted;

/// A cheaper victim is worth a wait of up to this many milliseconds for its minimum run time.
const WORTH_WAITING: u64 = 60_000;

/// What it costs to lose a workload. The default is nothing, which is the cost of what leaves anyway.
pub(crate) trait Cost: Copy + Default + Ord + Add<Output = Self> {
    /// The victims together take so many pods more than their disruption budgets allow, or more than they may at all.
    fn of_excess(_pods: u64, _is_forbidden: bool) -> Self {
        Self::default()
    }

    /// The new pod ties so many more cards of its tenant's blocks.
    fn of_tying(_cards: u32) -> Self {
        Self::default()
    }

    fn is_forbidden(self) -> bool {
        false
    }
}

/// The order in which victims are spared. The fields are compared in this order, and each number is a sum over the
/// victims. GPUs are counted in their smallest parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimCost {
    is_forbidden: bool,
    beyond_disruption_budgets: u32,
    pods_without_gpus: u32,
    /// A bare pod or a notebook is among them.
    loses_something: bool,
    /// These GPUs are guaranteed, or a guarantee in their family covers them by number.
    covered: u64,
    /// These GPUs have over a minute of their minimum run time to go.
    far_from_min_run: u64,
    /// These GPUs are those of gangs and lone pods, and not of elastic workers.
    not_elastic: u64,
    /// These GPUs are those of bare pods and notebooks.
    lost: u64,
    tied_cards: u32,
    gpus: u64,
    /// Each GPU counts as its class's priority.
    class: u128,
    /// This is in milliseconds.
    time_to_min_run: u64,
    /// Each GPU counts as the milliseconds that it has run.
    lost_work: u128,
}

impl VictimCost {
    pub(super) fn of(state: &ClusterState, victim: &Admitted) -> Option<Self> {
        let held: Gpus = state.allocations(victim.pods_to_go()).map(|allocation| allocation.gpus).sum();
        // It is never 0, which stands for what leaves anyway.
        let gpus = held.parts().max(1);
        let gpus_if = |holds: bool| if holds { gpus } else { 0 };
        let time_to_min_run = victim.end_of_min_run(state).since(state.now);
        let least = Self {
            pods_without_gpus: victim.class.is_none().into(),
            class: gpus.into(),
            time_to_min_run,
            lost_work: u128::from(gpus) * u128::from(state.now.since(victim.since?)),
            ..Self::default()
        };
        if victim.is_a_stand_in(state) && !victim.is_guaranteed(state) {
            return Some(Self { lost_work: 0, ..least });
        }
        if victim.is_incomplete && !victim.is_guaranteed(state) && victim.is_replaceable(state) {
            // It does no work without its missing pods.
            return Some(least);
        }
        if victim.is_orphaned {
            // Nobody answers for it, so it goes before any work of a living tenant's.
            return Some(least);
        }
        let loses_something = !victim.is_replaceable(state);
        Some(Self {
            loses_something,
            covered: gpus_if(victim.covered_by.is_some()),
            far_from_min_run: gpus_if(time_to_min_run > WORTH_WAITING),
            not_elastic: gpus_if(!victim.is_elastic),
            lost: gpus_if(loses_something),
            gpus,
            class: u128::from(gpus) * u128::from(victim.class.map_or(1, WorkloadClass::priority).unsigned_abs()),
            ..least
        })
    }
}

impl Cost for VictimCost {
    fn of_excess(pods: u64, is_forbidden: bool) -> Self {
        Self { is_forbidden, beyond_disruption_budgets: pods.try_into().unwrap_or(u32::MAX), ..Self::default() }
    }

    fn of_tying(tied_cards: u32) -> Self {
        Self { tied_cards, ..Self::default() }
    }

    fn is_forbidden(self) -> bool {
        self.is_forbidden
    }
}

impl Add for VictimCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            is_forbidden: self.is_forbidden || other.is_forbidden,
            beyond_disruption_budgets: self.beyond_disruption_budgets.saturating_add(other.beyond_disruption_budgets),
            pods_without_gpus: self.pods_without_gpus.saturating_add(other.pods_without_gpus),
            loses_something: self.loses_something || other.loses_something,
            covered: self.covered.saturating_add(other.covered),
            far_from_min_run: self.far_from_min_run.saturating_add(other.far_from_min_run),
            not_elastic: self.not_elastic.saturating_add(other.not_elastic),
            lost: self.lost.saturating_add(other.lost),
            tied_cards: self.tied_cards.saturating_add(other.tied_cards),
            gpus: self.gpus.saturating_add(other.gpus),
            class: self.class.saturating_add(other.class),
            time_to_min_run: self.time_to_min_run.saturating_add(other.time_to_min_run),
            lost_work: self.lost_work.saturating_add(other.lost_work),
        }
    }
}
