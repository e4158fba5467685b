use serde_json::{Value, json};
use sublet_api::names::annotation::PLACEMENT;
use sublet_api::{Wall, fleet};
use sublet_workload::{FleetRequest, items, pointer, stand_in, text};

use super::annotation_path;
use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "fleet",
    Wall::Gpus,
    "keeps work for the fleet from running here: a Job gets `managedBy`, a Deployment's pods only stand in for a member's, and a pod names no real scheduler",
)
.always();

/// With these, Kubernetes deletes a pod five minutes after its node was last heard of, and its owner makes another.
const OUTAGES: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
const BY_DEFAULT: u32 = 300;

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    let Some(fleet_request) = FleetRequest::of(pod.object).filter(|_| pod.is_real) else { return };
    patch.set(&pod.at("schedulerName"), json!(fleet::SCHEDULER));
    for (i, toleration) in items(&pod.spec()["tolerations"]).iter().enumerate().filter(|_| !fleet_request.may_fail_over)
    {
        if OUTAGES.contains(&text(&toleration["key"])) && toleration["tolerationSeconds"] == BY_DEFAULT {
            patch.discard(&pod.at(&format!("tolerations/{i}/tolerationSeconds")));
        }
    }
}

pub(super) fn hold(workload: &Value, old: Option<&Value>, patch: &mut Patch) {
    if !FleetRequest::is_marked(workload) || old.is_some_and(|old| !FleetRequest::is_marked(old)) {
        return;
    }
    match text(&workload["kind"]) {
        "Deployment" => hold_deployment(workload, old, patch),
        // It cannot be changed, but `kubectl replace` leaves it out.
        "Job"
            if workload["spec"]["managedBy"].is_null()
                && old.is_none_or(|old| old["spec"]["managedBy"] == fleet::MANAGER) =>
        {
            patch.set("/spec/managedBy", json!(fleet::MANAGER));
        }
        _ => {}
    }
    // The fleet role writes it through the status, which does not come here.
    // New work keeps a saved one, which is all that tells a rebuilt hub where it runs.
    let Some(old) = old else {
        if workload["metadata"]["annotations"][PLACEMENT].is_string() {
            drop_former_uids(workload, patch);
        }
        return;
    };
    match old["metadata"]["annotations"].get(PLACEMENT) {
        Some(placement) => patch.set(&annotation_path(PLACEMENT), placement.clone()),
        None => patch.discard(&annotation_path(PLACEMENT)),
    }
}

/// Work from a backup names UIDs that are gone. The garbage collector would delete it for its owner's, and with it its
/// copy, and the API server would refuse a Job for its own.
fn drop_former_uids(workload: &Value, patch: &mut Patch) {
    patch.discard("/metadata/ownerReferences");
    if workload["kind"] == "Job" && workload["spec"]["manualSelector"] != true {
        patch.discard("/spec/selector");
        for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
            for key in ["controller-uid", "batch.kubernetes.io/controller-uid"] {
                patch.discard(&pointer(labels, key));
            }
        }
    }
}

fn hold_deployment(deployment: &Value, old: Option<&Value>, patch: &mut Patch) {
    let (label, gates) = stand_in::marks(deployment);
    patch.set(&pointer("/spec/template/metadata/labels", fleet::STAND_IN), json!(label));
    patch.set("/spec/template/spec/schedulingGates", gates);
    // One that 0.1.0 has stored, or that was saved from there, was held by a pause and not by its author.
    let stored = old.or(Some(deployment).filter(|it| it["metadata"]["annotations"][PLACEMENT].is_string()));
    if stored.is_some_and(|it| it["spec"]["paused"] == true && !stand_in::is_gated(&it["spec"]["template"]["spec"])) {
        patch.discard("/spec/paused");
    }
}

/// A stand-in needs nothing of its template, and must not count against a quota or hold on to a claim.
pub(super) fn empty_stand_in(pod: &Value, patch: &mut Patch) {
    if pod["spec"]["schedulerName"] == fleet::SCHEDULER {
        return;
    }
    let security = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let nothing = json!({"cpu": "0", "memory": "0", "ephemeral-storage": "0"});
    let container = |it: &Value| {
        let resources = json!({"requests": nothing, "limits": nothing});
        json!({"name": it["name"], "image": it["image"], "securityContext": security, "resources": resources})
    };
    let spec = json!({
        "schedulerName": fleet::SCHEDULER,
        "schedulingGates": [{"name": fleet::STAND_IN}],
        "automountServiceAccountToken": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": items(&pod["spec"]["containers"]).iter().map(container).collect::<Value>(),
    });
    patch.set("/spec", spec);
    // These name containers and claims that it no longer has.
    patch.discard("/metadata/annotations");
}
