//! Each GpuPool's status.

use serde_json::{Value, json};
use sublet_api::{GpuPool, GpuPoolStatus, TenantStatus, Validate};
use sublet_gpu::Gpus;

use crate::status::condition;
use crate::world::World;

/// The patch for each pool whose status is out of date.
pub(crate) fn statuses(world: &World) -> Vec<(String, Value)> {
    let stale = |(name, pool): (&String, &GpuPool)| {
        let status = status(name, pool, world);
        (pool.status.as_ref() != Some(&status)).then(|| (name.clone(), json!({"status": status})))
    };
    world.pools.iter().filter_map(stale).collect()
}

fn status(name: &str, pool: &GpuPool, world: &World) -> GpuPoolStatus {
    let pools = &world.cluster.environment.pools;
    let selected = world.nodes.iter().filter(|node| pools.selecting(&node.labels).any(|other| other == name));
    let (held, lost): (Vec<_>, Vec<_>) = selected.partition(|node| pools.of_node(&node.labels) == name);

    let (ready, reason, message) = match (pool.validate().first(), lost.first()) {
        (Some(wrong), _) => (false, "InvalidSpec", format!("{}: {}", wrong.field, wrong.message)),
        (_, Some(node)) => {
            let (node, holder) = (&node.name, pools.of_node(&node.labels));
            (false, "Overlap", format!("it selects node {node}, which is in pool {holder}; narrow one selector"))
        }
        _ => (true, "InForce", "it holds every GPU node that it selects".into()),
    };
    let before = pool.status.as_ref().map_or(&[][..], |status| &status.conditions);
    GpuPoolStatus {
        conditions: vec![condition(before, pool.metadata.generation, (TenantStatus::READY, ready), reason, message)],
        nodes: held.len().try_into().unwrap_or(u32::MAX),
        gpus: held.iter().map(|node| node.inventory.total()).sum::<Gpus>().rounded(),
    }
}
