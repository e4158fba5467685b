use std::collections::BTreeMap;

use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::affinity::label_selector;

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    selector: Selector,
    /// So many of its pods may be evicted now.
    pub allowed: u64,
}

impl DisruptionBudget {
    pub fn from_object(budget: &Value) -> Option<Self> {
        let allowed = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0);
        Some(Self { selector: label_selector(&budget["spec"]["selector"])?, allowed })
    }

    pub(super) fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.matches(labels)
    }
}
