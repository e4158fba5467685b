use serde::Deserialize;
use serde_json::Value;
use sublet_gpu::Quantity;

use crate::{items, text};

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
        let stated = self.value["resources"]["requests"].get(resource);
        stated.map_or_else(|| self.limit(resource), |request| Quantity::deserialize(request).ok())
    }

    /// Each entry of `env` with its JSON Pointer. A name can be there twice, and the last one wins.
    pub fn variables(&self, names: &[&str]) -> impl Iterator<Item = (String, &'a Value)> {
        let entries = items(&self.value["env"]).iter().enumerate();
        let named = entries.filter(|(_, entry)| names.contains(&text(&entry["name"])));
        named.map(|(i, entry)| (format!("{}/env/{i}", self.pointer), entry))
    }
}
