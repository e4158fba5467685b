//! The forms of names, and the words in which both the CRDs and `validate` refuse a field.

use schemars::{Schema, SchemaGenerator, json_schema};

pub(crate) const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(crate) const NAMESPACED_NAME: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

pub(crate) const ONE_SUBJECT: &str = "name exactly one of user, group and serviceAccount";
pub(crate) const ONE_PEER: &str = "name exactly one of namespace, tenant and cidr";
pub(crate) const NOT_A_CIDR: &str = "write an address range such as 10.20.0.0/16";
pub(crate) const GUARANTEE_ABOVE_LIMIT: &str = "guaranteed is above limit; lower it or raise limit";
pub(crate) const BAD_EXPRESSION: &str = "use In or NotIn with values, or Exists or DoesNotExist without";
pub(crate) const RESERVED_POOL: &str = "the name default stands for the nodes that no pool selects; choose another";

/// A field that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    /// Such as `spec.members[0]`.
    pub field: String,
    pub message: String,
}

/// Whether the text can be the name of an object of most kinds.
pub fn is_subdomain(text: &str) -> bool {
    let part = |part: &str| {
        let legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && part.chars().all(legal) && part.trim_matches('-') == part
    };
    text.len() <= 253 && text.split('.').all(part)
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("x", text));
    is_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(text: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    let legal = |c: char| c.is_ascii_alphanumeric() || INNER.contains(&c);
    text.len() <= 63 && text.chars().all(legal) && text.trim_matches(INNER) == text
}

/// The spec's own schema would apply its rules to status too, and double the size of the CRD.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
