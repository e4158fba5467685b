//! Which nodes of a maintenance window are empty, and what keeps the others.

use std::collections::BTreeMap;

use sublet_api::BusyNode;

use crate::calendar::Window;
use crate::ids::PodId;
use crate::objects::{Pod, PodState};
use crate::state::ClusterState;

#[derive(Debug, Default, PartialEq)]
pub struct Drain {
    pub empty: Vec<String>,
    pub busy: Vec<BusyNode>,
}

/// What becomes of a pod on a node that has to be empty. The hardest case comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Fate {
    #[error("is stopping")]
    Stopping,
    #[error("ends in time, by its limit")]
    EndsInTime,
    #[error("is evicted in time")]
    Evicted,
    #[error("is held by its disruption budget, for up to queue.disruptionBudgetSeconds")]
    Budgeted,
    #[error("has not stopped within its grace period")]
    Stuck,
    #[error("stays, since queue.pauseEvictions is set")]
    Paused,
    #[error(
        "stays, since Sublet evicts no pod of the platform's, from before adoption, or in audit mode; drain the node"
    )]
    Foreign,
}

/// Returns `None` for a pod that belongs to its node, as `kubectl drain` would leave it too.
pub fn fate(state: &ClusterState, id: PodId, window: &Window) -> Option<Fate> {
    let (pod, summary) = (state.pod(id), state.summary(id));
    if pod.owner.as_ref().is_some_and(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str())) {
        return None;
    }
    let is_ours = state.account_of(id).is_some_and(|account| state.accounts[account].enforces_gpus)
        && (summary.released.is_some() || summary.waits || summary.yields_cpu);
    let limit = summary.released.zip(state.time_limit(id)).map(|(start, seconds)| start.after(seconds));
    Some(match summary.ends {
        Some(_) if state.is_stopping(id) => Fate::Stopping,
        Some(_) => Fate::Stuck,
        None if limit.is_some_and(|end| end <= window.period.start) && state.now < window.period.start => {
            Fate::EndsInTime
        }
        None if !is_ours => Fate::Foreign,
        None if state.snapshot.settings.queue.pause_evictions => Fate::Paused,
        None if state.snapshot.listers.is_held_by_a_budget(pod) => Fate::Budgeted,
        None => Fate::Evicted,
    })
}

/// The node that a pod is on, or is about to be bound to.
pub fn node_of<'s>(state: &'s ClusterState, id: PodId, pod: &'s Pod) -> Option<&'s str> {
    match &pod.state {
        PodState::Bound(node) => Some(node),
        _ => Some(&state.nodes[state.allocation(id)?.node?].node.name),
    }
}

/// It covers nodes without GPUs too.
pub fn drain(state: &ClusterState, window: &Window) -> Drain {
    let nodes = state.snapshot.nodes.iter().filter(|node| window.selector.selects(&node.labels));
    let mut nodes: BTreeMap<&str, Vec<(Fate, PodId)>> = nodes.map(|node| (node.name.as_str(), Vec::new())).collect();
    for (id, pod) in state.snapshot.pods_with_ids() {
        if let Some(pods) = node_of(state, id, pod).and_then(|node| nodes.get_mut(node)) {
            pods.extend(fate(state, id, window).map(|fate| (fate, id)));
        }
    }
    let mut drain = Drain::default();
    for (name, pods) in nodes {
        let Some(&(fate, id)) = pods.iter().max() else {
            drain.empty.push(name.into());
            continue;
        };
        let message = format!("pod {}/{} {fate}", state.pod(id).namespace, state.pod(id).name);
        drain.busy.push(BusyNode { name: name.into(), pods: pods.len().try_into().unwrap_or(u32::MAX), message });
    }
    drain
}
