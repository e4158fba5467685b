use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audit {
    /// How many there have been, dry runs aside.
    pub warnings: u64,
    /// How many of them broke each rule.
    pub by_code: BTreeMap<String, u64>,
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
