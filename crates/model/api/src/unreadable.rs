//! Reading a stored object that has a field which this version cannot read. The rest of it is still read, so that
//! no caller can take the object for deleted, and no list fails because of one item.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::{Invalid, clip};

/// Why a spec is not whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// The fields directly below `spec` that are left out. There is at least one.
    fields: Vec<String>,
    /// What is wrong with the first.
    message: String,
    /// Whether the spec around this is the last one that could be read, and not what is left of the stored one.
    pub has_last_good: bool,
}

impl Unreadable {
    pub(crate) fn new(field: &str, error: impl fmt::Display) -> Self {
        Self { fields: vec![field.into()], message: clip(&error.to_string()).into(), has_last_good: false }
    }

    pub fn covers(&self, field: &str) -> bool {
        self.fields.iter().any(|other| other == field)
    }

    pub(crate) fn invalid(&self) -> Invalid {
        let message = format!("it cannot be read ({}); correct it", self.message);
        Invalid { field: format!("spec.{}", self.fields[0]), message }
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "spec.{} cannot be read ({})", self.fields[0], self.message)
    }
}

/// A spec whose last good value is kept in memory. A Tenant's is in its status instead.
pub trait LastGood: Clone {
    fn unreadable(&mut self) -> &mut Option<Unreadable>;

    /// The spec to keep in force, given the one that was in force before.
    fn or_last_good(mut self, before: Option<&Self>) -> Self {
        let (Some(unreadable), Some(before)) = (self.unreadable().clone(), before) else { return self };
        let mut kept = before.clone();
        if kept.unreadable().as_ref().is_some_and(|earlier| !earlier.has_last_good) {
            return self;
        }
        *kept.unreadable() = Some(Unreadable { has_last_good: true, ..unreadable });
        kept
    }
}

/// Reads the fields that can be read, and says which cannot.
pub(crate) fn salvage<T: Default + Serialize>(
    stored: &Value,
    read: impl Fn(&Value) -> serde_json::Result<T>,
) -> serde_json::Result<(T, Option<Unreadable>)> {
    let fields = match (read(stored), stored.as_object()) {
        (Ok(whole), _) => return Ok((whole, None)),
        (Err(error), None) => return Err(error),
        (Err(_), Some(fields)) => fields,
    };
    let mut kept = serde_json::to_value(T::default())?;
    let mut unreadable: Option<Unreadable> = None;
    for (field, value) in fields {
        let mut trial = kept.clone();
        trial[field] = value.clone();
        match (read(&trial), &mut unreadable) {
            (Ok(_), _) => kept = trial,
            (Err(_), Some(earlier)) => earlier.fields.push(field.clone()),
            (Err(error), None) => unreadable = Some(Unreadable::new(field, error)),
        }
    }
    Ok((read(&kept)?, unreadable))
}

/// Implements serde's traits through `salvage`, for a type that derives them with `remote = "Self"`.
/// `$finish` gets what could be read, and what could not.
macro_rules! salvaged {
    ($type:ty, $finish:expr) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$type>::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let stored = <serde_json::Value as serde::Deserialize>::deserialize(deserializer)?;
                let salvaged = crate::unreadable::salvage(&stored, |value| <$type>::deserialize(value));
                let (read, unreadable) = salvaged.map_err(serde::de::Error::custom)?;
                let finish: fn(Self, Option<crate::Unreadable>) -> Self = $finish;
                Ok(finish(read, unreadable))
            }
        }
    };
}

pub(crate) use salvaged;

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use sublet_gpu::Labels;

    use super::*;
    use crate::{GpuPool, GpuPoolSpec, Pools, Tenant, Validate, WorkloadClass};

    const TOO_LARGE: u64 = 9_999_999_999;

    #[test]
    fn a_tenant_with_an_unreadable_field_is_invalid_and_keeps_its_status() {
        let spec = json!({"members": [{"user": "gina"}], "maxRunSeconds": {"training": TOO_LARGE}});
        let status = json!({"inForce": {"gpus": {"limit": 4}}, "offer": {"tenants": 7}});
        let tenant: Tenant = from_value(json!({"metadata": {"name": "a"}, "spec": spec, "status": status})).unwrap();
        assert_eq!((tenant.spec.members.len(), tenant.in_force().unwrap().gpus.limit), (1, Some(4)));
        let Invalid { field, message } = tenant.validate().remove(0);
        assert_eq!(field, "spec.maxRunSeconds");
        assert!(message.contains("9999999999"), "{message}");
    }

    #[test]
    fn a_spec_in_force_that_is_not_whole_is_none() {
        let status = json!({"inForce": {"gpus": {"limit": TOO_LARGE}}});
        let tenant: Tenant = from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
        assert_eq!(tenant.in_force(), None);
    }

    /// The pool of a node with the label `rack: 1`, and whether tenant `a` can train there.
    fn on_rack(spec: &GpuPoolSpec) -> (String, bool) {
        let pools = Pools::new([&GpuPool::new("p", spec.clone())]);
        let labels: Labels = [("rack".to_owned(), "1".to_owned())].into_iter().collect();
        let pool = pools.of_node(&labels);
        (pool.into(), pools.is_open_to(pool, &["a"]) && pools.runs(pool, WorkloadClass::Training))
    }

    #[test]
    fn an_unreadable_pool_keeps_its_last_good_spec_or_else_is_nobodys() {
        let selector = json!({"matchLabels": {"rack": "1"}});
        let good: GpuPoolSpec = from_value(json!({"nodeSelector": selector, "tenants": ["a"]})).unwrap();
        for bad in [
            json!({"nodeSelector": selector, "tenants": ["a"], "minRunSeconds": TOO_LARGE}),
            json!({"nodeSelector": selector, "tenants": 7}),
            json!({"nodeSelector": {"matchLabels": 7}}),
        ] {
            let bad: GpuPoolSpec = from_value(bad).unwrap();
            let kept = bad.clone().or_last_good(Some(&good));
            assert_eq!(on_rack(&kept), ("p".into(), true));
            assert_eq!(on_rack(&bad.clone().or_last_good(Some(&kept))), ("p".into(), true));
            let closed = bad.clone().or_last_good(None);
            assert_eq!(on_rack(&closed), ("p".into(), false));
            assert_eq!(on_rack(&bad.or_last_good(Some(&closed))), ("p".into(), false));
            assert_eq!(good.clone().or_last_good(Some(&closed)), good);
        }
    }
}
