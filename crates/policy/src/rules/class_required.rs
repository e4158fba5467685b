//! A GPU pod needs a class: its own, an owner's, or its tenant's default.

use sublet_api::Wall;
use sublet_api::names::label::CLASS;

use super::{Findings, class_allowed};
use crate::pod::Pod;

pub(super) fn check(pod: &Pod, found: &mut Findings) {
    if pod.uses_gpus && pod.class_name().is_none() {
        let message = format!("it asks for GPUs but has no {CLASS} label");
        found.add(Wall::Gpus, "class-required", message, class_allowed::fix(pod));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{codes, gpu_pod, pod, refusals, spec};
    use crate::{Context, judge};

    #[test]
    fn only_gpu_pods_need_a_class() {
        assert_eq!(refusals(json!({}), &gpu_pod(None)), ["class-required"]);
        assert_eq!(refusals(json!({}), &pod(json!({"limits": {"nvidia.com/gpu": 0}}))), [""; 0]);
    }

    #[test]
    fn it_may_come_from_the_workload_an_owner_or_the_tenant() {
        let labels = json!({"workload-class": "training"});
        let job = json!({"metadata": {"labels": labels}, "spec": {"template": gpu_pod(None)}});
        assert_eq!(refusals(json!({}), &job), [""; 0]);
        assert_eq!(refusals(json!({"defaultClass": "training"}), &gpu_pod(None)), [""; 0]);
        let spec = spec(json!({}));
        let owned = Context { owner_class: Some("training"), ..Context::new("alpha", &spec) };
        assert_eq!(codes(judge(&gpu_pod(None), None, &owned)), [""; 0]);
    }
}
