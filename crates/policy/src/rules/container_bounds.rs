//! Each container's CPU and memory lie within the tenant's `containers.min` and `containers.max`.

use sublet_api::Wall;
use sublet_workload::quantities;

use super::Findings;
use crate::pod::Pod;

const CODE: &str = "container-bounds";

pub(super) fn check(pod: &Pod, found: &mut Findings) {
    let bounds = &pod.context.spec.rules.containers;
    for container in pod.template.containers() {
        let name = container.name();
        for (resource, min) in bounds.min.amounts() {
            if let Some(request) = container.request(resource).filter(|request| *request < min) {
                let message = format!("container {name} requests {request} {resource}, and the least here is {min}");
                found.add(Wall::Compute, CODE, message, format!("request {min} or more"));
            }
        }
        for (resource, max) in bounds.max.amounts() {
            // Without a limit of its own, a container may use all of the pod's.
            let of_pod = || quantities(&pod.template.spec["resources"]["limits"]).get(resource).copied();
            let most = container.limit(resource).or_else(of_pod).max(container.request(resource));
            if let Some(most) = most.filter(|most| *most > max) {
                let message = format!("container {name} may use {most} {resource}, and the most here is {max}");
                found.add(Wall::Compute, CODE, message, format!("set its request and limit to {max} or less"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{pod, refusals};

    #[test]
    fn requests_and_limits_are_both_bound() {
        let tenant = json!({"containers": {"min": {"cpu": 1}, "max": {"cpu": 8}}});
        for (resources, refused) in [
            (json!({}), false),
            (json!({"requests": {"cpu": 1}, "limits": {"cpu": 8}}), false),
            (json!({"requests": {"cpu": "500m"}}), true),
            (json!({"requests": {"cpu": 9}}), true),
            (json!({"requests": {"cpu": 1}, "limits": {"cpu": 9}}), true),
        ] {
            let expected = Vec::from_iter(refused.then_some("container-bounds"));
            assert_eq!(refusals(tenant.clone(), &pod(resources.clone())), expected, "{resources}");
        }
    }
}
