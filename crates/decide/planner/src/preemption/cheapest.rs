//! Chooses the cheapest preemption among a workload's quota modes.

use sublet_cluster::state::{Allocation, ClusterState, QuotaMode, Trial};
use sublet_cluster::{PodId, PoolId};

use super::cost::{Preemptor, VictimCost, yields_to};
use super::coverage;
use super::search::{Found, find_victims};
use crate::decisions::Decisions;
use crate::quota::is_within;
use crate::workloads::{Pending, PendingId, VictimSearchKey, Workloads};

/// What to look for.
pub(crate) struct Preemption<'p> {
    pub(crate) id: PendingId,
    pub(crate) pools: &'p [PoolId],
    pub(crate) modes: Vec<QuotaMode>,
    /// A workload with a nomination has these allocations. It looks for new victims only while it has not named all.
    pub(crate) nominated: Option<&'p [(PodId, Allocation)]>,
}

/// It leaves the state as it was.
pub(crate) fn cheapest(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &Decisions,
    Preemption { id, pools, modes, nominated }: Preemption,
) -> Option<Found<VictimCost>> {
    coverage::compute(state, workloads);
    let workload = &workloads.pending[id];
    let nominee = nominated.map(|_| workload.nominee(state));
    let has_lower_class = workloads.admitted_in(workload.account).any(|other| yields_to(state, other, workload));
    let mut best: Option<Found<VictimCost>> = None;
    for mode in modes {
        let mut key = None;
        if nominee.is_none() {
            let may_reclaim = matches!(mode, QuotaMode::Guaranteed { .. });
            if !(may_reclaim || has_lower_class) || !can_come_within(state, workloads, workload, pools, mode) {
                continue;
            }
            if !has_lower_class {
                key = search_key(state, workload, pools, mode);
            }
        }
        if key.as_ref().is_some_and(|key| workloads.failures.no_victims.contains(key)) {
            continue;
        }
        let preemptor = Preemptor { workload, mode, nominee: nominee.as_ref() };
        let others = workloads.over_quota.iter().flatten();
        let others = others.filter(|&&other| workloads.admitted[other].account != Some(workload.account));
        let mut candidates = Vec::new();
        for &victim in workloads.admitted_ids_in(workload.account).iter().chain(others) {
            if let Some(cost) = preemptor.cost(state, decisions, victim, &workloads.admitted[victim]) {
                candidates.push((cost, victim));
            }
        }
        let mut found = None;
        if !candidates.is_empty() {
            found = find_victims(state, &workloads.admitted, workload, pools, mode, candidates, nominated);
        }
        // Without a guarantee behind it, work holds no room that it does not free itself.
        let is_earned =
            |it: &Found<VictimCost>| nominee.is_some() || mode != QuotaMode::Borrowing || it.cost > VictimCost::NOTHING;
        match found.filter(|found| !found.victims.is_empty() && is_earned(found)) {
            Some(found) if best.as_ref().is_none_or(|best| found.cost < best.cost) => best = Some(found),
            Some(_) => {}
            None => workloads.failures.no_victims.extend(key),
        }
    }
    best
}

/// A search has the same outcome for all like work of sibling tenants that have no limits. Returns `None` for any other.
fn search_key(state: &ClusterState, workload: &Pending, pools: &[PoolId], mode: QuotaMode) -> Option<VictimSearchKey> {
    let has_limits = state.accounts.has_limits(workload.account);
    if has_limits || mode != QuotaMode::guaranteed_by(workload.account) || !is_within(state, workload, pools, mode) {
        return None;
    }
    let family = state.accounts[workload.account].parent();
    Some(VictimSearchKey { class: workload.equivalence?, pools: pools.to_vec(), family })
}

/// Whether a workload would be within the mode's guarantee without those of its own tenant that may go. Most waiting
/// work would not, which spares a look at every borrower in the cluster.
fn can_come_within(
    state: &mut ClusterState,
    workloads: &Workloads,
    workload: &Pending,
    pools: &[PoolId],
    mode: QuotaMode,
) -> bool {
    if !matches!(mode, QuotaMode::Guaranteed { .. }) || is_within(state, workload, pools, mode) {
        return true;
    }
    let may_go = workloads.admitted_in(workload.account).filter(|it| it.is_leaving() || yields_to(state, it, workload));
    let pods: Vec<_> = may_go.flat_map(|it| it.pods_to_go()).collect();
    let mut trial = Trial::begin(state);
    !trial.forget_all(&pods).is_empty() && is_within(&trial, workload, pools, mode)
}
