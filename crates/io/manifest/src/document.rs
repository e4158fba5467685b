use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::Error;

/// One Kubernetes object from a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub file: String,
    pub object: Value,
    pub(crate) lines: Lines,
    pub(crate) text: Arc<Text>,
}

/// A whole file.
#[derive(Debug)]
pub(crate) struct Text {
    whole: String,
    /// Where each line starts. As in YAML, a line ends with LF, CRLF or CR.
    starts: OnceLock<Vec<u32>>,
}

impl Text {
    pub(crate) fn new(whole: &str) -> Self {
        Self { whole: whole.into(), starts: OnceLock::new() }
    }

    fn line(&self, index: usize) -> Option<&str> {
        let starts = self.starts.get_or_init(|| {
            let ends = self.whole.match_indices(['\n', '\r']).filter(|(at, _)| !self.whole[*at..].starts_with("\r\n"));
            [0].into_iter().chain(ends.map(|(at, _)| at as u32 + 1)).collect()
        });
        let end = starts.get(index + 1).map_or(self.whole.len(), |&next| next as usize);
        Some(self.whole[*starts.get(index)? as usize..end].trim_end_matches(['\n', '\r']))
    }
}

/// The line of a value, and those of its fields or items.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lines {
    pub(crate) line: u64,
    /// An item's key is its index.
    pub(crate) inner: Vec<(String, Lines)>,
}

impl Lines {
    pub(crate) fn count(&self) -> usize {
        1 + self.inner.iter().map(|(_, lines)| lines.count()).sum::<usize>()
    }
}

impl Document {
    /// The line of a field such as `spec.members[0].user`, or of the nearest one above it that exists.
    pub fn line(&self, field: &str) -> u64 {
        let field = field.replace('[', ".").replace(']', "");
        let (mut lines, mut rest) = (&self.lines, field.as_str());
        // Keys may hold dots themselves, so they are tried against the path and not split out of it.
        let below = |rest: &str, key: &str| {
            rest.strip_prefix(key).is_some_and(|after| after.is_empty() || after.starts_with('.'))
        };
        while let Some((key, inner)) =
            lines.inner.iter().filter(|(key, _)| below(rest, key)).max_by_key(|(key, _)| key.len())
            && !rest.is_empty()
        {
            (lines, rest) = (inner, rest[key.len()..].trim_start_matches('.'));
        }
        lines.line
    }

    /// The same for a JSON Pointer.
    pub fn line_at(&self, pointer: &str) -> u64 {
        self.line(&pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/").replace("~0", "~"))
    }

    /// One line of its file, counted from 1.
    pub fn text_of(&self, line: u64) -> &str {
        let index = usize::try_from(line).unwrap_or(usize::MAX).saturating_sub(1);
        self.text.line(index).unwrap_or_default()
    }

    /// An error that names the file, the line and the field.
    pub fn error(&self, field: &str, message: impl Display) -> Error {
        let message = if field.is_empty() { message.to_string() } else { format!("{field}: {message}") };
        Error { file: self.file.clone(), line: Some(self.line(field)), message }
    }

    /// Itself or, for a `List`, its items.
    pub(crate) fn flatten(mut self, into: &mut Vec<Self>) -> Result<(), Error> {
        if self.object.is_null() {
            return Ok(());
        }
        if !self.object.is_object() {
            return Err(self.error("", "this is no Kubernetes object; write a map with apiVersion and kind"));
        }
        if !self.object["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
            || !self.object["items"].is_array() && self.object["kind"] != "List"
        {
            into.push(self);
            return Ok(());
        }
        const FIELDS: [&str; 4] = ["apiVersion", "items", "kind", "metadata"];
        if !self.object["items"].is_array() {
            let mut fields = self.object.as_object().into_iter().flatten();
            if let Some((field, _)) = fields.find(|(field, _)| !FIELDS.contains(&field.as_str())) {
                return Err(self.error(field, format!("unknown field; {}", crate::suggest(field, FIELDS.into_iter()))));
            }
            if !self.object["items"].is_null() {
                return Err(self.error("items", "this is no list; put a - before each item"));
            }
        }
        let lines = self.lines.inner.into_iter().rfind(|(key, _)| key == "items").unwrap_or_default().1;
        let Value::Array(items) = self.object["items"].take() else { return Ok(()) };
        for (object, (_, lines)) in items.into_iter().zip(lines.inner) {
            Self { file: self.file.clone(), object, lines, text: self.text.clone() }.flatten(into)?;
        }
        Ok(())
    }
}
