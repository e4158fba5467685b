use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::fleet::{Offer, Standing};
use crate::unreadable::salvaged;
use crate::{TenantSpec, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct TenantStatus {
    /// `Ready` says whether the spec is in force. `Narrowed` lists what the parent cuts back,
    /// `Propagated` is false where a copy from the parent is blocked, `Bypassed` shows the switch, and `InDoubt` says that
    /// its virtual cluster does not know all of its work on the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions speak of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// The last good spec, with inherited rules filled in. Admission and the queue follow this.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub in_force: Option<TenantSpec>,
    /// What the tenant holds and waits for, a few seconds late at most.
    #[serde(default)]
    pub usage: Usage,
    /// The requests that walls in `audit` would have refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audit: Audit,
    /// How it stands in each of its `clusters`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<Standing>,
    /// For a hub's share: the hardware and the room in it, and how the hub's tenants stand.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub offer: Option<Offer>,
}

// Each part of a status is written again by its role. A part of a spec could be wider than the whole.
salvaged!(TenantStatus, |status, _| TenantStatus {
    in_force: status.in_force.filter(|spec| spec.unreadable.is_none()),
    ..status
});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audit {
    /// How many there have been, dry runs aside.
    pub warnings: u64,
    /// How many of them broke each rule.
    pub by_code: BTreeMap<String, u64>,
}

impl TenantStatus {
    pub const READY: &str = "Ready";
    pub const NARROWED: &str = "Narrowed";
    pub const BYPASSED: &str = "Bypassed";
    pub const PROPAGATED: &str = "Propagated";
    pub const IN_DOUBT: &str = "InDoubt";
    /// Reasons for which `Ready` is false.
    pub const HANDING_OVER: &str = "HandingOver";
    pub const UNREADABLE: &str = "Unreadable";
    pub const CONTROL_PLANE_NOT_READY: &str = "ControlPlaneNotReady";

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// Its guarantees in all pools.
    pub guaranteed: u32,
    /// GPUs held by its pods and its sub-tenants' pods, from their release until they end.
    pub gpus: f64,
    /// The part of those that is beyond its guarantee in their pool.
    pub borrowed: f64,
    /// The part of its guarantee that others use.
    pub lent: f64,
    /// What it holds above a `limit` that was lowered.
    pub over_limit: f64,
    /// The GPUs that its own waiting pods ask for.
    pub waiting_gpus: f64,
    /// How many of its own pods wait in the queue.
    pub waiting_pods: u32,
    /// The first few of those, with their reasons.
    pub next: Vec<WaitingPod>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingPod {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// A stable code for why it waits.
    pub reason: String,
    /// The same, as a sentence.
    pub message: String,
}

/// The spec's own schema would apply its rules to status too, and double the size of the CRD.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
