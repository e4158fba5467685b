//! One rule to a file. To add one, write its file and list it here.

mod class_allowed;
mod class_required;
mod container_bounds;
mod node_name;
mod resize;
mod storage_class;
mod tenant_missing;
mod volume_used;

use serde_json::Value;
use sublet_api::{Wall, WallMode};
use sublet_workload::Template;

use crate::pod::Pod;
use crate::{Context, Verdict, Violation};

const POD_RULES: &[fn(&Pod, &mut Findings)] = &[
    tenant_missing::check_pod,
    class_required::check,
    class_allowed::check,
    node_name::check,
    container_bounds::check,
];

const CLAIM_RULES: &[fn(&Value, &Context, &mut Findings)] =
    &[tenant_missing::check_claim, storage_class::check, volume_used::check];

/// Judges an object of any kind. With `old` it is an update, which is refused only for what it adds.
pub fn judge(object: &Value, old: Option<&Value>, context: &Context) -> Verdict {
    let mut found = findings(object, context);
    if let Some(old) = old {
        let before = findings(old, context).0;
        found.0.retain(|finding| !before.contains(finding));
        if object["kind"] == "Pod" {
            resize::check(&Pod::new(Template::of_pod(object), context), &Template::of_pod(old), &mut found);
        }
    }
    let mut verdict = Verdict::default();
    for (wall, violation) in found.0 {
        let list = match context.spec.rules.mode_of(wall) {
            WallMode::Enforce => &mut verdict.violations,
            WallMode::Audit => &mut verdict.audited,
            WallMode::External => continue,
        };
        if !list.contains(&violation) {
            list.push(violation);
        }
    }
    verdict
}

fn findings(object: &Value, context: &Context) -> Findings {
    let mut found = Findings::default();
    if object["kind"] == "PersistentVolumeClaim" {
        CLAIM_RULES.iter().for_each(|check| check(object, context, &mut found));
    }
    for template in Template::all_in(object) {
        let pod = Pod::new(template, context);
        POD_RULES.iter().for_each(|check| check(&pod, &mut found));
    }
    found
}

#[derive(Default)]
struct Findings(Vec<(Wall, Violation)>);

impl Findings {
    fn add(&mut self, wall: Wall, code: &'static str, message: impl Into<String>, fix: impl Into<String>) {
        self.0.push((wall, Violation { code, message: message.into(), fix: fix.into() }));
    }
}

/// `a`, `a or b`, `a, b or c`.
fn one_of<T: ToString>(choices: impl IntoIterator<Item = T>) -> Option<String> {
    let choices: Vec<_> = choices.into_iter().map(|choice| choice.to_string()).collect();
    let (last, others) = choices.split_last()?;
    Some(if others.is_empty() { last.clone() } else { format!("{} or {last}", others.join(", ")) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{codes, gpu_pod, spec};

    #[test]
    fn an_audited_wall_warns_and_an_external_one_is_silent() {
        let verdict = |tenant| judge(&gpu_pod(None), None, &Context::new("alpha", &spec(tenant)));
        let audit = verdict(json!({"mode": "audit"}));
        assert_eq!((audit.violations.len(), audit.audited[0].code), (0, "class-required"));
        assert_eq!(verdict(json!({"walls": {"gpus": "external"}})), Verdict::default());
    }

    #[test]
    fn an_update_is_refused_only_for_what_it_adds() {
        let spec = spec(json!({}));
        let deployment = |pod: Value| json!({"kind": "Deployment", "spec": {"template": pod}});
        let old = deployment(gpu_pod(None));
        let update = |new| codes(judge(&deployment(new), Some(&old), &Context::new("alpha", &spec)));
        assert_eq!(update(gpu_pod(None)), [""; 0]);
        assert_eq!(update(gpu_pod(Some("real-time"))), ["class-not-allowed"]);
    }
}
