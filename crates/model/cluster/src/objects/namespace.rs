use std::collections::BTreeMap;

use sublet_api::names::{annotation, label};
use sublet_api::{GpuAccount, Wall};

/// What a tenant's namespace remembers of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace {
    pub(crate) tenant: String,
    /// The GPU wall was enforced, and is not bypassed.
    pub(crate) is_enforced: bool,
    pub(crate) account: GpuAccount,
}

impl Namespace {
    pub fn new(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Option<Self> {
        let has_wall = |walls: &String| walls.split(',').any(|wall| wall == Wall::Gpus.name());
        let account = annotations.get(annotation::GPU_ACCOUNT).and_then(|text| serde_json::from_str(text).ok());
        Some(Self {
            tenant: labels.get(label::TENANT).filter(|tenant| !tenant.is_empty())?.clone(),
            is_enforced: annotations.get(annotation::WALLS).is_some_and(has_wall)
                && !labels.contains_key(label::BYPASS),
            account: account.unwrap_or_default(),
        })
    }
}
