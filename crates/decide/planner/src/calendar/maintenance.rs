//! Empties the nodes of a maintenance window by its start. Each pod goes as late as it can, and services go first.
//!
//! The queue keeps its own work off those nodes. Pods without GPUs do not ask it, so a node is cordoned before the
//! first of those is evicted, and from the last moment at which a new one could still be gone by the start.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sublet_api::EvictionReason;
use sublet_cluster::state::{Allocation, ClusterState, NEAR_MAINTENANCE_SECONDS, QuotaMode};
use sublet_cluster::views::{Fate, fate, node_of};
use sublet_cluster::{Node, PodId, Snapshot, Time, Window};

use crate::decisions::Decisions;
use crate::evictions::evict;
use crate::placement;
use crate::plan::Cordon;
use crate::timer::Timer;
use crate::workloads::{Admitted, Pending, PendingId, Status, Workloads};

/// A node is cordoned this long before its window at the latest. A pod with the usual grace period needs that to leave.
const CORDON_SECONDS: u32 = 35;

/// A pod that is to be evicted for a window.
pub(crate) struct Notice {
    pub(crate) pod: PodId,
    pub(crate) at: Time,
    pub(crate) message: String,
}

#[derive(Default)]
pub(crate) struct Maintenance {
    pub(crate) cordons: Vec<Cordon>,
    pub(crate) notices: Vec<Notice>,
    pub(crate) has_changed_victims: bool,
}

/// Each node that has a window within reach, by its name.
type Closing<'s> = BTreeMap<&'s str, (&'s Node, &'s Window)>;

/// It looks at the windows that start by `horizon`.
pub(crate) fn empty_nodes(
    state: &ClusterState,
    workloads: &mut Workloads,
    decisions: &mut Decisions,
    timer: &Timer,
    horizon: Time,
) -> Maintenance {
    let (snapshot, mut outcome) = (&*state.snapshot, Maintenance::default());
    let mut closing = Closing::new();
    for node in snapshot.nodes.iter().filter(|_| !snapshot.calendar.windows.is_empty()) {
        if let Some(window) = snapshot.calendar.next_window(node, state.now).filter(|it| it.period.start <= horizon) {
            closing.insert(&node.name, (node, window));
        }
    }

    outcome.has_changed_victims = abandon_needless_evictions(state, decisions, &closing);
    let mut to_cordon = BTreeSet::new();
    if !closing.is_empty() {
        add_lone_pods(state, workloads, decisions, &closing);
        for id in workloads.admitted.keys() {
            let workload = &workloads.admitted[id];
            let calls = workload.pods.iter().filter_map(|&pod| call(state, pod, &closing));
            let Some((at, node, window)) = calls.min_by_key(|(at, ..)| *at).filter(|_| may_go(decisions, workload))
            else {
                continue;
            };
            let start = Timestamp::from(window.period.start);
            let message =
                format!("Node {} has to be empty by {start:.0}, for maintenance window {}.", node.name, window.name);
            let is_queued = workload.pods.iter().any(|&pod| state.pod(pod).is_queued());
            if timer.poll(at).is_pending() {
                outcome.notices.extend(workload.pods.iter().map(|&pod| Notice { pod, at, message: message.clone() }));
            } else if is_queued || node.is_cordoned {
                outcome.has_changed_victims |=
                    evict(state, workloads, decisions, id, EvictionReason::Maintenance, &message);
            } else {
                to_cordon.insert(node.name.as_str());
            }
        }
    }
    outcome.cordons = cordons(snapshot, timer, state.now, &closing, &to_cordon);
    outcome
}

/// A disruption budget may have held an eviction until its window was deleted or put off. Says whether there was any.
fn abandon_needless_evictions(state: &ClusterState, decisions: &mut Decisions, closing: &Closing) -> bool {
    let mut has_abandoned = false;
    for id in decisions.eviction_ids() {
        let is_due =
            |pod| call(state, pod, closing).is_some_and(|(.., it)| state.first_call(pod, it.period.start) <= state.now);
        let eviction = decisions.eviction(id);
        if eviction.cause == EvictionReason::Maintenance && !decisions.living(eviction).into_iter().any(is_due) {
            has_abandoned |= decisions.abandon_eviction(id);
        }
    }
    has_abandoned
}

fn may_go(decisions: &Decisions, workload: &Admitted) -> bool {
    workload.status == Status::Running
        && workload.since.is_some()
        && workload.pods.iter().all(|pod| !decisions.evicting.contains_key(pod))
}

/// A pod on a node without GPUs is in nobody's way otherwise, and so is no workload yet.
fn add_lone_pods(state: &ClusterState, workloads: &mut Workloads, decisions: &Decisions, closing: &Closing) {
    for (id, _) in state.snapshot.pods_with_ids() {
        let summary = state.summary(id);
        if summary.yields_cpu
            && !summary.is_in_a_gang
            && state.allocation(id).is_some_and(|allocation| allocation.node.is_none())
            && call(state, id, closing).is_some()
        {
            workloads.add_admitted(Admitted::new(state, decisions, &[id], Status::Running));
        }
    }
}

/// When a pod has to be evicted, if it has to.
fn call<'s>(state: &ClusterState, pod: PodId, closing: &Closing<'s>) -> Option<(Time, &'s Node, &'s Window)> {
    let &(node, window) = closing.get(node_of(state, pod, state.snapshot.real_pod(pod)?)?)?;
    if !matches!(fate(state, pod, window)?, Fate::Evicted | Fate::Budgeted) {
        return None;
    }
    // A service that has nowhere to go serves for as long as it can.
    let goes_first =
        state.has_a_disruption_budget(pod) || state.is_a_replica(pod) && has_room_to_move(state, pod, window);
    let start = window.period.start;
    Some((if goes_first { state.first_call(pod, start) } else { state.last_call(pod, start) }, node, window))
}

fn has_room_to_move(state: &ClusterState, pod: PodId, window: &Window) -> bool {
    let Some(allocation) = state.allocation(pod).filter(|allocation| allocation.has_gpus()) else { return true };
    state.nodes.ids().any(|id| {
        let (info, cards) = (&state.nodes[id], allocation.gpus.cards_touched());
        let may_reclaim =
            allocation.capacity.is_guaranteed() && info.pool == allocation.pool && state.blocks.available(id) >= cards;
        (info.idle >= allocation.gpus || may_reclaim)
            && info.maintenance.as_ref().is_none_or(|period| window.period.start < period.start)
            && state.nodes.suits(state.demand(pod), id)
    })
}

/// A cordon that someone else has set is theirs to lift.
fn cordons(
    snapshot: &Snapshot,
    timer: &Timer,
    now: Time,
    closing: &Closing,
    wanted_early: &BTreeSet<&str>,
) -> Vec<Cordon> {
    const SLACK_SECONDS: u32 = 60;

    let mut cordons = Vec::new();
    for node in snapshot.nodes.iter().filter(|node| node.has_our_cordon || !closing.is_empty()) {
        let start = closing.get(node.name.as_str()).map(|(_, window)| window.period.start);
        let mut is_wanted = start.is_some_and(|start| timer.poll(start.before(CORDON_SECONDS)).is_ready())
            || wanted_early.contains(node.name.as_str());
        // It stays once its pods have gone, unless the window is put off, or the cordon was for one that has just ended.
        let has_just_ended = |window: &Window| {
            (window.period.end..window.period.end.after(SLACK_SECONDS)).contains(&now)
                && window.selector.selects(&node.labels)
        };
        if node.has_our_cordon && !is_wanted && !snapshot.calendar.windows.iter().any(has_just_ended) {
            let notice = snapshot.settings.queue.disruption_budget_wait().saturating_add(CORDON_SECONDS);
            is_wanted = start.is_some_and(|start| start.before(notice).before(SLACK_SECONDS) <= now);
        }
        if is_wanted && !node.is_cordoned || !is_wanted && node.has_our_cordon {
            cordons.push(Cordon { node: node.name.clone(), is_on: is_wanted });
        }
    }
    cordons
}

/// Has a workload keep off the nodes that are about to close, if it has room on others now.
pub(crate) fn shun_if_possible(state: &mut ClusterState, workloads: &mut Workloads, id: PendingId) {
    let near = state.now..=state.now.after(NEAR_MAINTENANCE_SECONDS);
    if !state.snapshot.calendar.windows.iter().any(|window| near.contains(&window.period.start)) {
        return;
    }
    let Workloads { pending, failures, queues, .. } = workloads;
    let workload = &mut pending[id];
    let pools = &queues[&workload.account].pools;
    workload.shuns_maintenance = workload.borrows_now() && pools.iter().any(|&pool| state.nodes.pools[pool].stays_open);
    if workload.shuns_maintenance {
        workload.shuns_maintenance = placement::fits(state, failures, workload, pools, QuotaMode::Borrowing);
    }
}

/// Whether work that has to end before its nodes close would no longer do so, once its victims have gone.
pub(crate) fn closes_too_soon(
    state: &ClusterState,
    workload: &Pending,
    allocations: &[(PodId, Allocation)],
    free_at: Time,
) -> bool {
    let becomes_late = |(pod, allocation): &(PodId, Allocation)| {
        let left = state.nodes[allocation.node?].maintenance.as_ref()?.start.since(state.gone_by(*pod)?);
        Some((1..free_at.since(state.now)).contains(&left))
    };
    !workload.may_borrow && allocations.iter().any(|it| becomes_late(it) == Some(true))
}
