//! Builds a JSON Patch against the raw object. Diffing typed structs would erase unknown fields.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

pub(crate) struct Patch<'a> {
    object: &'a Value,
    /// The maps and lists that earlier operations add.
    added: BTreeSet<String>,
    pub(crate) operations: Vec<Value>,
    /// The values in the spec that were overwritten or removed, by path.
    pub(crate) replaced: Map<String, Value>,
    pub(crate) warnings: Vec<String>,
}

impl<'a> Patch<'a> {
    pub(crate) fn new(object: &'a Value) -> Self {
        Self { object, added: BTreeSet::new(), operations: Vec::new(), replaced: Map::new(), warnings: Vec::new() }
    }

    /// Does nothing if the value is already there.
    pub(crate) fn set(&mut self, path: &str, value: Value) {
        match self.object.pointer(path) {
            Some(old) if *old == value => {}
            Some(_) => {
                self.remember(path);
                self.push("replace", path, value);
            }
            None => self.add(path, value),
        }
    }

    pub(crate) fn append(&mut self, list: &str, item: Value) {
        self.ensure(list, json!([]));
        self.push("add", &format!("{list}/-"), item);
    }

    pub(crate) fn remove(&mut self, path: &str) {
        self.remember(path);
        self.discard(path);
    }

    /// Removes what a user's file cannot put back.
    pub(crate) fn discard(&mut self, path: &str) {
        if self.object.pointer(path).is_some() {
            self.operations.push(json!({"op": "remove", "path": path}));
        }
    }

    pub(crate) fn warn(&mut self, code: &str, message: impl AsRef<str>) {
        self.warnings.push(format!("[{code}] {}.", message.as_ref()));
    }

    fn remember(&mut self, path: &str) {
        if let Some(old) = self.object.pointer(path).filter(|_| path.starts_with("/spec/")) {
            self.replaced.insert(path.into(), old.clone());
        }
    }

    fn add(&mut self, path: &str, value: Value) {
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.ensure(parent, json!({}));
        }
        self.push("add", path, value);
    }

    fn push(&mut self, operation: &str, path: &str, value: Value) {
        self.operations.push_mut(json!({"op": operation, "path": path}))["value"] = value;
    }

    fn ensure(&mut self, path: &str, empty: Value) {
        if self.object.pointer(path).is_none_or(Value::is_null) && self.added.insert(path.into()) {
            self.add(path, empty);
        }
    }
}
