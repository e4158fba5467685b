//! A reservation's guarantee comes into force a little early, so that victims are chosen, and have had their minimum
//! run time, by its start. No work starts by it before then, and no victim goes sooner than it has to.

use sublet_cluster::state::{ClusterState, QuotaMode};
use sublet_cluster::{PoolId, Time};
use sublet_gpu::Gpus;

use crate::workloads::{Admitted, Pending};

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

/// When a victim has to be told to go, for a reservation with this start.
pub(crate) fn eviction_time(state: &ClusterState, victim: &Admitted, start: Time) -> Time {
    if victim.pods_to_go().any(|pod| state.has_a_disruption_budget(pod)) {
        start.before(state.snapshot.settings.queue.disruption_budget_wait())
    } else {
        start
    }
}
