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

/// The least that a default request may be.
const FLOOR: Quantity = Quantity::from_mebibytes(128);

/// Whether a container's memory is this change's to set, and not that of the defaults for CPU pods.
pub(super) fn covers(pod: &Pod, container: &Container) -> bool {
    pod.gpus_of(container) > 0 && !pod.is_real_time() && pod.is_under(&RULE)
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
    if pod.is_real_time() || pod.template.of_whole_pod("limits", "memory").is_some() {
        return;
    }
    if pod.uses_gpus && pod.gpus.is_empty() && pod.containers.iter().all(|c| c.limit("memory").is_none()) {
        patch.warn(RULE.code, "it has no memory limit, and gets none: the node behind a DRA claim is not known yet");
    }
    let unlimited: Vec<_> = pod.containers.iter().filter(|c| covers(pod, c) && c.limit("memory").is_none()).collect();
    let bound = |bound: Option<Quantity>| bound.filter(|_| pod.rules().enforces(Wall::Compute));
    let (min, max) = (bound(pod.rules().containers.min.memory), bound(pod.rules().containers.max.memory));
    let of_pod = pod.template.of_whole_pod("requests", "memory");
    for container in &unlimited {
        let (name, stated) = (container.name(), container.request("memory"));
        let share = share(pod, container, "memory", Quantity::mebibytes).map(Quantity::from_mebibytes);
        let Some(limit) = share.into_iter().chain(max).min() else {
            patch
                .warn(RULE.code, format!("container {name} has no memory limit, and gets its GPUs' share of its node"));
            continue;
        };
        let limit = limit.max(stated.or(of_pod).or(min).unwrap_or_default());
        patch.set(&format!("{}/resources/limits/memory", container.pointer), json!(limit));
        if stated.is_none() {
            // The API server would request the whole limit, which a pod-level request does not cover.
            let request =
                if of_pod.is_some() { Quantity::ZERO } else { default_request(pod, limit, share, unlimited.len()) };
            let request = request.max(min.unwrap_or_default());
            patch.set(&format!("{}/resources/requests/memory", container.pointer), json!(request));
        }
        patch.warn(
            RULE.code,
            format!("container {name} has no memory limit, and gets {limit}, its GPUs' share of a node"),
        );
    }
}

/// For one of `count` containers. With what the pod already requests, it stays within the pod's GPUs'
/// share of a node and of the tenant's quota, so that a default never keeps a pod from running.
fn default_request(pod: &Pod, limit: Quantity, share: Option<Quantity>, count: usize) -> Quantity {
    const A_NODE: u32 = 8;
    let (budget, count) = (&pod.context.spec.gpus, count as u64);
    let gpus = Gpus::cards(budget.limit.unwrap_or(budget.guaranteed_in_all().max(A_NODE)));
    let of_quota = pod.rules().quota.memory.map(|quota| pod.value(|_| false).part_of(quota.mebibytes(), gpus) / count);
    let stated = pod.request.get("memory").map_or(0, |memory| memory.mebibytes()) / count;
    let shares = share.map(Quantity::mebibytes).into_iter().chain(of_quota);
    let room = shares.map(|share| with_headroom(share).saturating_sub(stated));
    Quantity::from_mebibytes(room.fold(with_headroom(limit.mebibytes()), u64::min)).max(FLOOR).min(limit)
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
    fn the_default_leaves_room_for_what_the_pod_already_requests() {
        let sidecar =
            json!([{"name": "data", "restartPolicy": "Always", "resources": {"requests": {"memory": "60Gi"}}}]);
        let pod = with(asking("training", 8, json!({})), "/spec/initContainers", sidecar);
        assert_eq!(memory(json!({}), &pod), ["410412Mi", "512Gi"]);
        assert_eq!(memory(json!({"quota": {"memory": "64Gi"}}), &pod), ["128Mi", "512Gi"]);
        let whole = with(asking("training", 1, json!({})), "/spec/resources/requests/memory", "1Gi");
        assert_eq!(memory(json!({}), &whole), ["0", "64Gi"]);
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
