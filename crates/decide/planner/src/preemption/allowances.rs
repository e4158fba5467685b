//! What a set of victims may take from a disruption budget, or from a tenant above its fair share. Each victim may be
//! within these alone, and yet not all of them together.

use hashbrown::HashMap;
use smallvec::SmallVec;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{AccountId, PoolId};
use sublet_gpu::Gpus;

use super::cost::Cost;
use crate::decisions::Decisions;
use crate::fair_share::share;
use crate::workloads::{AdmittedId, Workloads};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    /// This counts pods, and can be overruled.
    DisruptionBudget(usize),
    /// This counts the parts of GPUs, and cannot.
    Surplus(AccountId, PoolId),
}

#[derive(Clone, Default)]
pub(crate) struct Allowances {
    left: HashMap<Source, u64>,
    charges: HashMap<AdmittedId, SmallVec<[(Source, u64); 1]>>,
}

impl Allowances {
    pub(super) fn is_empty(&self) -> bool {
        self.charges.is_empty()
    }

    /// Pods that are marked for others than `nominee` will use up a budget before this victim goes.
    pub(super) fn count_against_budgets(
        &mut self,
        state: &ClusterState,
        workloads: &Workloads,
        decisions: &Decisions,
        nominee: Option<&String>,
        victim: AdmittedId,
    ) {
        let listers = &state.snapshot.listers;
        for pod in workloads.admitted[victim].pods_to_go() {
            for (number, budget) in listers.disruption_budgets_of(state.pod(pod)) {
                let source = Source::DisruptionBudget(number);
                self.left.entry(source).or_insert_with(|| {
                    let marked = decisions.evicting.iter().filter(|&(&other, &eviction)| {
                        (nominee.is_none() || decisions.eviction(eviction).nominee.as_ref() != nominee)
                            && listers.disruption_budgets_of(state.pod(other)).any(|(its, _)| its == number)
                    });
                    budget.allowed.saturating_sub(marked.count() as u64)
                });
                self.charges.entry(victim).or_default().push((source, 1));
            }
        }
    }

    /// Says whether the victim's tenant would stay at its fair share without this victim alone.
    pub(super) fn count_against_surplus(
        &mut self,
        state: &ClusterState,
        workloads: &Workloads,
        id: AdmittedId,
    ) -> bool {
        let victim = &workloads.admitted[id];
        let Some((account, pool)) = victim.account.zip(victim.pool(state)) else { return false };
        let source = Source::Surplus(account, pool);
        let left = *self.left.entry(source).or_insert_with(|| {
            let staying =
                workloads.admitted_in(account).filter(|it| !it.is_leaving()).map(|it| it.gpus_in(state, pool));
            staying.sum::<Gpus>().saturating_sub(share(state, workloads, account, pool)).parts()
        });
        let gpus: Gpus = state.allocations(victim.pods_to_go()).map(|allocation| allocation.gpus).sum();
        self.charges.entry(id).or_default().push((source, gpus.parts()));
        gpus.parts() <= left
    }

    /// What it costs that these victims take more than is left, after those that have been chosen.
    pub(super) fn excess<C: Cost>(&self, chosen: &Spent, victims: impl Iterator<Item = AdmittedId>) -> C {
        if self.is_empty() {
            return C::default();
        }
        let mut more = Spent::default();
        for victim in victims {
            self.spend(&mut more, victim);
        }
        let (mut pods, mut is_forbidden) = (0, false);
        for (source, amount) in &more.0 {
            let left = self.left[source].saturating_sub(chosen.0.get(source).copied().unwrap_or(0));
            match source {
                Source::DisruptionBudget(_) => pods += amount.saturating_sub(left),
                Source::Surplus(..) => is_forbidden |= *amount > left,
            }
        }
        C::of_excess(pods, is_forbidden)
    }

    pub(super) fn spend(&self, spent: &mut Spent, victim: AdmittedId) {
        for &(source, amount) in self.charges.get(&victim).into_iter().flatten() {
            *spent.0.entry(source).or_default() += amount;
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Spent(HashMap<Source, u64>);
