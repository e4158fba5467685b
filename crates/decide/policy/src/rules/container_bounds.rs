use super::prelude::*;

const RULE: Rule = Rule::new(
    "container-bounds",
    Wall::Compute,
    "a container outside the tenant's `containers.min` and `containers.max`",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let bounds = &pod.rules().containers;
    for container in &pod.containers {
        let (name, field) = (container.name(), || format!("{}/resources", container.pointer));
        for (resource, min) in bounds.min.amounts() {
            if let Some(request) = container.request(resource).filter(|request| *request < min) {
                let message = format!("container {name} requests {request} {resource}, and the least here is {min}");
                found.add(&RULE, field(), message, format!("request {min} or more"));
            }
        }
        for (resource, max) in bounds.max.amounts() {
            // Without a limit of its own, a container may use all of the pod's.
            let of_pod = || ["limits", "requests"].iter().find_map(|part| pod.template.of_whole_pod(part, resource));
            let most = container.limit(resource).or_else(of_pod).max(container.request(resource));
            if let Some(most) = most.filter(|most| *most > max) {
                let message = format!("container {name} may use {most} {resource}, and the most here is {max}");
                found.add(&RULE, field(), message, format!("set its request and limit to {max} or less"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn requests_and_limits_are_both_bound() {
        let case = Case::new(json!({"containers": {"min": {"cpu": 1}, "max": {"cpu": 8}}}));
        for (resources, refused) in [
            (json!({}), false),
            (json!({"requests": {"cpu": 1}, "limits": {"cpu": 8}}), false),
            (json!({"requests": {"cpu": "500m"}}), true),
            (json!({"requests": {"cpu": 9}}), true),
            (json!({"requests": {"cpu": 1}, "limits": {"cpu": 9}}), true),
        ] {
            let expected = Vec::from_iter(refused.then_some("container-bounds"));
            assert_eq!(case.refusals(&pod(resources.clone())), expected, "{resources}");
        }
    }
}
