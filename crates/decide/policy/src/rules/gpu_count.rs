//! The API server refuses such a pod, but not a custom kind that holds its template.

use sublet_workload::pointer;

use super::prelude::*;

const RULE: Rule =
    Rule::new("gpu-count", Wall::Gpus, "a GPU request without an equal limit, or for a part of a GPU").always().early();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    for (container, name) in
        pod.containers.iter().flat_map(|container| pod.gpus.keys().map(move |name| (container, name)))
    {
        let Some(request) = container.request(name) else { continue };
        let field = pointer(&format!("{}/resources/requests", container.pointer), name);
        if !request.is_whole() {
            let message = format!("container {} asks for a part of {name}", container.name());
            found.add(&RULE, field, message, "request 1, and set the annotation sublet.dev/gpu-memory");
        } else if container.limit(name) != Some(request) {
            let message = format!("container {} requests {name} without an equal limit", container.name());
            found.add(&RULE, field, message, format!("set resources.limits to {name}: {request}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_limit_alone_is_enough_and_a_request_alone_is_not() {
        let refusals = |resources| Case::new(json!({"defaultClass": "training"})).refusals(&pod(resources));
        assert_eq!(refusals(json!({"limits": {"nvidia.com/gpu": "2"}})), NONE);
        assert_eq!(refusals(json!({"requests": {"nvidia.com/gpu": 1}})), ["gpu-count"]);
        assert_eq!(refusals(json!({"limits": {"nvidia.com/gpu": 0.5}})), ["gpu-count"]);
    }
}
