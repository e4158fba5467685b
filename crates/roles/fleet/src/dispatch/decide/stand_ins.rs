//! Makes as many of a Deployment's stand-ins ready as its copies have ready pods, for the present template and for
//! earlier ones apart.

use serde_json::{Value, json};
use sublet_api::fleet::STAND_IN;

use super::{Action, Case};

const MAX_PER_STEP: usize = 32;

/// How many of a copy's pods with the present template are ready or available, as `field` says.
pub(super) fn up_to_date(case: &Case, copy: &Value, field: &str) -> u64 {
    let count = |field: &str| copy["status"][field].as_u64().unwrap_or(0);
    // The old ones are taken to be the ready ones.
    let old = count("replicas").saturating_sub(count("updatedReplicas"));
    let is_current = copy["metadata"]["annotations"][STAND_IN].as_str() == case.work.stand_in.as_deref();
    if is_current && is_observed(copy) { count(field).saturating_sub(old) } else { 0 }
}

fn is_observed(copy: &Value) -> bool {
    copy["status"]["observedGeneration"] == copy["metadata"]["generation"]
}

pub(super) fn sync(case: &Case) -> Option<Action> {
    let (mut present, mut earlier) = (0, 0);
    for copy in case.all_copies.values().filter(|it| it.original == case.work.identity() && !it.is_being_deleted) {
        let copy = copy.stored.json();
        if !is_observed(&copy) {
            return None;
        }
        let ready = up_to_date(case, &copy, "readyReplicas");
        present += ready;
        earlier += copy["status"]["readyReplicas"].as_u64().unwrap_or(0).saturating_sub(ready);
    }
    let mut stand_ins = Vec::from_iter(&case.item.stand_ins);
    stand_ins.sort_by_key(|pod| pod.is_ready != Some(true));
    let mut writes = Vec::new();
    for pod in stand_ins {
        let left = if Some(&pod.label) == case.work.stand_in.as_ref() { &mut present } else { &mut earlier };
        let is_ready = *left > 0;
        *left -= u64::from(is_ready);
        if pod.is_ready != Some(is_ready) && writes.len() < MAX_PER_STEP {
            writes.push(shown(case, pod.stored.json(), is_ready));
        }
    }
    (!writes.is_empty()).then_some(Action::SyncStandIns(writes))
}

fn shown(case: &Case, mut pod: Value, is_ready: bool) -> Value {
    let (status, now) = (if is_ready { "True" } else { "False" }, format!("{:.0}", case.chooser.now));
    pod["status"]["conditions"] = json!([{"type": "Ready", "status": status, "lastTransitionTime": now}]);
    pod["status"]["reason"] = json!(if is_ready { "ReadyInMember" } else { "NotReadyInMember" });
    pod["status"]["message"] =
        json!(format!("it only stands in for a pod in a member cluster; see sublet why deploy/{}", case.item.name));
    pod
}
