use std::ops::Range;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::DNS_LABEL;
use crate::unreadable::salvaged;
use crate::{is_default, period};

/// A guarantee with dates.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "GpuReservation",
    doc = "A guarantee with dates.",
    category = "sublet",
    status = "GpuReservationStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Tenant","type":"string","jsonPath":".spec.tenant"}"#,
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".spec.gpus"}"#,
    printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".status.inForce.pool"}"#,
    printcolumn = r#"{"name":"Start","type":"string","jsonPath":".spec.start"}"#,
    printcolumn = r#"{"name":"End","type":"string","jsonPath":".spec.end"}"#
)]
#[schemars(extend("x-kubernetes-validations" = period::order_rules()))]
pub struct GpuReservationSpec {
    /// The tenant whose guarantee is raised.
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub tenant: String,
    /// So many GPUs are added to its guarantee.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub gpus: u32,
    /// The pool that they are in. Default: the first pool in which it can be kept, beginning with the default one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub pool: Option<String>,
    /// A time with its zone, such as `2027-03-02T08:00:00Z`.
    #[schemars(schema_with = "period::time_schema")]
    pub start: String,
    /// A later time. The work beyond the tenant's own guarantee then becomes borrowed.
    #[schemars(schema_with = "period::time_schema")]
    pub end: String,
    /// The tenants whose guarantees are lowered meanwhile. The rest of `gpus` has to be promised to nobody.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub from: Vec<Lender>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lender {
    /// The tenant whose guarantee is lowered.
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub tenant: String,
    /// By so many GPUs.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub gpus: u32,
}

impl GpuReservationSpec {
    /// Returns `None` if the times are not valid.
    pub fn period(&self) -> Option<Range<Timestamp>> {
        period::read(&self.start, &self.end)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct GpuReservationStatus {
    /// `Ready` is false while the spec is refused, and names the conflict. `Short` is true while it cannot be kept in full.
    pub conditions: Vec<Condition>,
    /// `Refused`, `Scheduled`, `Active` or `Ended`.
    pub phase: String,
    /// The last spec that was accepted, with its pool. It stays in force if a change is refused.
    #[serde(skip_serializing_if = "is_default")]
    pub in_force: Option<GpuReservationSpec>,
}

salvaged!(GpuReservationStatus, |status, _| status);

impl GpuReservationStatus {
    pub const SHORT: &str = "Short";
}
