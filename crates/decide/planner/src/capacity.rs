//! Which running work is guaranteed. That is decided at its release, and changes only here.
//!
//! Borrowed work becomes guaranteed where it stands, as soon as that is safe. Guaranteed work becomes borrowed for its
//! own tenant's higher class or priority, or when the guarantee has been lowered.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use sublet_api::WorkloadClass;
use sublet_cluster::state::{Allocation, Balance, ClusterState, Reach, Trial};
use sublet_cluster::{AccountId, Capacity, NodeId, PodId, PoolId, Time};
use sublet_gpu::Gpus;

use crate::calendar::reservations;
use crate::decisions::Decisions;
use crate::held_room;
use crate::rollouts;
use crate::workloads::{Admitted, AdmittedId, Pending, Progress, Status, Workloads};

/// In one pass, so many of a tenant's borrowers may try in vain to take the place of a lower class.
const MAX_FAILED_SWAPS: usize = 4;

/// A guarantee goes to the workload with the lowest rank first. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    is_preemptible: bool,
    is_elastic: bool,
    may_borrow: bool,
    standing: Standing,
    since: Option<Time>,
    id: AdmittedId,
}

/// The lowest is the highest class, and in that the highest priority.
type Standing = (Option<WorkloadClass>, Option<Reverse<i32>>);

impl Rank {
    pub(crate) fn of(state: &ClusterState, id: AdmittedId, workload: &Admitted) -> Self {
        Self {
            is_preemptible: workload.is_preemptible(state),
            is_elastic: workload.is_elastic,
            may_borrow: workload.may_borrow(state),
            standing: standing(state, workload.class, &workload.pods),
            since: workload.since,
            id,
        }
    }
}

fn standing(state: &ClusterState, class: Option<WorkloadClass>, pods: &[PodId]) -> Standing {
    (class, pods.iter().map(|&pod| state.summary(pod).queue_key.priority).min())
}

/// Whether a guaranteed workload can be made a borrower.
fn can_be_demoted(state: &ClusterState, workload: &Admitted) -> bool {
    workload.status == Status::Running
        && workload.since.is_some()
        && workload.is_guaranteed(state)
        && (workload.may_borrow(state) || workload.has_lost_protection)
}

/// Whether a workload gives up its guarantee for its tenant's work of this standing.
fn is_below_standing(state: &ClusterState, workload: &Admitted, higher: Standing) -> bool {
    higher < standing(state, workload.class, &workload.pods)
        && can_be_demoted(state, workload)
        && !workload.is_protected_notebook(state)
}

pub(crate) fn is_below(state: &ClusterState, workload: &Admitted, higher: &Pending) -> bool {
    is_below_standing(state, workload, standing(state, higher.class, &higher.pods))
}

/// Puts right what the pods do not say, or what no longer holds.
pub(crate) fn settle(state: &mut ClusterState, workloads: &Workloads, decisions: &mut Decisions) {
    for account in Vec::from_iter(workloads.accounts_with_admitted()) {
        adopt_unrecorded(state, workloads, account);
        for workload in workloads.admitted_in(account) {
            let has_a_borrowed_part = |it: &Admitted| {
                it.pods_with_gpus(state).any(|pod| state.allocation(pod).is_some_and(|it| !it.capacity.is_guaranteed()))
            };
            let gang = workload.core.map_or(workload, |core| &workloads.admitted[core]);
            if (workload.pods.len() > 1 || workload.is_elastic)
                && can_be_demoted(state, workload)
                && has_a_borrowed_part(gang)
            {
                let pods = demote(state, workload);
                decisions.capacity_has_changed(state, pods);
            }
        }
        let pods = end_reservations(state, workloads, account);
        decisions.capacity_has_changed(state, pods);
        for pool in Vec::from_iter(state.accounts[account].pools.keys().copied()) {
            fit_into_guarantee(state, workloads, decisions, account, pool);
        }
    }
}

/// 0.1.0 recorded no capacity, and neither does a bypass. Such work is guaranteed by number, wherever it lies.
fn adopt_unrecorded(state: &mut ClusterState, workloads: &Workloads, account: AccountId) {
    let is_unrecorded = |it: &Admitted| {
        // A gang may have got only one of its members during a bypass.
        let capacities = || it.pods_with_gpus(state).map(|pod| state.summary(pod).capacity);
        it.gpus > Gpus::ZERO
            && !it.is_a_stand_in(state)
            && it.status != Status::Terminating
            && capacities().any(|capacity| capacity.is_none())
            && capacities().flatten().all(Capacity::is_guaranteed)
    };
    for id in ranked(state, workloads, account, is_unrecorded) {
        try_to_guarantee(state, workloads, id, Reach::Anywhere);
    }
}

/// Work that was guaranteed under a reservation has not had to mind what comes after that. So at its end that work has to
/// find a guarantee as a borrower would. Returns its pods.
fn end_reservations(state: &mut ClusterState, workloads: &Workloads, account: AccountId) -> Vec<PodId> {
    let has_outlived_one = |it: &Admitted| {
        it.has_lost_protection
            && it.pods.iter().any(|&pod| state.summary(pod).is_reserved)
            && it.pool(state).is_some_and(|pool| !state.accounts.balance(account, pool).is_reserved())
            && can_be_demoted(state, it)
    };
    let ids = ranked(state, workloads, account, has_outlived_one);
    let pods = ids.iter().flat_map(|&id| demote(state, &workloads.admitted[id])).collect();
    for id in ids {
        let workload = &workloads.admitted[id];
        let Some(pool) = workload.pool(state) else { continue };
        let mut reaches = vec![Reach::Blocks, Reach::Spare];
        if workload.class == Some(WorkloadClass::RealTime)
            && state.outlasts_guarantee(workload.pods[0], pool, workload.gpus, Gpus::ZERO).is_none()
        {
            reaches.push(Reach::Anywhere);
        } else if workload.may_borrow(state) && state.blocks.shortfall(pool) == 0 {
            reaches.pop();
        }
        for reach in reaches {
            if try_to_guarantee(state, workloads, id, reach) {
                break;
            }
        }
    }
    pods
}

fn fit_into_guarantee(
    state: &mut ClusterState,
    workloads: &Workloads,
    decisions: &mut Decisions,
    account: AccountId,
    pool: PoolId,
) {
    if state.has_tied_too_much(account, pool) && has_been_lowered(state, workloads, account, pool) {
        let pods = choose_anew(state, workloads, account, pool);
        decisions.capacity_has_changed(state, pods);
    }
    let balance = state.accounts.balance(account, pool);
    if balance.in_guarantee > balance.protected() + balance.given() {
        let is_passing = |it: &&Admitted| it.is_leaving() || rollouts::is_extra(state, workloads, decisions, it);
        let passing = workloads.admitted_in(account).filter(|it| it.is_guaranteed(state)).filter(is_passing);
        let most = balance.protected() + balance.given() + passing.map(|it| it.gpus_in(state, pool)).sum();
        let is_cleared =
            state.snapshot.pools.spec(&state.nodes.pools[pool].name).is_some_and(|it| it.evict_running_work);
        let may_go = |state: &ClusterState, it: &Admitted| {
            can_be_demoted(state, it)
                || is_cleared && it.status == Status::Running && it.is_guaranteed(state) && it.is_preemptible(state)
        };
        let pods = demote_down_to(state, workloads, (account, pool), most, may_go);
        decisions.capacity_has_changed(state, pods);
    }
    // Blocks that the tenant has no guarantee left for would be kept from others in vain. And a block whose rest is gone
    // is better cut anew, since that rest can then be had elsewhere.
    let (is_overdrawn, spoilt) =
        (state.has_tied_too_much(account, pool), Vec::from_iter(state.blocks.spoilt_rooms(account, pool)));
    if is_overdrawn || !spoilt.is_empty() {
        let pods = untie(state, workloads, (account, pool), |node| is_overdrawn || spoilt.contains(&node));
        decisions.capacity_has_changed(state, pods);
    }
}

/// The guaranteed pods of an account that keep blocks tied in a pool, each with its node and the cards.
fn ties(state: &ClusterState, workloads: &Workloads, account: AccountId, pool: PoolId) -> Vec<(PodId, NodeId, u32)> {
    let tie = |&pod: &PodId| match state.allocation(pod)? {
        &Allocation { node: Some(node), capacity: Capacity::Guaranteed(cards @ 1..), .. }
            if state.nodes[node].pool == pool =>
        {
            Some((pod, node, cards))
        }
        _ => None,
    };
    workloads.admitted_in(account).flat_map(|workload| &workload.pods).filter_map(tie).collect()
}

/// Returns the pods that then lie outside the blocks.
fn untie(
    state: &mut ClusterState,
    workloads: &Workloads,
    (account, pool): (AccountId, PoolId),
    on: impl Fn(NodeId) -> bool,
) -> Vec<PodId> {
    let pods: Vec<_> = ties(state, workloads, account, pool).into_iter().filter(|it| on(it.1)).map(|it| it.0).collect();
    for &pod in &pods {
        state.set_capacity(pod, Capacity::Guaranteed(0));
    }
    pods
}

/// No more is ever tied than is guaranteed at that time.
fn has_been_lowered(state: &ClusterState, workloads: &Workloads, account: AccountId, pool: PoolId) -> bool {
    let mut tied: BTreeMap<NodeId, u32> = BTreeMap::new();
    for (_, node, cards) in ties(state, workloads, account, pool) {
        let most = tied.entry(node).or_default();
        *most = cards.max(*most);
    }
    let balance = state.accounts.balance(account, pool);
    // Work that goes on under another pool's guarantee, or under one that lapses, has no blocks here to be chosen for.
    balance.guaranteed > Gpus::ZERO
        && tied.into_values().map(Gpus::cards).sum::<Gpus>() > balance.guaranteed + balance.given()
}

/// Fills the blocks of a lowered guarantee, by rank and by place. By number alone, the work that stays guaranteed could
/// lie on every node, and keep what was given up from its new owner. Returns the pods that may have changed.
fn choose_anew(state: &mut ClusterState, workloads: &Workloads, account: AccountId, pool: PoolId) -> Vec<PodId> {
    let ids = ranked(state, workloads, account, |it| can_be_demoted(state, it) && it.pool(state) == Some(pool));
    let mut pods = untie(state, workloads, (account, pool), |_| true);
    for &id in &ids {
        pods.extend(demote(state, &workloads.admitted[id]));
    }
    let reach = if state.blocks.missing_cards(pool) > 0 { Reach::Anywhere } else { Reach::Blocks };
    for id in ids {
        try_to_guarantee(state, workloads, id, reach);
    }
    pods
}

/// Demotes the lowest ranks until the account has at most so much guaranteed work in the pool. Returns their pods.
fn demote_down_to(
    state: &mut ClusterState,
    workloads: &Workloads,
    (account, pool): (AccountId, PoolId),
    most: Gpus,
    may_go: impl Fn(&ClusterState, &Admitted) -> bool,
) -> Vec<PodId> {
    let mut candidates =
        ranked(state, workloads, account, |it| may_go(state, it) && it.gpus_in(state, pool) > Gpus::ZERO);
    let mut demoted = Vec::new();
    while state.accounts.balance(account, pool).in_guarantee > most
        && let Some(id) = candidates.pop()
    {
        demoted.push((id, state.allocations(workloads.admitted[id].pods_to_go()).cloned().collect::<Vec<_>>()));
        demote(state, &workloads.admitted[id]);
    }
    // A large one that went last may have made the smaller ones needless.
    let mut pods = Vec::new();
    for (id, former) in demoted.into_iter().rev() {
        let (workload, mut trial) = (&workloads.admitted[id], Trial::begin(state));
        trial.assume_all(workload.pods_to_go().zip(former));
        let has_its_core = workload.core.is_none_or(|core| workloads.admitted[core].is_guaranteed(&trial));
        if has_its_core && trial.accounts.balance(account, pool).in_guarantee <= most {
            trial.commit();
        } else {
            pods.extend(workload.pods_to_go());
        }
    }
    pods
}

/// Makes room by number for a pending workload in a pool. Returns the pods that have become borrowers.
pub(crate) fn demote_for(
    state: &mut ClusterState,
    workloads: &Workloads,
    higher: &Pending,
    pool: PoolId,
) -> Vec<PodId> {
    let Some(gpus) = higher.least_gpus(state, pool) else { return Vec::new() };
    let most = state.accounts.balance(higher.account, pool).guaranteed.saturating_sub(gpus);
    demote_down_to(state, workloads, (higher.account, pool), most, |state, it| is_below(state, it, higher))
}

/// Makes a borrower of the lowest rank that is below a pending workload. Returns its pods.
pub(crate) fn demote_next(
    state: &mut ClusterState,
    workloads: &Workloads,
    higher: &Pending,
    pools: &[PoolId],
) -> Vec<PodId> {
    let is_in_the_way =
        |it: &Admitted| is_below(state, it, higher) && it.pool(state).is_some_and(|pool| pools.contains(&pool));
    let lowest = ranked(state, workloads, higher.account, is_in_the_way).pop();
    lowest.map(|id| demote(state, &workloads.admitted[id])).unwrap_or_default()
}

fn demote(state: &mut ClusterState, workload: &Admitted) -> Vec<PodId> {
    let pods: Vec<_> = workload.pods_to_go().filter(|&pod| state.demand(pod).uses_gpus()).collect();
    for &pod in &pods {
        state.set_capacity(pod, Capacity::Borrowed);
    }
    pods
}

fn ranked(
    state: &ClusterState,
    workloads: &Workloads,
    account: AccountId,
    which: impl Fn(&Admitted) -> bool,
) -> Vec<AdmittedId> {
    let mut ids = workloads.admitted_ids_in(account).to_vec();
    ids.retain(|&id| which(&workloads.admitted[id]));
    ids.sort_by_cached_key(|&id| Rank::of(state, id, &workloads.admitted[id]));
    ids
}

/// Makes a borrowed workload guaranteed where it stands. Says whether it could.
fn try_to_guarantee(state: &mut ClusterState, workloads: &Workloads, id: AdmittedId, reach: Reach) -> bool {
    let workload = &workloads.admitted[id];
    let Some(account) = workload.account else { return false };
    if workload.core.is_some_and(|core| !workloads.admitted[core].is_guaranteed(state)) {
        return false;
    }
    let mut trial = Trial::begin(state);
    for &pod in &workload.pods {
        let is_borrowed = |capacity| capacity == Capacity::Borrowed && trial.demand(pod).uses_gpus();
        let Some(allocation) = trial.allocation(pod).filter(|it| is_borrowed(it.capacity)) else { continue };
        let balance = trial.accounts.balance(account, allocation.pool);
        if balance.in_guarantee + allocation.gpus + balance.early() > balance.protected()
            || reach != Reach::Anywhere
                && trial.outlasts_guarantee(pod, allocation.pool, allocation.gpus, Gpus::ZERO).is_some()
        {
            return false;
        }
        match trial.guaranteed_with(pod, allocation, reach) {
            Some(capacity) => trial.set_capacity(pod, capacity),
            None => return false,
        }
    }
    trial.commit();
    true
}

/// Whose turn it is to be promoted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Promote {
    /// This comes before the turns of the pending workloads, and is for the work that would be ahead of them in line.
    AheadOfTheLine,
    All,
}

pub(crate) fn promote(state: &mut ClusterState, workloads: &mut Workloads, decisions: &mut Decisions, whom: Promote) {
    let changes_before = decisions.changed_capacities.len();
    let starting = reservations::with_nominees(state, workloads);
    for account in Vec::from_iter(workloads.accounts_with_admitted()) {
        // Its promotion might be safe only beside the seats of a reservation's nominees, which can still change.
        if starting
            .iter()
            .any(|&(pool, other)| other != account && state.accounts.balance(account, pool).used > Gpus::ZERO)
        {
            continue;
        }
        let borrows = |(_, it): (_, &Balance)| it.guaranteed > Gpus::ZERO && it.used > it.in_guarantee;
        if state.accounts[account].pools.iter().any(borrows) && state.accounts[account].spent.is_none() {
            promote_in(state, workloads, decisions, account, whom);
        }
    }
    if decisions.changed_capacities.len() > changes_before {
        workloads.over_quota = None;
    }
}

fn promote_in(
    state: &mut ClusterState,
    workloads: &Workloads,
    decisions: &mut Decisions,
    account: AccountId,
    whom: Promote,
) {
    let line = workloads.queues.get(&account).into_iter().flat_map(|queue| &queue.line);
    let head = line.map(|&id| &workloads.pending[id]).find(|it| it.uses_gpus && it.progress == Progress::InLine);
    let lowest = workloads.admitted_in(account).filter(|it| whom == Promote::All && can_be_demoted(state, it));
    let lowest = lowest.map(|it| standing(state, it.class, &it.pods)).max();
    let may_try = |it: &Admitted| {
        let Some(pool) = it.pool(state).filter(|_| it.may_be_promoted(state) && !it.is_guaranteed(state)) else {
            return false;
        };
        let balance = state.accounts.balance(account, pool);
        let outranks = lowest.is_some_and(|lowest| standing(state, it.class, &it.pods) < lowest);
        let has_its_turn = match whom {
            Promote::AheadOfTheLine => {
                head.is_none_or(|head| it.key(state) < head.key(state)) && state.blocks.missing_cards(pool) == 0
            }
            Promote::All => {
                !held_room::is_lent_to(state, workloads, it) && !workloads.must_stand_back(state, account, pool)
            }
        };
        (outranks || balance.in_guarantee + it.gpus_in(state, pool) <= balance.guaranteed) && has_its_turn
    };
    let mut failed_swaps = 0;
    for id in ranked(state, workloads, account, may_try) {
        let workload = &workloads.admitted[id];
        let Some(pool) = workload.pool(state).filter(|_| decisions.may_change_capacities()) else { return };
        let may_split = !workload.may_borrow(state) || state.blocks.shortfall(pool) > 0;
        if try_to_guarantee(state, workloads, id, Reach::Blocks)
            || may_split && try_to_guarantee(state, workloads, id, Reach::Spare)
        {
            decisions.capacity_has_changed(state, workload.pods.iter().copied());
        } else if failed_swaps < MAX_FAILED_SWAPS
            && lowest > Some(standing(state, workload.class, &workload.pods))
            && !rollouts::is_extra(state, workloads, decisions, workload)
        {
            match swap(state, workloads, id, (account, pool)) {
                Some(pods) => decisions.capacity_has_changed(state, pods),
                None => failed_swaps += 1,
            }
        }
    }
}

/// Gives a borrower the guarantee of its tenant's lower classes and priorities. Returns the pods that have changed.
fn swap(
    state: &mut ClusterState,
    workloads: &Workloads,
    id: AdmittedId,
    (account, pool): (AccountId, PoolId),
) -> Option<Vec<PodId>> {
    let workload = &workloads.admitted[id];
    let higher = standing(state, workload.class, &workload.pods);
    let most = state.accounts.balance(account, pool).guaranteed.saturating_sub(workload.gpus_in(state, pool));
    let mut trial = Trial::begin(state);
    let mut pods =
        demote_down_to(&mut trial, workloads, (account, pool), most, |state, it| is_below_standing(state, it, higher));
    if pods.is_empty()
        || ![Reach::Blocks, Reach::Spare].into_iter().any(|reach| try_to_guarantee(&mut trial, workloads, id, reach))
    {
        return None;
    }
    trial.commit();
    pods.extend(&workload.pods);
    Some(pods)
}
