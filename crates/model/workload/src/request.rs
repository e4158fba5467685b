//! A pod's effective request, as the scheduler and the kubelet compute it.

use serde::Deserialize;
use serde_json::Value;
use sublet_gpu::{Catalogue, Quantity, Resources, quantities};

use crate::{Container, ContainerKind, Template};

/// What a `resources` field requests. A lone limit counts as the request: the API server fills that in
/// for pods, but not for templates.
pub fn requested(resources: &Value) -> Resources {
    overlay(resources, ["limits", "requests"])
}

fn overlay(resources: &Value, [under, over]: [&str; 2]) -> Resources {
    let mut amounts = quantities(&resources[under]);
    amounts.extend(quantities(&resources[over]));
    amounts
}

impl Template<'_> {
    /// What one pod takes from its node. Amounts of 0 are left out.
    pub fn request(&self) -> Resources {
        self.sum(["limits", "requests"])
    }

    /// Whether it requests GPUs, or has claims that may hold some.
    pub fn may_use_gpus(&self, catalogue: &Catalogue) -> bool {
        self.claims().next().is_some() || self.request().keys().any(|name| catalogue.counts(name))
    }

    /// The same as `request`, once its requests are raised to its limits.
    pub fn request_at_limits(&self) -> Resources {
        self.sum(["requests", "limits"])
    }

    /// The second of `parts` goes before the first.
    fn sum(&self, parts: [&str; 2]) -> Resources {
        let of = |container: &Container| overlay(&container.value["resources"], parts);
        let (mut running, mut start_up) = (Resources::new(), Resources::new());
        // Init containers come first, so `running` holds just the earlier sidecars for each.
        for container in self.containers() {
            match container.kind {
                ContainerKind::App | ContainerKind::Sidecar => add(&mut running, of(&container)),
                ContainerKind::Init => {
                    let mut moment = running.clone();
                    add(&mut moment, of(&container));
                    raise(&mut start_up, moment);
                }
                ContainerKind::Ephemeral => {}
            }
        }
        raise(&mut running, start_up);

        let of_pod = |part: &str| {
            let amounts = quantities(&self.spec["resources"][part]).into_iter();
            amounts.filter(|(name, _)| !name.contains('/'))
        };
        for (name, limit) in of_pod("limits") {
            running.entry(name).or_insert(limit);
        }
        parts.into_iter().skip_while(|part| *part == "limits").for_each(|part| running.extend(of_pod(part)));
        add(&mut running, quantities(&self.spec["overhead"]));
        running.retain(|_, amount| !amount.is_zero());
        running
    }

    /// Whether the pod-level `resources` speak of a resource.
    pub fn sets_for_whole_pod(&self, resource: &str) -> bool {
        ["requests", "limits"].iter().any(|part| self.of_whole_pod(part, resource).is_some())
    }

    /// A pod-level amount. `part` is `requests` or `limits`.
    pub fn of_whole_pod(&self, part: &str, resource: &str) -> Option<Quantity> {
        Quantity::deserialize(self.spec["resources"][part].get(resource)?).ok()
    }
}

fn add(total: &mut Resources, more: Resources) {
    for (name, amount) in more {
        *total.entry(name).or_default() += amount;
    }
}

fn raise(peak: &mut Resources, moment: Resources) {
    for (name, amount) in moment {
        let entry = peak.entry(name).or_default();
        *entry = amount.max(*entry);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(spec: Value) -> Value {
        json!(Template::of_pod(&json!({"spec": spec})).request())
    }

    fn gpus(count: u32) -> Value {
        json!({"resources": {"limits": {"nvidia.com/gpu": count}}})
    }

    fn sidecar(count: u32) -> Value {
        json!({"restartPolicy": "Always", "resources": gpus(count)["resources"]})
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let before = json!({"initContainers": [sidecar(1), gpus(4)], "containers": [gpus(2)]});
        assert_eq!(request(before), json!({"nvidia.com/gpu": "5"}));
        let after = json!({"initContainers": [gpus(4), sidecar(1)], "containers": [gpus(2)]});
        assert_eq!(request(after), json!({"nvidia.com/gpu": "4"}));
        let apps = json!({"initContainers": [sidecar(1)], "containers": [gpus(2), gpus(3)]});
        assert_eq!(request(apps), json!({"nvidia.com/gpu": "6"}));
    }

    #[test]
    fn pod_level_requests_replace_the_sum_and_overhead_adds_to_it() {
        let spec = json!({
            "resources": {"requests": {"cpu": 4, "nvidia.com/gpu": 0}, "limits": {"memory": "1Gi"}},
            "overhead": {"cpu": "250m"},
            "containers": [{"resources": {"requests": {"cpu": 0.5}}}, gpus(1)],
        });
        assert_eq!(request(spec), json!({"cpu": "4250m", "memory": "1Gi", "nvidia.com/gpu": "1"}));
    }

    #[test]
    fn zero_is_no_request() {
        assert_eq!(request(json!({"containers": [gpus(0)]})), json!({}));
    }
}
