use serde_json::Value;

use crate::{Container, ContainerKind, items, pointer};

/// A pod, or the template of some pods, inside a raw object.
#[derive(Clone, Debug)]
pub struct Template<'a> {
    pub spec: &'a Value,
    /// The JSON Pointer of `spec` in the whole object.
    pub pointer: String,
    /// Each `metadata` on the way down to it, outermost first.
    metadata: Vec<&'a Value>,
}

impl<'a> Template<'a> {
    pub fn of_pod(pod: &'a Value) -> Self {
        Self { spec: &pod["spec"], pointer: "/spec".into(), metadata: vec![&pod["metadata"]] }
    }

    /// Finds templates by their shape, so that it works for any kind.
    pub fn all_in(object: &'a Value) -> Vec<Self> {
        let mut found = Vec::new();
        search(&object["spec"], "/spec".into(), &mut vec![&object["metadata"]], &mut found);
        found
    }

    /// A label of the pod or, failing that, of the nearest object around it.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.metadata.iter().rev().find_map(|metadata| metadata["labels"][key].as_str())
    }

    /// Init containers and sidecars in their order, then app containers, then ephemeral ones.
    pub fn containers(&self) -> impl Iterator<Item = Container<'a>> {
        let lists = [
            ("initContainers", ContainerKind::Init),
            ("containers", ContainerKind::App),
            ("ephemeralContainers", ContainerKind::Ephemeral),
        ];
        lists.into_iter().flat_map(move |(list, kind)| {
            items(&self.spec[list]).iter().enumerate().map(move |(i, value)| {
                let sidecar = kind == ContainerKind::Init && value["restartPolicy"] == "Always";
                let kind = if sidecar { ContainerKind::Sidecar } else { kind };
                Container { kind, pointer: format!("{}/{list}/{i}", self.pointer), value }
            })
        })
    }

    pub fn gates(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(&self.spec["schedulingGates"]).iter().filter_map(|gate| gate["name"].as_str())
    }
}

fn search<'a>(value: &'a Value, at: String, metadata: &mut Vec<&'a Value>, found: &mut Vec<Template<'a>>) {
    if items(&value["containers"]).iter().any(Value::is_object) {
        found.push(Template { spec: value, pointer: at, metadata: metadata.clone() });
    } else if let Some(fields) = value.as_object() {
        let depth = metadata.len();
        metadata.extend(fields.get("metadata"));
        for (key, field) in fields.iter().filter(|(key, _)| *key != "metadata") {
            search(field, pointer(&at, key), metadata, found);
        }
        metadata.truncate(depth);
    } else {
        for (i, item) in items(value).iter().enumerate() {
            search(item, format!("{at}/{i}"), metadata, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_each_template_and_its_nearest_label() {
        let pod = json!({"containers": [{"name": "main"}]});
        let object = json!({
            "metadata": {"labels": {"role": "outer"}},
            "spec": {"groups": [
                {"template": {"metadata": {"labels": {"role": "inner"}}, "spec": pod}},
                {"template": {"spec": pod}},
            ]},
        });
        let found = Template::all_in(&object);
        let found: Vec<_> = found.iter().map(|t| (t.pointer.as_str(), t.label("role"))).collect();
        assert_eq!(
            found,
            [("/spec/groups/0/template/spec", Some("inner")), ("/spec/groups/1/template/spec", Some("outer"))]
        );
    }
}
