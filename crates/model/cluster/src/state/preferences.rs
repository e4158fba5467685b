//! How well each node meets what a pod prefers, given the pods that are in place.

use std::collections::BTreeMap;

use sublet_workload::{NodeRule, NodeSelection};

use super::cluster_state::ClusterState;
use super::pod_affinity::matches_by_domain;
use crate::ids::{NodeId, PodId};
use crate::objects::Relation;

pub struct PreferenceScores<'s> {
    state: &'s ClusterState,
    pod: PodId,
    /// These are in the order of the pod's preferences about other pods.
    matches: Vec<BTreeMap<&'s str, u64>>,
}

impl<'s> PreferenceScores<'s> {
    /// This is for a pod that has no allocation.
    pub fn new(state: &'s ClusterState, pod: PodId) -> Self {
        let rules = state.demand(pod).demand.preferences.pods.iter();
        Self { state, pod, matches: rules.map(|(_, rule)| matches_by_domain(state, pod, rule)).collect() }
    }

    /// The highest is the best.
    pub fn of(&self, node: NodeId) -> i64 {
        let (node, preferences) = (&self.state.nodes[node].node, &self.state.demand(self.pod).demand.preferences);
        let holds = |rule: NodeRule| rule.holds_for(rule.label.map_or(Some(&node.name), |key| node.labels.get(key)));
        let met = preferences.nodes.iter().filter(|(_, term)| NodeSelection::meets_term(term, holds));
        let mut score = met.map(|(weight, _)| weight).sum();
        for ((weight, rule), matches) in preferences.pods.iter().zip(&self.matches) {
            let pods = match node.labels.get(&rule.key) {
                Some(value) => matches.get(value).copied().unwrap_or(0),
                // As for the scheduler, a node outside all domains is the last choice of a spread.
                None if matches!(rule.relation, Relation::Spread { .. }) => matches.values().sum::<u64>() + 1,
                None => 0,
            };
            score += weight * pods.cast_signed();
        }
        score
    }
}
