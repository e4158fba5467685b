use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::DNS_LABEL;
use crate::{is_default, names};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit",
    "message": crate::syntax::GUARANTEE_ABOVE_LIMIT,
}]))]
pub struct GpuBudget {
    /// GPUs guaranteed in the default pool: the GPU nodes that no GpuPool selects. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub guaranteed: u32,
    /// A hard cap over all pools, sub-tenants included. Default: none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub limit: Option<u32>,
    /// The most GPUs that it may hold on one node. Default: no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub max_per_node: Option<u32>,
    /// The most GPUs that one person's work may hold, sub-tenants included. Default: no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub max_per_user: Option<u32>,
    /// The GPU-hours that it may use in a calendar month in UTC, sub-tenants included. Default: no budget.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub hours_per_month: Option<f64>,
    /// What new work does once those are spent: `borrow` or `wait`. Running work goes on. Default: its parent's, or `borrow`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_spent: Option<WhenSpent>,
    /// Its share of idle GPUs, against its siblings' weights. With 0 it gets only what nobody else wants. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 100_000_000))]
    pub weight: Option<u32>,
    /// The most of `guaranteed` that others may borrow. The rest stays idle for it. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub lending_limit: Option<u32>,
    /// Evicts running work that is above a lowered `limit`. Default: false, and it runs to its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evict_over_limit: bool,
    /// What happens to a workload that does not fit under `limit`: `queue` (the default) lets it wait, `refuse` answers 403.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_full: Option<WhenFull>,
    /// Its budget in each named GpuPool.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 100))]
    pub pools: BTreeMap<String, PoolBudget>,
}

impl GpuBudget {
    /// Each guarantee above 0 with its pool, the default one included.
    pub fn guarantees(&self) -> impl Iterator<Item = (&str, u32)> {
        let named = self.pools.iter().map(|(pool, budget)| (pool.as_str(), budget.guaranteed));
        [(names::DEFAULT_POOL, self.guaranteed)].into_iter().chain(named).filter(|(_, n)| *n > 0)
    }

    pub fn guaranteed_in(&self, pool: &str) -> u32 {
        self.guarantees().find(|(name, _)| *name == pool).map_or(0, |(_, count)| count)
    }

    /// The part of its guarantee in a pool that it never lends.
    pub fn kept_in(&self, pool: &str) -> u32 {
        let own = self.lending_limit.filter(|_| pool == names::DEFAULT_POOL);
        let lent = own.or_else(|| self.pools.get(pool)?.lending_limit);
        lent.map_or(0, |lent| self.guaranteed_in(pool).saturating_sub(lent))
    }

    /// Whether a hub may use a pool, if this is its share. One that it does not name is closed.
    pub fn shares(&self, pool: &str) -> bool {
        self.pools.get(pool).map_or(pool == names::DEFAULT_POOL, |budget| budget.limit != Some(0))
    }

    pub fn guaranteed_in_all(&self) -> u32 {
        self.guarantees().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit",
    "message": crate::syntax::GUARANTEE_ABOVE_LIMIT,
}]))]
pub struct PoolBudget {
    /// GPUs guaranteed in this pool. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub guaranteed: u32,
    /// A hard cap in this pool. Default: none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub limit: Option<u32>,
    /// The most of this guarantee that others may borrow. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub lending_limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenFull {
    Queue,
    Refuse,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenSpent {
    #[default]
    Borrow,
    Wait,
}

/// A tenant's budget in one member cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterBudget {
    /// The name of a MemberCluster.
    #[schemars(pattern(DNS_LABEL), length(max = 56))]
    pub name: String,
    /// As the tenant's own `gpus`, with the member's pools. Default: no guarantee, and what is idle in the hub's share.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: GpuBudget,
}
