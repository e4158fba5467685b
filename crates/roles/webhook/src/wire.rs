//! The request in an AdmissionReview, with its objects left raw.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub(crate) struct Review {
    pub(crate) request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Request {
    pub(crate) uid: String,
    pub(crate) namespace: String,
    pub(crate) user_info: User,
    pub(crate) dry_run: bool,
    pub(crate) object: Object,
    pub(crate) old_object: Option<Object>,
}

/// An object without its `metadata.managedFields`, which no rule reads and which cost more to parse
/// than all the rest.
#[derive(Default)]
pub(crate) struct Object(pub(crate) Value);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Level::Object.deserialize(deserializer).map(Self)
    }
}

#[derive(Clone, Copy)]
enum Level {
    Object,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for Level {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            match (self, key.as_str()) {
                (Self::Metadata, "managedFields") => _ = map.next_value::<IgnoredAny>()?,
                (Self::Object, "metadata") => _ = fields.insert(key, map.next_value_seed(Self::Metadata)?),
                _ => _ = fields.insert(key, map.next_value()?),
            }
        }
        Ok(fields.into())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    pub(crate) username: String,
}

impl Request {
    pub(crate) fn objects(&self) -> (&Value, Option<&Value>) {
        (&self.object.0, self.old_object.as_ref().map(|old| &old.0))
    }
}
