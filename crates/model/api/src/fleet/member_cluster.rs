use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Hardware;
use crate::names::label;
use crate::syntax::{DNS_LABEL, any_object};
use crate::unreadable::salvaged;
use crate::{TenantStatus, is_default};

/// Another cluster that this one, its hub, may send work to.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "MemberCluster",
    doc = "Another cluster that this one may send work to. `sublet fleet join` makes it. Work selects it by its labels.",
    category = "sublet",
    status = "MemberClusterStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Limit","type":"integer","jsonPath":".status.limit"}"#,
    printcolumn = r#"{"name":"Used","type":"number","jsonPath":".status.usedGpus"}"#,
    printcolumn = r#"{"name":"Free","type":"number","jsonPath":".status.freeGpus"}"#,
    printcolumn = r#"{"name":"Largest-Free-Node","type":"number","jsonPath":".status.largestFreeNode"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterSpec {
    /// The one tenant, of `isolation: cluster`, that it is given to. Default: any tenant that lists it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 56))]
    pub dedicated_to: Option<String>,
    /// Shows it as a tainted Node, so that plain pods can run in it. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_node: bool,
    /// Sends it no new work, and moves Deployments and waiting Jobs to where they can go. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: bool,
}

/// The figures cover the pools that the hub may use, and stay as they were while the member is unreachable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct MemberClusterStatus {
    /// `Ready` is `Unknown` while the hub cannot tell what the member does. `InDoubt` is there while `inDoubt` is.
    pub conditions: Vec<Condition>,
    /// The most GPUs that the member lets the hub's tenants hold.
    pub limit: Option<u32>,
    /// How many of those it guarantees.
    pub guaranteed: u32,
    /// How many they hold.
    pub used_gpus: f64,
    /// How many their waiting pods ask for.
    pub waiting_gpus: f64,
    /// Its cards, by model.
    pub cards: BTreeMap<String, f64>,
    /// The GPUs that nobody holds.
    pub free_gpus: f64,
    /// The most of those that one node has.
    pub largest_free_node: f64,
    /// Its kinds of node, which admission judges work against.
    #[schemars(schema_with = "any_object")]
    pub hardware: Hardware,
    /// For each namespace: the hub has known the original of every copy that was made there up to this time.
    #[serde(skip_serializing_if = "is_default")]
    pub known_until: BTreeMap<String, Time>,
    /// For each namespace: the copies that have no original, where nothing says that it was deleted. They go on running.
    #[serde(skip_serializing_if = "is_default")]
    pub in_doubt: BTreeMap<String, Doubt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Doubt {
    /// The first few, each as `KIND NAME`.
    pub objects: Vec<String>,
    /// How many there are.
    pub count: u32,
    /// None of them was made later than this.
    pub until: Time,
}

salvaged!(MemberClusterStatus, |status, _| status);

/// The reason of a member's `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    Ready,
    /// The hub has not heard from it yet.
    Connecting,
    /// Its API server does not answer. Its work may well go on.
    Unreachable,
    /// It does not take the hub's credential. Its work may well go on.
    Withdrawn,
    /// It answers, but its queue does not run.
    SubletDown,
}

impl Health {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn is_out_of_sight(self) -> bool {
        matches!(self, Self::Unreachable | Self::Withdrawn)
    }
}

impl MemberCluster {
    pub fn ready(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == TenantStatus::READY)
    }

    pub fn health(&self) -> Health {
        let read = |ready: &Condition| serde_json::from_value(ready.reason.as_str().into()).ok();
        self.ready().and_then(read).unwrap_or(Health::Connecting)
    }

    /// What `sublet settle` has written.
    pub fn settled(&self) -> BTreeMap<String, Time> {
        self.annotations().get(super::SETTLED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// For each namespace: a copy that was made up to this time, and has no original, was deleted.
    pub fn known_until(&self) -> BTreeMap<String, Timestamp> {
        let mut known = BTreeMap::new();
        for (namespace, Time(until)) in self.settled().iter().chain(self.status.iter().flat_map(|it| &it.known_until)) {
            let latest = known.entry(namespace.clone()).or_insert(*until);
            *latest = (*until).max(*latest);
        }
        known
    }

    /// Its own, and one with its name.
    pub fn selectable_labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.labels().clone();
        labels.insert(label::CLUSTER.into(), self.name_any());
        labels
    }
}
