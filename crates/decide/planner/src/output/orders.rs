//! The writes to pods that the ledger calls for.

use std::collections::BTreeSet;

use sublet_api::WaitReason;
use sublet_cluster::state::{Allocation, ClusterState};
use sublet_cluster::{Claimed, Pin, PodId, Snapshot, Terms};

use super::claims;
use crate::deadlines::run_time;
use crate::decisions::Decisions;
use crate::devices;
use crate::plan::Order;
use crate::timer::Timer;
use crate::workloads::{Admitted, Progress, Status, Workloads};

/// One plan has no more of these, so that an upgrade holds up no eviction.
const MAX_RECORDS: usize = 32;
/// A nomination keeps placeholders off a node once the scheduler has seen it, which is well within this.
const SETTLING_SECONDS: u32 = 1;
/// A node's driver may take this long.
const NEW_NODE_SECONDS: u32 = 900;

pub(crate) fn orders<'a>(
    snapshot: &'a Snapshot,
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
    timer: &Timer,
    nominations: Vec<Order<'a>>,
) -> Vec<Order<'a>> {
    let mut orders = releases(snapshot, state, decisions, timer, &nominations);
    orders.extend(evictions(snapshot, state, decisions, timer));
    if !snapshot.settings.queue.pause_evictions {
        for workload in workloads.admitted.iter().filter(|it| it.status == Status::Frozen && it.since.is_some()) {
            let Some(pod) = snapshot.real_pod(workload.pods[0]) else { continue };
            let grace = state.max_grace_seconds(workload.pods[0]);
            if pod.ends.is_some() && pod.grace_seconds > grace.max(1) {
                orders.push(Order::ShortenGrace { pod, grace });
            }
        }
    }
    for pod in workloads.lost.iter().map(|&pod| snapshot.pod(pod)).filter(|pod| pod.released.is_some()) {
        if snapshot.listers.job_of(pod).is_some_and(|job| job.ignores_disruptions) {
            orders.push(Order::DeclareLost { pod });
        }
    }
    orders.extend(claims::repairs(snapshot, state, decisions));
    orders.extend(records(snapshot, state, workloads, decisions));
    orders.extend(nominations);
    orders
}

/// This needs the nominees' allocations. Only where a pod without GPUs could take their room is the scheduler told.
pub(crate) fn nominated_nodes<'a>(
    snapshot: &'a Snapshot,
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
) -> Vec<Order<'a>> {
    let is_nominated = |pod: &PodId| state.summary(*pod).is_nominated;
    let released = decisions.ledger.releases.iter().flat_map(|release| decisions.gated(release));
    let mut pods: Vec<_> = released.filter(is_nominated).collect();
    for workload in &workloads.pending {
        let is_nominee = workloads.has_unqueued_rivals
            && workload.progress != Progress::Started
            && matches!(workload.reason(), Some(WaitReason::Reclaiming | WaitReason::Stopping));
        pods.extend(workload.pods.iter().filter(|pod| is_nominee || is_nominated(pod)));
    }
    pods.into_iter().filter_map(|pod| nomination(snapshot, state, pod)).collect()
}

/// Returns `None` if the pod is nominated to the node of its allocation already.
fn nomination<'a>(snapshot: &'a Snapshot, state: &ClusterState, id: PodId) -> Option<Order<'a>> {
    let node = state.allocation(id).and_then(|allocation| allocation.node).map(|node| &state.nodes[node]);
    let node = node.map(|info| info.node.name.clone());
    let pod = snapshot.real_pod(id)?;
    (node != pod.nominated_node).then_some(Order::Nominate { pod, node })
}

/// The scheduler keeps a node's room for whichever pod is nominated to it. So a release waits while a nomination is
/// still to be moved off one of its nodes, or a placeholder is still there.
fn releases<'a>(
    snapshot: &'a Snapshot,
    state: &ClusterState,
    decisions: &Decisions,
    timer: &Timer,
    nominations: &[Order],
) -> Vec<Order<'a>> {
    let mut kept: BTreeSet<_> = snapshot.placeholders.nodes.iter().filter_map(|name| state.nodes.named(name)).collect();
    for order in nominations {
        if let Order::Nominate { pod, .. } = order {
            kept.extend(pod.nominated_node.as_ref().and_then(|name| state.nodes.named(name)));
        }
    }
    let mut orders = Vec::new();
    for release in &decisions.ledger.releases {
        timer.wake_at(release.at.after(snapshot.settings.queue.bind_timeout()));
        let pods = decisions.gated(release);
        let is_kept = |it: &Allocation| it.nodes().any(|node| kept.contains(&node));
        let is_unsettled = || {
            release.pods.values().any(|pin| matches!(pin, Some(Pin::Movable { node, .. }) if may_change(state, node)))
                && timer.poll(release.at.after(SETTLING_SECONDS)).is_pending()
        };
        if !release.abandoned && (state.allocations(pods.iter().copied()).any(is_kept) || is_unsettled()) {
            // A pod without GPUs could take their room meanwhile.
            let others = pods.into_iter().filter(|&pod| !state.summary(pod).is_nominated);
            orders.extend(others.filter_map(|pod| nomination(snapshot, state, pod)));
            continue;
        }
        for id in pods {
            let pod = snapshot.pod(id);
            if !release.abandoned
                && devices::comes_later(state, decisions, id)
                && timer.poll(release.at.after(devices::patience(state))).is_pending()
            {
                continue;
            }
            orders.push(if release.abandoned {
                Order::Abandon { pod, mark: release.at }
            } else {
                let (pin, mut terms) = (release.pods[&pod.uid].clone(), present_terms(state, decisions, id));
                if let (Some(Pin::Movable { node, .. }), Some(terms)) = (&pin, &mut terms) {
                    terms.node = Some(node.clone());
                }
                if let Some(terms) = &mut terms {
                    terms.backfill = release.backfill;
                }
                let marks = state.missing_marks(id);
                let claims = claims::for_a_release(snapshot, state, id, pin.as_ref());
                let beside = state.allocation(id).and_then(|it| state.rival_on(id, it.node?));
                Order::Release {
                    pod,
                    pin,
                    at: release.at,
                    replacement: release.replacement,
                    terms,
                    beside,
                    claims,
                    marks,
                }
            });
        }
    }
    orders
}

/// Whether the scheduler may not see a node as we do: it is new, or a placeholder could be on its way there. A pod
/// that is not tied to it would then be bound elsewhere.
fn may_change(state: &ClusterState, node: &str) -> bool {
    let is_new = |node| state.now < state.nodes[node].node.created.after(NEW_NODE_SECONDS);
    state.snapshot.placeholders.exist || state.nodes.named(node).is_some_and(is_new)
}

fn evictions<'a>(snapshot: &'a Snapshot, state: &ClusterState, decisions: &Decisions, timer: &Timer) -> Vec<Order<'a>> {
    let mut orders = Vec::new();
    for eviction in &decisions.ledger.evictions {
        let pods = decisions.living(eviction);
        if eviction.abandoned {
            orders.extend(pods.into_iter().map(|pod| Order::Abandon { pod: snapshot.pod(pod), mark: eviction.due }));
        } else if timer.poll(eviction.due).is_ready() && !pods.iter().any(|&pod| snapshot.pod(pod).waits()) {
            let is_late = timer.poll(eviction.due.after(snapshot.settings.queue.disruption_budget_wait())).is_ready();
            let with_grace = |id: PodId| (snapshot.pod(id), state.grace_seconds(id));
            orders.push(Order::Evict {
                pods: pods.into_iter().map(with_grace).collect(),
                cause: eviction.cause,
                message: eviction.message.clone(),
                force: is_late || decisions.has_begun(eviction),
            });
        }
    }
    orders
}

/// Brings the terms of running pods up to date. Those that 0.1.0 released have none.
fn records<'a>(
    snapshot: &'a Snapshot,
    state: &ClusterState,
    workloads: &Workloads,
    decisions: &Decisions,
) -> Vec<Order<'a>> {
    let mut records = Vec::new();
    // A victim may have to wait for its minimum run time or a disruption budget, and is not to look guaranteed meanwhile.
    let runs_on = |workload: &Admitted| match workload.status {
        Status::Evicting(id) => state.now < decisions.eviction(id).due,
        status => status == Status::Running,
    };
    for workload in workloads.admitted.iter().filter(|it| runs_on(it) && it.since.is_some()) {
        let is_spared = workload.is_guaranteed(state) && run_time::may_be_spared(state, workload);
        for &id in &workload.pods {
            let (Some(pod), Some(allocation)) = (snapshot.real_pod(id), state.allocation(id)) else { continue };
            if pod.released.is_none() || !state.demand(id).uses_gpus() {
                continue;
            }
            let pool = &state.nodes.pools[allocation.pool].name;
            let terms = match &pod.terms {
                None => present_terms(state, decisions, id),
                Some(old) if let Some(new) = with_its_devices(state, decisions, id, old) => Some(new),
                Some(old) if old.capacity != allocation.capacity => {
                    let is_reserved =
                        if old.capacity.is_guaranteed() { old.is_reserved } else { state.is_reserved(id) };
                    Some(Terms { capacity: allocation.capacity, is_reserved, ..old.clone() })
                }
                // Its reservation is over, and it has been judged anew.
                Some(old) if old.is_reserved && !state.is_reserved(id) => {
                    Some(Terms { is_reserved: false, ..old.clone() })
                }
                Some(old) if is_spared && !old.is_spared => Some(Terms { is_spared, ..old.clone() }),
                Some(old) if allocation.node.is_some() && old.pool.as_ref().is_some_and(|former| former != pool) => {
                    Some(Terms { pool: Some(pool.clone()), ..old.clone() })
                }
                Some(_) => None,
            };
            if let Some(terms) = terms {
                records.push(Order::Record { pod, terms });
            } else if allocation.node.is_some_and(|node| state.nodes.pools[state.nodes[node].pool].is_elastic) {
                let marks = state.missing_marks(id);
                if !marks.is_empty() {
                    records.push(Order::Mark { pod, marks });
                }
            }
            if records.len() == MAX_RECORDS {
                return records;
            }
        }
    }
    records
}

/// Returns `None` if a pod's terms have its DRA devices and its cap right.
fn with_its_devices(state: &ClusterState, decisions: &Decisions, id: PodId, old: &Terms) -> Option<Terms> {
    let (allocation, summary) = (state.allocation(id)?, state.summary(id));
    if summary.may_be_capped && !old.is_capped && state.is_capped(id) {
        return Some(Terms { is_capped: true, ..old.clone() });
    }
    let devices = allocation.devices.as_ref()?;
    if let Some(chosen) = decisions.ledger.claimed.get(&state.pod(id).uid) {
        let (claimed, memory_cap) = (Some(Box::new(chosen.clone())), state.memory_cap(id));
        return Some(Terms { capacity: allocation.capacity, claimed, memory_cap, ..old.clone() });
    }
    let held = devices.is_confirmed.then(|| state.claimed(id))??;
    let is_right = |it: &Claimed| (&it.node, it.gpus, &it.devices) == (&held.node, held.gpus, &held.devices);
    (!old.claimed.as_deref().is_some_and(is_right)).then(|| Terms { claimed: Some(Box::new(held)), ..old.clone() })
}

/// Returns `None` unless the pod has GPUs and an allocation.
fn present_terms(state: &ClusterState, decisions: &Decisions, pod: PodId) -> Option<Terms> {
    let (demand, allocation) = (state.demand(pod), state.allocation(pod)?);
    let class = demand.demand.class.filter(|_| demand.uses_gpus())?;
    Some(Terms {
        pool: allocation.node.map(|_| state.nodes.pools[allocation.pool].name.clone()),
        max_run_seconds: state.max_run_seconds(state.account_of(pod)?, class),
        claimed: decisions.claimed(state.pod(pod)).cloned().or_else(|| state.claimed(pod)).map(Box::new),
        memory_cap: state.memory_cap(pod).filter(|_| state.summary(pod).waits),
        is_reserved: state.summary(pod).waits && state.is_reserved(pod),
        ..Terms::new(allocation.capacity)
    })
}
