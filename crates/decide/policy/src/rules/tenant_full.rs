//! `whenFull: refuse`. A native quota would refuse single pods, and so leave two gangs half made for good.

use sublet_gpu::Gpus;

use super::prelude::*;
use crate::occupancy::{Ask, Occupancy, total};

const RULE: Rule = Rule::new(
    "tenant-full",
    Wall::Gpus,
    "under `whenFull: refuse`, a new workload that does not fit under `gpus.limit`",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Object(check));

fn check(object: &Value, pods: &[Pod], context: &Context, found: &mut Findings) {
    for Occupancy { tenant, limit, asks } in &context.lookups.occupancy {
        let new = Ask::of_new(object, context);
        let (before, after) = (total(asks), total(asks.iter().chain(&new)));
        if after > before && after > Gpus::cards(*limit) {
            let more = after.saturating_sub(before);
            let message = format!("it needs {more} GPUs, and tenant {tenant} holds or awaits {before} of its {limit}");
            let field = pods.iter().find(|pod| pod.uses_gpus).map_or("/spec".into(), Pod::place_of_gpus);
            found.add(&RULE, field, message, "submit it again when some of the tenant's work has ended");
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    fn named(object: Value, name: &str) -> Value {
        with(object, "/metadata/name", name)
    }

    /// Whether each in turn is admitted under a limit of 8, and then remembered.
    fn admitted<const N: usize>(objects: [Value; N]) -> [bool; N] {
        let mut case = Case::new(json!({}));
        case.lookups.occupancy = vec![Occupancy { tenant: "a".into(), limit: 8, asks: Vec::new() }];
        objects.map(|object| {
            let refusals = case.refusals(&object);
            if refusals.is_empty() {
                let asks = case.in_context(|context| Ask::of_new(&object, context));
                case.lookups.occupancy[0].asks.extend(asks);
            } else {
                assert_eq!(refusals, ["tenant-full"]);
            }
            refusals.is_empty()
        })
    }

    #[test]
    fn a_workload_is_judged_whole_and_a_repeated_name_adds_nothing() {
        let pod = gpu_pod(Some("training"));
        let job = |name, size| named(job(size, pod.clone()), name);
        let lone = |name| named(pod.clone(), name);
        assert_eq!(admitted([job("a", 8), job("b", 8), job("a", 8), lone("p")]), [true, false, true, false]);
        assert_eq!(admitted([job("a", 7), lone("p"), lone("p"), lone("q")]), [true, true, true, false]);
    }

    #[test]
    fn a_job_of_several_waves_asks_for_one_and_its_pods_are_never_refused() {
        let pod = gpu_pod(Some("training"));
        let waves = |name| named(with(job(5, pod.clone()), "/spec/completions", 50), name);
        let retry = with(pod.clone(), "/metadata/ownerReferences", json!([{"kind": "Job", "name": "earlier"}]));
        let filler = named(job(3, pod.clone()), "filler");
        assert_eq!(admitted([waves("a"), waves("b"), filler, retry, pod.clone()]), [true, false, true, true, false]);
    }

    #[test]
    fn the_first_pod_of_a_gang_by_labels_asks_for_all_of_it() {
        let member = |gang: &str, index: u32| {
            let labels = json!({"workload-class": "training", "sublet.dev/gang": gang, "sublet.dev/gang-size": "5"});
            named(with(gpu_pod(None), "/metadata/labels", labels), &format!("{gang}{index}"))
        };
        assert_eq!(
            admitted([member("a", 0), member("b", 0), member("a", 1), member("b", 1)]),
            [true, false, true, false]
        );
    }
}
