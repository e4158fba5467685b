use sublet_api::names::label::CLASS;

use super::prelude::*;

const RULE: Rule = Rule::new(
    "class-required",
    Wall::Gpus,
    "a GPU pod with no class of its own, from an owner, or from the tenant's `defaultClass`",
)
.always();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    if pod.uses_gpus && pod.class_name().is_none() {
        let message = format!("it asks for GPUs but has no {CLASS} label");
        found.add(&RULE, pod.place_of_gpus(), message, super::class_allowed::fix(pod));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn only_gpu_pods_need_a_class() {
        assert_eq!(Case::new(json!({})).refusals(&gpu_pod(None)), ["class-required"]);
        assert_eq!(Case::new(json!({})).refusals(&pod(json!({"limits": {"nvidia.com/gpu": 0}}))), NONE);
    }

    #[test]
    fn it_may_come_from_the_workload_an_owner_or_the_tenant() {
        let mut case = Case::new(json!({}));
        assert_eq!(case.refusals(&with(job(1, gpu_pod(None)), "/metadata/labels/workload-class", "training")), NONE);
        case.lookups.owners = [json!({"metadata": {"labels": {"workload-class": "training"}}})].into();
        assert_eq!(case.refusals(&gpu_pod(None)), NONE);
        assert_eq!(Case::new(json!({"defaultClass": "training"})).refusals(&gpu_pod(None)), NONE);
    }
}
