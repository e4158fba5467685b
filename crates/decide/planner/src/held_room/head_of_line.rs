//! Holds a tenant's own guarantee and limits for its work that has waited long, if that would fit once the tenant's jobs
//! end. Where time limits say when that is, it need not have waited long. The work behind it may only borrow, or start
//! if it will have ended in time.

use sublet_api::WaitReason;
use sublet_cluster::state::{ClusterState, QuotaMode, Trial};
use sublet_cluster::{Person, PoolId, Time};
use sublet_gpu::Gpus;

use super::{HeldBudget, Hold, Needed, Seats, has_waited_long};
use crate::pass::Assumption;
use crate::start::could_borrow;
use crate::timer::Timer;
use crate::workloads::{Pending, PendingId, TenantQueue, Workloads};
use crate::{placement, rights};

/// What a workload is about to ask for.
#[derive(Clone, Copy)]
pub(crate) enum Ask {
    Guaranteed(PoolId),
    Borrowed(PoolId),
    NoGpus,
}

/// This is for a workload at a position in line that has not started within its guarantee.
pub(crate) fn raise(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    timer: &Timer,
    id: PendingId,
    position: usize,
) {
    let (queue, workload) = (workloads.queue_of(id), &workloads.pending[id]);
    let pools =
        Vec::from_iter(queue.pools.iter().copied().filter(|&pool| !is_held(queue, pool, workload.person(state))));
    if pools.is_empty() {
        return;
    }
    let is_due = has_waited_long(state, timer, workload) || workloads.assumption == Assumption::Worst;
    if !is_due && !queue.keeps_time {
        return;
    }
    let holds = if could_borrow(state, workloads, id) {
        // It is about to borrow, and younger work is not to take that room by the guarantee. That gets its turn with
        // the borrowers.
        let budget = HeldBudget { position, pool: None, is_a_limit: false, is_compute: false, person: None };
        vec![Hold { owner: id, seats: Seats::Budget(budget), needed: Needed::Later(None) }]
    } else {
        let mut holds = on_budgets(state, workloads, (id, position), &pools);
        holds.retain(|hold| is_due || hold.needed != Needed::Later(None));
        holds
    };
    workloads.queue_of_mut(id).holds.extend(holds);
}

fn is_held(queue: &TenantQueue, pool: PoolId, person: Person) -> bool {
    let covers = |hold: &Hold| match &hold.seats {
        Seats::Budget(budget) => budget.binds(person) && budget.pool.is_none_or(|own| own == pool),
        Seats::Nodes => false,
    };
    queue.holds.iter().any(covers)
}

fn on_budgets(
    state: &mut ClusterState,
    workloads: &Workloads,
    (id, position): (PendingId, usize),
    pools: &[PoolId],
) -> Vec<Hold> {
    let (workload, mut holds) = (&workloads.pending[id], Vec::new());
    for &pool in pools {
        let (balance, mut modes) = (state.accounts.balance(workload.account, pool), Vec::new());
        if workload.borrows_now() {
            modes.push(QuotaMode::Borrowing);
        }
        // With no guarantee left, there is nothing that others could take first. But a borrower that starts now could
        // be promoted later, and so delay a start that has been stated.
        let may_be_stated = workloads.queue_of(id).keeps_time && balance.guaranteed > Gpus::ZERO;
        if (balance.in_guarantee < balance.guaranteed || !workload.may_borrow || may_be_stated)
            && !workload.only_borrows
        {
            modes.push(QuotaMode::IN_BLOCKS);
        }
        for mode in modes {
            let Some(Err(reason)) = check_budgets(state, workload, pool, mode) else { continue };
            let is_the_guarantee = matches!(reason, WaitReason::Guarantee { .. } | WaitReason::GuaranteeLowered { .. });
            let Some(latest) = fits_once_jobs_end(state, workloads, workload, pool, mode) else { continue };
            let budget = HeldBudget {
                position,
                pool: (is_the_guarantee || matches!(reason, WaitReason::PoolLimit { .. })).then_some(pool),
                is_a_limit: !is_the_guarantee,
                is_compute: matches!(reason, WaitReason::Quota { .. }),
                person: matches!(reason, WaitReason::UserCap { .. }).then(|| workload.person(state)),
            };
            holds.push(Hold { owner: id, seats: Seats::Budget(budget), needed: Needed::Later(latest) });
        }
    }
    holds
}

/// Returns `None` if it would not. Otherwise it returns the latest time by which it will, if that is known.
fn fits_once_jobs_end(
    state: &mut ClusterState,
    workloads: &Workloads,
    workload: &Pending,
    pool: PoolId,
    mode: QuotaMode,
) -> Option<Option<Time>> {
    let others = workloads.admitted_ids_in(workload.account).iter().filter(|&&id| Some(id) != workload.gang);
    let ending = others.map(|&id| &workloads.admitted[id]).filter(|other| other.will_end(state));
    let mut ending: Vec<_> = ending.map(|other| (other.latest_end(state), other)).collect();
    ending.sort_by_key(|(end, _)| (end.is_none(), *end));
    let mut trial = Trial::begin(state);
    for together in ending.chunk_by(|a, b| a.0 == b.0) {
        for (_, other) in together {
            trial.forget_all(&other.pods);
        }
        if check_budgets(&mut trial, workload, pool, mode) == Some(Ok(())) {
            return Some(together[0].0);
        }
    }
    None
}

/// What its tenant's own budgets say to a workload in a pool. Returns `None` if it cannot run there.
fn check_budgets(
    state: &mut ClusterState,
    workload: &Pending,
    pool: PoolId,
    mode: QuotaMode,
) -> Option<Result<(), WaitReason>> {
    let mut trial = Trial::begin(state);
    for &pod in &workload.pods {
        let request = placement::request(&trial, workload, pod, mode);
        match placement::check_budgets(&trial, workload, &request, pool)? {
            Ok(allocation) => trial.assume(pod, allocation),
            Err(rejection) if matches!(rejection.reason, WaitReason::NotLent { .. }) => break,
            Err(rejection) => return Some(Err(rejection.reason)),
        }
    }
    if mode.is_guaranteed() && !rights::may_fit_in_blocks(&trial, workload, pool) {
        return Some(Err(WaitReason::Guarantee { tenant: trial.accounts[workload.account].tenant.clone() }));
    }
    Some(Ok(()))
}

/// Whether the workload at a position in line may ask for this. If not, it gets a reason.
pub(crate) fn lets_pass(
    state: &ClusterState,
    workloads: &mut Workloads,
    id: PendingId,
    position: usize,
    ask: Ask,
) -> bool {
    let (queue, workload) = (workloads.queue_of(id), &workloads.pending[id]);
    let can_be_taken_back = !state.snapshot.settings.queue.pause_evictions;
    let stops_it = |hold: &&Hold| {
        let Seats::Budget(budget) = &hold.seats else { return false };
        let is_in_pool = |pool| budget.pool.is_none_or(|own| own == pool);
        let is_in_its_way = match ask {
            Ask::Guaranteed(pool) => is_in_pool(pool),
            Ask::Borrowed(pool) => is_in_pool(pool) && budget.is_a_limit && !can_be_taken_back,
            Ask::NoGpus => budget.is_compute,
        };
        let ends_in_time = || workloads.assumption != Assumption::Worst && hold.is_over_in_time(state, workload);
        budget.position < position && budget.binds(workload.person(state)) && is_in_its_way && !ends_in_time()
    };
    let Some(hold) = queue.holds.iter().find(stops_it) else { return true };
    if !(matches!(ask, Ask::Guaranteed(_)) && workload.may_borrow) {
        let ahead = state.pod(workloads.pending[hold.owner].pods[0]);
        let by = if let Needed::Later(Some(time)) = hold.needed { Some(time.into()) } else { None };
        workloads.pending[id].note(WaitReason::Behind { pod: format!("{}/{}", ahead.namespace, ahead.name), by });
    }
    false
}
