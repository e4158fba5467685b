//! Container defaults. A LimitRange cannot give these: it turns each maximum into a default, and
//! its defaults make pods with pod-level resources invalid.

use serde_json::json;
use sublet_api::{Compute, Wall};
use sublet_gpu::Quantity;
use sublet_workload::{Container, ContainerKind};

use super::{guaranteed, memory_share};
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "container-defaults",
    Wall::Compute,
    "gives a container the tenant's `containers.defaultRequest` and `containers.max` where it states none",
);

/// A quota on a resource refuses containers that do not request it.
const UNDER_QUOTA: Compute =
    Compute { cpu: Some(Quantity::from_millis(100)), memory: Some(Quantity::from_mebibytes(128)) };

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let rules = pod.rules();
    if pod.is_real_time() && pod.is_under(&guaranteed::RULE) {
        return;
    }
    let bounds = &rules.containers;
    for resource in Compute::RESOURCES {
        let (min, max) = (bounds.min.get(resource), bounds.max.get(resource));
        if pod.template.sets_for_whole_pod(resource) {
            limit_whole_pod(pod, resource, max, patch);
            continue;
        }
        // With a limit and no request, the API server would request the whole limit.
        let needed = [rules.quota.compute().get(resource), min, max].iter().any(Option::is_some);
        let default = bounds.default_request.get(resource).or(UNDER_QUOTA.get(resource).filter(|_| needed));
        let default = default.map(|amount| amount.max(min.unwrap_or(amount)).min(max.unwrap_or(Quantity::MAX)));

        for container in pod.containers.iter().filter(|c| c.kind != ContainerKind::Ephemeral) {
            // A real-time pod has to state its own limit, and a default would hide that it has not.
            if resource == "memory" && (memory_share::covers(pod, container) || pod.is_real_time()) {
                continue;
            }
            let request = container.request(resource);
            if let (None, Some(default)) = (request, default) {
                patch.set(&format!("{}/resources/requests/{resource}", container.pointer), json!(default));
            }
            // A request above the maximum is left for the rule, whose message is clearer.
            if let (None, Some(max)) = (container.limit(resource), max)
                && request.is_none_or(|request| request <= max)
            {
                patch.set(&format!("{}/resources/limits/{resource}", container.pointer), json!(max));
            }
        }
    }
}

/// Container defaults could add up to more than a pod-level amount, so the maximum goes on the pod.
fn limit_whole_pod(pod: &Pod, resource: &str, max: Option<Quantity>, patch: &mut Patch) {
    let is_unlimited =
        |c: &Container| c.limit(resource).is_none() && !(resource == "memory" && memory_share::covers(pod, c));
    if let Some(max) = max.filter(|max| pod.template.of_whole_pod("requests", resource) <= Some(*max))
        && pod.template.of_whole_pod("limits", resource).is_none()
        && pod.containers.iter().any(is_unlimited)
    {
        patch.set(&pod.at(&format!("resources/limits/{resource}")), json!(max));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{Case, pod};

    fn resources(tenant: Value, resources: Value) -> Value {
        Case::new(tenant).mutated(&pod(resources))["spec"]["containers"][0]["resources"].clone()
    }

    #[test]
    fn a_quota_brings_a_default_request_and_no_limit() {
        let tenant = json!({"quota": {"cpu": 4}});
        assert_eq!(resources(tenant.clone(), json!({})), json!({"requests": {"cpu": "100m"}}));
        let stated = json!({"requests": {"cpu": "8"}});
        assert_eq!(resources(tenant, stated.clone()), stated);
    }

    #[test]
    fn a_default_lies_within_the_bounds() {
        let tenant = json!({"containers": {"min": {"cpu": 1}, "max": {"memory": "64Mi"}}});
        assert_eq!(
            resources(tenant, json!({})),
            json!({"requests": {"cpu": "1", "memory": "64Mi"}, "limits": {"memory": "64Mi"}})
        );
    }

    #[test]
    fn a_pod_level_request_is_no_way_around_the_maximum() {
        let case = Case::new(json!({"containers": {"max": {"cpu": 4}}}));
        let requesting = |cpus: u32| crate::fixtures::with(pod(json!({})), "/spec/resources/requests/cpu", cpus);
        assert_eq!(case.mutated(&requesting(2))["spec"]["resources"]["limits"], json!({"cpu": "4"}));
        assert_eq!(case.refusals(&requesting(32)), ["container-bounds"]);
    }

    #[test]
    fn pod_level_resources_get_no_container_defaults() {
        let mut before = pod(json!({}));
        before["spec"]["resources"] = json!({"limits": {"cpu": "50m"}});
        let after = Case::new(json!({"containers": {"max": {"cpu": 32}}})).mutated(&before);
        assert_eq!(after["spec"]["containers"][0]["resources"], json!({}));
    }
}
