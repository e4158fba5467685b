use super::prelude::*;

const RULE: Rule = Rule::new(
    "runtime-class",
    Wall::PodSecurity,
    "a runtime class outside the tenant's `runtimeClasses`, if it lists any",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let (Some(allowed), name) = (&pod.rules().runtime_classes, text(&pod.spec()["runtimeClassName"])) else { return };
    if !name.is_empty() && !allowed.iter().any(|class| class == name) {
        let fix = one_of(allowed).map_or("remove runtimeClassName".into(), |names| format!("use {names}"));
        found.add(&RULE, pod.at("runtimeClassName"), format!("the runtime class {name} is not allowed here"), fix);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_list_is_optional() {
        let pod = with(pod(json!({})), "/spec/runtimeClassName", "nvidia");
        assert_eq!(Case::new(json!({})).refusals(&pod), NONE);
        assert_eq!(Case::new(json!({"runtimeClasses": ["gvisor"]})).refusals(&pod), ["runtime-class"]);
    }
}
