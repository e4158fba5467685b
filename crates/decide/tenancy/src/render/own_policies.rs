//! NetworkPolicies add up, so a rule of ours would open the pods that a namespace's own policies close. This finds the
//! pods that those leave alone.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::OwnPolicy;

/// Beyond this, some pods that no own policy selects stay closed too.
const MAX_SELECTORS: usize = 64;

/// A key, an operator and its values.
type Requirement = (String, &'static str, Vec<String>);

/// Pod selectors that together match just the pods which none of these policies selects.
pub(super) fn unselected<'a>(policies: impl Iterator<Item = &'a OwnPolicy>) -> Vec<Value> {
    // A pod escapes a selector by failing any one requirement, and it has to escape them all.
    let mut selectors = vec![BTreeSet::<Requirement>::new()];
    for policy in policies {
        let mut next = Vec::new();
        for negation in negations(&policy.pod_selector) {
            next.extend(selectors.iter().map(|selector| selector | &[negation.clone()].into()));
        }
        next.sort_by_key(BTreeSet::len);
        selectors.clear();
        for selector in next {
            if selectors.len() < MAX_SELECTORS && !selectors.iter().any(|wider| wider.is_subset(&selector)) {
                selectors.push(selector);
            }
        }
    }
    selectors.iter().map(to_json).collect()
}

fn negations(selector: &Value) -> Vec<Requirement> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut all = Vec::new();
    for (key, value) in selector["matchLabels"].as_object().into_iter().flatten() {
        all.push((key.clone(), "NotIn", vec![text(value)]));
    }
    for expression in selector["matchExpressions"].as_array().into_iter().flatten() {
        let operator = match expression["operator"].as_str() {
            Some("In") => "NotIn",
            Some("NotIn") => "In",
            Some("Exists") => "DoesNotExist",
            _ => "Exists",
        };
        let values = expression["values"].as_array().into_iter().flatten().map(text).collect();
        all.push((text(&expression["key"]), operator, values));
    }
    all
}

fn to_json(selector: &BTreeSet<Requirement>) -> Value {
    let expression = |(key, operator, values): &Requirement| {
        let mut expression = json!({"key": key, "operator": operator});
        if !values.is_empty() {
            expression["values"] = json!(values);
        }
        expression
    };
    if selector.is_empty() {
        json!({})
    } else {
        json!({"matchExpressions": selector.iter().map(expression).collect::<Value>()})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outside(selectors: &[Value]) -> Vec<Value> {
        let policy = |it: &Value| OwnPolicy { name: String::new(), pod_selector: it.clone(), policy_types: Vec::new() };
        unselected(Vec::from_iter(selectors.iter().map(policy)).iter())
    }

    #[test]
    fn it_matches_the_pods_that_fail_every_selector() {
        let not = |key, value| json!({"key": key, "operator": "NotIn", "values": [value]});
        let labels = |app| json!({"matchLabels": {"app": app, "release": "prod"}});
        assert_eq!(outside(&[]), [json!({})]);
        assert_eq!(outside(&[labels("db"), json!({})]), Vec::<Value>::new());
        assert_eq!(
            outside(&[labels("db"), labels("web")]),
            [
                json!({"matchExpressions": [not("release", "prod")]}),
                json!({"matchExpressions": [not("app", "db"), not("app", "web")]})
            ]
        );
        assert_eq!(
            outside(&[json!({"matchExpressions": [{"key": "open", "operator": "DoesNotExist"}]})]),
            [json!({"matchExpressions": [{"key": "open", "operator": "Exists"}]})]
        );
    }
}
