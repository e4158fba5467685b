//! A pod's anti-affinity also keeps the pods that it names off its own node, idle GPUs and all.

use sublet_api::names::label::TENANT;

use super::prelude::*;
use crate::changes::anti_affinity::{self as narrowing, selects_all_namespaces};

pub(crate) const RULE: Rule =
    Rule::new("anti-affinity", Wall::Compute, "pod anti-affinity that reaches beyond the tenant's namespaces");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

const NAME: &str = "kubernetes.io/metadata.name";

fn check(pod: &Pod, found: &mut Findings) {
    let (tenant, own) = (pod.context.tenant, pod.context.spec.namespaces.as_deref().unwrap_or_default());
    let is_own = |name: &Value| name == pod.context.namespace || own.iter().any(|namespace| name == namespace);
    let lists_own = |rule: &Value| {
        let is_ours = |value: &Value| rule["key"] == TENANT && value == tenant || rule["key"] == NAME && is_own(value);
        rule["operator"] == "In" && items(&rule["values"]).iter().all(is_ours)
    };
    // A pod in a cluster has had its changes already.
    let is_narrowed = pod.is_under(&narrowing::RULE) && !(pod.is_real && pod.context.lookups.from_cluster);
    for list in ["requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"] {
        for (i, entry) in items(&pod.spec()["affinity"]["podAntiAffinity"][list]).iter().enumerate() {
            let term = entry.get("podAffinityTerm").unwrap_or(entry);
            let labels = &term["namespaceSelector"]["matchLabels"];
            let selects_own = is_narrowed && selects_all_namespaces(term)
                || labels[TENANT] == tenant
                || is_own(&labels[NAME])
                || items(&term["namespaceSelector"]["matchExpressions"]).iter().any(lists_own);
            if !items(&term["namespaces"]).iter().all(is_own) || !(term["namespaceSelector"].is_null() || selects_own) {
                let fix = format!("remove namespaces and namespaceSelector, or select the label {TENANT}: {tenant}");
                let field = pod.at(&format!("affinity/podAntiAffinity/{list}/{i}"));
                found.add(&RULE, field, "its anti-affinity reaches other tenants' pods", fix);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn it_may_span_the_tenants_own_namespaces() {
        for (term, refused) in [
            (json!({"labelSelector": {}}), false),
            (
                json!({"namespaces": ["alpha"], "namespaceSelector": {"matchLabels": {"sublet.dev/tenant": "alpha"}}}),
                false,
            ),
            (
                json!({"namespaceSelector": {"matchExpressions": [{"key": super::NAME, "operator": "In", "values": ["alpha"]}]}}),
                false,
            ),
            (json!({"namespaceSelector": {}}), false),
            (json!({"namespaceSelector": {"matchLabels": {"team": "any"}}}), true),
            (json!({"namespaces": ["alpha", "beta"]}), true),
        ] {
            let anti = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
            let pod = with(pod(json!({})), "/spec/affinity/podAntiAffinity", anti);
            assert_eq!(
                Case::new(json!({})).refusals(&pod),
                Vec::from_iter(refused.then_some("anti-affinity")),
                "{term}"
            );
        }
    }
}
