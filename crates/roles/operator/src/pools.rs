//! Each GpuPool's status.

use std::sync::Arc;

use serde_json::{Value, json};
use sublet_api::{ConditionReason, GpuPool, GpuPoolStatus, TenantStatus, Validate};
use sublet_gpu::mig::Partitioning;
use sublet_gpu::{Catalogue, Gpus, NodeHardware};
use sublet_runtime::condition;

use crate::settings::describe;
use crate::snapshot::Snapshot;

/// The patch for each pool whose status is out of date.
pub(crate) fn statuses(snapshot: &Snapshot) -> Vec<(String, Value)> {
    let stale = |(name, pool): (&String, &GpuPool)| {
        let status = status(name, pool, snapshot);
        (pool.status.as_ref() != Some(&status)).then(|| (name.clone(), json!({"status": status})))
    };
    snapshot.pools.iter().filter_map(stale).collect()
}

fn status(name: &str, pool: &GpuPool, snapshot: &Snapshot) -> GpuPoolStatus {
    let pools = &snapshot.cluster.environment.pools;
    let selected = snapshot.nodes.iter().filter(|node| pools.selecting(&node.labels).any(|other| other == name));
    let (held, lost): (Vec<_>, Vec<_>) = selected.partition(|node| pools.of_node(&node.labels) == name);

    let (ready, reason, message) = match (pool.validate().first(), lost.first()) {
        _ if let Some(unreadable) = &pool.spec.unreadable => {
            (false, ConditionReason::Unreadable, describe(unreadable, "nothing starts on its nodes"))
        }
        (Some(wrong), _) => (false, ConditionReason::InvalidSpec, wrong.to_string()),
        (_, Some(node)) => {
            let (node, holder) = (&node.name, pools.of_node(&node.labels));
            (
                false,
                ConditionReason::Overlap,
                format!("it selects node {node}, which is in pool {holder}; narrow one selector"),
            )
        }
        _ => (true, ConditionReason::InForce, "it holds every GPU node that it selects".into()),
    };
    let before = pool.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let generation = pool.metadata.generation;
    let mig = pools.mig_on_demand(name).map(|_| {
        let (is_well, reason, message) = mig_on_demand(&held, snapshot);
        condition(before, generation, (GpuPoolStatus::MIG_ON_DEMAND, is_well), reason.code(), message)
    });
    let ready = condition(before, generation, (TenantStatus::READY, ready), reason.code(), message);
    GpuPoolStatus {
        conditions: [ready].into_iter().chain(mig).collect(),
        nodes: held.len().try_into().unwrap_or(u32::MAX),
        gpus: held.iter().map(|node| node.inventory.total()).sum::<Gpus>().rounded(),
    }
}

fn mig_on_demand(nodes: &[&Arc<NodeHardware>], snapshot: &Snapshot) -> (bool, ConditionReason, String) {
    const MAX_NAMED: usize = 8;
    let managed = || nodes.iter().filter_map(|node| Some((node, node.mig.as_ref()?)));
    let list = |describe: fn(&Partitioning) -> Option<String>| {
        let each = managed().filter_map(|(node, mig)| Some(format!("{}: {}", node.name, describe(mig)?)));
        each.take(MAX_NAMED).collect::<Vec<_>>().join("; ")
    };
    let failures = list(|mig| {
        let failure = mig.failure()?;
        let (layout, reason, retry) = (&failure.layout, &failure.reason, failure.retry_after);
        Some(format!("the change to {layout} failed ({reason}), and none is tried before {retry:.0}"))
    });
    let can_be_cut = |(node, mig): (&&Arc<NodeHardware>, &Partitioning)| {
        let layouts =
            snapshot.cluster.environment.pools.layouts(mig, &node.labels, &node.allocatable, &Catalogue::default());
        layouts.iter().any(|(layout, _)| !layout.is_whole())
    };
    let changed = list(|mig| match mig.changing_to() {
        Some(layout) => Some(format!("changing to {}", layout.name)),
        None => mig.is_cut().then(|| mig.layout().name),
    });
    if !failures.is_empty() {
        (false, ConditionReason::ChangeFailed, failures)
    } else if !managed().any(can_be_cut) {
        let message = "none of its nodes can be cut; one needs whole MIG cards, mig-manager at all-disabled, a \
                       legal layout, and with the single strategy a pool that does not select by gpu.product";
        (false, ConditionReason::NoNode, message.into())
    } else if changed.is_empty() {
        (true, ConditionReason::Whole, "every card is whole".into())
    } else {
        (true, ConditionReason::Cut, changed)
    }
}
