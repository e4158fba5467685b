//! Asks for nodes for the work that fits its budget and no node. The work stays gated meanwhile, and starts by the usual
//! rules once the nodes are there. Nothing is stored: each pass works out anew what is missing.
//!
//! - `wish` says which kinds of node would do for like pods, in `terms` that an autoscaler can meet.
//! - `targets` makes the ways to serve a whole workload of those.
//! - `rotation` chooses among those, and moves on from one that brings no node.
//! - `round` gives each workload its turn to ask.
//! - `shortfall` counts the pods that the present nodes have no room for.

mod rotation;
mod round;
mod shortfall;
mod targets;
mod terms;
mod wish;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use sublet_api::WaitReason;
use sublet_api::autoscaling::Growth;
use sublet_cluster::state::{Allocation, ClusterState, QuotaMode, Trial};
use sublet_cluster::{Node, PodId, PodState, PoolId};

use self::round::{Buyer, Round};
use self::shortfall::IdleGpus;
use self::targets::Target;
use self::wish::PodSet;
use crate::decisions::Decisions;
use crate::places::Places;
use crate::plan::NodeRequest;
use crate::timer::Timer;
use crate::workloads::{Pending, PendingId, Progress, Workloads};

/// Nodes are counted in these parts, since many small pods can share a new one.
const PARTS_A_NODE: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct ScaleUp {
    pub(crate) requests: Vec<NodeRequest>,
    reasons: Vec<(PendingId, WaitReason)>,
}

struct ElasticPool {
    id: PoolId,
    growth: Growth,
    shapes: Vec<Node>,
    /// It has this many nodes, with those that have been asked for.
    size: u64,
}

impl ScaleUp {
    /// This needs the room that is held for other work to be in the state still.
    pub(crate) fn new(
        state: &mut ClusterState,
        workloads: &Workloads,
        places: &Places,
        decisions: &Decisions,
        timer: &Timer,
    ) -> Self {
        let line =
            if state.nodes.pools.iter().any(|pool| pool.is_elastic) { candidates(workloads) } else { Vec::new() };
        let mut this = Self::default();
        if line.is_empty() {
            return this;
        }
        let (mut pools, mut idle) = (elastic_pools(state), IdleGpus::new(state));
        let mut state = Trial::begin(state);
        for &id in &line {
            state.forget_all(&workloads.pending[id].pods);
        }
        let borrowers = clear_what_can_be_had(&mut state, workloads);
        let mut round =
            Round { workloads, places, decisions, timer, pools: &mut pools, idle: &mut idle, outcome: &mut this };
        let rest = round.run(&mut state, line, Buyer::Guaranteed);
        state.assume_all(borrowers);
        round.run(&mut state, rest, Buyer::Borrower);
        this
    }

    /// This comes after all other reasons have been found.
    pub(crate) fn explain(&mut self, workloads: &mut Workloads) {
        for (id, reason) in self.reasons.drain(..) {
            let workload = &mut workloads.pending[id];
            // A hold, a reclaim or a rule that keeps it off the present nodes says more than that it buys none.
            let is_vague = |old: &WaitReason| matches!(old.code(), "NoNode" | "NoRoom");
            if matches!(reason, WaitReason::NodesAsked { .. }) || workload.reason().is_none_or(is_vague) {
                workload.reason = Some(reason.into());
            }
        }
    }
}

/// Whether a workload is within its guarantee in a pool that can get nodes for it. It then evicts none of its own
/// tenant's guaranteed work, which would only have to ask for those nodes itself.
pub(crate) fn can_buy(state: &ClusterState, workloads: &Workloads, id: PendingId) -> bool {
    let (workload, open) = (&workloads.pending[id], &workloads.queue_of(id).pools);
    let is_due = |pool: PoolId| {
        let value = |&pod: &PodId| state.least_gpus(pod, pool).unwrap_or_else(|| state.demand(pod).value_by_name());
        let gpus = workload.pods.iter().map(value).sum();
        state.accounts.lacks_guarantee(workload.account, pool, gpus, QuotaMode::IN_BLOCKS).is_none()
    };
    if !open.iter().any(|&pool| state.nodes.pools[pool].is_elastic && is_due(pool)) {
        return false;
    }
    elastic_pools(state).iter().filter(|pool| open.contains(&pool.id) && is_due(pool.id)).any(|pool| {
        let stays_within_max_nodes = |target: &Target| {
            let parts: u64 = target.sets.iter().map(|set| parts_for(set, set.pods.len() as u32)).sum();
            pool.growth.max_nodes.is_none_or(|most| pool.size + parts <= u64::from(most) * PARTS_A_NODE)
        };
        targets::all(state, workload, pool).iter().any(stays_within_max_nodes)
    })
}

/// The parts of new nodes that so many pods of a set take.
fn parts_for(set: &PodSet, pods: u32) -> u64 {
    u64::from(pods) * (PARTS_A_NODE / set.on_a_node.max(1))
}

/// The nodes whose placeholders have to go, since a released pod is to have their room.
pub(crate) fn nodes_to_clear(state: &ClusterState, decisions: &Decisions) -> BTreeSet<String> {
    let is_coming =
        |pod: PodId| decisions.in_flight.contains_key(&pod) || matches!(state.pod(pod).state, PodState::Released(_));
    let is_wanted = |name: &&String| state.nodes.named(name).is_some_and(|node| state.gpu_pods_on(node).any(is_coming));
    state.snapshot.placeholders.nodes.iter().filter(is_wanted).cloned().collect()
}

/// It is the same in each pass and for each leader, and fit for a name or a label.
fn digest(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(value))
}

fn elastic_pools(state: &ClusterState) -> Vec<ElasticPool> {
    let (snapshot, mut pools) = (&state.snapshot, Vec::new());
    for (id, pool) in state.nodes.pools.iter_enumerated().filter(|(_, pool)| pool.is_elastic) {
        let Some(growth) = snapshot.pools.growth(&pool.name) else { continue };
        let shapes = snapshot.pools.shapes(&pool.name, &snapshot.settings.catalogue);
        // A node that is still starting is one of those that are asked for.
        let counts = |node: &&_| state.nodes[**node].node.is_up() || state.gpu_pods_on(**node).next().is_some();
        let size = pool.nodes.iter().filter(counts).count() as u64 * PARTS_A_NODE;
        pools.push(ElasticPool {
            id,
            growth,
            shapes: shapes.into_iter().map(|shape| Node::new(shape, Vec::new(), true)).collect(),
            size,
        });
    }
    pools
}

/// The work that lacks only room. Tenants take turns.
fn candidates(workloads: &Workloads) -> Vec<PendingId> {
    let lacks_only_room = |workload: &Pending| {
        use WaitReason::{Draining, Guarantee, Layout, NoNode, NotLent, ReclaimPaused, Reserved, UnhealthyGpu};
        let is_about_nodes = |reason: &WaitReason| {
            reason.is_for_room()
                || matches!(
                    reason,
                    NoNode | Guarantee { .. } | NotLent { .. } | Layout | UnhealthyGpu(_) | ReclaimPaused { .. }
                )
        };
        // An heir has had its turn before all others.
        let is_in_line = workload.progress == Progress::InLine || workload.is_an_heir;
        workload.progress != Progress::Started
            && (matches!(workload.reason(), Some(Draining | Reserved { .. }))
                || is_in_line && workload.reason().is_none_or(is_about_nodes))
    };
    let mut turns = Vec::new();
    for queue in workloads.queues.values() {
        let waiting = queue.line.iter().filter(|&&id| workloads.pending[id].uses_gpus);
        let waiting = waiting.filter(|&&id| lacks_only_room(&workloads.pending[id]));
        turns.extend(waiting.enumerate().map(|(turn, &id)| (turn, workloads.pending[id].since, id)));
    }
    turns.sort_unstable();
    turns.into_iter().map(|(_, _, id)| id).collect()
}

/// Takes the work off the nodes that is leaving, or that a guarantee can reclaim. No node is bought in its place.
/// Returns the borrowers' allocations.
fn clear_what_can_be_had(state: &mut ClusterState, workloads: &Workloads) -> Vec<(PodId, Allocation)> {
    let mut borrowers = Vec::new();
    for workload in &workloads.admitted {
        if workload.is_leaving() {
            state.forget_all(&workload.pods);
        } else if !workload.is_guaranteed(state)
            && workload.is_preemptible(state)
            && !state.snapshot.settings.queue.pause_evictions
        {
            borrowers.extend(state.forget_all(&workload.pods));
        }
    }
    // They still count against their tenants' limits.
    for (pod, allocation) in &borrowers {
        state.assume(*pod, Allocation { node: None, alternatives: Vec::new(), devices: None, ..allocation.clone() });
    }
    borrowers
}
