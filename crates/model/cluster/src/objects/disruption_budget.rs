use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::affinity::label_selector;

/// A PodDisruptionBudget that allows no disruption now.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget(Selector);

impl DisruptionBudget {
    pub fn from_object(budget: &Value) -> Option<Self> {
        if budget["status"]["disruptionsAllowed"].as_u64() >= Some(1) {
            return None;
        }
        label_selector(&budget["spec"]["selector"]).map(Self)
    }

    pub(super) fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }
}
