//! The Job controller applies a `FailJob` rule even to a pod that it no longer counts, so an eviction
//! would end such a Job. Only its author can say that this is not meant.

use sublet_api::names::annotation::EXIT_0_IS_DONE;
use sublet_workload::{ignores_disruptions, is_a_disruption, items};

use super::prelude::*;

pub(super) const CHECK: Check = Check(&[], Subject::Object(check));

/// What a process exits with on SIGKILL and on SIGTERM.
const SIGNALLED: [u64; 2] = [137, 143];

fn check(object: &Value, pods: &[Pod], _: &Context, found: &mut Findings) {
    let rules_of = |pod: &Pod| {
        let job = object.pointer(pod.template.pointer.strip_suffix("/template/spec")?)?;
        Some(items(&job["podFailurePolicy"]["rules"]))
    };
    let is_fatal = |rules: &[Value], code| {
        rules.iter().find(|rule| meets(rule, code)).is_some_and(|rule| rule["action"] == "FailJob")
    };
    let mut policies = pods.iter().filter(|pod| pod.uses_gpus && !pod.is_real_time()).filter_map(rules_of);
    if policies.any(|rules| SIGNALLED.into_iter().any(|code| is_fatal(rules, code))) {
        found.warn(
            "Its podFailurePolicy would fail the Job when its GPUs are reclaimed. Put the rule \
             {action: Ignore, onPodConditions: [{type: DisruptionTarget}]} first.",
        );
    }
    let has_no_effect = |pod: &Pod| {
        let job = pod.template.pointer.strip_suffix("/template/spec").and_then(|at| object.pointer(at));
        pod.annotation(EXIT_0_IS_DONE) == Some("true") && job.is_some_and(|job| !ignores_disruptions(job))
    };
    if pods.iter().any(has_no_effect) {
        found.warn(format!(
            "{EXIT_0_IS_DONE} has no effect unless the first rule of the Job's podFailurePolicy is \
             {{action: Ignore, onPodConditions: [{{type: DisruptionTarget}}]}}."
        ));
    }
}

/// Whether a rule applies to an evicted pod that exits with this code.
fn meets(rule: &Value, code: u64) -> bool {
    let is_listed = items(&rule["onExitCodes"]["values"]).iter().any(|value| *value == code);
    let operator = if is_listed { "In" } else { "NotIn" };
    rule["onExitCodes"]["operator"] == operator || items(&rule["onPodConditions"]).iter().any(is_a_disruption)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn only_a_rule_that_an_eviction_would_set_off_is_warned_of() {
        let fail =
            |operator, code| json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [code]}});
        let on_disruption = |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]});
        for (rules, is_warned_of) in [
            (json!([fail("NotIn", 0)]), true),
            (json!([fail("In", 137)]), true),
            (json!([on_disruption("FailJob")]), true),
            (json!([fail("In", 42)]), false),
            (json!([on_disruption("Ignore"), fail("NotIn", 0)]), false),
        ] {
            let job = with(job(1, gpu_pod(Some("training"))), "/spec/podFailurePolicy/rules", rules);
            assert_eq!(
                Case::new(json!({})).warnings(&job).contains("podFailurePolicy would fail"),
                is_warned_of,
                "{job}"
            );
        }
    }
}
