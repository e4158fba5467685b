//! The queue counted a pod at the size that it had, so it may shrink in place but not grow.

use sublet_api::Compute;
use sublet_workload::Template;

use super::Findings;
use crate::pod::Pod;

pub(super) fn check(pod: &Pod, old: &Template, found: &mut Findings) {
    let (after, before) = (pod.template.request(), old.request());
    for resource in Compute::RESOURCES.into_iter().filter(|r| after.get(*r) > before.get(*r)) {
        for wall in pod.queued_by() {
            let message = format!("it would raise the {resource} request of a pod that the queue has counted");
            found.add(wall, "resize-up", message, "create a new pod with the larger request");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{codes, pod, spec};
    use crate::{Context, judge};

    #[test]
    fn only_a_counted_pod_cannot_grow() {
        let cpus = |count: u32| pod(json!({"requests": {"cpu": count}}));
        let resize = |tenant, to| codes(judge(&cpus(to), Some(&cpus(2)), &Context::new("alpha", &spec(tenant))));
        assert_eq!(resize(json!({"quota": {"cpu": 100}}), 3), ["resize-up"]);
        assert_eq!(resize(json!({"quota": {"cpu": 100}}), 1), [""; 0]);
        assert_eq!(resize(json!({}), 3), [""; 0]);
    }
}
