//! Work that is accepted, but would later wait for ever. These are warnings: budgets change.

use sublet_gpu::Gpus;
use sublet_workload::Service;

use super::prelude::*;

pub(super) const CHECK: Check = Check(&[], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    let Some(pod) = pods.iter().find(|pod| pod.uses_gpus && context.lookups.owners.is_empty()) else { return };
    let (spec, budget, tenant) = (&object["spec"], &context.spec.gpus, context.tenant);
    let is_deployment = object["kind"] == "Deployment";
    let stays_within = !pod.may_borrow();
    if !is_deployment {
        return;
    }
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    // More replicas take no more of a claim that they share.
    let each = pod.own_value();

    let guaranteed = context.peak_guarantee_in_all();
    if stays_within && each <= Gpus::cards(guaranteed) && each.times(replicas) > Gpus::cards(guaranteed) {
        let all = each.times(replicas);
        return found.warn(format!(
            "It needs {all} GPUs and may not borrow, and tenant {tenant} is guaranteed {guaranteed}, so some of it \
             will wait; ask an admin to raise gpus.guaranteed, or set sublet.dev/borrow to \"true\"."
        ));
    }
    if replicas == 0 || !Service::needs_a_surge(object) {
        return;
    }
    let surged = replicas.saturating_add(1);
    let over_quota =
        |(resource, limit)| pod.request.get(resource).filter(|each| each.times(surged) > limit).map(|_| resource);
    let bound = if let Some(limit) = budget.limit.filter(|limit| each.times(surged) > Gpus::cards(*limit)) {
        format!("tenant {tenant}'s gpus.limit of {limit}")
    } else if let Some(cap) = budget.max_per_user.filter(|cap| each.times(surged) > Gpus::cards(*cap)) {
        format!("tenant {tenant}'s gpus.maxPerUser of {cap}")
    } else if let Some(resource) = context.spec.rules.quota.compute().amounts().find_map(over_quota) {
        format!("tenant {tenant}'s quota.{resource}")
    } else if let Some(places) =
        pod.choice().map(|choice| choice.places(pod)).filter(|places| (1..surged).contains(places))
    {
        format!("the {places} places that its pools have")
    } else {
        return;
    };
    found.warn(format!(
        "A rolling update would hang: it starts one more pod before it stops one, and that passes {bound}. \
         Set strategy.rollingUpdate.maxUnavailable to 1, or ask an admin for more room."
    ));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    fn service(replicas: u32) -> serde_json::Value {
        let pod = with(gpu_pod(Some("real-time")), "/spec/containers/0/resources/limits/memory", "1Gi");
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": replicas, "template": pod}})
    }

    fn warnings(gpus: serde_json::Value, object: &serde_json::Value) -> String {
        Case::new(json!({"classes": ["real-time"], "gpus": gpus})).warnings(object)
    }

    #[test]
    fn a_rollout_with_no_room_for_one_more_pod_is_warned_of() {
        let full = json!({"guaranteed": 2, "limit": 2});
        assert!(
            warnings(full.clone(), &service(2)).contains("gpus.limit of 2. Set strategy.rollingUpdate.maxUnavailable")
        );
        assert!(warnings(json!({"guaranteed": 4, "maxPerUser": 2}), &service(2)).contains("gpus.maxPerUser of 2."));
        for (gpus, object) in [
            (json!({"guaranteed": 2, "limit": 3}), service(2)),
            (json!({"guaranteed": 4, "limit": 4}), service(4)),
            (full.clone(), with(service(2), "/spec/strategy/rollingUpdate/maxUnavailable", 1)),
            (full, with(service(2), "/spec/strategy/type", "Recreate")),
        ] {
            assert!(!warnings(gpus, &object).contains("rolling update"), "{object}");
        }
    }

    #[test]
    fn work_that_may_not_borrow_is_warned_of_beyond_the_guarantee() {
        assert!(warnings(json!({"guaranteed": 1}), &service(2)).contains("needs 2 GPUs and may not borrow"));
        let borrowing = with(service(2), "/spec/template/metadata/annotations/sublet.dev~1borrow", "true");
        assert!(!warnings(json!({"guaranteed": 1}), &borrowing).contains("may not borrow"));
    }
}
