use std::collections::BTreeMap;

use serde_json::Value;
use sublet_api::WorkloadClass;
use sublet_api::names::{GATE, annotation};
use sublet_gpu::{Catalogue, Quantity};
use sublet_workload::{Resources, Template, text};

use crate::{Constraints, Pin};

/// What the planner needs of a pod that waits or holds room.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// In RFC 3339 and UTC, so it sorts as text.
    pub created: String,
    /// From its priority class, which cannot be changed. Its label can.
    pub class: Option<WorkloadClass>,
    /// Orders one tenant's pods of one class.
    pub priority: i32,
    /// The GPUs in each DRA claim that it shares, and under `""` in its own.
    pub claims: BTreeMap<String, Resources>,
    /// Its effective request, with 1 of `pods`.
    pub request: Resources,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Behind our gate.
    Waiting(Box<Constraints>),
    /// Behind another controller's gate too. Releasing it would hold room that it cannot use.
    Blocked(String),
    /// Past the gate, or never behind it, and not yet bound.
    Released(Option<Pin>),
    Bound(String),
}

impl Pod {
    /// `None` for a pod that holds nothing and never will.
    pub fn from_object(pod: &Value) -> Option<Self> {
        let (metadata, template) = (&pod["metadata"], Template::of_pod(pod));
        if matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed") {
            return None;
        }
        let class = WorkloadClass::from_priority_class(text(&template.spec["priorityClassName"]));
        let state = match text(&template.spec["nodeName"]) {
            "" if !metadata["deletionTimestamp"].is_null() => return None,
            "" if template.gates().any(|gate| gate == GATE) => match template.gates().find(|gate| *gate != GATE) {
                Some(other) => State::Blocked(other.into()),
                None => State::Waiting(Box::new(Constraints::of(pod))),
            },
            // Someone else's pod may be pinned where it never fits, so only ours hold room early.
            "" => State::Released(class.and_then(|_| Constraints::of(pod).pin())),
            node => State::Bound(node.into()),
        };
        let annotated = |key| text(&metadata["annotations"][key]);
        let mut request = template.request();
        request.insert("pods".into(), Quantity::from_units(1));
        Some(Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            created: text(&metadata["creationTimestamp"]).into(),
            class,
            priority: annotated(annotation::PRIORITY).parse().unwrap_or(0),
            claims: serde_json::from_str(annotated(annotation::CLAIMS)).unwrap_or_default(),
            request,
            state,
        })
    }

    pub(crate) fn gpu_resources(&self, catalogue: &Catalogue) -> impl Iterator<Item = &str> {
        self.request.keys().map(String::as_str).filter(|name| catalogue.counts(name))
    }
}
