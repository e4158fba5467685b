use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::WhenSpent;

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
    /// The GPUs that are kept for its retries and later stages, beside those that it holds.
    pub kept: f64,
    /// The GPUs that its own waiting pods ask for.
    pub waiting_gpus: f64,
    /// How many of its own pods wait in the queue.
    pub waiting_pods: u32,
    /// The first few of those, with their reasons.
    pub next: Vec<WaitingPod>,
    /// The pools in which it has a guarantee, GPUs or waiting work.
    pub pools: Vec<PoolUsage>,
    /// The reservations that raise or lower its guarantee, now or later.
    pub reservations: Vec<Booking>,
    /// Its own budget of GPU-hours, and those of its ancestors.
    pub budgets: Vec<HourBudget>,
}

/// What a GpuReservation does to one tenant. It names no other tenant, since members read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Booking {
    /// The reservation's name.
    pub name: String,
    /// The pool.
    pub pool: String,
    /// So many GPUs are added to the guarantee. It is below 0 if the tenant gives them.
    pub gpus: i64,
    /// The same for the tenant's own pods alone, without its sub-tenants.
    pub own_gpus: i64,
    /// From this time.
    #[schemars(with = "String")]
    pub start: Timestamp,
    /// Until this time.
    #[schemars(with = "String")]
    pub end: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HourBudget {
    /// The tenant that has the budget.
    pub tenant: String,
    /// Its `gpus.hoursPerMonth`.
    pub hours_per_month: f64,
    /// The GPU-hours that it has used in this month, with its sub-tenants.
    pub used_hours: f64,
    /// The rest.
    pub left_hours: f64,
    /// What new work does once nothing is left.
    pub when_spent: WhenSpent,
}

impl HourBudget {
    /// From here on members are warned.
    pub fn is_nearly_spent(&self) -> bool {
        self.used_hours >= 0.8 * self.hours_per_month
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolUsage {
    /// The pool's name.
    pub name: String,
    /// The tenant's guarantee there.
    pub guaranteed: u32,
    /// The GPUs that it holds there.
    pub gpus: f64,
    /// The part of those that is beyond the guarantee.
    pub borrowed: f64,
    /// The part of the guarantee that others use.
    pub lent: f64,
    /// The GPUs of its largest block. A larger pod is promised nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_block: Option<u32>,
    /// Why it cannot count on all of the guarantee.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortage: Option<Shortage>,
    /// The pool's free GPUs, while the tenant's work waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free: Option<f64>,
    /// The most of those on one node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_on_one_node: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shortage {
    /// `PoolTooSmall`, `BlockTaken` or `Separation`.
    pub reason: String,
    /// The same, as a sentence.
    pub message: String,
    /// What an admin can do about it.
    pub fix: String,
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
