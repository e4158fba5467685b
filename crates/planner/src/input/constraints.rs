//! Where a pod says that it may run, judged as the stock scheduler judges it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::annotation;
use sublet_gpu::{Needs, Sharing};

use crate::Node;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Constraints {
    pub(crate) selector: BTreeMap<String, String>,
    /// The terms of its required node affinity. One of them must match.
    pub(crate) terms: Option<Vec<NodeSelectorTerm>>,
    tolerations: Vec<Toleration>,
    pub(crate) needs: Needs,
    /// The kind of device that admission chose.
    pub(crate) sharing: Option<Sharing>,
}

impl Constraints {
    pub(crate) fn of(pod: &Value) -> Self {
        let (spec, annotations) = (&pod["spec"], &pod["metadata"]["annotations"]);
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        Self {
            selector: BTreeMap::deserialize(&spec["nodeSelector"]).unwrap_or_default(),
            terms: NodeSelector::deserialize(required).ok().map(|required| required.node_selector_terms),
            tolerations: Vec::deserialize(&spec["tolerations"]).unwrap_or_default(),
            needs: Needs::read(|key| annotations[key].as_str()),
            sharing: annotations[annotation::DEVICE].as_str().and_then(Sharing::from_name),
        }
    }

    pub(crate) fn allow(&self, node: &Node) -> bool {
        let tolerated = |taint| self.tolerations.iter().any(|toleration| tolerates(toleration, taint));
        self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.terms.as_ref().is_none_or(|terms| any_matches(terms, node))
            && node.taints.iter().all(tolerated)
    }
}

pub(crate) fn any_matches(terms: &[NodeSelectorTerm], node: &Node) -> bool {
    terms.iter().any(|term| matches(term, node))
}

/// An empty term matches no node.
pub(crate) fn is_empty(term: &NodeSelectorTerm) -> bool {
    [&term.match_expressions, &term.match_fields].into_iter().flatten().all(Vec::is_empty)
}

fn matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    !is_empty(term)
        && term.match_expressions.iter().flatten().all(|rule| holds(rule, node.labels.get(&rule.key)))
        && term.match_fields.iter().flatten().all(|rule| holds(rule, Some(&node.name)))
}

fn holds(rule: &NodeSelectorRequirement, actual: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = || values.iter().any(|value| Some(value.as_str()) == actual);
    let numbers = || Some((actual?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn or_empty(text: &Option<String>) -> &str {
        text.as_deref().unwrap_or_default()
    }
    ["", taint.effect.as_str()].contains(&or_empty(&toleration.effect))
        && ["", taint.key.as_str()].contains(&or_empty(&toleration.key))
        && match or_empty(&toleration.operator) {
            "Exists" => true,
            "" | "Equal" => or_empty(&toleration.value) == or_empty(&taint.value),
            _ => false,
        }
}
