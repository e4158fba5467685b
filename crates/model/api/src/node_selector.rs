//! The label selector by which a pool or a window names its nodes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, ParseExpressionError, Selector};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;
use sublet_gpu::Labels;

/// The default selects all nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSelector(Vec<Expression>);

impl NodeSelector {
    pub fn new(selector: &LabelSelector) -> Result<Self, ParseExpressionError> {
        Ok(Self(Selector::try_from(selector.clone())?.into_iter().collect()))
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.0.iter().all(|rule| holds(rule, labels))
    }
}

/// A selector that could not be read would leave a pool's nodes open to everyone.
pub(crate) fn schema(_: &mut SchemaGenerator) -> Schema {
    let text = json!({"type": "string"});
    json_schema!({"type": "object", "properties": {
        "matchLabels": {"type": "object", "additionalProperties": text},
        "matchExpressions": {"type": "array", "maxItems": 100, "items": {
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": text,
                "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                "values": {"type": "array", "minItems": 1, "items": text},
            },
            "x-kubernetes-validations": [{
                "rule": "has(self.values) == (self.operator in ['In', 'NotIn'])",
                "message": crate::syntax::BAD_EXPRESSION,
            }],
        }},
    }})
}

fn holds(rule: &Expression, labels: &Labels) -> bool {
    match rule {
        Expression::In(key, values) => labels.get(key).is_some_and(|value| values.contains(value)),
        Expression::NotIn(key, values) => labels.get(key).is_none_or(|value| !values.contains(value)),
        Expression::Equal(key, value) => labels.get(key) == Some(value),
        Expression::NotEqual(key, value) => labels.get(key) != Some(value),
        Expression::Exists(key) => labels.get(key).is_some(),
        Expression::DoesNotExist(key) => labels.get(key).is_none(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn a_selector_means_what_it_does_to_kubes_own_matcher() {
        let (key, value) = (|| "pool".to_owned(), || "a".to_owned());
        let rules = [
            Expression::In(key(), [value()].into()),
            Expression::NotIn(key(), [value()].into()),
            Expression::Equal(key(), value()),
            Expression::NotEqual(key(), value()),
            Expression::Exists(key()),
            Expression::DoesNotExist(key()),
        ];
        for (key, value) in [("pool", "a"), ("pool", "b"), ("other", "a")] {
            let map = BTreeMap::from([(key.to_owned(), value.to_owned())]);
            rules.iter().for_each(|rule| assert_eq!(holds(rule, &map.iter().collect()), rule.matches(&map), "{rule}"));
        }
    }
}
