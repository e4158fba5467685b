//! A reservation's guarantee comes into force a little early, so that victims are chosen, and have had their minimum
//! run time, by its start. No work starts by it before then, and no victim goes sooner than it has to.

use std::collections::{BTreeMap, BTreeSet};

use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{AccountId, PoolId, Reservation, Time};
use sublet_gpu::Gpus;

use crate::workloads::{Admitted, Pending, PendingId, Progress, Workloads};

/// The pass that is due at a reservation's start comes within this time.
const START_SECONDS: u32 = 5;
/// Victims go this long after the start. Work that starts then, or a window that ends, may have made them needless.
const SETTLE_SECONDS: u32 = 2;

/// The start of the reservation that a workload needs in a pool, if that is still to come. It takes `more` than is
/// charged for it already.
pub(crate) fn awaited_start(
    state: &ClusterState,
    workload: &Pending,
    (pool, mode): (PoolId, QuotaMode),
    more: Gpus,
) -> Option<Time> {
    let (account, held) = match mode {
        QuotaMode::Guaranteed { .. } => (workload.account, state.accounts.balance(workload.account, pool).in_guarantee),
        QuotaMode::Covered { account, .. } => (account, state.accounts.balance(account, pool).used),
        QuotaMode::Borrowing => return None,
    };
    let balance = state.accounts.balance(account, pool);
    if balance.early() == Gpus::ZERO || held + more <= balance.stated + mode.credit() {
        return None;
    }
    let (snapshot, tenant) = (&state.snapshot, state.accounts[account].tenant.as_str());
    let reservations = snapshot.calendar.reservations.iter().filter(|it| it.pool == state.nodes.pools[pool].name);
    let own = reservations.filter(|it| snapshot.lineage(&it.tenant).contains(&tenant));
    own.map(|it| it.period.start).filter(|start| state.now < *start).min()
}

/// The reservations that an account's own pods have in a pool.
fn own(state: &ClusterState, account: AccountId, pool: PoolId) -> impl Iterator<Item = &Reservation> {
    let (tenant, pool) = (&state.accounts[account].tenant, &state.nodes.pools[pool].name);
    state.snapshot.calendar.reservations.iter().filter(move |it| it.tenant == *tenant && it.pool == *pool)
}

/// Shares out a tenant's reservations to come among its waiting work, in the order of its line.
#[derive(Default)]
pub(crate) struct RoomToCome {
    /// The work so far will take this much in each pool.
    taken: BTreeMap<PoolId, Gpus>,
}

impl RoomToCome {
    /// The start of the first reservation with which a workload would be within the guarantee, beside the work before it.
    pub(crate) fn take(&mut self, state: &ClusterState, workload: &Pending, pool: PoolId) -> Option<Time> {
        // This is asked for each waiting workload, and most tenants have no reservation.
        own(state, workload.account, pool).next()?;
        let is_a_start = |at: Time| own(state, workload.account, pool).any(|it| it.period.start == at);
        let starts = state.outlooks.iter().filter(|outlook| is_a_start(outlook.at));
        let mut balances = starts.map(|outlook| (outlook.at, outlook.accounts.balance(workload.account, pool)));
        let most = balances.clone().map(|(_, then)| then.guaranteed).max()?;
        let gpus = workload.least_gpus(state, pool).filter(|&gpus| gpus <= most)?;

        // Work that fits only later counts too, since the guarantee is held for it.
        let taken = self.taken.entry(pool).or_default();
        *taken += gpus;
        let now = state.accounts.balance(workload.account, pool);
        let (start, _) = balances.find(|(_, then)| {
            let needed = then.in_guarantee + *taken;
            now.guaranteed < needed && needed <= then.guaranteed
        })?;
        Some(start)
    }
}

/// The start of a reservation that has taken the part of the guarantee that a workload needs.
pub(crate) fn loan_in_the_way(state: &ClusterState, workload: &Pending, pool: PoolId) -> Option<Time> {
    let (balance, snapshot) = (state.accounts.balance(workload.account, pool), &state.snapshot);
    let needed = balance.in_guarantee + workload.least_gpus(state, pool)?;
    if needed <= balance.guaranteed || needed > balance.guaranteed + balance.given() {
        return None;
    }
    let takes_from_it = |it: &&Reservation| {
        it.pool == state.nodes.pools[pool].name
            && it.from.iter().any(|(lender, _)| *lender == state.accounts[workload.account].tenant)
            && (it.prepares_from(snapshot)..it.period.end).contains(&state.now)
    };
    snapshot.calendar.reservations.iter().find(takes_from_it).map(|it| it.period.start)
}

fn is_starting(state: &ClusterState, account: AccountId, pool: PoolId) -> bool {
    let period = |it: &Reservation| it.prepares_from(&state.snapshot)..it.period.start.after(START_SECONDS);
    own(state, account, pool).any(|it| period(it).contains(&state.now))
}

/// Whether a nominee has to keep to its victims, since the idle room is other work's whose reservation is starting too.
/// That room is held anew in each pass, after the nominees' turns. So the two would trade places for ever.
pub(crate) fn leaves_idle_room(state: &ClusterState, workloads: &Workloads, id: PendingId, pools: &[PoolId]) -> bool {
    let is_starting = |account: AccountId| pools.iter().any(|&pool| is_starting(state, account, pool));
    let has_no_nomination = |&other: &PendingId| {
        let workload = &workloads.pending[other];
        other != id && workload.progress == Progress::InLine && state.allocation(workload.pods[0]).is_none()
    };
    let mut starting = workloads.queues.iter().filter(|(account, _)| is_starting(**account));
    is_starting(workloads.pending[id].account) && starting.any(|(_, queue)| queue.line.iter().any(has_no_nomination))
}

/// The accounts whose reservations are about to start or have just started, and hold room for waiting work. Each comes
/// with the pool.
pub(crate) fn with_nominees(state: &ClusterState, workloads: &Workloads) -> BTreeSet<(PoolId, AccountId)> {
    let mut all = BTreeSet::new();
    if state.snapshot.calendar.reservations.is_empty() {
        return all;
    }
    for workload in workloads.pending.iter().filter(|workload| workload.progress != Progress::Started) {
        if let Some(allocation) = state.allocation(workload.pods[0]).filter(|_| state.is_reserved(workload.pods[0])) {
            all.insert((allocation.pool, workload.account));
        }
    }
    all.retain(|&(pool, account)| is_starting(state, account, pool));
    all
}

/// Whether the reservation that work which may not borrow needs is over before its victims could have gone.
pub(crate) fn ends_too_soon(state: &ClusterState, workload: &Pending, pool: PoolId, free_at: Time) -> bool {
    let balance = state.accounts.balance(workload.account, pool);
    if workload.may_borrow || !balance.is_reserved() {
        return false;
    }
    let ending = own(state, workload.account, pool).filter(|it| state.now < it.period.end && it.period.end <= free_at);
    let lost: Gpus = ending.map(|it| Gpus::cards(it.gpus)).sum();
    let starting = own(state, workload.account, pool).filter(|it| state.now < it.prepares_from(&state.snapshot));
    let gained: Gpus = starting.filter(|it| it.period.contains(&free_at)).map(|it| Gpus::cards(it.gpus)).sum();
    let gpus = workload.least_gpus(state, pool).unwrap_or_default();
    lost > gained && balance.in_guarantee + gpus + lost > balance.guaranteed + gained
}

/// When a victim has to be told to go, for a reservation with this start.
pub(crate) fn eviction_time(state: &ClusterState, victim: &Admitted, start: Time) -> Time {
    if victim.pods_to_go().any(|pod| state.has_a_disruption_budget(pod)) {
        return start.before(state.snapshot.settings.queue.disruption_budget_wait());
    }
    start.after(SETTLE_SECONDS)
}
