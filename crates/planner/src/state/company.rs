//! Where the pods that are in place let one more go, by its rules about them and theirs about it.

use std::collections::BTreeMap;

use kube::core::SelectorExt;

use super::Cluster;
use crate::input::{Relation, Rule};
use crate::{Node, Pod, State};

/// For each node label, the values that are ruled out or the only ones that are left.
#[derive(Default)]
pub(crate) struct Company(Vec<(String, Values)>);

enum Values {
    Not(Vec<String>),
    Only(Vec<String>),
    /// Any, but the node has to have the label.
    Any,
}

impl Company {
    pub(crate) fn allows(&self, node: &Node) -> bool {
        self.0.iter().all(|(key, values)| match (values, node.labels.get(key)) {
            (Values::Not(values), value) => value.is_none_or(|value| values.iter().all(|other| other != value)),
            (Values::Only(values), Some(value)) => values.iter().any(|other| other == value),
            (Values::Any, Some(_)) => true,
            (_, None) => false,
        })
    }
}

impl Cluster<'_> {
    pub(super) fn company(&self, index: usize) -> Company {
        let (pod, mut company) = (self.pods[index], Company::default());
        for rule in &pod.demand.neighbours.rules {
            let mut counts: BTreeMap<&str, u64> = BTreeMap::new();
            for other in self.pods_near(index, rule).filter(|&other| self.selects(rule, pod, self.pods[other])) {
                let is_leaving = self.pods[other].ends.is_some() && matches!(rule.relation, Relation::Spread { .. });
                for value in self.nodes_of(other).filter_map(|node| node.labels.get(&rule.key)).filter(|_| !is_leaving)
                {
                    *counts.entry(value).or_default() += 1;
                }
            }
            let taken = counts.keys().map(|value| value.to_string()).collect();
            let values = match rule.relation {
                Relation::Apart => Values::Not(taken),
                // The first of a group that keeps together may go anywhere.
                Relation::Near if counts.is_empty() && self.selects(rule, pod, pod) => Values::Any,
                Relation::Near => Values::Only(taken),
                Relation::Spread { max_skew } => {
                    let usable = (0..self.rooms.all.len()).filter(|&room| self.rooms.suits(self.shape(index), room));
                    let domains = usable.filter_map(|room| self.rooms.all[room].node.labels.get(&rule.key));
                    let least = domains.map(|value| counts.get(value).copied().unwrap_or(0)).min().unwrap_or(0);
                    let own = u64::from(self.selects(rule, pod, pod));
                    counts.retain(|_, count| *count + own > least + max_skew);
                    company.0.push((rule.key.clone(), Values::Any));
                    Values::Not(counts.into_keys().map(String::from).collect())
                }
            };
            company.0.push((rule.key.clone(), values));
        }
        for &other in self.repellers.get(&self.leaves[index]).into_iter().flatten() {
            let rules = self.pods[other].demand.neighbours.rules.iter().filter(|rule| rule.relation == Relation::Apart);
            for rule in rules.filter(|rule| self.seats[other].is_some() && self.selects(rule, self.pods[other], pod)) {
                let values =
                    self.nodes_of(other).filter_map(|node| node.labels.get(&rule.key)).map(String::from).collect();
                company.0.push((rule.key.clone(), Values::Not(values)));
            }
        }
        company
    }

    /// Whether a rule of `holder` speaks of `other`.
    fn selects(&self, rule: &Rule, holder: &Pod, other: &Pod) -> bool {
        let is_in_reach = match &rule.namespaces {
            Some(listed) if listed.is_empty() => holder.namespace == other.namespace,
            Some(listed) => listed.contains(&other.namespace),
            None => self.accounts.leaf_of(&holder.namespace) == self.accounts.leaf_of(&other.namespace),
        };
        is_in_reach && rule.selector.matches(&other.labels)
    }

    /// The pods in place that a rule could speak of.
    fn pods_near(&self, pod: usize, rule: &Rule) -> impl Iterator<Item = usize> {
        let by_leaf = self.pods_by_leaf.get_or_init(|| {
            let mut by_leaf: BTreeMap<_, Vec<_>> = BTreeMap::new();
            self.leaves.iter().zip(0..).for_each(|(leaf, pod)| by_leaf.entry(*leaf).or_default().push(pod));
            by_leaf
        });
        let mut leaves: Vec<_> = rule.namespaces.iter().flatten().map(|name| self.accounts.leaf_of(name)).collect();
        leaves.push(self.leaves[pod]);
        leaves.sort();
        leaves.dedup();
        let pods = leaves.into_iter().filter_map(|leaf| by_leaf.get(&leaf)).flatten().copied();
        pods.filter(|&other| self.seats[other].is_some())
    }

    fn nodes_of(&self, pod: usize) -> impl Iterator<Item = &Node> {
        let bound = if let State::Bound(name) = &self.pods[pod].state { self.rooms.node(name) } else { None };
        let pinned = self.seats[pod].iter().flat_map(|seat| seat.rooms()).filter(move |_| bound.is_none());
        bound.into_iter().chain(pinned.map(|room| self.rooms.all[room].node.as_ref()))
    }
}
