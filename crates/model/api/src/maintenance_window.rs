use std::ops::Range;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::period;
use crate::unreadable::salvaged;

/// A time for which some nodes are emptied.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "MaintenanceWindow",
    doc = "A time for which some nodes are emptied.",
    category = "sublet",
    status = "MaintenanceWindowStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Drained","type":"string","jsonPath":".status.conditions[?(@.type==\"Drained\")].status"}"#,
    printcolumn = r#"{"name":"Start","type":"string","jsonPath":".spec.start"}"#,
    printcolumn = r#"{"name":"End","type":"string","jsonPath":".spec.end"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = period::order_rules()))]
pub struct MaintenanceWindowSpec {
    /// Selects its nodes, by `matchLabels` and `matchExpressions`. `{}` selects all.
    #[schemars(schema_with = "crate::node_selector::schema")]
    pub node_selector: LabelSelector,
    /// The nodes are empty by this time. It needs its zone, as in `2027-03-09T06:00:00Z`.
    #[schemars(schema_with = "period::time_schema")]
    pub start: String,
    /// They take work again from this time.
    #[schemars(schema_with = "period::time_schema")]
    pub end: String,
}

impl MaintenanceWindowSpec {
    /// Returns `None` if the times are not valid.
    pub fn period(&self) -> Option<Range<Timestamp>> {
        period::read(&self.start, &self.end)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct MaintenanceWindowStatus {
    /// `Ready` is false if the spec is invalid, or selects no node. `Drained` is true while all its nodes are empty.
    pub conditions: Vec<Condition>,
    /// `Scheduled`, `Active` or `Ended`.
    pub phase: String,
    /// How many nodes it selects.
    pub nodes: u32,
    /// Those that have no pods but those of DaemonSets, and static ones.
    pub empty_nodes: Vec<String>,
    /// The others, up to 500.
    pub busy_nodes: Vec<BusyNode>,
}

salvaged!(MaintenanceWindowStatus, |status, _| status);

impl MaintenanceWindowStatus {
    pub const DRAINED: &str = "Drained";
    pub const MAX_BUSY_NODES: usize = 500;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BusyNode {
    /// The node's name.
    pub name: String,
    /// How many pods keep it.
    pub pods: u32,
    /// The pod that is hardest to move, and what becomes of it.
    pub message: String,
}
