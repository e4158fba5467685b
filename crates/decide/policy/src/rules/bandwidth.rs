use sublet_gpu::Quantity;

use super::prelude::*;

const RULE: Rule =
    Rule::new("bandwidth", Wall::Network, "a bandwidth annotation above the tenant's `network.bandwidth`");
pub(super) const CHECK: Check = Check(&[RULE], Subject::Pod(check));

/// Each annotation that the tenant caps, with its cap.
pub(crate) fn caps(pod: &Pod) -> impl Iterator<Item = (&'static str, Quantity)> + use<> {
    let caps = pod.rules().network.bandwidth;
    let named = [("kubernetes.io/ingress-bandwidth", caps.ingress), ("kubernetes.io/egress-bandwidth", caps.egress)];
    named.into_iter().filter_map(|(key, cap)| Some((key, cap?)))
}

fn check(pod: &Pod, found: &mut Findings) {
    for (key, cap) in caps(pod) {
        // To the bandwidth plugin, 0 is no limit.
        let is_within = |value: &str| value.parse().is_ok_and(|asked: Quantity| !asked.is_zero() && asked <= cap);
        for (field, _, value) in
            pod.template.own("annotations").filter(|(_, own, value)| *own == key && !is_within(value))
        {
            found.add(&RULE, field, format!("{key} is {value:?}, and the most here is {cap}"), "lower or remove it");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::*;

    #[test]
    fn a_pod_gets_the_cap_and_may_only_ask_for_less() {
        let (case, key) =
            (Case::new(json!({"network": {"bandwidth": {"egress": "1G"}}})), "kubernetes.io/egress-bandwidth");
        assert_eq!(case.mutated(&pod(json!({})))["metadata"]["annotations"][key], "1G");
        let asking = |value| with(pod(json!({})), "/metadata/annotations", json!({key: value}));
        assert_eq!(case.mutated(&asking("10M"))["metadata"]["annotations"][key], "10M");
        assert_eq!(["10M", "2G", "0"].map(|value| case.refusals(&asking(value)).len()), [0, 1, 1]);
    }
}
