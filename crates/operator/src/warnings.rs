//! What a change is allowed to do, though its author may not mean it.

use kube::{Api, Client};
use sublet_api::{Overpromise, Tenant};

use crate::desired::Desired;
use crate::world::World;

pub(crate) fn of_pools(desired: &Desired, world: &World, proposed: &[String]) -> Vec<String> {
    let (pools, catalogue) = (&desired.environment.pools, &desired.environment.settings.catalogue);
    let is_empty = |pool: &&String| {
        pools.spec(pool).is_some_and(|spec| spec.elastic.is_none())
            && world.nodes.iter().all(|node| pools.of_node(&node.labels) != *pool)
    };
    let empty = proposed
        .iter()
        .filter(is_empty)
        .map(|pool| format!("pool {pool} would hold no GPU node; check its nodeSelector"));
    let specs = desired.tree.iter().filter_map(|(_, resolved)| resolved.in_force.as_ref());
    let short = Overpromise::all(specs, world.nodes.iter().map(AsRef::as_ref), pools, catalogue);
    empty.chain(short.iter().map(|short| format!("{short}; {}", Overpromise::FIX))).collect()
}

/// For each tenant that holds more than its new limit.
pub(crate) async fn of_limits(client: &Client, before: &Desired, after: &Desired) -> kube::Result<Vec<String>> {
    let limit_of = |desired: &Desired, name| {
        let budget = &desired.tree.in_force(name)?.gpus;
        Some((budget.limit?, budget.evict_over_limit))
    };
    let mut warnings = Vec::new();
    for (name, _) in after.tree.iter().filter(|(name, _)| before.tree.in_force(name).is_some()) {
        let Some((limit, evicts)) = limit_of(after, name).filter(|new| Some(*new) != limit_of(before, name)) else {
            continue;
        };
        // The operator's own watch leaves the use out.
        let status = Api::<Tenant>::all(client.clone()).get_opt(name).await?.and_then(|tenant| tenant.status);
        let held = status.unwrap_or_default().usage.gpus;
        if held > f64::from(limit) {
            let then = if evicts {
                "evictOverLimit would evict work at once"
            } else {
                "its work would go on, and no more would start"
            };
            warnings.push(format!("tenant {name} holds {held} GPUs, which is above a limit of {limit}: {then}"));
        }
    }
    Ok(warnings)
}
