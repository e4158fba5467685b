//! What a tenant's pods and workloads take of its limit.

use std::collections::BTreeMap;

use sublet_gpu::Gpus;

#[derive(Clone, Debug)]
pub struct Ask {
    pub namespace: String,
    /// Such as `Pod/a`, `Job/a`, or for a gang by labels `label/a`. A later ask replaces an earlier one of its name.
    pub(crate) name: String,
    /// For a pod, the names that its workload may have asked under. What it holds is then a part of that ask.
    pub(crate) wholes: Vec<String>,
    pub(crate) gpus: Gpus,
}

/// What a tenant and its sub-tenants hold and wait for.
#[derive(Clone, Debug)]
pub struct Occupancy {
    pub tenant: String,
    pub limit: u32,
    pub asks: Vec<Ask>,
}

/// What all these take together.
pub(crate) fn total<'a>(asks: impl IntoIterator<Item = &'a Ask>) -> Gpus {
    let asks: BTreeMap<_, _> = asks.into_iter().map(|ask| ((&ask.namespace, &ask.name), ask)).collect();
    let mut left: BTreeMap<_, _> = asks.iter().map(|(key, ask)| (*key, ask.gpus)).collect();
    for ask in asks.values() {
        for whole in &ask.wholes {
            left.entry((&ask.namespace, whole)).and_modify(|left| *left = left.saturating_sub(ask.gpus));
        }
    }
    left.into_values().sum()
}
