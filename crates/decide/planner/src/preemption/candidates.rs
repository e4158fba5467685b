//! The workloads that one search may take, by their cost and by their nodes.

use std::ops::Add;

use smallvec::SmallVec;
use sublet_cluster::state::ClusterState;
use sublet_cluster::{NodeId, id};
use sublet_gpu::Gpus;
use typed_index_collections::{TiSlice, TiVec};

use super::allowances::{Allowances, Spent};
use super::cost::Cost;
use crate::placement::Scope;
use crate::workloads::{Admitted, AdmittedId};

id!(
    /// A cheaper candidate has a lower id.
    pub(super) CandidateId
);

pub(super) struct Candidate<'p, C> {
    pub(super) cost: C,
    pub(super) id: AdmittedId,
    pub(super) workload: &'p Admitted,
}

pub(crate) struct Candidates<'p, C> {
    pub(super) all: TiVec<CandidateId, Candidate<'p, C>>,
    /// Each node has its candidates in their order, with the GPUs that they have there.
    pub(super) by_node: TiVec<NodeId, SmallVec<[(CandidateId, Gpus); 4]>>,
    pub(super) allowances: Allowances,
    /// The end of some candidate frees blocks, or lets an untied one be had.
    pub(super) has_guaranteed_work: bool,
}

impl<'p, C: Cost> Candidates<'p, C> {
    /// The GPUs that they hold in a topology domain.
    pub(super) fn gpus_in(&self, domain: &Scope) -> Gpus {
        domain.nodes.iter().flatten().flat_map(|&node| &self.by_node[node]).map(|(_, gpus)| *gpus).sum()
    }

    pub(crate) fn new(
        state: &ClusterState,
        admitted: &'p TiSlice<AdmittedId, Admitted>,
        mut costs: Vec<(C, AdmittedId)>,
        allowances: Allowances,
    ) -> Self {
        if !allowances.is_empty() {
            costs.sort_by_cached_key(|&(cost, id)| (cost + allowances.excess(&Spent::default(), [id].into_iter()), id));
        } else {
            costs.sort_unstable();
        }
        let by_node = state.nodes.ids().map(|_| SmallVec::new()).collect();
        let mut this = Self { all: TiVec::with_capacity(costs.len()), by_node, allowances, has_guaranteed_work: false };
        for (cost, id) in costs {
            let candidate = this.all.push_and_get_key(Candidate { cost, id, workload: &admitted[id] });
            for allocation in state.allocations(admitted[id].pods_to_go()) {
                this.has_guaranteed_work |= allocation.capacity.is_guaranteed();
                for node in allocation.nodes() {
                    match this.by_node[node].last_mut() {
                        Some((last, gpus)) if *last == candidate => *gpus += allocation.gpus,
                        _ => this.by_node[node].push((candidate, allocation.gpus)),
                    }
                }
            }
        }
        this
    }

    /// What these candidates cost together, after those that have been chosen.
    pub(super) fn cost_of<'c>(&self, chosen: &Spent, candidates: impl Iterator<Item = &'c CandidateId> + Clone) -> C {
        let excess = self.allowances.excess(chosen, candidates.clone().map(|&candidate| self.all[candidate].id));
        candidates.map(|&candidate| self.all[candidate].cost).fold(excess, Add::add)
    }
}
