//! Judges one moment: Tenants, nodes and pods as the API server shows them. It knows one pool, whole cards, whole CPUs,
//! one container, and gangs by their labels.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

pub struct Objects<'a> {
    pub tenants: &'a [Value],
    pub nodes: &'a [Value],
    pub pods: &'a [Value],
    pub now: Timestamp,
    /// The pool has `mixRealTimeAndTraining: false`.
    pub keeps_classes_apart: bool,
}

const GPU: &str = "nvidia.com/gpu";
const CLASSES: [&str; 4] = ["sublet-real-time", "sublet-training", "sublet-batch-inference", "sublet-interactive"];

impl Objects<'_> {
    /// What must never be: a limit passed, a node overfilled, or real-time work beside training where that is forbidden.
    pub fn breaches(&self) -> Vec<String> {
        let mut found = Vec::new();
        for tenant in self.tenants {
            let (spec, family) = (&tenant["spec"], self.held_by_family(name(tenant)));
            let on_node = |node: &Value| total(family.iter().copied().filter(|pod| node_of(pod) == name(node)), GPU);
            for (what, held, limit) in [
                ("GPUs", total(family.iter().copied(), GPU), &spec["gpus"]["limit"]),
                ("CPUs", total(family.iter().copied(), "cpu"), &spec["quota"]["cpu"]),
                ("GPUs on one node", self.nodes.iter().map(on_node).max().unwrap_or(0), &spec["gpus"]["maxPerNode"]),
            ] {
                if !limit.is_null() && held > number(limit) {
                    found.push(format!("tenant {} holds {held} {what}, and may hold {limit}", name(tenant)));
                }
            }
        }
        for node in self.nodes {
            let pods: Vec<_> = self.holding().filter(|pod| node_of(pod) == name(node)).collect();
            for resource in [GPU, "cpu", "pods"] {
                if total(pods.iter().copied(), resource) > number(&node["status"]["allocatable"][resource]) {
                    found.push(format!("node {} has too little {resource}", name(node)));
                }
            }
            if self.keeps_classes_apart && [0, 1].iter().all(|rank| pods.iter().any(|pod| class(pod) == *rank)) {
                found.push(format!("node {} runs real-time work and training", name(node)));
            }
        }
        found
    }

    /// What must not last: gangs of which some pods have been released, but fewer than they need.
    pub fn split_gangs(&self) -> Vec<String> {
        let released = units(self.holding().filter(|pod| !is_leaving(pod)));
        released.into_iter().filter(|(_, pods)| (pods.len() as u64) < size(pods[0])).map(|(gang, _)| gang).collect()
    }

    /// What must not last either: work that waits within its guarantee, though it would fit without the borrowers.
    pub fn unmet_guarantees(&self) -> Vec<String> {
        let waiting = units(self.pods.iter().filter(|pod| is_gated(pod)));
        waiting.into_iter().filter(|(_, pods)| self.could_run_within_guarantee(pods)).map(|(unit, _)| unit).collect()
    }

    /// Whether a pod may be evicted to make room: it borrows, or its own tenant has a higher class waiting.
    pub fn may_evict(&self, pod: &Value) -> bool {
        let outranks =
            |other: &Value| is_gated(other) && namespace(other) == namespace(pod) && class(other) < class(pod);
        let is_outranked = class(pod) > 0 && self.pods.iter().any(outranks);
        !released(pod).is_empty() && (capacity(pod) == "borrowed" || is_outranked)
    }

    fn could_run_within_guarantee(&self, pods: &[&Value]) -> bool {
        let Some(tenant) = self.tenant_of(pods[0]).filter(|_| pods.len() as u64 >= size(pods[0])) else { return false };
        // Whether such work may start depends on the tenants' blocks, which the scenarios check.
        if refuses_to_borrow(pods[0]) && class(pods[0]) > 0 {
            return false;
        }
        let own: Vec<_> = self.holding().filter(|pod| namespace(pod) == namespace(pods[0])).collect();
        let with_it = |held: &[&Value], resource| total(held.iter().chain(pods).copied(), resource);
        // A family's guarantee may cover a stranger, so only siblings and tenants without relatives are counted on.
        let would_go = |pod: &Value| {
            let is_near = |other: &Value| {
                let is_alone = other["spec"]["parent"].is_null() && self.children(other).next().is_none();
                is_alone || other["spec"]["parent"].is_string() && other["spec"]["parent"] == tenant["spec"]["parent"]
            };
            capacity(pod) == "borrowed" && self.is_uncovered(pod) && self.tenant_of(pod).is_some_and(is_near)
        };
        let is_within_limits = self.lineage(tenant).iter().all(|above| {
            let (spec, mut family) = (&above["spec"], self.held_by_family(name(above)));
            family.retain(|pod| !would_go(pod));
            let allows = |limit: &Value, resource| limit.is_null() || with_it(&family, resource) <= number(limit);
            allows(&spec["gpus"]["limit"], GPU)
                && allows(&spec["quota"]["cpu"], "cpu")
                && spec["gpus"]["maxPerNode"].is_null()
        });
        let places = |node: &Value| {
            let staying: Vec<_> = self.holding().filter(|pod| node_of(pod) == name(node) && !would_go(pod)).collect();
            let has_rival = staying.iter().any(|pod| class(pod) + class(pods[0]) == 1);
            let fit = |resource| {
                let free = number(&node["status"]["allocatable"][resource])
                    .saturating_sub(total(staying.iter().copied(), resource));
                free.checked_div(total([pods[0]], resource)).unwrap_or(u64::MAX)
            };
            if has_rival { 0 } else { fit(GPU).min(fit("cpu")).min(fit("pods")) }
        };
        with_it(&own, GPU) <= self.own_guarantee(tenant)
            && is_within_limits
            && self.nodes.iter().map(places).sum::<u64>() >= pods.len() as u64
    }

    /// What guaranteed work leaves of a guarantee covers borrowed work by class and then by age, and a gang only whole.
    fn is_uncovered(&self, pod: &Value) -> bool {
        let Some(tenant) = self.tenant_of(pod) else { return false };
        let own = self.holding().filter(|other| namespace(other) == namespace(pod) && !is_leaving(other));
        let mut own: Vec<_> = units(own).into_values().collect();
        let stays = |pod: &Value| capacity(pod) != "borrowed";
        own.sort_by_key(|unit| {
            (!stays(unit[0]), class(unit[0]), unit.iter().map(|pod| released(pod)).min(), name(unit[0]))
        });
        let mut left = self.own_guarantee(tenant);
        for unit in own {
            let gpus = total(unit.iter().copied(), GPU);
            let is_covered = gpus <= left || stays(unit[0]);
            if unit.iter().any(|member| name(member) == name(pod)) {
                return !is_covered;
            }
            left = left.saturating_sub(if is_covered { gpus } else { 0 });
        }
        false
    }

    /// Where more is guaranteed than there is, this is the tenant's proportion of what there is.
    fn own_guarantee(&self, tenant: &Value) -> u64 {
        let guaranteed = |tenant: &Value| number(&tenant["spec"]["gpus"]["guaranteed"]);
        let own = |tenant: &Value| guaranteed(tenant).saturating_sub(self.children(tenant).map(guaranteed).sum());
        let promised: u64 = self.tenants.iter().map(own).sum();
        let present: u64 = self.nodes.iter().map(|node| number(&node["status"]["allocatable"][GPU])).sum();
        own(tenant) * present.min(promised) / promised.max(1)
    }

    fn children(&self, tenant: &Value) -> impl Iterator<Item = &Value> {
        self.tenants.iter().filter(|other| other["spec"]["parent"] == name(tenant))
    }

    fn holding(&self) -> impl Iterator<Item = &Value> {
        self.pods
            .iter()
            .filter(|pod| !is_gated(pod) && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"))
            .filter(|pod| !self.is_lost(pod))
    }

    /// Whether a pod's grace period is over, and its node has been removed.
    fn is_lost(&self, pod: &Value) -> bool {
        text(&pod["metadata"]["deletionTimestamp"]).parse().is_ok_and(|end: Timestamp| end <= self.now)
            && self.nodes.iter().all(|node| name(node) != node_of(pod))
    }

    fn held_by_family(&self, head: &str) -> Vec<&Value> {
        let is_kin = |tenant| self.lineage(tenant).iter().any(|above| name(above) == head);
        self.holding().filter(|pod| self.tenant_of(pod).is_some_and(is_kin)).collect()
    }

    fn lineage<'t>(&'t self, tenant: &'t Value) -> Vec<&'t Value> {
        let parent = |child: &&Value| self.tenants.iter().find(|other| child["spec"]["parent"] == name(other));
        std::iter::successors(Some(tenant), parent).collect()
    }

    fn tenant_of(&self, pod: &Value) -> Option<&Value> {
        let owns = |tenant: &&Value| match tenant["spec"]["namespaces"].as_array() {
            Some(namespaces) => namespaces.iter().any(|own| own == namespace(pod)),
            None => namespace(pod) == format!("tenant-{}", name(tenant)),
        };
        self.tenants.iter().find(owns)
    }
}

/// Each gang, and each pod that is in none.
fn units<'a>(pods: impl Iterator<Item = &'a Value>) -> BTreeMap<String, Vec<&'a Value>> {
    let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in pods {
        let gang = pod["metadata"]["labels"]["sublet.dev/gang"].as_str().unwrap_or(name(pod));
        units.entry(format!("{}/{gang}", namespace(pod))).or_default().push(pod);
    }
    units
}

fn total<'a>(pods: impl IntoIterator<Item = &'a Value>, resource: &str) -> u64 {
    let amount = |pod: &Value| {
        let resources = &pod["spec"]["containers"][0]["resources"];
        if resource == "pods" {
            1
        } else {
            number(resources["requests"].get(resource).unwrap_or(&resources["limits"][resource]))
        }
    };
    pods.into_iter().map(amount).sum()
}

fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or(text(&pod["spec"]["nodeSelector"]["kubernetes.io/hostname"]))
}

/// 0 for the highest.
fn class(pod: &Value) -> usize {
    CLASSES.iter().position(|class| pod["spec"]["priorityClassName"] == *class).unwrap_or(CLASSES.len())
}

fn size(pod: &Value) -> u64 {
    number(&pod["metadata"]["labels"]["sublet.dev/gang-size"]).max(1)
}

/// Without the zone, so that a time without a fraction sorts before one with.
fn released(pod: &Value) -> &str {
    text(&pod["metadata"]["annotations"]["sublet.dev/released"]).trim_end_matches('Z')
}

fn capacity(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["sublet.dev/capacity"])
}

fn refuses_to_borrow(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["sublet.dev/borrow"] == "false"
}

fn is_gated(pod: &Value) -> bool {
    pod["spec"]["schedulingGates"][0].is_object()
}

fn is_leaving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> u64 {
    value.as_u64().or_else(|| text(value).parse().ok()).unwrap_or(0)
}
