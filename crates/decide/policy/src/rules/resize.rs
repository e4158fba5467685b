//! The queue counted a pod at the size that it had, so it may shrink in place but not grow.

use sublet_api::Compute;

use super::prelude::*;

const RULE: Rule =
    Rule::new("resize-up", Wall::Compute, "raising the CPU or memory request of a pod that passed the queue");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Update(check));

fn check(pod: &Pod, old: &Pod, found: &mut Findings) {
    for resource in Compute::RESOURCES.into_iter().filter(|name| pod.request.get(*name) > old.request.get(*name)) {
        for wall in pod.queued_by() {
            let message = format!("it would raise the {resource} request of a pod that the queue has counted");
            found
                .add(&RULE, pod.place_of_request(resource), message, "create a new pod with the larger request")
                .wall = wall;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn only_a_counted_pod_cannot_grow() {
        let cpus = |count: u32| pod(json!({"requests": {"cpu": count}}));
        let resize = |tenant, to| Case::new(tenant).update_refusals(&cpus(to), &cpus(2));
        assert_eq!(resize(json!({"quota": {"cpu": 100}}), 3), ["resize-up"]);
        assert_eq!(resize(json!({"quota": {"cpu": 100}}), 1), NONE);
        assert_eq!(resize(json!({}), 3), NONE);
    }
}
