//! Node affinity for the pods whose node the queue does not choose: those without GPUs, and those that
//! get them through DRA.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sublet_api::{CpuPods, GpuPoolSpec, Wall};
use sublet_workload::{items, text};

use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;

pub(super) const RULE: Rule = Rule::new(
    "avoid-gpu-nodes",
    Wall::Gpus,
    "steers a pod without GPUs away from GPU nodes, and keeps it off pools that forbid it or are closed to its tenant",
);

const PREFERRED: &str = "affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
/// Beyond this many alternatives, the pod is simply kept off all GPU nodes.
const MOST_TERMS: usize = 32;

/// Requirements that must all hold.
type Term = Vec<Value>;

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    if !pod.gpus.is_empty() || !text(&pod.spec()["nodeName"]).is_empty() {
        return;
    }
    let list = |field: &str| pod.spec().pointer(&format!("/{field}")).map_or(&[][..], items);
    let preference = json!({"weight": 100, "preference": {"matchExpressions": no_gpu()}});
    if !pod.uses_gpus && !list(PREFERRED).contains(&preference) {
        patch.set(&pod.at(PREFERRED), list(PREFERRED).iter().cloned().chain([preference]).collect());
    }

    let pools = &pod.context.site.pools;
    let is_closed = |(name, spec): &(&str, &GpuPoolSpec)| {
        let bars_it = match pod.class().filter(|_| pod.uses_gpus) {
            Some(class) => !pools.runs(name, class),
            None => spec.cpu_pods == Some(CpuPods::Forbid),
        };
        bars_it || !pools.is_open_to(name, pod.context.lineage)
    };
    let closed: Vec<_> = pools.specs().filter(is_closed).map(|(_, spec)| spec).collect();
    if closed.is_empty() {
        return;
    }
    // A pool holds only GPU nodes, so any other node is outside it whatever its labels.
    let mut ways = outside(&closed);
    ways.extend((!pod.uses_gpus || ways.is_empty()).then(no_gpu));
    let has = |term: &Value, way: &Term| way.iter().all(|rule| items(&term["matchExpressions"]).contains(rule));
    let narrow = |term: &Value| -> Vec<Value> {
        if ways.iter().any(|way| has(term, way)) {
            return vec![term.clone()];
        }
        let with = |way: &Term| {
            let mut term = if term.is_object() { term.clone() } else { json!({}) };
            term["matchExpressions"] = items(&term["matchExpressions"]).iter().chain(way).cloned().collect();
            term
        };
        ways.iter().map(with).collect()
    };
    let terms =
        if list(REQUIRED).is_empty() { narrow(&json!({})) } else { list(REQUIRED).iter().flat_map(narrow).collect() };
    patch.set(&pod.at(REQUIRED), terms.into());
}

/// The GPU operator sets the first label, and feature discovery the second.
fn no_gpu() -> Term {
    vec![
        json!({"key": "nvidia.com/gpu.present", "operator": "NotIn", "values": ["true"]}),
        json!({"key": "nvidia.com/gpu.count", "operator": "DoesNotExist"}),
    ]
}

/// The ways in which a node can match none of these pools: for each, it fails one requirement.
fn outside(pools: &[&GpuPoolSpec]) -> Vec<Term> {
    let mut ways = vec![Term::new()];
    // Pools that differ in one label's value, as a pool for each team does, become one requirement.
    let mut excluded: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for pool in pools {
        let failures = failures(pool);
        match &failures[..] {
            [only] if only["operator"] == "NotIn" => {
                excluded.entry(text(&only["key"]).into()).or_default().extend_from_slice(items(&only["values"]));
            }
            _ if ways.len() * failures.len() > MOST_TERMS => return Vec::new(),
            _ => {
                let extend = |way: &Term| {
                    failures.iter().map(|rule| [way.clone(), vec![rule.clone()]].concat()).collect::<Vec<_>>()
                };
                ways = ways.iter().flat_map(extend).collect();
            }
        }
    }
    for (key, values) in excluded {
        ways.iter_mut().for_each(|way| way.push(json!({"key": key, "operator": "NotIn", "values": values})));
    }
    ways
}

/// The opposite of each requirement of a pool's selector.
fn failures(pool: &GpuPoolSpec) -> Vec<Value> {
    let labels = pool.node_selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| json!({"key": key, "operator": "NotIn", "values": [value]}));
    let expressions = pool.node_selector.match_expressions.iter().flatten().map(|rule| match rule.operator.as_str() {
        "In" => json!({"key": rule.key, "operator": "NotIn", "values": rule.values}),
        "NotIn" => json!({"key": rule.key, "operator": "In", "values": rule.values}),
        "Exists" => json!({"key": rule.key, "operator": "DoesNotExist"}),
        _ => json!({"key": rule.key, "operator": "Exists"}),
    });
    labels.chain(expressions).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Case, gpu_pod, pod, with};

    fn affinity(case: &Case, pod: &Value, field: &str) -> Option<Value> {
        case.mutated(pod)["spec"].pointer(&format!("/{field}")).cloned()
    }

    #[test]
    fn only_a_pod_without_gpus_is_steered_away() {
        let case = Case::new(json!({}));
        assert_eq!(
            affinity(&case, &pod(json!({})), PREFERRED).unwrap()[0]["preference"]["matchExpressions"],
            json!(no_gpu())
        );
        assert_eq!(affinity(&case, &pod(json!({})), REQUIRED), None);
        assert_eq!(affinity(&case, &gpu_pod(Some("training")), "affinity"), None);
    }

    #[test]
    fn closed_pools_are_excluded_in_each_of_the_pods_own_terms() {
        let case = Case::new(json!({})).pools(json!({
            "open": {"nodeSelector": {"matchLabels": {"pool": "open"}}},
            "strict": {"nodeSelector": {"matchLabels": {"pool": "strict"}}, "cpuPods": "forbid"},
            "theirs": {"nodeSelector": {"matchLabels": {"pool": "theirs"}}, "tenants": ["beta"]},
        }));
        let zone = json!({"key": "zone", "operator": "Exists"});
        let pod = with(pod(json!({})), &format!("/spec/{REQUIRED}"), json!([{"matchExpressions": [zone]}]));
        let not_closed = json!({"key": "pool", "operator": "NotIn", "values": ["theirs", "strict"]});
        let expected =
            json!([{"matchExpressions": [zone, not_closed]}, {"matchExpressions": [zone, no_gpu()[0], no_gpu()[1]]}]);
        assert_eq!(affinity(&case, &pod, REQUIRED), Some(expected));
    }
}
