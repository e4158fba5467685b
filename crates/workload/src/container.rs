use serde::Deserialize;
use serde_json::Value;
use sublet_gpu::Quantity;

use crate::{Resources, quantities, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    Init,
    /// An init container that keeps running.
    Sidecar,
    App,
    Ephemeral,
}

/// A container of any kind, so that no rule can forget one.
#[derive(Clone, Debug)]
pub struct Container<'a> {
    pub kind: ContainerKind,
    /// Its JSON Pointer in the whole object.
    pub pointer: String,
    pub value: &'a Value,
}

impl<'a> Container<'a> {
    pub fn name(&self) -> &'a str {
        text(&self.value["name"])
    }

    pub fn limit(&self, resource: &str) -> Option<Quantity> {
        Quantity::deserialize(self.value["resources"]["limits"].get(resource)?).ok()
    }

    pub fn request(&self, resource: &str) -> Option<Quantity> {
        self.requests().get(resource).copied()
    }

    /// A lone limit counts as the request. The API server fills that in for pods, not for templates.
    pub fn requests(&self) -> Resources {
        let mut requests = quantities(&self.value["resources"]["limits"]);
        requests.extend(quantities(&self.value["resources"]["requests"]));
        requests
    }
}
