//! A pod's binding rules about other pods: affinity, anti-affinity and spread.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;
use sublet_workload::{items, text};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Neighbours {
    pub(crate) rules: Vec<Rule>,
    /// Some rule is left out, and left to the scheduler.
    pub(crate) are_partly_unknown: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) relation: Relation,
    /// The node label whose value is shared, or not.
    pub(crate) key: String,
    pub(crate) selector: Selector,
    /// Where it looks: in its own if this is empty, and in all its tenant's if it is `None`.
    pub(crate) namespaces: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    Near,
    Apart,
    Spread { max_skew: u64 },
}

impl Neighbours {
    pub(crate) fn of(spec: &Value) -> Self {
        let required = |kind: &str| items(&spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"]);
        let mut found = Self::default();
        // Admission keeps anti-affinity within the tenant, whatever namespaces it selects.
        required("podAntiAffinity").iter().for_each(|term| found.add(Relation::Apart, term));
        for term in required("podAffinity") {
            match term["namespaceSelector"] {
                Value::Null => found.add(Relation::Near, term),
                _ => found.are_partly_unknown = true,
            }
        }
        for term in
            items(&spec["topologySpreadConstraints"]).iter().filter(|t| t["whenUnsatisfiable"] == "DoNotSchedule")
        {
            found.add(Relation::Spread { max_skew: term["maxSkew"].as_u64().unwrap_or(1) }, term);
            found.are_partly_unknown |= term["minDomains"].as_u64() > Some(1) || term["nodeAffinityPolicy"] == "Ignore";
        }
        found
    }

    fn add(&mut self, relation: Relation, term: &Value) {
        // A term without a selector matches no pod.
        let Some(selector) = selector(&term["labelSelector"]) else { return };
        let listed = items(&term["namespaces"]).iter().map(|name| text(name).to_owned()).collect();
        let namespaces = term["namespaceSelector"].is_null().then_some(listed);
        self.rules.push(Rule { relation, key: text(&term["topologyKey"]).into(), selector, namespaces });
    }
}

pub(super) fn selector(value: &Value) -> Option<Selector> {
    LabelSelector::deserialize(value.as_object()?).ok()?.try_into().ok()
}
