//! Runs the rules over an object, and sorts what they find by the tenant's modes and exemptions.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use sublet_api::fleet::SCHEDULER;
use sublet_api::{Wall, WallMode};
use sublet_workload::{Resources, Template, Wish, stand_in};

use crate::pod::Pod;
use crate::rule::{Check, Finding, Findings, Subject};
use crate::rules::{CHECKS, fleet};
use crate::{Context, changes};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub code: &'static str,
    pub message: String,
    pub fix: String,
    /// The JSON Pointer of the offending field.
    #[serde(skip)]
    pub field: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stop = if self.message.ends_with('?') { "" } else { "." };
        write!(f, "[{}] {}{stop} Fix: {}.", self.code, self.message, self.fix)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Any one of these refuses the object.
    pub violations: Vec<Violation>,
    /// Violations of walls that are only audited.
    pub audited: Vec<Violation>,
    /// Violations that an exemption waives.
    pub waived: Vec<Violation>,
    /// What will be changed in its pods, and what seems a slip.
    pub warnings: Vec<String>,
}

impl Verdict {
    /// All that its submitter should see short of a refusal.
    pub fn notices(&self) -> Vec<String> {
        let audited = self.audited.iter().map(|violation| format!("Sublet would refuse this: {violation}"));
        audited.chain(self.warnings.iter().cloned()).collect()
    }

    pub(crate) fn sort_in(&mut self, finding: Finding, context: &Context, account: Option<&str>) {
        let Finding { rule, wall, field, message, fix, .. } = finding;
        let list = match context.spec.rules.mode_of(wall) {
            WallMode::External => return,
            _ if rule.waivable && context.waives(rule.code, account) => &mut self.waived,
            WallMode::Enforce => &mut self.violations,
            WallMode::Audit => &mut self.audited,
        };
        list.push(Violation { code: rule.code, message, fix, field });
    }
}

/// The verdict on one pod or template, or on an object that holds none.
#[derive(Clone, Debug)]
pub struct Judgement {
    /// The JSON Pointer of the pod's spec.
    pub template: Option<String>,
    /// One pod's effective request for accelerators, as written.
    pub accelerators: Resources,
    pub verdict: Verdict,
}

/// One judgement for each template. With `old` it is an update, which is refused only for what it adds.
pub fn judge_each(object: &Value, old: Option<&Value>, context: &Context) -> Vec<Judgement> {
    // Its Deployment was judged, and no scheduler will ever look at its pods.
    if stand_in::is_one(object) && (object["kind"] != "Pod" || object["spec"]["schedulerName"] == SCHEDULER) {
        return Vec::new();
    }
    let mut judgements = match Wish::of(object) {
        Some(wish) => fleet::judge_each(object, old, &wish, context),
        None => fleet::judge_local(object, old, context),
    };
    old.into_iter().for_each(|old| fleet::check_update(object, old, context, &mut judgements));
    judgements
}

/// As if it were to run in the context's own cluster.
pub(crate) fn judge_here(object: &Value, old: Option<&Value>, context: &Context) -> Vec<Judgement> {
    let pods = pods_in(object, context);
    let old_pods = old.map(|old| pods_in(old, context)).unwrap_or_default();
    let mut found = find(object, &pods, context, CHECKS.iter());
    if let Some(old) = old {
        let before = find(old, &old_pods, context, CHECKS.iter());
        for findings in &mut found {
            let is_old =
                |new: &Finding| before.iter().flat_map(|found| &found.all).any(|old| new.is_no_worse_than(old));
            findings.all.retain(|finding| !is_old(finding));
        }
    }

    let mut judgements = Vec::new();
    for (i, mut findings) in found.into_iter().enumerate() {
        let pod = pods.get(i);
        match (pod, old_pods.first()) {
            (Some(pod), Some(before)) if pod.is_real => {
                findings.warnings.clear();
                for Check(_, subject) in CHECKS {
                    if let Subject::Update(check) = subject {
                        check(pod, before, &mut findings);
                    }
                }
            }
            (Some(pod), _) if pod.is_real && context.lookups.from_cluster => {}
            (Some(pod), _) => findings.warnings.extend(changes::warnings(object, pod)),
            (None, _) => {}
        }
        let account = pod.map_or(context.requesting_account(), |pod| Some(pod.account()));
        let silent = Wall::ALL.into_iter().all(|wall| context.spec.rules.mode_of(wall) == WallMode::External);
        let mut verdict =
            Verdict { warnings: if silent { Vec::new() } else { findings.warnings }, ..Verdict::default() };
        findings.all.into_iter().for_each(|finding| verdict.sort_in(finding, context, account));
        judgements.push(Judgement {
            template: pod.map(|pod| pod.template.pointer.clone()),
            accelerators: pod.map(Pod::accelerators).unwrap_or_default(),
            verdict,
        });
    }
    judgements
}

/// The verdict on the whole object, with nothing said twice.
pub fn judge(object: &Value, old: Option<&Value>, context: &Context) -> Verdict {
    fn merge<T>(all: &mut Vec<T>, more: Vec<T>, same: impl Fn(&T, &T) -> bool) {
        for item in more {
            if !all.iter().any(|other| same(other, &item)) {
                all.push(item);
            }
        }
    }
    let same = |a: &Violation, b: &Violation| (a.code, &a.message) == (b.code, &b.message);
    let mut whole = Verdict::default();
    for Judgement { verdict, .. } in judge_each(object, old, context) {
        merge(&mut whole.violations, verdict.violations, same);
        merge(&mut whole.audited, verdict.audited, same);
        merge(&mut whole.waived, verdict.waived, same);
        merge(&mut whole.warnings, verdict.warnings, String::eq);
    }
    whole
}

/// Whether Kubernetes would refuse a new pod before our validation could. To report all violations at
/// once, the pod then has to be refused when it comes to be mutated.
pub fn refuses_early(pod: &Value, context: &Context) -> bool {
    if stand_in::is_one(pod) {
        return false;
    }
    let pods = pods_in(pod, context);
    let early = CHECKS.iter().filter(|check| check.0.iter().any(|rule| rule.early));
    let mut verdict = Verdict::default();
    for finding in find(pod, &pods, context, early).into_iter().flat_map(|found| found.all).filter(|f| f.rule.early) {
        verdict.sort_in(finding, context, pods.first().map(Pod::account));
    }
    !verdict.violations.is_empty()
}

fn pods_in<'a>(object: &'a Value, context: &'a Context<'a>) -> Vec<Pod<'a>> {
    Template::all_in(object).into_iter().map(|template| Pod::new(object, template, context)).collect()
}

/// One entry for each pod, or a single one where there is none.
fn find<'a>(object: &Value, pods: &[Pod], context: &Context, checks: impl Iterator<Item = &'a Check>) -> Vec<Findings> {
    let mut found: Vec<Findings> = (0..pods.len().max(1)).map(|_| Findings::default()).collect();
    let mut of_object = Findings::default();
    for Check(_, subject) in checks {
        match subject {
            Subject::Pod(check) => pods.iter().zip(&mut found).for_each(|(pod, findings)| check(pod, findings)),
            Subject::Object(check) => check(object, pods, context, &mut of_object),
            Subject::Update(_) => {}
        }
    }
    for finding in of_object.all {
        let inside = pods.iter().position(|pod| finding.field.starts_with(&pod.template.pointer));
        found[inside.unwrap_or(0)].all.push(finding);
    }
    found[0].warnings.extend(of_object.warnings);
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{Case, gpu_pod, job, with};

    #[test]
    fn an_audited_wall_warns_and_an_external_one_is_silent() {
        let audit = Case::new(json!({"mode": "audit"})).verdict(&gpu_pod(None), None);
        assert_eq!((audit.violations.len(), audit.audited[0].code), (0, "class-required"));
        assert_eq!(Case::new(json!({"walls": {"gpus": "external"}})).verdict(&gpu_pod(None), None), Default::default());
    }

    #[test]
    fn all_violations_come_at_once_and_an_update_only_with_those_that_it_adds() {
        let case = Case::new(json!({}));
        let old = job(1, with(gpu_pod(None), "/spec/hostPID", true));
        assert_eq!(case.refusals(&old), ["class-required", "pod-security-host-namespaces"]);
        let new = with(old.clone(), "/spec/template/spec/schedulerName", "volcano");
        assert_eq!(case.update_refusals(&new, &old), ["scheduler"]);
    }

    #[test]
    fn an_exemption_waives_one_code_for_one_namespace_or_account() {
        let pod = with(with(gpu_pod(None), "/spec/hostPID", true), "/spec/serviceAccountName", "profiler");
        let refusals = |exemption: serde_json::Value| {
            let exemption = with(exemption, "/codes", json!(["pod-security-host-namespaces", "class-required"]));
            Case::new(json!({})).settings(json!({"exemptions": [exemption]})).refusals(&pod)
        };
        assert_eq!(refusals(json!({"namespaces": ["alpha"]})), ["class-required"]);
        assert_eq!(refusals(json!({"serviceAccounts": ["alpha/profiler"]})), ["class-required"]);
        assert_eq!(
            refusals(json!({"namespaces": ["beta"], "serviceAccounts": ["beta/profiler", "alpha/default"]})).len(),
            2
        );
    }
}
