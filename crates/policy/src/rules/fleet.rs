//! Work for the fleet has to say so in a way that takes effect, and has to have a cluster to go to.

use sublet_api::MemberCluster;
use sublet_api::fleet::{ClusterBudget, MANAGER, Placement, STAND_IN};
use sublet_api::names::annotation::SPREAD;
use sublet_api::names::label::FLEET;
use sublet_workload::{Route, Wish, pointer, stand_in};

use super::prelude::*;
use crate::judge::{Judgement, judge_here};
use crate::{Member, Site, Violation};

const INVALID: Rule =
    Rule::new("fleet-invalid", Wall::Gpus, "a label or an annotation for the fleet that could not take effect")
        .always();
const NO_CLUSTER: Rule =
    Rule::new("fleet-no-cluster", Wall::Gpus, "work for the fleet that may go to none of its tenant's `clusters`")
        .always();
pub(super) const CHECK: Check = Check(&[INVALID, NO_CLUSTER], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], _: &Context, found: &mut Findings) {
    let (Some(pod), kind) = (pods.first(), text(&object["kind"])) else { return };
    let (label, written) = (pointer("/metadata/labels", FLEET), &object["metadata"]["labels"][FLEET]);
    let is_owned = object["metadata"]["ownerReferences"][0].is_object();
    if !written.is_null() && written != "true" && written != "false" {
        found.add(&INVALID, &label, format!("{FLEET} cannot be {written}"), "write \"true\", in quotes");
    } else if written == "true" && !Wish::is_marked(object) && !is_owned && Wish::of(object).is_none() && !pod.is_real {
        let fix = "put it on a Job, a Deployment or a CronJob's jobTemplate, or let the pods tolerate a virtual node";
        found.add(&INVALID, &label, format!("a {kind} with the label {FLEET} would still run here"), fix);
    } else if !pod.is_real && stand_in::is_gated(pod.spec()) && (kind != "Deployment" || !Wish::is_marked(object)) {
        let message = format!("with the scheduling gate {STAND_IN}, its pods would never run");
        found.add(&INVALID, pod.at("schedulingGates"), message, "remove that gate");
    } else if Wish::is_marked(object) && object["spec"]["managedBy"].as_str().is_some_and(|name| name != MANAGER) {
        found.add(&INVALID, "/spec/managedBy", "another controller manages it", "remove managedBy");
    }
}

/// As the member that has least against it would judge it.
pub(crate) fn judge_each(object: &Value, old: Option<&Value>, wish: &Wish, context: &Context) -> Vec<Judgement> {
    let unknown: Vec<_>;
    let members = match &context.site.members {
        Some(members) => members,
        None => {
            unknown = context.spec.clusters.iter().map(|cluster| unknown_member(cluster, context.site)).collect();
            &unknown
        }
    };
    let (mut reasons, mut verdicts) = (Vec::new(), Vec::new());
    for ClusterBudget { name, .. } in &context.spec.clusters {
        let Some(member) = members.iter().find(|member| member.name() == name) else {
            reasons.push(format!("{name} has not joined"));
            continue;
        };
        let bar = member.bars(object, wish, context).filter(|_| context.site.members.is_some());
        match bar.or(member.lacks_gpus_for(object).then_some("offers no GPUs")) {
            Some(reason) => reasons.push(format!("{name} {reason}")),
            None => verdicts.push((name, member.judge_each(object, old, context))),
        }
    }
    let count = |all: &[Judgement]| all.iter().map(|judgement| judgement.verdict.violations.len()).sum::<usize>();
    let mut found = Findings::default();
    let mut judgements = match verdicts.into_iter().min_by_key(|(_, judgements)| count(judgements)) {
        Some((name, mut judgements)) => {
            let all = judgements.iter_mut().flat_map(|judgement| &mut judgement.verdict.violations);
            all.for_each(|Violation { message, .. }| *message = format!("in cluster {name}, {message}"));
            judgements
        }
        None => {
            // Restored work may come before its members have joined again.
            if old.is_none() && wish.selector.is_some() && Placement::saved(object).is_none() {
                let message = match reasons.join("; ") {
                    reasons if reasons.is_empty() => format!("tenant {} has no member cluster", context.tenant),
                    reasons => format!("it may go to no member cluster: {reasons}"),
                };
                let fix =
                    "run it here without the fleet's label or toleration, or ask an admin about the Tenant's clusters";
                found.add(&NO_CLUSTER, "/metadata", message, fix);
            }
            unknown_member(&ClusterBudget::default(), context.site).judge_each(object, old, context)
        }
    };
    check_wish(object, wish, &mut found);
    if let Some(first) = judgements.first_mut() {
        found.all.into_iter().for_each(|finding| first.verdict.sort_in(finding, context, None));
        if wish.route == Route::Whole && context.spec.rules.enforces(Wall::Gpus) {
            first.verdict.warnings.extend(what_stays_behind(object));
        }
    }
    judgements
}

fn what_stays_behind(object: &Value) -> Vec<String> {
    let mut warnings = Vec::new();
    for template in sublet_workload::Template::all_in(object) {
        for volume in items(&template.spec["volumes"]) {
            if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                warnings.push(format!("the PersistentVolumeClaim {claim} does not follow it, so it goes only to a member that has one of that name."));
            }
        }
        if !items(&template.spec["resourceClaims"]).is_empty() {
            warnings.push("its DRA claims and their templates do not follow it; make them in the member.".into());
        }
        if let Some(account) =
            template.spec["serviceAccountName"].as_str().filter(|name| !["", "default"].contains(name))
        {
            warnings.push(format!("the service account {account} follows it with its pull secrets, but with none of its roles or annotations."));
        }
    }
    warnings
}

/// For work that stays here.
pub(crate) fn judge_local(object: &Value, old: Option<&Value>, context: &Context) -> Vec<Judgement> {
    let mut judgements = judge_here(object, old, context);
    let templates = sublet_workload::Template::all_in(object);
    if let (Some(first), Some(template), None) = (judgements.first_mut(), templates.first(), old) {
        let is_misplaced = template.label(FLEET) == Some("true") && !context.spec.clusters.is_empty();
        let is_by_a_person = object["metadata"]["ownerReferences"][0].is_null();
        if is_misplaced && is_by_a_person && first.verdict.violations.is_empty() {
            first
                .verdict
                .warnings
                .push(format!("{FLEET} counts only on a Job or a Deployment itself, so this runs here."));
        }
    }
    judgements
}

/// What runs here cannot become work for the fleet, nor the other way round.
pub(crate) fn check_update(object: &Value, old: &Value, context: &Context, judgements: &mut [Judgement]) {
    let has_changed = object["kind"] != "CronJob" && Wish::is_marked(object) != Wish::is_marked(old);
    let mut found = Findings::default();
    let (field, message) =
        (pointer("/metadata/labels", FLEET), format!("the label {FLEET} cannot be added or removed"));
    found.add(&INVALID, field, message, "delete the workload, and create it anew");
    for (first, finding) in judgements.iter_mut().zip(found.all).filter(|_| has_changed) {
        first.verdict.sort_in(finding, context, None);
    }
}

fn check_wish(object: &Value, wish: &Wish, found: &mut Findings) {
    let (kind, at) = (text(&object["kind"]), |key| pointer("/metadata/annotations", key));
    for (key, example) in &wish.unreadable {
        found.add(&INVALID, at(key), format!("{key} cannot be read"), format!("write a value such as {example}"));
    }
    if wish.spread > 1 && (kind != "Deployment" || wish.route != Route::Whole) {
        let message = format!("only a Deployment with the label {FLEET} can be spread");
        found.add(&INVALID, at(SPREAD), message, format!("remove {SPREAD}"));
    }
    // What is sent would not have it, and would go anywhere.
    let is_sent_itself = kind == "Pod" || wish.route == Route::Whole && kind != "CronJob";
    let templates = sublet_workload::Template::all_in(object);
    for key in Wish::ANNOTATIONS.into_iter().filter(|_| !is_sent_itself) {
        if templates.iter().any(|it| it.nearest("annotations", key).is_some_and(|(at, _)| at == "/metadata")) {
            found.add(
                &INVALID,
                at(key),
                format!("{key} on a {kind} reaches none of its work"),
                "move it to the template",
            );
        }
    }
}

fn unknown_member(cluster: &ClusterBudget, site: &Site) -> Member {
    Member::new(&MemberCluster::new(&cluster.name, Default::default()), [], &site.settings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_api::fleet::{SCHEDULER, TAINT};

    use super::*;
    use crate::fixtures::*;

    fn case() -> Case {
        let tenant =
            json!({"gpus": {"limit": 0}, "clusters": [{"name": "big", "gpus": {"limit": 8}}, {"name": "small"}]});
        Case::new(tenant).member("big", "NVIDIA-H100-80GB-HBM3", 8, json!({"virtualNode": true})).member(
            "small",
            "NVIDIA-L4",
            2,
            json!({}),
        )
    }

    fn marked(pods: u32, pod: Value) -> Value {
        with(job(pods, pod), "/metadata/labels/sublet.dev~1fleet", "true")
    }

    #[test]
    fn it_is_judged_by_the_members_hardware_and_its_budget_there() {
        let asks = |pods, gpus, asks| marked(pods, asking("training", gpus, asks));
        assert_eq!(case().refusals(&asks(1, 8, json!({}))), NONE);
        assert_eq!(case().refusals(&asks(1, 1, json!({"gpu-model": "L4"}))), NONE);
        assert_eq!(case().refusals(&asks(1, 1, json!({"gpu-model": "A100"}))), ["no-such-hardware"]);
        assert!(case().refusal(&asks(2, 8, json!({}))).starts_with("[gang-over-limit] in cluster big, its 2 pods"));
        assert_eq!(
            case().refusals(&asks(1, 8, json!({"cluster-selector": "sublet.dev/cluster=small"}))),
            ["no-such-hardware"]
        );
        let nowhere = case().refusal(&asks(1, 1, json!({"cluster-selector": "region=eu"})));
        assert!(nowhere.contains("big does not match its sublet.dev/cluster-selector; small does not"), "{nowhere}");
        assert!(Case::new(json!({})).refusal(&asks(1, 1, json!({}))).contains("tenant alpha has no member cluster"));
    }

    #[test]
    fn what_could_not_take_effect_is_refused() {
        let plain = job(1, pod(json!({})));
        let marked = |asks| marked(1, asking("training", 1, asks));
        for (object, words) in [
            (marked(json!({"cluster-selector": "region: eu"})), "such as region=eu"),
            (marked(json!({"spread": "2"})), "only a Deployment"),
            (with(marked(json!({})), "/spec/managedBy", "kueue.x-k8s.io/multikueue"), "remove managedBy"),
            (with(plain.clone(), "/metadata/labels/sublet.dev~1fleet", "yes"), "write \"true\""),
            (
                with(with(plain.clone(), "/metadata/labels/sublet.dev~1fleet", "true"), "/kind", "StatefulSet"),
                "would still run here",
            ),
        ] {
            let refusal = case().refusal(&object);
            assert!(refusal.starts_with("[fleet-invalid]") && refusal.contains(words), "{refusal}");
        }
        let labelled = with(plain.clone(), "/metadata/labels/sublet.dev~1fleet", "true");
        assert_eq!(
            [case().update_refusals(&labelled, &plain), case().update_refusals(&plain, &labelled)],
            [["fleet-invalid"]; 2]
        );
    }

    #[test]
    fn a_pod_for_a_virtual_node_gets_no_device_of_the_hubs_and_outlasts_an_outage() {
        let unreachable =
            json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 300});
        let tolerations = json!([{"key": TAINT, "operator": "Exists"}, unreachable]);
        let pod = |asks| with(asking("interactive", 1, asks), "/spec/tolerations", tolerations.clone());
        let spec = case().mixed_cluster().mutated(&pod(json!({"gpu-memory": "8Gi"})))["spec"].take();
        assert_eq!(
            (&spec["schedulerName"], &spec["tolerations"][1]["tolerationSeconds"]),
            (&json!(SCHEDULER), &Value::Null)
        );
        assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"nvidia.com/gpu": 1}));
        assert_eq!(case().mutated(&pod(json!({"failover": "true"})))["spec"]["tolerations"][1], unreachable);
        assert_eq!(case().refusals(&pod(json!({"gpu-model": "L4"}))), ["no-such-hardware"]);
    }
}
