//! A Guaranteed pod is the last that the kubelet evicts, and can get CPUs of its own.

use serde_json::json;
use sublet_api::Compute;
use sublet_gpu::Quantity;
use sublet_workload::{Container, ContainerKind};

use super::memory_share::{share, with_headroom};
use crate::patch::Patch;
use crate::pod::{GUARANTEED, Pod, is_injected};
use crate::rule::Rule;

pub(super) const RULE: Rule = GUARANTEED;

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    if !pod.is_real_time() {
        return;
    }
    let containers = || pod.containers.iter().filter(|container| container.kind != ContainerKind::Ephemeral);
    let mut settle = |at: &str, resource: &str, stated: [Option<Quantity>; 2], amount: Quantity| {
        for (part, _) in ["limits", "requests"].into_iter().zip(stated).filter(|(_, stated)| *stated != Some(amount)) {
            patch.set(&format!("{at}/resources/{part}/{resource}"), json!(amount));
        }
    };
    // With pod-level resources, only those decide.
    let for_whole_pod = Compute::RESOURCES.iter().any(|resource| pod.template.sets_for_whole_pod(resource));
    for resource in Compute::RESOURCES {
        let amount = |container: &Container| match container.limit(resource) {
            Some(limit) => Some(limit),
            None if is_injected(container) => container.request(resource).max(Some(for_a_proxy(pod, resource))),
            None => container.request(resource).or((resource == "cpu").then(|| cpus(pod, container))),
        };
        if for_whole_pod {
            let stated = ["limits", "requests"].map(|part| pod.template.of_whole_pod(part, resource));
            let of_containers = containers().filter_map(amount).reduce(|sum, amount| sum + amount);
            if let Some(amount) = stated[0].or(of_containers.max(stated[1])) {
                settle(&pod.template.pointer, resource, stated, amount);
            }
            continue;
        }
        for container in containers() {
            if let Some(amount) = amount(container) {
                settle(&container.pointer, resource, [container.limit(resource), container.request(resource)], amount);
            }
        }
    }
}

/// These are the limits that Knative suggests. As a limit, a proxy's tiny request would throttle every call.
fn for_a_proxy(pod: &Pod, resource: &str) -> Quantity {
    let bounds = &pod.rules().containers;
    let (usual, least, most) = match resource {
        "cpu" => (Quantity::from_units(1), bounds.min.cpu, bounds.max.cpu),
        _ => (Quantity::from_mebibytes(800), bounds.min.memory, bounds.max.memory),
    };
    usual.max(least.unwrap_or_default()).min(most.unwrap_or(Quantity::MAX))
}

fn cpus(pod: &Pod, container: &Container) -> Quantity {
    let (bounds, quota) = (&pod.rules().containers, pod.rules().quota.cpu);
    // Under a quota, a generous default could use all of it.
    let share = share(pod, container, "cpu", |cpus| cpus.units() * 10).filter(|_| quota.is_none());
    let whole = Quantity::from_units(with_headroom(share.unwrap_or(0)) / 10);
    let whole = whole.saturating_sub(pod.request.get("cpu").copied().unwrap_or_default()).max(Quantity::from_units(1));
    whole.max(bounds.min.cpu.unwrap_or_default()).min(bounds.max.cpu.unwrap_or(Quantity::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Case, asking, with};

    #[test]
    fn a_template_is_judged_by_the_requests_that_its_pods_will_have() {
        let resources = json!({"limits": {"nvidia.com/gpu": 1, "memory": "100Gi"}, "requests": {"memory": "8Gi"}});
        let pod = with(asking("real-time", 1, json!({})), "/spec/containers/0/resources", resources);
        assert_eq!(
            Case::new(json!({"classes": ["real-time"], "gpus": {"guaranteed": 1}, "quota": {"memory": "64Gi"}}))
                .refusals(&pod),
            ["over-quota"]
        );
    }

    #[test]
    fn every_container_ends_with_requests_equal_to_limits() {
        let case = Case::new(json!({"classes": ["real-time"]})).mixed_cluster();
        let pod = with(asking("real-time", 2, json!({})), "/spec/containers/0/resources/limits/memory", "8Gi");
        let pod = with(pod, "/spec/containers/0/resources/requests/memory", "1Gi");
        let init = json!([{"name": "init", "resources": {"limits": {"memory": "1Gi"}, "requests": {"cpu": 2}}}]);
        let spec = &case.mutated(&with(pod.clone(), "/spec/initContainers", init))["spec"];
        let main = json!({"limits": {"cpu": "12", "memory": "8Gi", "nvidia.com/gpu": 2}, "requests": {"cpu": "12", "memory": "8Gi"}});
        assert_eq!(spec["containers"][0]["resources"], main);
        assert_eq!(spec["initContainers"][0]["resources"]["limits"], json!({"cpu": "2", "memory": "1Gi"}));

        let whole = case.mutated(&with(pod, "/spec/resources/limits/cpu", 4));
        let expected = json!({"limits": {"cpu": 4, "memory": "8Gi"}, "requests": {"cpu": "4", "memory": "8Gi"}});
        assert_eq!(whole["spec"]["resources"], expected);
    }
}
