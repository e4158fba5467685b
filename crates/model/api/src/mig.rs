use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sublet_gpu::mig::Slices;

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigOnDemand {
    /// The most nodes that are cut at one time. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_nodes: Option<u32>,
    /// How long a node keeps a layout at least, and how long it stays idle before it is turned back. Default: 300.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub hold_seconds: Option<u32>,
    /// A change that takes longer has failed. Default: 900.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// The entries of mig-manager's configuration that may be used, each with the slices of one card,
    /// such as `all-balanced: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}`. Default: those that NVIDIA ships.
    #[serde(default, skip_serializing_if = "is_default")]
    pub layouts: Option<BTreeMap<String, Slices>>,
}

impl MigOnDemand {
    pub fn hold(&self) -> u32 {
        self.hold_seconds.unwrap_or(300)
    }

    pub fn timeout(&self) -> u32 {
        self.timeout_seconds.unwrap_or(900)
    }
}
