//! What a tenant's guarantee can never hold, or does not promise.

use sublet_api::names::annotation;
use sublet_gpu::{Gpus, Need};
use sublet_workload::{FleetRequest, Gang, Source};

use super::prelude::*;

const RULE: Rule = Rule::new(
    "over-guarantee",
    Wall::Gpus,
    "a pod or a gang that may not borrow, and is larger than the tenant's guarantee in the pools that could run it, also with its reservations",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    // The pods of work that was admitted wait instead, since a guarantee can be raised again. The fleet's work is judged
    // by the guarantee in its member cluster.
    if !context.lookups.owners.is_empty() || FleetRequest::of(object).is_some() {
        return;
    }
    let gangs = Gang::all_in(object);
    for pod in pods.iter().filter(|pod| pod.uses_gpus && pod.fit().is_ok()) {
        if pod.may_borrow() || !is_refused(pod, &gangs, pods, found) {
            warn_of_what_is_not_promised(pod, &gangs, found);
        }
    }
}

/// Says whether it has refused the pod, or the gang that it is in.
fn is_refused(pod: &Pod, gangs: &[Gang], pods: &[Pod], found: &mut Findings) -> bool {
    let tenant = pod.context.tenant;
    let (mut needed, mut size, mut guarantees) =
        (pod.own_value(), 1, pod.choice().map(|choice| choice.guarantees(pod)));
    if let Some(gang) = gangs.iter().find(|gang| gang.0.iter().any(|set| is_of(&set.source, pod))) {
        (needed, size) = (Gpus::ZERO, gang.size());
        for (set, member) in gang.0.iter().filter_map(|set| Some((set, pods.iter().find(|it| is_of(&set.source, it))?)))
        {
            needed += member.own_value().times(set.count);
            if let Some((all, choice)) = guarantees.as_mut().zip(member.choice()) {
                all.extend(choice.guarantees(member));
            }
        }
    }
    // One pod lies in one pool, and a gang can span several.
    let amounts = || guarantees.iter().flat_map(|all| all.values().copied());
    let guaranteed = match &guarantees {
        None => pod.context.peak_guarantee_in_all(),
        Some(_) if size > 1 => amounts().fold(0, u32::saturating_add),
        Some(_) => amounts().max().unwrap_or(0),
    };
    if needed <= Gpus::cards(guaranteed) {
        return false;
    }
    let subject = if size > 1 {
        format!("its {size} pods need {needed} GPUs at once")
    } else {
        format!("it needs {needed} GPUs")
    };
    let pools =
        guarantees.and_then(|all| one_of(all.into_keys())).map(|names| format!(" in pool {names}")).unwrap_or_default();
    let message = format!("{subject} and may not borrow, and tenant {tenant} is guaranteed {guaranteed}{pools}");
    let smaller = if guaranteed > 0 { "ask for fewer GPUs, " } else { "" };
    let fix =
        format!("{smaller}set the annotation sublet.dev/borrow to \"true\", or ask an admin to raise that guarantee");
    found.add(&RULE, pod.place_of_gpus(), message, fix).size = Some(needed.thousandths());
    true
}

fn is_of(source: &Source, pod: &Pod) -> bool {
    matches!(source, Source::Template(at) if *at == pod.template.pointer)
}

fn warn_of_what_is_not_promised(pod: &Pod, gangs: &[Gang], found: &mut Findings) {
    let (Some(choice), tenant) = (pod.choice(), pod.context.tenant) else { return };
    let blocks = choice.blocks(pod).unwrap_or_default();
    let places: u64 =
        blocks.iter().map(|&(size, count)| Gpus::cards(size).holds(choice.value) * u64::from(count)).sum();
    let sets = gangs.iter().flat_map(|gang| &gang.0).filter(|set| is_of(&set.source, pod));
    let like = sets.fold(0, |sum: u64, set| sum.saturating_add(set.count));
    if !pod.may_borrow() && (1..like).contains(&places) {
        found.warn(format!(
            "Only {places} of its {like} pods fit in the blocks of tenant {tenant}'s guarantee, so it starts only where no \
             other tenant loses a block; use smaller pods, or let it borrow."
        ));
    }
    if let Some(block) = blocks.iter().map(|(size, _)| *size).max().filter(|_| places == 0) {
        found.warn(format!(
            "A pod of {} GPUs is promised nothing, since the largest block of tenant {tenant}'s guarantee has {block}; \
             use smaller pods, or it may wait for other tenants' work.",
            choice.value
        ));
    }
    let largest = blocks.iter().map(|(size, _)| *size).max().unwrap_or(0);
    if (1..like).contains(&Gpus::cards(largest).holds(choice.value))
        && pod.annotation(annotation::MIX_MODELS) != Some("true")
        && let Some(pool) = choice.pool_of_several_models(pod)
    {
        found.warn(format!(
            "Pool {pool} has several models of card, and tenant {tenant}'s blocks may be of any of them. A gang gets one \
             model, so this may wait; set sublet.dev/mix-models to \"true\", or ask an admin for a GpuPool for each model."
        ));
    }
    let names_a_model = pod.needs().all.iter().any(|need| matches!(need, Need::Model(_) | Need::Family(_)))
        || pod.spec()["nodeSelector"]
            .as_object()
            .into_iter()
            .flatten()
            .any(|(key, _)| key == "nvidia.com/gpu.product" || sublet_gpu::cloud::is_read(key));
    if names_a_model && let Some(pool) = choice.partly_usable_pool(pod) {
        found.warn(format!(
            "Pool {pool} has several models of card, and tenant {tenant}'s guarantee is for any of them, so work that \
             names one may wait; an admin can make a GpuPool for each model."
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Value;
    use crate::fixtures::*;

    /// The tenant has 12 of the H100s, and nothing of the T4s or the A100 slices.
    fn case() -> Case {
        let family = |name| json!({"nodeSelector": {"matchLabels": {"nvidia.com/gpu.family": name}}});
        let pools = json!({"h100": family("hopper"), "t4": family("turing"), "a100": family("ampere")});
        Case::new(json!({"gpus": {"pools": {"h100": {"guaranteed": 12}}}})).pools(pools).mixed_cluster()
    }

    fn careful(count: u32, mut asks: Value) -> Value {
        asks["borrow"] = json!("false");
        asking("interactive", count, asks)
    }

    #[test]
    fn a_card_of_the_guarantee_is_chosen_before_a_slice_that_could_only_be_borrowed() {
        let device = |case: &Case, asks| {
            case.mutated(&asking("interactive", 1, asks))["metadata"]["annotations"]["sublet.dev/device"].take()
        };
        assert_eq!(device(&case(), json!({"gpu-memory": "3Gi"})), "whole");
        assert_eq!(device(&case(), json!({"gpu-memory": "3Gi", "pool": "t4, a100"})), "time-sliced");
        assert_eq!(case().refusals(&careful(1, json!({"gpu-memory": "3Gi"}))), NONE);
    }

    #[test]
    fn what_may_not_borrow_and_can_never_fit_the_guarantee_is_refused() {
        let elsewhere = case().refusal(&careful(1, json!({"gpu-memory": "3Gi", "gpu-model": "A100"})));
        assert!(elsewhere.contains("may not borrow, and tenant alpha is guaranteed 0 in pool a100"), "{elsewhere}");
        assert_eq!(case().refusals(&job(3, careful(4, json!({})))), NONE);
        let gang = case().refusal(&job(4, careful(4, json!({}))));
        assert!(gang.starts_with("[over-guarantee] its 4 pods need 16 GPUs at once and may not borrow"), "{gang}");
    }

    #[test]
    fn reservations_that_are_not_over_make_room_as_far_as_they_overlap() {
        let gang = job(4, careful(4, json!({})));
        for hours in [-1..1, 24..48] {
            assert_eq!(case().reserved("h100", 4, hours).refusals(&gang), NONE);
        }
        assert_eq!(case().reserved("h100", 2, 1..3).reserved("h100", 2, 2..4).refusals(&gang), NONE);
        for (case, peak) in [
            (case().reserved("h100", 4, -2..0), 12),
            (case().reserved("h100", 2, 1..2).reserved("h100", 2, 2..3), 14),
            (case().reserved("h100", 4, 1..2).reserved("h100", -1, 0..3), 15),
            (case().reserved("h100", -8, -1..1), 12),
        ] {
            assert!(case.refusal(&gang).contains(&format!("is guaranteed {peak} in pool h100")), "{peak}");
        }
        assert_eq!(Case::new(json!({})).reserved("h100", 16, 1..2).refusals(&gang), NONE);
        let small = Case::new(json!({"gpus": {"guaranteed": 4}})).mixed_cluster().reserved("default", 4, 1..2);
        assert!(!small.warnings(&asking("training", 8, json!({}))).contains("promised nothing"));
    }

    #[test]
    fn a_reserved_card_is_chosen_unless_the_pod_could_start_sooner_on_a_slice() {
        let device = |case: Case, pod: Value| case.mutated(&pod)["metadata"]["annotations"]["sublet.dev/device"].take();
        let pools = json!({"h100": {"nodeSelector": {"matchLabels": {"nvidia.com/gpu.family": "hopper"}}}});
        let reserved = |gpus: u32, hours| {
            let case = Case::new(json!({"gpus": {"guaranteed": gpus}})).pools(pools.clone());
            case.mixed_cluster().reserved("h100", 8, hours)
        };
        let asks = || json!({"gpu-memory": "3Gi"});
        assert_eq!(device(reserved(0, -1..1), asking("interactive", 1, asks())), "whole");
        assert_eq!(device(reserved(0, 1..2), careful(1, asks())), "whole");
        assert_eq!(device(reserved(0, 1..2), asking("interactive", 1, asks())), "time-sliced");
        assert_eq!(device(reserved(1, 1..2), careful(1, asks())), "time-sliced");
    }

    #[test]
    fn a_pool_that_is_not_there_is_refused_with_those_that_are() {
        let refusal = case().refusal(&asking("training", 1, json!({"pool": "h200"})));
        assert!(
            refusal.starts_with("[no-such-hardware] sublet.dev/pool names no pool") && refusal.contains("h100"),
            "{refusal}"
        );
    }

    #[test]
    fn a_pod_beyond_the_largest_block_and_a_named_model_in_a_mixed_pool_are_warned_of() {
        let warnings = |guaranteed: u32, pod| {
            Case::new(json!({"gpus": {"guaranteed": guaranteed}})).mixed_cluster().warnings(&pod)
        };
        let pod = |count| asking("training", count, json!({}));
        assert!(warnings(7, pod(5)).contains("the largest block of tenant alpha's guarantee has 4"));
        for (guaranteed, count) in [(7, 4), (8, 8), (0, 8)] {
            assert!(!warnings(guaranteed, pod(count)).contains("promised nothing"));
        }
        assert!(case().warnings(&job(2, careful(6, json!({})))).contains("Only 1 of its 2 pods fit in the blocks"));
        let choosy = || asking("training", 1, json!({"gpu-model": "H100"}));
        assert!(warnings(8, choosy()).contains("Pool default has several models"));
        assert!(!case().warnings(&choosy()).contains("several models"));
    }

    #[test]
    fn a_gang_of_several_blocks_in_a_pool_of_several_models_is_warned_of() {
        let case = || Case::new(json!({"gpus": {"guaranteed": 16}})).mixed_cluster();
        let mixed = case().node("nvidia.com/gpu", 8, "gpu.product=NVIDIA-A100-SXM4-80GB");
        let is_warned = |case: &Case, gpus, asks| {
            case.warnings(&job(2, asking("training", gpus, asks))).contains("A gang gets one model, so this may wait")
        };
        assert!(is_warned(&mixed, 8, json!({})));
        assert!(!is_warned(&mixed, 4, json!({})) && !is_warned(&mixed, 8, json!({"mix-models": "true"})));
        assert!(!is_warned(&case(), 8, json!({})));
    }

    #[test]
    fn a_gang_has_to_fit_one_model_unless_it_says_otherwise() {
        let case = Case::new(json!({})).mixed_cluster().node("nvidia.com/gpu", 8, "gpu.product=NVIDIA-A100-SXM4-80GB");
        assert!(case.refusal(&job(3, asking("training", 8, json!({})))).contains("on one model of card"));
        assert_eq!(case.refusals(&job(3, asking("training", 8, json!({"mix-models": "true"})))), NONE);
    }
}
