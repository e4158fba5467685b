//! What the queue needs of a tenant once its Tenant is deleted. The operator keeps it on each of the tenant's
//! namespaces, which outlive the Tenant.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuAccount {
    /// The parent first.
    #[serde(skip_serializing_if = "is_default")]
    pub ancestors: Vec<String>,
    /// By pool.
    #[serde(skip_serializing_if = "is_default")]
    pub guaranteed: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_grace_period_seconds: Option<u32>,
}

impl GpuAccount {
    /// How long the guarantee outlives its Tenant, so that a bad commit can be undone.
    pub const PROTECTED_SECONDS: u32 = 15 * 60;
}
