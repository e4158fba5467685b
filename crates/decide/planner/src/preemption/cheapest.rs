//! Chooses the cheapest preemption among a workload's quota modes.

use sublet_cluster::state::{Allocation, ClusterState, QuotaMode, Reach, Trial};
use sublet_cluster::{PodId, PoolId};

use super::allowances::Allowances;
use super::candidates::Candidates;
use super::cost::VictimCost;
use super::coverage;
use super::preemptor::Preemptor;
use super::search::{Found, find_victims, victims_on};
use crate::decisions::Decisions;
use crate::fair_share::is_below_share;
use crate::rights::{Right, Yielders, is_within, may_fit_in_blocks};
use crate::workloads::{AdmittedId, Pending, PendingId, VictimSearchKey, Workloads};

/// What to look for.
#[derive(Clone, Copy)]
pub(crate) struct Preemption<'p> {
    pub(crate) id: PendingId,
    pub(crate) pools: &'p [PoolId],
    pub(crate) right: &'p Right,
    /// Work that would only borrow may look among the other tenants' borrowers too.
    pub(crate) among_borrowers: bool,
    /// A workload with a nomination has these allocations. It looks for new victims only while it has not named all.
    pub(crate) nominated: Option<&'p [(PodId, Allocation)]>,
}

pub(crate) struct Choice {
    pub(crate) mode: QuotaMode,
    pub(crate) found: Found<VictimCost>,
}

/// It leaves the state as it was.
pub(crate) fn cheapest(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &Decisions,
    Preemption { id, pools, right, among_borrowers, nominated }: Preemption,
) -> Option<Choice> {
    if right.at_cost_of == Yielders::Demoted {
        return None;
    }
    coverage::compute(state, workloads);
    let workload = &workloads.pending[id];
    let nominee = nominated.map(|_| workload.nominee(state));
    let mut best: Option<Choice> = None;
    for &mode in &right.modes {
        let is_due_more = || pools.iter().any(|&pool| is_below_share(state, workloads, workload.account, pool));
        let preemptor = Preemptor {
            workload,
            mode,
            may_take_own_work: right.at_cost_of == Yielders::OwnWork,
            // The shares were right when it was nominated, and its own nomination has changed them since.
            may_take_from_borrowers: mode == QuotaMode::Borrowing
                && among_borrowers
                && (nominee.is_some() || is_due_more()),
            nominee: nominee.as_ref(),
        };
        let cost_of = |state: &ClusterState, &victim: &AdmittedId| {
            Some((preemptor.cost(state, decisions, victim, &workloads.admitted[victim])?, victim))
        };
        let mut costs: Vec<_> =
            workloads.admitted_ids_in(workload.account).iter().filter_map(|it| cost_of(state, it)).collect();
        let has_own_victims = costs.iter().any(|(cost, _)| *cost > VictimCost::default());
        let mut key = None;
        if nominee.is_none() {
            let may_reclaim = mode != QuotaMode::Borrowing || preemptor.may_take_from_borrowers;
            if !(may_reclaim || has_own_victims) || !can_come_within(state, workloads, workload, pools, mode, &costs) {
                continue;
            }
            if !has_own_victims {
                key = search_key(state, workload, pools, mode);
            }
        }
        if key.as_ref().is_some_and(|key| workloads.failures.no_victims.contains(key)) {
            continue;
        }
        let others = workloads.over_quota.iter().flatten();
        let others = others.filter(|&&other| workloads.admitted[other].account != Some(workload.account));
        costs.extend(others.filter_map(|it| cost_of(state, it)));
        let allowances = allowances(state, workloads, decisions, &preemptor, &mut costs);
        let mut found = None;
        if !costs.is_empty() {
            let candidates = Candidates::new(state, &workloads.admitted, costs, allowances);
            found = find_victims(state, workload, pools, mode, &candidates, nominated);
        }
        // Without a guarantee behind it, work holds no room that it does not free itself.
        let is_earned = |it: &Found<VictimCost>| {
            nominee.is_some() || mode != QuotaMode::Borrowing || it.cost > VictimCost::default()
        };
        match found.filter(|found| !found.victims.is_empty() && is_earned(found)) {
            Some(found) if best.as_ref().is_none_or(|best| found.cost < best.found.cost) => {
                best = Some(Choice { mode, found })
            }
            Some(_) => {}
            None => workloads.failures.no_victims.extend(key),
        }
    }
    best
}

/// The victims that a nominee needs for its seats. What has started or been nominated since has reckoned with those, so
/// it takes nothing from the nominee's right: neither its blocks, nor its place in a guarantee by number.
pub(crate) fn on_its_seats(
    state: &mut ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    id: PendingId,
    mode: QuotaMode,
    seats: &[(PodId, Allocation)],
) -> Option<Choice> {
    let workload = &workloads.pending[id];
    let lenient = match mode {
        QuotaMode::Guaranteed { credit, .. } => {
            QuotaMode::Guaranteed { reach: Reach::Anywhere, mixes_classes: true, credit }
        }
        QuotaMode::Covered { account, credit } => {
            let most_used = state.accounts[account].pools.values().map(|balance| balance.used).max();
            QuotaMode::Covered { account, credit: credit + most_used.unwrap_or_default() }
        }
        QuotaMode::Borrowing => return None,
    };
    let nominee = workload.nominee(state);
    let preemptor =
        Preemptor { workload, mode, may_take_own_work: true, may_take_from_borrowers: false, nominee: Some(&nominee) };
    let leaving = workloads.admitted.iter_enumerated().filter(|(_, it)| it.is_leaving());
    let costs = leaving.filter_map(|(id, victim)| Some((preemptor.cost(state, decisions, id, victim)?, id))).collect();
    let candidates = Candidates::new(state, &workloads.admitted, costs, Allowances::default());
    Some(Choice { mode, found: victims_on(state, workload, lenient, &candidates, seats)? })
}

/// It drops the candidates that would take their tenant below its fair share by themselves.
fn allowances(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    preemptor: &Preemptor,
    costs: &mut Vec<(VictimCost, AdmittedId)>,
) -> Allowances {
    let mut allowances = Allowances::default();
    costs.retain(|&(_, id)| {
        !preemptor.rebalances(state, &workloads.admitted[id]) || allowances.count_against_surplus(state, workloads, id)
    });
    if state.snapshot.listers.has_disruption_budgets() {
        for &(_, id) in costs.iter().filter(|(cost, _)| *cost > VictimCost::default()) {
            allowances.count_against_budgets(state, workloads, decisions, preemptor.nominee, id);
        }
    }
    allowances
}

/// A search has the same outcome for all like work of sibling tenants that have no limits. Returns `None` for any other.
fn search_key(state: &ClusterState, workload: &Pending, pools: &[PoolId], mode: QuotaMode) -> Option<VictimSearchKey> {
    let has_limits = state.accounts.has_limits(workload.account) || !state.snapshot.calendar.windows.is_empty();
    if has_limits || mode != QuotaMode::covered_by(workload.account) || !is_within(state, workload, pools, mode) {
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
    own_candidates: &[(VictimCost, AdmittedId)],
) -> bool {
    let fits = |state: &ClusterState| {
        let lacks_blocks = matches!(mode, QuotaMode::Guaranteed { reach: Reach::Blocks, .. })
            && matches!(*pools, [pool] if !may_fit_in_blocks(state, workload, pool));
        is_within(state, workload, pools, mode) && !lacks_blocks
    };
    if mode == QuotaMode::Borrowing || fits(state) {
        return true;
    }
    let mut trial = Trial::begin(state);
    for pod in own_candidates.iter().flat_map(|&(_, id)| workloads.admitted[id].pods_to_go()) {
        trial.forget(pod);
    }
    !own_candidates.is_empty() && fits(&trial)
}
