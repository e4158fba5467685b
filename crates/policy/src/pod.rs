//! What the rules and the mutation both need to know about a pod.

use serde_json::Value;
use sublet_api::names::label;
use sublet_api::{Wall, WorkloadClass};
use sublet_workload::{Template, text};

use crate::Context;

/// A pod or a template, with its tenant.
pub(crate) struct Pod<'a> {
    pub(crate) template: Template<'a>,
    pub(crate) context: &'a Context<'a>,
    pub(crate) uses_gpus: bool,
}

impl<'a> Pod<'a> {
    pub(crate) fn new(template: Template<'a>, context: &'a Context<'a>) -> Self {
        Self { uses_gpus: !template.gpu_request().is_empty(), template, context }
    }

    /// The class whose priority class it names itself.
    pub(crate) fn priority_class(&self) -> Option<WorkloadClass> {
        WorkloadClass::from_priority_class(text(&self.template.spec["priorityClassName"]))
    }

    /// As written, so it may be no class at all. A pod without GPUs has one only by its priority class.
    pub(crate) fn class_name(&self) -> Option<&'a str> {
        let named = self.priority_class();
        if !self.uses_gpus {
            return named.map(WorkloadClass::name);
        }
        let labelled = self.template.label(label::CLASS).or(self.context.owner_class);
        labelled.or(named.or(self.context.spec.rules.default_class).map(WorkloadClass::name))
    }

    pub(crate) fn class(&self) -> Option<WorkloadClass> {
        WorkloadClass::from_name(self.class_name()?)
    }

    /// The wall that sends it through the queue, whether that wall is enforced or only audited.
    pub(crate) fn queued_by(&self) -> impl Iterator<Item = Wall> + use<> {
        let gpus = self.uses_gpus || self.priority_class().is_some();
        let compute = !self.context.spec.rules.quota.compute().is_empty();
        [gpus.then_some(Wall::Gpus), compute.then_some(Wall::Compute)].into_iter().flatten()
    }
}

/// Whether judging an object takes a look at its owners.
pub fn needs_owners(object: &Value) -> bool {
    let unlabelled = |t: &Template| t.label(label::CLASS).is_none() && !t.gpu_request().is_empty();
    Template::all_in(object).iter().any(unlabelled)
}
