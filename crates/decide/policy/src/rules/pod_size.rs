//! A pod that is too large by itself would wait for ever.

use sublet_gpu::Gpus;

use super::prelude::*;

const LIMIT: Rule = Rule::new(
    "over-limit",
    Wall::Gpus,
    "a pod above the tenant's `gpus.limit`, or above its limit in every pool that could run it",
);
const NODE_CAP: Rule = Rule::new("over-node-cap", Wall::Gpus, "a pod above the tenant's `gpus.maxPerNode`");
const USER_CAP: Rule = Rule::new("over-user-cap", Wall::Gpus, "a pod above the tenant's `gpus.maxPerUser`");
const QUOTA: Rule = Rule::new("over-quota", Wall::Compute, "a pod above the tenant's `quota.cpu` or `quota.memory`");
pub(super) const CHECK: Check = Check(&[LIMIT, NODE_CAP, USER_CAP, QUOTA], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    let (tenant, budget) = (pod.context.tenant, &pod.context.spec.gpus);
    let value = if pod.uses_gpus { pod.value(|_| true) } else { Gpus::ZERO };
    let in_pool = pod.choice().and_then(|choice| choice.pool_limits(pod)?.into_iter().max_by_key(|(_, limit)| *limit));
    let limits = [
        budget.limit.map(|limit| (&LIMIT, limit, String::new())),
        in_pool.map(|(pool, limit)| (&LIMIT, limit, format!(" in pool {pool}"))),
        budget.max_per_node.map(|limit| (&NODE_CAP, limit, " on one node".into())),
    ];
    for (rule, limit, place) in limits.into_iter().flatten().filter(|(_, limit, _)| value > Gpus::cards(*limit)) {
        let message = format!("one pod asks for {value} GPUs, and tenant {tenant} may hold {limit}{place}");
        found.add(rule, pod.place_of_gpus(), message, "ask for fewer, or ask an admin to raise the limit").size =
            Some(value.thousandths());
    }
    if let Some(cap) = budget.max_per_user.filter(|cap| value > Gpus::cards(*cap)) {
        let message = format!("one pod asks for {value} GPUs, and one person in tenant {tenant} may hold {cap}");
        let fix = "ask for fewer, or ask an admin to raise gpus.maxPerUser";
        found.add(&USER_CAP, pod.place_of_gpus(), message, fix).size = Some(value.thousandths());
    }
    for (resource, limit) in pod.rules().quota.compute().amounts() {
        if let Some(asked) = pod.request.get(resource).filter(|asked| **asked > limit) {
            let message = format!("one pod requests {asked} {resource}, and the quota of tenant {tenant} is {limit}");
            found
                .add(
                    &QUOTA,
                    pod.place_of_request(resource),
                    message,
                    "request less, or ask an admin to raise the quota",
                )
                .size = Some(asked.times(1000).units());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn each_limit_refuses_only_what_is_above_it() {
        for (tenant, code) in [
            (json!({"gpus": {"limit": 2}}), "over-limit"),
            (json!({"gpus": {"pools": {"default": {"limit": 2}}}}), "over-limit"),
            (json!({"gpus": {"maxPerNode": 2}}), "over-node-cap"),
            (json!({"gpus": {"maxPerUser": 2}}), "over-user-cap"),
            (json!({"quota": {"cpu": 2}}), "over-quota"),
        ] {
            let case = Case::new(tenant).mixed_cluster();
            let sized = |n| with(asking("training", n, json!({})), "/spec/containers/0/resources/requests/cpu", n);
            assert_eq!((case.refusals(&sized(2)), case.refusals(&sized(3))), (vec![], vec![code]));
        }
    }

    #[test]
    fn an_update_may_shrink_what_is_too_large_but_not_grow_it() {
        let (case, sized) =
            (Case::new(json!({"gpus": {"maxPerNode": 2}})), |n| job(1, asking("training", n, json!({}))));
        assert_eq!(case.update_refusals(&sized(4), &sized(6)), NONE);
        assert_eq!(case.update_refusals(&sized(8), &sized(6)), ["over-node-cap"]);
    }

    #[test]
    fn slices_count_as_their_part() {
        let slices = |count: u32| pod(json!({"limits": {"nvidia.com/mig-1g.10gb": count}}));
        let case = Case::new(json!({"gpus": {"limit": 1}, "defaultClass": "training"}));
        assert_eq!((case.refusals(&slices(7)), case.refusals(&slices(8))), (vec![], vec!["over-limit"]));
    }
}
