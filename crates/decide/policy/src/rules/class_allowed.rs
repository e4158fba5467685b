use sublet_api::names::label::CLASS;

use super::prelude::*;

const UNKNOWN: Rule = Rule::new("class-unknown", Wall::Gpus, "a class that does not exist").always();
const NOT_ALLOWED: Rule =
    Rule::new("class-not-allowed", Wall::Gpus, "a class that is not among the tenant's `classes`");
pub(super) const CHECK: Check = Check(&[UNKNOWN, NOT_ALLOWED], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let Some(name) = pod.class_name() else { return };
    let (rule, message) = match pod.class() {
        Some(class) if pod.rules().allowed_classes().contains(&class) => return,
        Some(class) => (&NOT_ALLOWED, format!("tenant {} may not use the class {class}", pod.context.tenant)),
        None => (&UNKNOWN, format!("{name:?} is not a workload class")),
    };
    found.add(rule, pod.place_of("labels", CLASS), message, fix(pod));
}

pub(super) fn fix(pod: &Pod) -> String {
    match one_of(pod.rules().allowed_classes()) {
        _ if !pod.uses_gpus => "remove priorityClassName".into(),
        Some(classes) => format!("set the label {CLASS} to {classes}"),
        None => "ask an admin to add a class to the Tenant's classes".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_class_has_to_exist_and_be_granted() {
        let case = Case::new(json!({"classes": ["training"]}));
        assert_eq!(case.refusals(&gpu_pod(Some("training"))), NONE);
        assert_eq!(case.refusals(&gpu_pod(Some("interactive"))), ["class-not-allowed"]);
        assert_eq!(case.refusals(&gpu_pod(Some("trainig"))), ["class-unknown"]);
        let by_priority = with(pod(json!({})), "/spec/priorityClassName", "sublet-real-time");
        assert_eq!(Case::new(json!({})).refusals(&by_priority), ["class-not-allowed"]);
    }
}
