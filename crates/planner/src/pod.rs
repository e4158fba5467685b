use serde_json::Value;
use sublet_api::WorkloadClass;
use sublet_api::names::GATE;
use sublet_gpu::{Quantity, resource};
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
                None => State::Waiting(Box::new(Constraints::of(template.spec))),
            },
            // Someone else's pod may be pinned where it never fits, so only ours hold room early.
            "" => State::Released(class.and_then(|_| Constraints::of(template.spec).pin())),
            node => State::Bound(node.into()),
        };
        let mut request = template.request();
        request.insert("pods".into(), Quantity::from_units(1));
        Some(Self {
            namespace: text(&metadata["namespace"]).into(),
            name: text(&metadata["name"]).into(),
            created: text(&metadata["creationTimestamp"]).into(),
            class,
            request,
            state,
        })
    }

    pub(crate) fn gpu_resources(&self) -> impl Iterator<Item = &str> {
        self.request.keys().map(String::as_str).filter(|name| resource::is_gpu(name))
    }
}
