//! Bounds on what the API server stores for us, and on what we write there.

use std::borrow::Cow;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

/// That of all of an object's annotations, the longest text that any field ends up as.
const LONGEST_TEXT: i64 = 256 << 10;
const MAX_ITEMS: i64 = 100_000;
/// Just below the largest 64-bit integer, and round, so that every tool prints it alike.
const LARGEST_NUMBER: f64 = 9.2e18;
/// In bytes.
const LONGEST_MESSAGE: usize = 1024;

/// Gives each number, string, list and map that states no bound of its own the widest one that we can read.
/// The API server ignores a `format` such as `uint32`.
pub(crate) fn bound(schema: &mut JSONSchemaProps) {
    match schema.type_.as_deref() {
        Some("integer" | "number") => {
            let (least, most) = match schema.format.as_deref() {
                Some("uint8") => (0.0, u8::MAX.into()),
                Some("uint16") => (0.0, u16::MAX.into()),
                Some("uint32") => (0.0, u32::MAX.into()),
                Some("int32") => (i32::MIN.into(), i32::MAX.into()),
                _ => (-LARGEST_NUMBER, LARGEST_NUMBER),
            };
            schema.minimum.get_or_insert(least);
            schema.maximum.get_or_insert(most);
        }
        Some("string") if schema.enum_.is_none() => _ = schema.max_length.get_or_insert(LONGEST_TEXT),
        Some("array") => _ = schema.max_items.get_or_insert(MAX_ITEMS),
        _ => {}
    }
    if schema.x_kubernetes_int_or_string == Some(true) {
        schema.max_length.get_or_insert(LONGEST_TEXT);
        schema.minimum.get_or_insert(0.0);
        schema.maximum.get_or_insert(LARGEST_NUMBER);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(values)) = &mut schema.additional_properties {
        schema.max_properties.get_or_insert(MAX_ITEMS);
        bound(values);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        bound(items);
    }
    for (_, field) in schema.properties.iter_mut().flatten() {
        bound(field);
    }
}

/// For a status or an Event. A message may quote what a member wrote, which Kubernetes does not bound.
/// The middle is left out, since the end often says what to do.
pub fn clip(message: &str) -> Cow<'_, str> {
    const GAP: &str = " ... ";
    if message.len() <= LONGEST_MESSAGE {
        return message.into();
    }
    let half = (LONGEST_MESSAGE - GAP.len()) / 2;
    let start = &message[..message.floor_char_boundary(half)];
    let end = &message[message.ceil_char_boundary(message.len() - half)..];
    format!("{start}{GAP}{end}").into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn walk(schema: &Value, path: &str, visit: &mut impl FnMut(&Value, &str)) {
        visit(schema, path);
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            walk(field, &format!("{path}.{name}"), visit);
        }
        for inner in ["items", "additionalProperties"].map(|key| &schema[key]) {
            if inner.is_object() {
                walk(inner, &format!("{path}[]"), visit);
            }
        }
    }

    #[test]
    fn each_number_string_and_list_in_each_crd_has_a_bound() {
        let (mut unbounded, mut fields) = (Vec::new(), 0);
        for crd in crate::crds() {
            let schema = json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take();
            walk(&schema, &crd.spec.names.kind, &mut |schema, path| {
                let needed: &[&str] = match schema["type"].as_str() {
                    _ if schema["x-kubernetes-int-or-string"] == true => &["minimum", "maximum", "maxLength"],
                    Some("integer" | "number") => &["minimum", "maximum"],
                    Some("string") if schema["enum"].is_null() => &["maxLength"],
                    Some("array") => &["maxItems"],
                    Some("object") if schema["additionalProperties"].is_object() => &["maxProperties"],
                    _ => &[],
                };
                let overflows = schema["format"] == "uint32" && schema["maximum"].as_f64() > Some(u32::MAX.into());
                if overflows || needed.iter().any(|bound| schema[bound].is_null()) {
                    unbounded.push(path.to_owned());
                }
                fields += 1;
            });
        }
        assert_eq!(unbounded, [""; 0]);
        assert!(fields > 400, "the walk found only {fields} fields");
    }

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let clipped = clip(&format!("the claim {} does not exist", "é".repeat(400_000))).into_owned();
        assert!(clipped.len() <= LONGEST_MESSAGE);
        assert!(clipped.starts_with("the claim é") && clipped.ends_with("é does not exist"));
        assert_eq!(clip("short"), "short");
    }
}
