//! A pod's class must exist, and be one of its tenant's `classes`.

use sublet_api::Wall;
use sublet_api::names::label::CLASS;

use super::{Findings, one_of};
use crate::pod::Pod;

pub(super) fn check(pod: &Pod, found: &mut Findings) {
    let (Some(name), context) = (pod.class_name(), pod.context) else { return };
    match pod.class() {
        None => found.add(Wall::Gpus, "class-unknown", format!("{name:?} is not a workload class"), fix(pod)),
        Some(class) if !context.spec.rules.allowed_classes().contains(&class) => {
            let message = format!("tenant {} may not use the class {class}", context.tenant);
            found.add(Wall::Gpus, "class-not-allowed", message, fix(pod));
        }
        Some(_) => {}
    }
}

pub(super) fn fix(pod: &Pod) -> String {
    match one_of(pod.context.spec.rules.allowed_classes()) {
        _ if !pod.uses_gpus => "remove priorityClassName".into(),
        Some(classes) => format!("set the label {CLASS} to {classes}"),
        None => "ask an admin to add a class to the Tenant's classes".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{gpu_pod, pod, refusals};

    #[test]
    fn real_time_has_to_be_granted() {
        let serving = gpu_pod(Some("real-time"));
        assert_eq!(refusals(json!({}), &serving), ["class-not-allowed"]);
        assert_eq!(refusals(json!({"classes": ["real-time"]}), &serving), [""; 0]);
        assert_eq!(refusals(json!({}), &gpu_pod(Some("trainig"))), ["class-unknown"]);
    }

    #[test]
    fn naming_the_priority_class_is_no_way_around() {
        let mut pod = pod(json!({}));
        pod["spec"]["priorityClassName"] = json!("sublet-real-time");
        assert_eq!(refusals(json!({}), &pod), ["class-not-allowed"]);
    }
}
