//! Pods that have to run together can be too large together.

use sublet_api::names::annotation::{MIX_MODELS, POOL};
use sublet_gpu::Gpus;
use sublet_workload::{Gang, PodSet, Source};

use super::prelude::*;

const LIMIT: Rule = Rule::new(
    "gang-over-limit",
    Wall::Gpus,
    "a gang above the tenant's `gpus.limit`, or above its limits in the pools that could run it",
);
const USER_CAP: Rule = Rule::new("gang-over-user-cap", Wall::Gpus, "a gang above the tenant's `gpus.maxPerUser`");
const NODES: Rule = Rule::new("gang-too-large", Wall::Gpus, "a gang with more pods than its pools have places for");
const QUOTA: Rule =
    Rule::new("gang-over-quota", Wall::Compute, "a gang with GPUs above the tenant's `quota.cpu` or `quota.memory`");
pub(super) const CHECK: Check = Check(&[LIMIT, USER_CAP, NODES, QUOTA], Subject::Object(check));

const FIX: &str =
    "use fewer pods or GPUs; or, if the pods need not run together, set the label sublet.dev/gang-size to \"1\"";

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    let pod_of = |pod_set: &PodSet| match &pod_set.source {
        Source::Template(at) => pods.iter().find(|pod| pod.template.pointer == *at && pod.uses_gpus),
        Source::Request(_) => None,
    };
    // A claim that the pods share is left out, so that this is the least that the gang can count.
    let value_of = |pod_set: &PodSet| match &pod_set.source {
        Source::Request(request) => context.cluster_info.settings.catalogue.value_by_name(request),
        Source::Template(_) => pod_of(pod_set).map_or(Gpus::ZERO, Pod::own_value),
    };
    for gang in Gang::all_in(object) {
        check_quota(&gang, pods, context, found);
        let total: Gpus = gang.0.iter().map(|pod_set| value_of(pod_set).times(pod_set.count)).sum();
        let largest = gang.0.iter().max_by_key(|pod_set| value_of(pod_set).times(pod_set.count));
        let field = largest.and_then(pod_of).map_or("/spec".into(), Pod::place_of_gpus);
        let (size, tenant) = (gang.size(), context.tenant);
        if size > Gang::LARGEST && total > Gpus::ZERO {
            let message = format!("{size} pods have to run at once, and a gang can have {}", Gang::LARGEST);
            found.add(&NODES, field, message, FIX).size = Some(total.thousandths());
            continue;
        }
        if let Some(limit) = context.spec.gpus.limit.filter(|limit| total > Gpus::cards(*limit)) {
            let message = format!("its {size} pods need {total} GPUs at once, and tenant {tenant} may hold {limit}");
            found.add(&LIMIT, field, message, FIX).size = Some(total.thousandths());
            continue;
        }
        if let Some(cap) = context.spec.gpus.max_per_user.filter(|cap| total > Gpus::cards(*cap)) {
            let message =
                format!("its {size} pods need {total} GPUs at once, and one person in tenant {tenant} may hold {cap}");
            let fix = format!("{FIX}; or ask an admin to raise gpus.maxPerUser");
            found.add(&USER_CAP, field, message, fix).size = Some(total.thousandths());
            continue;
        }
        let members: Vec<_> = gang.0.iter().filter_map(|pod_set| Some((pod_set, pod_of(pod_set)?))).collect();
        for &(pod_set, pod) in &members {
            let (Some(choice), count) = (pod.choice(), pod_set.count) else { continue };
            let taken = members.iter().map(|(other, its)| other.count.saturating_mul(places_taken(its, pod)));
            let taken = taken.fold(0, u64::saturating_add);
            let in_pools = choice.pool_limits(pod).map(|limits| limits.into_values().map(Gpus::cards).sum());
            let (value, places) = (value_of(pod_set).times(count), choice.places(pod));
            if let Some(limit) = in_pools.filter(|limit: &Gpus| value > *limit) {
                let message = format!(
                    "{count} pods need {value} GPUs at once, and tenant {tenant} may hold {limit} of that kind"
                );
                found.add(&LIMIT, pod.place_of_gpus(), message, FIX).size = Some(value.thousandths());
            } else if (1..count).contains(&places) {
                let message = format!("{count} such pods have to run at once, and its pools have places for {places}");
                found.add(&NODES, pod.place_of_gpus(), message, FIX).size = Some(value.thousandths());
            } else if (1..taken).contains(&places) {
                let message = format!(
                    "its {size} pods have to run at once and take the room of {taken} such pods, and its pools have places \
                     for {places}"
                );
                found.add(&NODES, pod.place_of_gpus(), message, FIX).size = Some(total.thousandths());
                break;
            } else if let Some(most) = choice.nodes_in_one_clique().filter(|most| has_a_channel(pod) && count > *most) {
                let message =
                    format!("its ComputeDomain needs {count} nodes in one NVLink clique, and the largest has {most}");
                let fix = "use fewer pods, or remove the claim of the domain's channel";
                found.add(&NODES, pod.at("resourceClaims"), message, fix).size = Some(value.thousandths());
            } else if pod.annotation(MIX_MODELS) != Some("true")
                && (1..count).contains(&choice.places_on_one_model(pod))
            {
                let most = choice.places_on_one_model(pod);
                let message = format!(
                    "{count} such pods have to run at once on one model of card, and none has places for more than {most}"
                );
                let fix = format!(
                    "use fewer pods; or, if they may run on different models, set the annotation {MIX_MODELS} to \"true\""
                );
                found.add(&NODES, pod.place_of_gpus(), message, fix).size = Some(value.thousandths());
            }
        }
    }
}

fn has_a_channel(pod: &Pod) -> bool {
    pod.claims.iter().any(|(_, devices)| devices.as_ref().is_some_and(|devices| devices.has_a_channel))
}

/// How many pods like `unit` would fit in a pod's room. It is 0 if the pod might go to other nodes than those.
fn places_taken(pod: &Pod, unit: &Pod) -> u64 {
    let has_its_nodes = pod.needs() == unit.needs()
        && pod.annotation(POOL) == unit.annotation(POOL)
        && ["nodeSelector", "affinity", "tolerations"].iter().all(|field| pod.spec()[field] == unit.spec()[field]);
    let asked = unit.request.iter().filter(|(_, amount)| !amount.is_zero());
    let times = asked.map(|(name, amount)| pod.request.get(name).map_or(0, |own| own.millis() / amount.millis()));
    times.min().filter(|_| has_its_nodes).map_or(0, |times| times.try_into().unwrap_or(u64::MAX))
}

fn check_quota(gang: &Gang, pods: &[Pod], context: &Context, found: &mut Findings) {
    let is_of =
        |pod: &Pod, pod_set: &PodSet| matches!(&pod_set.source, Source::Template(at) if *at == pod.template.pointer);
    let members: Vec<_> =
        gang.0.iter().filter_map(|m| Some((m.count, pods.iter().find(|pod| is_of(pod, m))?))).collect();
    // Without GPUs, a Job's pods are better run in turns than refused.
    let Some((_, first)) = members.iter().find(|(_, pod)| pod.uses_gpus) else { return };
    for (resource, limit) in context.spec.rules.quota.compute().amounts() {
        let requests = members.iter().filter_map(|(count, pod)| Some(pod.request.get(resource)?.times(*count)));
        if let Some(total) = requests.reduce(|sum, more| sum + more).filter(|total| *total > limit) {
            let message =
                format!("its {} pods request {total} {resource} at once, and the quota is {limit}", gang.size());
            found.add(&QUOTA, first.place_of_request(resource), message, FIX).size = Some(total.times(1000).units());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sublet_gpu::dra::simulated::{GB200, Mode};
    use sublet_gpu::dra::{CHANNEL_CLASS, CLIQUE};

    use crate::fixtures::*;

    #[test]
    fn a_job_of_one_wave_has_to_fit_whole() {
        let train = |pods| job(pods, asking("training", 8, json!({})));
        let case = Case::new(json!({"gpus": {"limit": 24}}));
        assert_eq!(case.refusals(&train(3)), NONE);
        assert!(case.refusal(&train(4)).starts_with("[gang-over-limit] its 4 pods need 32 GPUs at once"));
        assert_eq!(case.refusals(&with(train(4), "/metadata/labels/sublet.dev~1gang-size", "1")), NONE);
        let hungry = with(train(2), "/spec/template/spec/containers/0/resources/requests/memory", "40Gi");
        assert_eq!(Case::new(json!({"quota": {"memory": "64Gi"}})).refusals(&hungry), ["gang-over-quota"]);
        assert!(case.mixed_cluster().refusal(&train(3)).contains("its pools have places for 2"));
    }

    #[test]
    fn a_gang_has_to_fit_under_the_cap_for_one_person() {
        let (case, train) =
            (Case::new(json!({"gpus": {"maxPerUser": 4}})), |n| job(n, asking("training", 2, json!({}))));
        assert_eq!(case.refusals(&train(2)), NONE);
        assert!(
            case.refusal(&train(3)).starts_with("[gang-over-user-cap] its 3 pods need 6 GPUs at once, and one person")
        );
        assert_eq!(case.refusals(&with(train(3), "/metadata/labels/sublet.dev~1gang-size", "1")), NONE);
    }

    #[test]
    fn cpu_and_memory_bound_a_gangs_places_too() {
        let case = Case::new(json!({})).mixed_cluster();
        let small = asking("training", 1, json!({"gpu-family": "hopper"}));
        assert_eq!(case.refusals(&job(3, small.clone())), NONE);
        let hungry = with(small, "/spec/containers/0/resources/requests/cpu", "40");
        assert!(case.refusal(&job(3, hungry)).contains("its pools have places for 2"));
    }

    #[test]
    fn a_gang_beyond_one_clique_runs_only_without_a_domain() {
        let mut case = Case::new(json!({})).claim_template("channel", json!({"deviceClassName": CHANNEL_CLASS}));
        for (name, clique) in [("a", "one"), ("b", "one"), ("c", "two")] {
            case = case.dra_node(name, GB200, 4, Mode::Whole);
            case.nodes.last_mut().unwrap()["metadata"]["labels"][CLIQUE] = json!(clique);
        }
        let plain = asking("training", 4, json!({}));
        let is_told = |pods| case.warnings(&job(pods, plain.clone())).contains("[compute-domain]");
        assert_eq!([is_told(2), is_told(3)], [true, false]);
        let joined =
            with(plain, "/spec/resourceClaims", json!([{"name": "it", "resourceClaimTemplateName": "channel"}]));
        assert_eq!(case.refusals(&job(2, joined.clone())), NONE);
        assert!(case.refusal(&job(3, joined)).contains("needs 3 nodes in one NVLink clique, and the largest has 2"));
    }
}
