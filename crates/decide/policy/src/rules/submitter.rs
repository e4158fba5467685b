//! A controller makes a Job from its template as it stands. A submitter that was written there would count once a
//! member has taken the Job from its owner. On a pod's template it does no harm, since each pod gets the true one.

use sublet_api::names::annotation::SUBMITTER;
use sublet_workload::pointer;

use super::prelude::*;

const RULE: Rule =
    Rule::new("submitter-in-template", Wall::Gpus, "the annotation `sublet.dev/submitter` on the template of a Job")
        .always();
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let own = pod.template.pointer.strip_suffix("/spec").unwrap_or(&pod.template.pointer);
    // These are the places between the object itself and its pod's template.
    for (length, _) in own.match_indices('/').skip(1).filter(|_| pod.uses_gpus) {
        let field = pointer(&format!("{}/metadata/annotations", &own[..length]), SUBMITTER);
        if let Some(name) = pod.object.pointer(&field) {
            let message = format!("a template names {name} as its submitter, and only Sublet says who that is");
            found.add(&RULE, field, message, format!("remove {SUBMITTER} there"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn the_template_of_a_job_cannot_name_a_submitter() {
        let (case, template) = (Case::new(json!({})), job(1, gpu_pod(Some("training"))));
        let nightly =
            json!({"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": {"spec": template["spec"]}}});
        let naming =
            |at: &str| with(nightly.clone(), &format!("{at}/metadata/annotations/sublet.dev~1submitter"), "ida");
        let forged = naming("/spec/jobTemplate");
        assert!(case.refusal(&forged).starts_with("[submitter-in-template] a template names \"ida\""));
        assert_eq!(case.update_refusals(&forged, &nightly), ["submitter-in-template"]);
        assert_eq!([case.refusals(&naming("")), case.refusals(&naming("/spec/jobTemplate/spec/template"))], [NONE; 2]);
    }
}
