//! Tells apart the causes behind a lack of room, once the pass is over.

use std::sync::Arc;

use hashbrown::HashMap;
use sublet_api::WaitReason;
use sublet_cluster::state::{ClusterState, QuotaMode, Reach};
use sublet_cluster::{AccountId, PoolId};
use sublet_gpu::Gpus;
use typed_index_collections::TiVec;

use super::waiting::is_due;
use crate::calendar::reservations::{self, RoomToCome};
use crate::decisions::Decisions;
use crate::fair_share::{is_below_share, share};
use crate::placement;
use crate::rights::is_within;
use crate::start::has_room;
use crate::workloads::{Pending, PendingId, Progress, Workloads};

/// `has_held_room` says that room which looks idle may have been held during the turns.
pub(crate) fn explain_waits(
    state: &mut ClusterState,
    workloads: &mut Workloads,
    decisions: &Decisions,
    has_held_room: bool,
) {
    let mut causes = Causes { has_held_room, surplus: vec![None; state.nodes.pools.len()].into(), shared: Vec::new() };
    for account in Vec::from_iter(workloads.queues.keys().copied()) {
        let (mut known, mut withheld) = (HashMap::new(), HashMap::new());
        let mut to_come = RoomToCome::default();
        for position in 0..workloads.queues[&account].line.len() {
            let id = workloads.queues[&account].line[position];
            let workload = &workloads.pending[id];
            if let Some(reason) = dated_reason(state, workload, &workloads.queues[&account].pools, &mut to_come) {
                workloads.pending[id].reason = Some(Arc::new(reason));
                continue;
            }
            if workload.progress != Progress::InLine {
                continue;
            }
            let reason = if workload.is_paused && !matches!(workload.reason(), Some(WaitReason::ReclaimPaused { .. })) {
                let pause = decisions.borrowing_pause(state.pod(workload.pods[0]));
                pause.map(|it| Arc::new(WaitReason::BorrowingPaused { times: it.count, until: it.until.into() }))
            } else if workload.reason().is_none_or(|reason| *reason == WaitReason::NoNode) {
                let (first, pools) = (workload.pods[0], &workloads.queues[&account].pools);
                let find = || {
                    if let Some(reason) = under_maintenance(state, workload, pools) {
                        return Some(Arc::new(reason));
                    }
                    let node = pools.iter().find_map(|&pool| state.nodes.withholding(state.demand(first), pool))?;
                    Some(Arc::new(WaitReason::DevicePlugin(node.name.clone())))
                };
                withheld.entry(state.demand_id(first)).or_insert_with(find).clone()
            } else if !workload.reason().is_some_and(|it| is_vague(it) || !workload.may_borrow && it.is_for_room()) {
                None
            } else if let Some(class) = workload.equivalence {
                known.entry(class).or_insert_with(|| causes.find(state, workloads, id)).clone()
            } else {
                causes.find(state, workloads, id)
            };
            if reason.is_some() {
                workloads.pending[id].reason = reason;
            }
        }
    }
}

/// What a workload waits for, if that is the end of a window that has evicted it, or a date of a reservation.
fn dated_reason(
    state: &ClusterState,
    workload: &Pending,
    pools: &[PoolId],
    to_come: &mut RoomToCome,
) -> Option<WaitReason> {
    if state.snapshot.calendar.is_empty() || workload.progress == Progress::Started {
        return None;
    }
    if workload.is_an_heir && matches!(workload.reason(), None | Some(WaitReason::NoNode | WaitReason::NoRoom)) {
        return under_maintenance(state, workload, pools);
    }
    if !workload.reason().is_some_and(WaitReason::is_for_other_work) {
        return None;
    }
    // Work that would borrow if it had room takes its part of a reservation too.
    let start = pools.iter().find_map(|&pool| to_come.take(state, workload, pool));
    if !matches!(workload.reason(), Some(WaitReason::Guarantee { .. })) {
        return None;
    }
    if let Some(start) = start {
        return Some(WaitReason::Reserved { start: start.into() });
    }
    let start = pools.iter().find_map(|&pool| reservations::loan_in_the_way(state, workload, pool))?;
    Some(WaitReason::GuaranteeLowered { start: start.into() })
}

fn under_maintenance(state: &ClusterState, workload: &Pending, pools: &[PoolId]) -> Option<WaitReason> {
    let back = |&pool: &PoolId| state.nodes.back_from_maintenance(state.demand(workload.pods[0]), pool, state.now);
    Some(WaitReason::Maintenance { end: pools.iter().filter_map(back).min()?.into() })
}

fn is_vague(reason: &WaitReason) -> bool {
    matches!(reason, WaitReason::NoRoom | WaitReason::OneModel)
}

struct Causes {
    has_held_room: bool,
    /// Tenants hold this much of each pool beyond their fair shares.
    surplus: TiVec<PoolId, Option<Gpus>>,
    /// There are few different reasons, and many workloads.
    shared: Vec<((PoolId, Cause), Arc<WaitReason>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Full { is_due: bool },
    Scattered { is_due: bool },
    UnevenShares,
}

impl Causes {
    /// Returns `None` where the workload's own reason is the best there is.
    fn find(&mut self, state: &mut ClusterState, workloads: &mut Workloads, id: PendingId) -> Option<Arc<WaitReason>> {
        let (pool, gpus) = nearest_pool(state, workloads, id)?;
        let (workload, has_enough) = (&workloads.pending[id], gpus <= state.nodes.pools[pool].idle);
        let (account, may_borrow) = (workload.account, workload.may_borrow);
        if has_enough && (self.has_held_room || !may_borrow) && has_room(state, workloads, id) {
            let Workloads { pending, failures, .. } = workloads;
            let spare = QuotaMode::guaranteed(Reach::Spare);
            let is_held = may_borrow || placement::fits(state, failures, &pending[id], &[pool], spare);
            let tenant = state.accounts[account].tenant.clone();
            return Some(Arc::new(if is_held {
                WaitReason::RoomHeld
            } else if is_within(state, &pending[id], &[pool], spare) {
                WaitReason::OutsideBlocks { tenant }
            } else {
                WaitReason::Guarantee { tenant }
            }));
        }
        let workload = Some(&workloads.pending[id]).filter(|it| it.reason().is_some_and(is_vague))?;
        let cause = if has_enough {
            let is_choosy = state.demand(workload.pods[0]).is_choosy() || state.nodes.has_unlike_devices(pool);
            if is_choosy || workload.reason() == Some(&WaitReason::OneModel) {
                return None;
            }
            Cause::Scattered { is_due: is_due(state, workload, pool) && state.blocks.shortfall(pool) > 0 }
        } else if is_due(state, workload, pool) {
            Cause::Full { is_due: true }
        } else if may_borrow
            && is_below_share(state, workloads, account, pool)
            && gpus <= state.nodes.pools[pool].idle + self.surplus(state, workloads, pool)
        {
            Cause::UnevenShares
        } else {
            Cause::Full { is_due: false }
        };
        Some(self.reason(state, pool, cause))
    }

    fn surplus(&mut self, state: &ClusterState, workloads: &Workloads, pool: PoolId) -> Gpus {
        let of =
            |id: AccountId| state.accounts.balance(id, pool).used.saturating_sub(share(state, workloads, id, pool));
        let tenants = state.accounts.iter().filter(|(_, account)| account.children.is_empty());
        *self.surplus[pool].get_or_insert_with(|| tenants.map(|(id, _)| of(id)).sum())
    }

    fn reason(&mut self, state: &ClusterState, id: PoolId, cause: Cause) -> Arc<WaitReason> {
        if let Some((_, reason)) = self.shared.iter().find(|(key, _)| *key == (id, cause)) {
            return reason.clone();
        }
        let (pool, settings) = (state.nodes.pools[id].name.clone(), &state.snapshot.settings.queue);
        let rebalances = settings.rebalance_after().is_some() && !settings.pause_evictions;
        let reason = Arc::new(match cause {
            Cause::Full { is_due } => WaitReason::PoolFull { pool, is_due },
            Cause::Scattered { is_due } => WaitReason::Scattered { pool, is_due },
            Cause::UnevenShares => WaitReason::UnevenShares { pool, rebalances },
        });
        self.shared.push(((id, cause), reason.clone()));
        reason
    }
}

/// The pool in which a workload comes nearest to a start, with what it would count there.
fn nearest_pool(state: &ClusterState, workloads: &Workloads, id: PendingId) -> Option<(PoolId, Gpus)> {
    let workload = &workloads.pending[id];
    let is_open = |pool: &&PoolId| {
        workload.may_borrow || state.accounts.balance(workload.account, **pool).guaranteed > Gpus::ZERO
    };
    let possible = workloads.queue_of(id).pools.iter().filter(is_open);
    let needs = possible.filter_map(|&pool| Some((pool, workload.least_gpus(state, pool)?)));
    needs.min_by_key(|&(pool, gpus)| gpus.saturating_sub(state.nodes.pools[pool].idle))
}
