//! Chooses the node for one pod within a pool.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use sublet_api::WaitReason;
use sublet_cluster::state::{Allocation, ClusterState, PlacementRequest};
use sublet_cluster::{NodeId, PoolId};

/// The error is the first reason that a node with room gave, if any has room.
pub(crate) fn find_node(
    state: &mut ClusterState,
    request: &PlacementRequest,
    pool: PoolId,
    within: Option<&[NodeId]>,
    avoided: &[String],
) -> Result<Allocation, Option<WaitReason>> {
    state.prepare_to_score();
    let mut choice = NodeChoice { state, request, pool, within, avoided, first_reason: None, has_second_best: false };
    let mut best = choice.best(Tier::Best);
    if best.is_none() && choice.has_second_best {
        best = choice.best(Tier::SecondBest);
        choice.first_reason.get_or_insert(WaitReason::NoRoom);
    }
    request.allocate(state, Some(best.ok_or(choice.first_reason)?)).map_err(Some)
}

struct NodeChoice<'p> {
    state: &'p ClusterState,
    request: &'p PlacementRequest,
    pool: PoolId,
    within: Option<&'p [NodeId]>,
    avoided: &'p [String],
    first_reason: Option<WaitReason>,
    /// A node has been passed over that the pod might take as its last choice.
    has_second_best: bool,
}

/// The worst nodes that a search takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    Best,
    SecondBest,
}

impl NodeChoice<'_> {
    fn best(&mut self, tier: Tier) -> Option<NodeId> {
        let Self { state, request, pool, .. } = *self;
        let demand = state.demand(request.pod);
        if let Some(nodes) = self.within {
            let best = state.nodes.best_among(demand, pool, nodes.iter().copied(), |node| self.rank(node, tier));
            return best.map(|(_, node)| node);
        }
        let rooms = state.blocks.open_rooms(request.account(), pool).filter(|_| request.minds_blocks());
        let in_a_room = state.nodes.best_among(demand, pool, rooms, |node| self.rank(node, tier));
        if let Some(((0, _), node)) = in_a_room {
            return Some(node);
        }
        let (obstacle, has_closing_nodes) = (RefCell::new(None), Cell::new(false));
        let is_worth_a_look = |nodes: &BTreeSet<NodeId>| {
            let is_new =
                |node: &&NodeId| !request.minds_blocks() || !state.blocks.has_a_room(request.account(), **node);
            let Some(&sample) = nodes.iter().find(is_new).or(nodes.first()) else { return false };
            if request.cards_to_tie(state, sample).is_none() {
                let has_the_model = request.is_of_its_model(state, sample);
                obstacle.borrow_mut().get_or_insert(if has_the_model {
                    WaitReason::NoRoom
                } else {
                    WaitReason::OneModel
                });
                return false;
            }
            if let Err(reason) = request.check_maintenance(state, sample) {
                obstacle.replace(Some(reason));
                return false;
            }
            if tier == Tier::Best && request.runs_into_maintenance(state, sample).is_some() {
                has_closing_nodes.set(true);
                return false;
            }
            true
        };
        let elsewhere = state.nodes.best(demand, pool, is_worth_a_look, |node| self.rank(node, tier));
        self.has_second_best |= has_closing_nodes.get();
        self.first_reason = self.first_reason.take().or(obstacle.into_inner());
        in_a_room.into_iter().chain(elsewhere).min_by_key(|(rank, _)| *rank).map(|(_, node)| node)
    }

    /// Guaranteed work goes where it ties the fewest cards, and a new block to the node that it fills best.
    fn rank(&mut self, node: NodeId, tier: Tier) -> Option<(u32, u32)> {
        let Self { state, request, .. } = *self;
        let allocation = match request.allocate(state, Some(node)) {
            Ok(allocation) => allocation,
            Err(reason) => {
                self.first_reason.get_or_insert(reason);
                return None;
            }
        };
        let is_avoided = self.avoided.contains(&state.nodes[node].node.name);
        if tier == Tier::Best && (is_avoided || request.is_second_best(state, node)) {
            self.has_second_best = true;
            return None;
        }
        // A block that is tied to a node where the pod has failed must not bring it back there for ever.
        if is_avoided && request.keeps_to_blocks() {
            return None;
        }
        let tied = request.newly_tied(state, node, allocation.capacity);
        Some((tied, if tied > 0 { state.blocks.available(node) } else { 0 }))
    }
}
