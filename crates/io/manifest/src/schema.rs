//! Checks an object against its schema, as the API server will, with friendlier words.

use std::collections::BTreeMap;
use std::rc::Rc;

use regex_lite::Regex;
use serde_json::{Map, Value};
use sublet_api::Invalid;

#[derive(Default)]
pub(crate) struct Checker {
    patterns: BTreeMap<String, Option<Regex>>,
    /// Only the schemas of Kubernetes' own kinds refer to others.
    definitions: Rc<Map<String, Value>>,
}

impl Checker {
    pub(crate) fn with_definitions(definitions: Map<String, Value>) -> Self {
        Self { definitions: definitions.into(), ..Self::default() }
    }

    pub(crate) fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        resolve(schema, &self.definitions)
    }

    /// Also removes fields that are null, as the API server does.
    pub(crate) fn check(&mut self, value: &mut Value, schema: &Value, field: &str) -> Result<(), Invalid> {
        let definitions = self.definitions.clone();
        let schema = resolve(schema, &definitions);
        let invalid = |message: String| Invalid { field: field.into(), message };
        self.check_alone(value, schema).map_err(invalid)?;
        if let Some(items) = value.as_array_mut() {
            for (i, item) in items.iter_mut().enumerate() {
                // Kubernetes' own kinds read an empty item as empty text.
                if !item.is_null() || schema["items"]["type"] != "string" || definitions.is_empty() {
                    self.check(item, &schema["items"], &format!("{field}[{i}]"))?;
                }
            }
        }
        let (Some(fields), known) = (value.as_object_mut(), schema["properties"].as_object()) else { return Ok(()) };
        let below = |key: &str| if field.is_empty() { key.to_owned() } else { format!("{field}.{key}") };
        for (key, value) in fields.iter_mut() {
            let inner = match known {
                Some(known) => known.get(key).ok_or_else(|| Invalid {
                    field: below(key),
                    message: format!("unknown field; {}", suggest(key, known.keys().map(String::as_str))),
                })?,
                None => &schema["additionalProperties"],
            };
            // In a map of ours, `key:` alone would silently vanish, so there it is held to the schema.
            if !value.is_null() || known.is_none() && definitions.is_empty() {
                self.check(value, inner, &below(key))?;
            }
        }
        fields.retain(|_, value| !value.is_null());
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        match required.find(|key| !fields.contains_key(*key)) {
            Some(key) => Err(Invalid { field: below(key), message: "it is missing; add it".into() }),
            None => Ok(()),
        }
    }

    fn check_alone(&mut self, value: &Value, schema: &Value) -> Result<(), String> {
        let quantity = schema["x-kubernetes-int-or-string"] == true;
        let (fits, expected) = match schema["type"].as_str() {
            _ if quantity => (value.is_u64() || value.is_string(), "a quantity such as 8, 500m or 64Gi"),
            Some("object") => (value.is_object(), "a map, or {} for an empty one"),
            Some("array") => (value.is_array(), "a list"),
            Some("integer") if schema["format"] == "int32" && value.is_i64() => {
                (value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()), "a smaller number")
            }
            Some("integer") => (value.is_i64(), "a whole number"),
            Some("integer or string") => (value.is_i64() || value.is_string(), "a whole number or text"),
            Some("number or string") => (value.is_number() || value.is_string(), "a number or a quantity such as 64Gi"),
            Some("boolean") => (value.is_boolean(), "true or false"),
            Some("string") if value.is_number() || value.is_boolean() => (false, "text; put it in quotes"),
            Some("string") => (value.is_string(), "text"),
            _ => (true, ""),
        };
        if !fits {
            return Err(format!("found {}, expected {expected}", describe(value)));
        }
        let size = match value {
            Value::String(text) => Some((text.chars().count() as f64, "Length", " characters")),
            Value::Array(items) => Some((items.len() as f64, "Items", " items")),
            Value::Object(fields) => Some((fields.len() as f64, "Properties", " entries")),
            _ => value.as_f64().map(|number| (number, "imum", "")),
        };
        if let Some((size, keyword, unit)) = size {
            if let Some(min) = schema[format!("min{keyword}")].as_f64().filter(|min| size < *min) {
                return Err(format!("found {size}{unit}, expected at least {min}"));
            }
            if let Some(max) = schema[format!("max{keyword}")].as_f64().filter(|max| size > *max) {
                return Err(format!("found {size}{unit}, expected at most {max}"));
            }
        }
        let Some(text) = value.as_str() else { return Ok(()) };
        if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
            return Err(format!("{value} is not allowed; {}", suggest(text, choices.iter().filter_map(Value::as_str))));
        }
        let Some(pattern) = schema["pattern"].as_str() else { return Ok(()) };
        let regex = self.patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
        if regex.as_ref().is_some_and(|regex| !regex.is_match(text)) {
            let expected = match () {
                () if quantity || schema["type"] == "number or string" => expected,
                () if pattern.contains('/') => "NAMESPACE/NAME",
                () => "lower-case letters and digits, with - between them",
            };
            return Err(format!("found {value}, expected {expected}"));
        }
        Ok(())
    }
}

/// k8s-openapi puts a reference beside its field's description, or in an `allOf`.
fn resolve<'a>(schema: &'a Value, definitions: &'a Map<String, Value>) -> &'a Value {
    let reference = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    reference.and_then(|path| definitions.get(path.rsplit('/').next()?)).unwrap_or(schema)
}

fn describe(value: &Value) -> String {
    match value {
        Value::Null => "nothing".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a map".into(),
        scalar => sublet_api::clip(&scalar.to_string()).into(),
    }
}

/// The nearest choice if one is near or there are many, or else all of them.
pub fn suggest<'a>(wrong: &str, choices: impl Iterator<Item = &'a str>) -> String {
    const MAX_CHOICES: usize = 64;
    let choices: Vec<_> = choices.collect();
    // No name of ours is longer, and the distance takes time by the length.
    let wrong: String = wrong.chars().take(320).collect::<String>().to_lowercase();
    let distance = |choice: &str| strsim::osa_distance(&wrong, &choice.to_lowercase());
    match choices.iter().min_by_key(|choice| distance(choice)) {
        Some(nearest) if distance(nearest) <= (nearest.len() / 3).max(1) => format!("did you mean {nearest}?"),
        Some(nearest) if choices.len() > MAX_CHOICES => format!("the nearest is {nearest}"),
        _ => format!("expected one of {}", choices.join(", ")),
    }
}
