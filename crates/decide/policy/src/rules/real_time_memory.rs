//! Only its author knows what a service needs, and a guess would show as an outage.

use sublet_workload::ContainerKind;

use super::prelude::*;
use crate::pod::is_injected;

const RULE: Rule = Rule::new(
    "real-time-memory",
    Wall::Gpus,
    "a real-time pod without a memory limit on the pod or on every container",
);
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

fn check(pod: &Pod, found: &mut Findings) {
    if !pod.is_real_time() || !pod.spec()["resources"]["limits"]["memory"].is_null() {
        return;
    }
    let gets_a_default = |container| is_injected(container) && pod.gpus_of(container) == 0;
    let own = pod.containers.iter().filter(|it| it.kind != ContainerKind::Ephemeral && !gets_a_default(it));
    for container in own.filter(|container| container.limit("memory").is_none()) {
        let message = format!("container {} of a real-time pod has no memory limit", container.name());
        found.add(&RULE, format!("{}/resources", container.pointer), message, "set resources.limits.memory");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn no_default_stands_in_for_the_limit() {
        let case = Case::new(
            json!({"classes": ["real-time"], "gpus": {"guaranteed": 1}, "containers": {"max": {"memory": "1Ti"}}}),
        )
        .mixed_cluster();
        let pod = gpu_pod(Some("real-time"));
        assert_eq!(case.refusals(&case.mutated(&pod)), ["real-time-memory"]);
        assert_eq!(case.refusals(&with(pod, "/spec/resources/limits/memory", "1Gi")), NONE);
    }
}
