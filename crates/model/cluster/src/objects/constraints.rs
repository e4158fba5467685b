//! Where a pod says that it may run, judged as the stock scheduler judges it.

use k8s_openapi::api::core::v1::{Taint, Toleration};
use serde::Deserialize;
use serde_json::Value;
use sublet_api::names::annotation;
use sublet_gpu::{Needs, Sharing};
use sublet_workload::NodeSelection;

use super::node::Node;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Constraints {
    pub(crate) selection: NodeSelection,
    tolerations: Vec<Toleration>,
    pub(crate) needs: Needs,
    /// Admission has chosen this kind of device.
    pub(crate) sharing: Option<Sharing>,
}

impl Constraints {
    pub(crate) fn of(pod: &Value) -> Self {
        let annotations = &pod["metadata"]["annotations"];
        Self {
            selection: NodeSelection::of(&pod["spec"]),
            tolerations: Vec::deserialize(&pod["spec"]["tolerations"]).unwrap_or_default(),
            needs: Needs::read(|key| annotations[key].as_str()),
            sharing: annotations[annotation::DEVICE].as_str().and_then(Sharing::from_name),
        }
    }

    pub(crate) fn allow(&self, node: &Node) -> bool {
        let is_tolerated = |taint| self.tolerations.iter().any(|toleration| tolerates(toleration, taint));
        node.matches(&self.selection) && node.taints.iter().all(is_tolerated)
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn or_empty(text: &Option<String>) -> &str {
        text.as_deref().unwrap_or_default()
    }
    let numbers = || or_empty(&taint.value).parse::<i64>().ok().zip(or_empty(&toleration.value).parse::<i64>().ok());
    ["", taint.effect.as_str()].contains(&or_empty(&toleration.effect))
        && ["", taint.key.as_str()].contains(&or_empty(&toleration.key))
        && match or_empty(&toleration.operator) {
            "Exists" => true,
            "" | "Equal" => or_empty(&toleration.value) == or_empty(&taint.value),
            "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
            "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
            _ => false,
        }
}
