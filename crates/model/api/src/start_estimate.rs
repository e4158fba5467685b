use std::fmt;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::is_default;
use crate::unreadable::salvaged;

/// When work is expected to start. The queue keeps the one named `waiting` in each namespace that has waiting pods.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "StartEstimate",
    doc = "When work is expected to start. Read it with `sublet why` and `sublet run --dry-run`.",
    namespaced,
    status = "StartEstimateStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Made","type":"date","jsonPath":".status.at"}"#
)]
#[serde(default)]
pub struct StartEstimateSpec {
    /// Asks when this pod would start, if it were made now. It is as admission has changed it.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub pod: Value,
    /// So many such pods start together. Default: 1.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 4096))]
    pub pods: Option<u32>,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

impl StartEstimate {
    pub const WAITING: &str = "waiting";
    /// So many workloads at the head of a tenant's line get an estimate.
    pub const MAX_WORKLOADS: usize = 500;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default)]
pub struct StartEstimateStatus {
    /// When the queue wrote this.
    #[schemars(with = "Option<String>")]
    pub at: Option<Timestamp>,
    /// One for each lone pod, and for the first pod of each gang, in the order of the line.
    pub workloads: Vec<WorkloadEstimate>,
}

salvaged!(StartEstimateStatus, |status, _| status);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkloadEstimate {
    /// The pod's UID.
    pub uid: String,
    /// Its place among its tenant's waiting pods, from 1.
    pub place: u32,
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Estimate {
    /// What it rests on: the `limits` of all that is ahead, what is `likely`, or nothing, which is `unknown`.
    pub basis: Basis,
    /// The expected start.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub start: Option<Timestamp>,
    /// The beginning of the likely range.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub earliest: Option<Timestamp>,
    /// With `limits`, the latest start. Otherwise the end of the likely range, if that has one.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub latest: Option<Timestamp>,
    /// It is expected to borrow, so nothing is promised.
    #[serde(skip_serializing_if = "is_default")]
    pub borrows: bool,
    /// Why it is unknown, or why it is so late.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    Limits,
    Likely,
    #[default]
    Unknown,
}

impl Estimate {
    pub fn unknown(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }
}

/// It follows "Expected start: ".
impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(start) = self.start else { return write!(f, "unknown, since {}", self.reason) };
        write!(f, "about {start:.0}")?;
        if !self.reason.is_empty() {
            write!(f, ", since {}", self.reason)?;
        }
        match (self.basis, self.earliest.unwrap_or(start), self.latest) {
            (Basis::Limits, _, Some(latest)) => {
                let early = if self.borrows { " if it can borrow" } else { "" };
                return write!(
                    f,
                    "{early}, and {latest:.0} at the latest, by the time limits of the work ahead, unless that is \
                     retried or work that outranks it arrives"
                );
            }
            (_, earliest, Some(latest)) => write!(f, ", and likely between {earliest:.0} and {latest:.0}")?,
            (_, earliest, None) => write!(f, ", and likely after {earliest:.0}")?,
        }
        f.write_str(", by time limits and the run times of like work")?;
        if self.borrows {
            f.write_str("; it would borrow, so that is not promised")?;
        }
        Ok(())
    }
}
