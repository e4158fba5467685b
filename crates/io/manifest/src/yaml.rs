//! YAML, and JSON as a part of it, in kubectl's dialect: YAML 1.1 booleans and octals, merge keys,
//! and the last of two equal keys.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Spanned, UserMessageFormatter};

use crate::document::{Lines, Text};
use crate::{Document, Error};

const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 1_000_000;
/// What aliases may expand to, in all. Far below `MAX_NODES`, so that a bomb is refused at once.
const MAX_ALIASED_NODES: usize = 100_000;

/// The objects in one file's text.
pub fn parse(file: &str, text: &str) -> Result<Vec<Document>, Error> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_documents: MAX_NODES,
            // Hundreds of tenants that share one anchor are an ordinary file.
            enforce_alias_anchor_ratio: false,
        },
    };
    let nodes: Vec<Spanned<Node>> =
        serde_saphyr::from_multiple_with_options(&separate_json(text), options).map_err(|error| Error {
            file: file.into(),
            line: error.location().map(|location| location.line()),
            message: format!("cannot be read as YAML or JSON: {}", error.render_with_formatter(&UserMessageFormatter)),
        })?;
    let (mut documents, text) = (Vec::new(), Arc::new(Text::new(text)));
    for node in nodes {
        let (object, lines) = Node::placed(node.referenced.line(), node);
        Document { file: file.into(), object, lines, text: text.clone() }.flatten(&mut documents)?;
    }
    Ok(documents)
}

/// kubectl also reads JSON objects that simply follow each other, as `jq` prints them. YAML wants a
/// marker before each, which here goes on the object's own line.
fn separate_json(text: &str) -> Cow<'_, str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>();
    let (mut marked, mut start) = (String::new(), 0);
    while let Some(value) = values.next() {
        let piece = &text[start..values.byte_offset()];
        let Some(brace) = piece.find('{').filter(|_| value.is_ok()) else { return text.into() };
        let (before, object) = piece.split_at(brace);
        let marker = match before.trim() {
            "" if start == 0 => "",
            "" if before.ends_with('\n') => "--- ",
            "" => "\n--- ",
            _ => return text.into(),
        };
        marked.extend([before, marker, object]);
        start = values.byte_offset();
    }
    marked.into()
}

/// One YAML document, with every string quoted that kubectl would read as something else.
pub fn to_yaml(value: &Value) -> Result<String, impl std::error::Error + use<>> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })
}

struct Node {
    value: Value,
    inner: Vec<(String, Lines)>,
}

impl Node {
    fn placed(line: u64, node: Spanned<Self>) -> (Value, Lines) {
        (node.value.value, Lines { line, inner: node.value.inner })
    }

    fn scalar<E>(value: impl Into<Value>) -> Result<Self, E> {
        Ok(Self { value: value.into(), inner: Vec::new() })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Node::scalar(())
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Node::scalar(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Node::scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Node::scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Node::scalar(value)
    }

    /// kubectl sends `8.0` and `1e3` as integers.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        if value == value as i64 as f64 { Node::scalar(value as i64) } else { Node::scalar(value) }
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Node::scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        let (mut items, mut inner) = (Vec::new(), Vec::new());
        while let Some(item) = seq.next_element::<Spanned<Node>>()? {
            let (value, lines) = Node::placed(item.referenced.line(), item);
            inner.push((items.len().to_string(), lines));
            items.push(value);
        }
        inner.shrink_to_fit();
        items.shrink_to_fit();
        Ok(Node { value: items.into(), inner })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let (mut fields, mut inner) = (Map::new(), Vec::new());
        while let Some((key, field)) = map.next_entry::<Spanned<String>, Spanned<Node>>()? {
            let (value, lines) = Node::placed(key.referenced.line(), field);
            inner.push((key.value.clone(), lines));
            fields.insert(key.value, value);
        }
        inner.shrink_to_fit();
        Ok(Node { value: fields.into(), inner })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn objects(text: &str) -> Vec<Value> {
        parse("f", text).unwrap().into_iter().map(|document| document.object).collect()
    }

    #[test]
    fn scalars_read_as_in_kubectl() {
        let text = "a: yes\nb: 0644\nc: 1_000\nd: 1e3\ne: 'no'\nf: 1\nf: 2\ng: ~\n80: x\n";
        let expected = json!({"a": true, "b": 420, "c": 1000, "d": 1000, "e": "no", "f": 2, "g": null, "80": "x"});
        assert_eq!(objects(text), [expected]);
    }

    #[test]
    fn every_way_to_save_two_objects_reads_the_same() {
        let expected = [json!({"kind": "A", "x": {"n": 1}}), json!({"kind": "B", "x": {"n": 1}})];
        for text in [
            "kind: A\nx: {'n': 1}\n---\nkind: B\nx: {'n': 1}",
            "\u{feff}---\r\n# nothing\r\n---\r\nkind: A\r\nx: {'n': 1}\r\n---\r\n---\r\nkind: B\r\nx: {'n': 1}\r\n---\r\n",
            "kind: List\nitems:\n- &a {kind: A, x: {'n': 1}}\n- <<: *a\n  kind: B\n",
            "{\n\t\"kind\": \"TenantList\",\n\t\"items\": [{\"kind\":\"A\",\"x\":{\"n\":1}},{\"kind\":\"B\",\"x\":{\"n\":1}}]\n}",
            "{\"kind\":\"A\",\"x\":{\"n\":1}}\n{\"kind\":\"B\",\"x\":{\"n\":1}}\n",
        ] {
            assert_eq!(objects(text), expected, "{text}");
        }
    }

    #[test]
    fn each_field_knows_its_line() {
        let documents = parse("f", "a: 1\n---\nspec:\n  list:\n  - x: 1\n  - x: 2\n    a.b/c: 3\n").unwrap();
        let lines = ["", "spec.list", "spec.list[1].x", "spec.list[1].a.b/c", "spec.list[1].no"];
        assert_eq!(lines.map(|field| documents[1].line(field)), [3, 4, 6, 7, 6]);
    }

    #[test]
    fn a_line_is_quoted_whatever_ends_it() {
        for end in ["\n", "\r\n", "\r"] {
            let document = parse("f", &["a: 1", "", "b: 2", ""].join(end)).unwrap().remove(0);
            assert_eq!(document.text_of(document.line("b")), "b: 2");
        }
    }

    #[test]
    fn input_past_the_limits_is_refused() {
        let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..10 {
            bomb += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
        }
        let deep = format!("a: {}{}", "[".repeat(10_000), "]".repeat(10_000));
        for (text, reason) in [(bomb, "too large or too complex"), (deep, "recursion limit")] {
            let error = parse("f", &text).unwrap_err().to_string();
            assert!(error.starts_with("f:") && error.contains(reason), "{error}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        let value = json!({"a": ["no", "y", "0644", "1e3", "", "null", "*", "a: b", "x\ny", "true", "1_0"], "b": {}});
        assert_eq!(objects(&to_yaml(&value).unwrap()), [value]);
    }
}
