use serde_json::json;
use sublet_api::Wall;
use sublet_gpu::{Gpus, Quantity};
use sublet_workload::Container;

use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "memory-share",
    Wall::Gpus,
    "limits a GPU container that has no memory limit to its GPUs' share of a node's memory",
);

/// Whether a container's memory is this change's to set, and not that of the defaults for CPU pods.
pub(super) fn covers(pod: &Pod, container: &Container) -> bool {
    pod.is_under(&RULE)
        && pod.gpus_of(container) > 0
        && !pod.is_real_time()
        && !pod.template.sets_for_whole_pod("memory")
}

/// A container's part of the pod's share of its node.
pub(super) fn share(pod: &Pod, container: &Container, resource: &str, scale: fn(Quantity) -> u64) -> Option<u64> {
    let all = pod.gpus.values().fold(0, |sum: u64, count| sum.saturating_add(count.units()));
    Some(pod.choice()?.share_of(resource, scale)?.saturating_mul(pod.gpus_of(container)) / all.max(1))
}

/// What to request of a share. The rest is left to the node's daemons and to sidecars, so that pods
/// can still take all of a node's GPUs.
pub(super) fn with_headroom(share: u64) -> u64 {
    share / 10 * 9
}

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let (rules, bounds) = (pod.rules(), &pod.rules().containers);
    let bound = |bound: Option<Quantity>| bound.filter(|_| rules.enforces(Wall::Compute));
    for container in pod.containers.iter().filter(|c| covers(pod, c) && c.limit("memory").is_none()) {
        let (name, stated) = (container.name(), container.request("memory"));
        let share = share(pod, container, "memory", Quantity::mebibytes).map(Quantity::from_mebibytes);
        let Some(limit) = share.into_iter().chain(bound(bounds.max.memory)).min() else {
            patch
                .warn(RULE.code, format!("container {name} has no memory limit, and gets its GPUs' share of its node"));
            continue;
        };
        let limit = limit.max(stated.or(bound(bounds.min.memory)).unwrap_or_default());
        patch.set(&format!("{}/resources/limits/memory", container.pointer), json!(limit));
        if stated.is_none() {
            let request = with_headroom(limit.mebibytes()).min(of_quota(pod).unwrap_or(u64::MAX));
            let request = Quantity::from_mebibytes(request).max(bound(bounds.min.memory).unwrap_or_default());
            patch.set(&format!("{}/resources/requests/memory", container.pointer), json!(request));
        }
        patch.warn(
            RULE.code,
            format!("container {name} has no memory limit, and gets {limit}, its GPUs' share of a node"),
        );
    }
}

/// In MiB, the pod's GPUs' share of the tenant's memory quota, so that a default cannot use that up
/// while GPUs are still to be had.
fn of_quota(pod: &Pod) -> Option<u64> {
    const A_NODE: u32 = 8;
    let budget = &pod.context.spec.gpus;
    let gpus = Gpus::cards(budget.limit.unwrap_or(budget.guaranteed_in_all().max(A_NODE)));
    let of_pod = with_headroom(pod.value(|_| false).part_of(pod.rules().quota.memory?.mebibytes(), gpus));
    Some(of_pod / pod.containers.iter().filter(|container| covers(pod, container)).count().max(1) as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{Case, asking, with};

    fn memory(tenant: Value, pod: &Value) -> [Value; 2] {
        let after = Case::new(tenant).mixed_cluster().mutated(pod);
        ["requests", "limits"].map(|part| after["spec"]["containers"][0]["resources"][part]["memory"].clone())
    }

    #[test]
    fn two_of_eight_gpus_come_with_a_quarter_of_the_memory() {
        let pod = asking("training", 2, json!({}));
        assert_eq!(memory(json!({"containers": {"defaultRequest": {"memory": "1Gi"}}}), &pod), ["117963Mi", "128Gi"]);
        assert!(Case::new(json!({})).mixed_cluster().warnings(&pod).contains("no memory limit, and gets 128Gi"));
        assert_eq!(memory(json!({"containers": {"max": {"memory": "10Gi"}}}), &pod), ["9Gi", "10Gi"]);
        assert_eq!(memory(json!({"quota": {"memory": "40Gi"}, "gpus": {"limit": 4}}), &pod), ["18Gi", "128Gi"]);
    }

    #[test]
    fn what_a_container_states_is_kept() {
        let stating = |part: &str| {
            with(asking("training", 1, json!({})), &format!("/spec/containers/0/resources/{part}/memory"), "100Gi")
        };
        assert_eq!(memory(json!({}), &stating("requests")), ["100Gi", "100Gi"]);
        assert_eq!(memory(json!({}), &stating("limits")), [Value::Null, json!("100Gi")]);
    }
}
