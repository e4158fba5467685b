//! The rights by which a workload can start, in the order in which they are tried.

use sublet_api::WorkloadClass;
use sublet_cluster::state::{ClusterState, QuotaMode, Reach};
use sublet_cluster::{AccountId, PodId, PoolId};
use sublet_gpu::Gpus;

use crate::decisions::Decisions;
use crate::ledger::Grant;
use crate::preemption::gives_way;
use crate::start::could_borrow;
use crate::workloads::{Admitted, Pending, PendingId, Workloads};
use crate::{capacity, rollouts, scale_up};

/// The workload starts in the first of the modes that has room. If none has, it takes the cheapest victims of any.
#[derive(Clone)]
pub(crate) struct Right {
    pub(crate) modes: Vec<QuotaMode>,
    pub(crate) at_cost_of: Yielders,
}

/// Who gives way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Yielders {
    /// Borrowed work is evicted.
    Borrowers,
    /// The tenant's own lower classes and priorities become borrowers. Nothing is evicted.
    Demoted,
    /// The tenant's own lower classes are evicted too.
    OwnWork,
}

impl Right {
    fn new(modes: &[QuotaMode], at_cost_of: Yielders) -> Self {
        Self { modes: modes.to_vec(), at_cost_of }
    }
}

/// The ways to start as guaranteed work. Each does more harm than the one before it.
pub(crate) fn to_be_guaranteed(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &Decisions,
    id: PendingId,
    pools: &[PoolId],
) -> Vec<Right> {
    let workload = &workloads.pending[id];
    let may_borrow = workload.may_borrow;
    // A gang is guaranteed as a whole or not at all.
    let borrows = |gang: &Admitted| gang.gpus > Gpus::ZERO && !gang.is_guaranteed(state);
    if may_borrow && workload.gang.is_some_and(|gang| borrows(&workloads.admitted[gang])) {
        return Vec::new();
    }
    let mut credit = Gpus::ZERO;
    let mut is_due = is_within(state, workload, pools, QuotaMode::IN_BLOCKS);
    if !is_due && !may_borrow {
        credit = rollouts::credit(state, workloads, decisions, workload, pools);
        // Even a refusal is tried, since it says which pools could run the work at all.
        is_due = true;
    }
    let has_own_victims = workloads.admitted_in(workload.account).any(|it| gives_way(state, it, workload))
        && !scale_up::can_buy(state, workloads, id);
    let may_demote =
        !may_borrow && workloads.admitted_in(workload.account).any(|it| capacity::is_below(state, it, workload));
    let has_leavers = workloads.admitted_in(workload.account).any(|it| it.is_leaving() && it.is_guaranteed(state));
    if !is_due && !has_own_victims && !has_leavers {
        return Vec::new();
    }
    let rivals = Rivals::of(state, workloads, workload, pools);
    // Its own tenant's work is neither evicted, waited for nor disturbed for work that can just as well borrow.
    // But work whose guaranteed place has to move would give up the guarantee of its whole gang by that.
    let can_borrow = !workload.is_an_heir
        && (!is_due || has_own_victims || rivals.are_its_own)
        && could_borrow(state, workloads, id);
    let workload = &workloads.pending[id];
    let holds_its_guarantee = |it: &Admitted| it.is_guaranteed(state) && gives_way(state, it, workload);
    let has_waived_a_right = can_borrow && workloads.admitted_in(workload.account).any(holds_its_guarantee);
    let workload = &mut workloads.pending[id];
    workload.has_waived_a_right = has_waived_a_right;
    if !is_due && can_borrow {
        return Vec::new();
    }
    let mut reaches = vec![Reach::Blocks];
    if !may_borrow || pools.iter().any(|&pool| state.blocks.shortfall(pool) > 0) {
        reaches.push(Reach::Spare);
    }
    // A pod that passes the guarantee to replace another would keep the place that it takes from others for good.
    let may_go_anywhere = !may_borrow && workload.class == Some(WorkloadClass::RealTime) && credit == Gpus::ZERO;
    let may_mix = rivals.exist && !(rivals.are_its_own && can_borrow);

    let mode = |reach, mixes_classes| QuotaMode::Guaranteed { reach, mixes_classes, credit };
    let mut rights = Vec::new();
    for reaches in [Some(reaches), may_go_anywhere.then(|| vec![Reach::Anywhere])].into_iter().flatten() {
        let mut modes: Vec<_> = reaches.iter().map(|&reach| mode(reach, false)).collect();
        if rivals.are_in_its_blocks && reaches == [Reach::Blocks] {
            modes.push(mode(Reach::Spare, false));
        }
        rights.extend(modes.iter().map(|&mode| Right::new(&[mode], Yielders::Borrowers)));
        if may_demote {
            rights.push(Right::new(&modes, Yielders::Demoted));
        }
        for &reach in reaches.iter().filter(|_| may_mix) {
            modes.push(mode(reach, true));
            rights.push(Right::new(&[mode(reach, true)], Yielders::Borrowers));
        }
        if has_own_victims && !can_borrow {
            rights.push(Right::new(&modes, Yielders::OwnWork));
        }
    }
    rights
}

/// The work of the class that a workload would rather not share a node with, in the pools that let it if it has to.
struct Rivals {
    exist: bool,
    are_in_its_blocks: bool,
    are_its_own: bool,
}

impl Rivals {
    fn of(state: &ClusterState, workloads: &Workloads, workload: &Pending, pools: &[PoolId]) -> Self {
        let rival = workload.class.and_then(WorkloadClass::rival);
        let has_rivals = |pool: &&PoolId| {
            let pool = &state.nodes.pools[**pool];
            pool.policy.mix_real_time_and_training.is_none() && rival.is_some_and(|rival| pool.runs_now(rival))
        };
        let exist = pools.iter().any(|pool| has_rivals(&pool));
        let mut rooms =
            pools.iter().filter(has_rivals).flat_map(|&pool| state.blocks.open_rooms(workload.account, pool));
        Self {
            exist,
            are_in_its_blocks: rooms.any(|node| state.rival_on(workload.pods[0], node).is_some()),
            are_its_own: exist && workloads.admitted_in(workload.account).any(|other| other.class == rival),
        }
    }
}

/// The modes of work that borrows its place, though by number it is within its own tenant's guarantee.
pub(crate) fn covered_modes(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    workload: &Pending,
    pools: &[PoolId],
) -> Vec<QuotaMode> {
    if !has_a_guarantee(state, workload.account, pools) {
        return Vec::new();
    }
    let mut credits = vec![Gpus::ZERO, rollouts::credit(state, workloads, decisions, workload, pools)];
    credits.dedup();
    // Whatever its class, a rollout's extra pod borrows where it cannot be guaranteed. The rollout would hang otherwise.
    if !workload.borrows_now() {
        let is_beyond = !is_within(state, workload, pools, QuotaMode::IN_BLOCKS);
        credits.retain(|credit| *credit > Gpus::ZERO && is_beyond);
    }
    credits.into_iter().map(|credit| QuotaMode::Covered { account: workload.account, credit }).collect()
}

/// The right to start as borrowed work. Its strongest mode comes first.
pub(crate) fn to_borrow(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    id: PendingId,
    pools: &[PoolId],
) -> Right {
    let workload = &workloads.pending[id];
    let mut modes = covered_modes(state, workloads, decisions, workload, pools);
    if workload.borrows_now() {
        for &ancestor in &state.accounts[workload.account].path[1..] {
            if has_a_guarantee(state, ancestor, pools) {
                modes.push(QuotaMode::covered_by(ancestor));
            }
        }
        modes.push(QuotaMode::Borrowing);
    }
    let spares_own_work = !modes.is_empty() && scale_up::can_buy(state, workloads, id);
    Right { modes, at_cost_of: if spares_own_work { Yielders::Borrowers } else { Yielders::OwnWork } }
}

pub(crate) fn grant_of(state: &ClusterState, workload: &Pending, mode: QuotaMode) -> Grant {
    let replaces = mode.credit() > Gpus::ZERO;
    match mode {
        QuotaMode::Guaranteed { reach, mixes_classes, .. } => Grant::Guaranteed { reach, mixes_classes, replaces },
        QuotaMode::Covered { account, .. } => {
            let levels_up = state.accounts[workload.account].path.iter().take_while(|it| **it != account).count();
            Grant::Covered { levels_up, replaces }
        }
        QuotaMode::Borrowing => Grant::Borrowing,
    }
}

/// Returns `None` if the workload's family has changed so that the grant names no account.
pub(crate) fn mode_of(
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    workload: &Pending,
    pools: &[PoolId],
    grant: Grant,
) -> Option<QuotaMode> {
    let credit = |replaces| match replaces {
        true => rollouts::credit(state, workloads, decisions, workload, pools),
        false => Gpus::ZERO,
    };
    Some(match grant {
        Grant::Guaranteed { reach, mixes_classes, replaces } => {
            QuotaMode::Guaranteed { reach, mixes_classes, credit: credit(replaces) }
        }
        Grant::Covered { levels_up, replaces } => QuotaMode::Covered {
            account: *state.accounts[workload.account].path.get(levels_up)?,
            credit: credit(replaces),
        },
        Grant::Borrowing => QuotaMode::Borrowing,
    })
}

pub(crate) fn has_a_guarantee(state: &ClusterState, account: AccountId, pools: &[PoolId]) -> bool {
    pools.iter().any(|&pool| state.accounts.balance(account, pool).guaranteed > Gpus::ZERO)
}

/// Whether a workload would by number be within the guarantee that a mode names, with nothing evicted.
pub(crate) fn is_within(state: &ClusterState, workload: &Pending, pools: &[PoolId], mode: QuotaMode) -> bool {
    if workload.only_borrows && mode != QuotaMode::Borrowing {
        return false;
    }
    let fits = |pool, gpus| state.accounts.lacks_guarantee(workload.account, pool, gpus, mode).is_none();
    if let [pool] = *pools {
        return workload.least_gpus(state, pool).is_some_and(|gpus| fits(pool, gpus));
    }
    // The search will show whether they all fit together.
    let fits_somewhere =
        |pod: PodId| pools.iter().any(|&pool| state.least_gpus(pod, pool).is_some_and(|gpus| fits(pool, gpus)));
    workload.pods.iter().copied().all(fits_somewhere)
}

/// If this is false, a workload does not fit in what its tenant's blocks in a pool have left.
pub(crate) fn may_fit_in_blocks(state: &ClusterState, workload: &Pending, pool: PoolId) -> bool {
    let Some(largest) = state.least_gpus(workload.pods[0], pool) else { return true };
    let like = workload.pods.iter().filter(|&&pod| state.demand_id(pod) == state.demand_id(workload.pods[0]));
    !state.demand(workload.pods[0]).uses_gpus()
        || state.blocks.may_hold(workload.account, pool, largest, like.count() as u64)
}
