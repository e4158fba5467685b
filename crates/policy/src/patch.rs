//! Builds a JSON Patch against the raw object. Diffing typed structs would erase unknown fields.

use std::collections::BTreeSet;

use serde_json::{Value, json};

pub(crate) struct Patch<'a> {
    object: &'a Value,
    /// The maps and lists that earlier operations add.
    added: BTreeSet<String>,
    operations: Vec<Value>,
}

impl<'a> Patch<'a> {
    pub(crate) fn new(object: &'a Value) -> Self {
        Self { object, added: BTreeSet::new(), operations: Vec::new() }
    }

    /// Does nothing if the value is already there, and says whether it did something.
    pub(crate) fn set(&mut self, path: &str, value: Value) -> bool {
        let differs = self.object.pointer(path) != Some(&value);
        if differs {
            self.add(path, value);
        }
        differs
    }

    pub(crate) fn append(&mut self, list: &str, item: Value) {
        self.ensure(list, json!([]));
        self.operations.push(json!({"op": "add", "path": format!("{list}/-"), "value": item}));
    }

    pub(crate) fn remove(&mut self, path: &str) {
        if self.object.pointer(path).is_some() {
            self.operations.push(json!({"op": "remove", "path": path}));
        }
    }

    pub(crate) fn finish(self) -> Vec<Value> {
        self.operations
    }

    fn add(&mut self, path: &str, value: Value) {
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.ensure(parent, json!({}));
        }
        self.operations.push(json!({"op": "add", "path": path, "value": value}));
    }

    fn ensure(&mut self, path: &str, empty: Value) {
        if self.object.pointer(path).is_none_or(Value::is_null) && self.added.insert(path.into()) {
            self.add(path, empty);
        }
    }
}
