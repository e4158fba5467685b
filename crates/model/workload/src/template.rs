use serde_json::{Value, json};
use sublet_api::names::GATE;
use sublet_api::names::{annotation, label};

use crate::{Container, ContainerKind, items, pointer, text};

/// A pod, or the template of some pods, inside a raw object.
#[derive(Clone, Debug)]
pub struct Template<'a> {
    pub spec: &'a Value,
    /// The JSON Pointer of `spec` in the whole object.
    pub pointer: String,
    /// Each `metadata` on the way down to it with its JSON Pointer, outermost first.
    metadata: Vec<(String, &'a Value)>,
}

impl<'a> Template<'a> {
    pub fn of_pod(pod: &'a Value) -> Self {
        Self { spec: &pod["spec"], pointer: "/spec".into(), metadata: vec![("/metadata".into(), &pod["metadata"])] }
    }

    /// Finds templates by their shape, so that it works for any kind.
    pub fn all_in(object: &'a Value) -> Vec<Self> {
        let (mut found, mut metadata) = (Vec::new(), vec![("/metadata".into(), &object["metadata"])]);
        for root in ["spec", "template"] {
            search(&object[root], format!("/{root}"), &mut metadata, &mut found);
        }
        found
    }

    /// A label of the pod or, failing that, of the nearest object around it.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.nearest("labels", key).and_then(|(_, value)| value.as_str())
    }

    /// Likewise, for `labels` or `annotations`, with the JSON Pointer of its `metadata`.
    pub fn nearest(&self, map: &str, key: &str) -> Option<(&str, &'a Value)> {
        self.metadata.iter().rev().find_map(|(at, metadata)| Some((at.as_str(), metadata[map].get(key)?)))
    }

    /// The keys of all `labels` or `annotations` around it.
    pub fn keys_around(&self, map: &str) -> impl Iterator<Item = &'a str> {
        let maps = self.metadata.iter().filter_map(move |(_, metadata)| metadata[map].as_object());
        maps.flat_map(|map| map.keys().map(String::as_str))
    }

    /// The pod's own `labels` or `annotations`, each as its JSON Pointer, key and value.
    pub fn own(&self, map: &str) -> impl Iterator<Item = (String, &'a str, &'a str)> {
        let beside = self.pointer.strip_suffix("spec").map(|parent| format!("{parent}metadata"));
        let own = self.metadata.last().filter(|(at, _)| Some(at) == beside.as_ref());
        own.into_iter().flat_map(move |(at, metadata)| {
            let entries = metadata[map].as_object().into_iter().flatten();
            entries.map(move |(key, value)| (pointer(&format!("{at}/{map}"), key), key.as_str(), text(value)))
        })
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

    /// A pod with only what decides where it fits. It has what it would inherit from `owners`.
    pub fn outline<'o>(&self, owners: impl Iterator<Item = &'o Value>) -> Value {
        let only = |object: &Value, fields: &[&str]| -> Value {
            fields.iter().filter_map(|&field| Some((field, object.get(field)?.clone()))).collect()
        };
        let fields = [
            "priorityClassName",
            "nodeSelector",
            "affinity",
            "tolerations",
            "topologySpreadConstraints",
            "resources",
            "resourceClaims",
        ];
        let mut pod =
            json!({"kind": "Pod", "metadata": {"labels": {}, "annotations": {}}, "spec": only(self.spec, &fields)});
        for list in ["initContainers", "containers"] {
            let containers = items(&self.spec[list]).iter();
            pod["spec"][list] =
                containers.map(|it| only(it, &["name", "resources", "restartPolicy", "ports"])).collect();
        }
        for (_, key, value) in self.own("labels") {
            pod["metadata"]["labels"][key] = json!(value);
        }

        let owners = Vec::from_iter(owners.map(|owner| &owner["metadata"]));
        let is_inherited = |key: &str| {
            key == label::CLASS
                || key.starts_with("sublet.dev/") && key != annotation::SUBMITTER
                || crate::Topology::ANNOTATIONS.contains(&key)
        };
        for metadata in self.metadata.iter().rev().map(|(_, metadata)| *metadata).chain(owners) {
            for map in ["labels", "annotations"] {
                for (key, value) in metadata[map].as_object().into_iter().flatten() {
                    if is_inherited(key) && pod["metadata"][map].get(key).is_none() {
                        pod["metadata"][map][key] = value.clone();
                    }
                }
            }
        }
        pod
    }

    pub fn gates(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(&self.spec["schedulingGates"]).iter().filter_map(|gate| gate["name"].as_str())
    }

    pub fn has_the_queues_gate(&self) -> bool {
        self.gates().any(|gate| gate == GATE)
    }
}

fn search<'a>(value: &'a Value, at: String, metadata: &mut Vec<(String, &'a Value)>, found: &mut Vec<Template<'a>>) {
    if items(&value["containers"]).iter().any(Value::is_object) {
        found.push(Template { spec: value, pointer: at, metadata: metadata.clone() });
    } else if let Some(fields) = value.as_object() {
        let depth = metadata.len();
        metadata.extend(fields.get("metadata").map(|value| (format!("{at}/metadata"), value)));
        for (key, field) in
            fields.iter().filter(|(key, field)| *key != "metadata" && (field.is_object() || field.is_array()))
        {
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
