//! JobSet's exclusive placement adds rules that select every namespace, and no member can change those.

use serde_json::{Value, json};
use sublet_api::Wall;
use sublet_api::names::label::TENANT;
use sublet_workload::items;

use crate::patch::Patch;
use crate::pod::Pod;
use crate::rule::Rule;
use crate::rules::anti_affinity;

pub(crate) const RULE: Rule = Rule::new(
    "own-anti-affinity",
    Wall::Compute,
    "narrows pod anti-affinity that selects all namespaces to the tenant's",
);

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn apply(pod: &Pod, patch: &mut Patch) {
    if !pod.is_under(&anti_affinity::RULE) {
        return;
    }
    let (affinity, own) = (&pod.spec()["affinity"], json!({"matchLabels": {TENANT: pod.context.tenant}}));
    for (list, inside) in [(REQUIRED, ""), (PREFERRED, "/podAffinityTerm")] {
        for (i, entry) in items(&affinity["podAntiAffinity"][list]).iter().enumerate() {
            if entry.pointer(inside).is_some_and(selects_all_namespaces) {
                patch.set(
                    &pod.at(&format!("affinity/podAntiAffinity/{list}/{i}{inside}/namespaceSelector")),
                    own.clone(),
                );
            }
        }
    }
    // A Job's key is made from its namespace, so this changes no meaning. It lets the queue solve the rule.
    for (i, term) in items(&affinity["podAffinity"][REQUIRED]).iter().enumerate() {
        let rule = &term["labelSelector"]["matchExpressions"][0];
        if selects_all_namespaces(term) && rule["key"] == "jobset.sigs.k8s.io/job-key" && rule["operator"] == "In" {
            patch.remove(&pod.at(&format!("affinity/podAffinity/{REQUIRED}/{i}/namespaceSelector")));
        }
    }
}

pub(crate) fn selects_all_namespaces(term: &Value) -> bool {
    let selector = &term["namespaceSelector"];
    selector.is_object()
        && selector["matchLabels"].as_object().is_none_or(|labels| labels.is_empty())
        && items(&selector["matchExpressions"]).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{Case, pod, with};

    #[test]
    fn a_rule_about_all_namespaces_becomes_one_about_the_tenants() {
        let term = json!({"topologyKey": "rack", "namespaceSelector": {}});
        let rules = json!({REQUIRED: [term], PREFERRED: [{"weight": 1, "podAffinityTerm": term}]});
        let pod = Case::new(json!({})).mutated(&with(pod(json!({})), "/spec/affinity/podAntiAffinity", rules));
        let (rules, own) = (&pod["spec"]["affinity"]["podAntiAffinity"], json!({"matchLabels": {TENANT: "alpha"}}));
        assert_eq!(rules[REQUIRED][0]["namespaceSelector"], own);
        assert_eq!(rules[PREFERRED][0]["podAffinityTerm"]["namespaceSelector"], own);
    }
}
