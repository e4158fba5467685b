//! DRA: the devices that a pod gets through claims, outside its resource requests.

use serde_json::Value;
use sublet_gpu::resource::{GPU, MIG_PREFIX};
use sublet_gpu::{Catalogue, Quantity, Resources};

use crate::{Template, items, text};

/// One entry of a pod's `resourceClaims`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceClaimRef<'a> {
    /// `ResourceClaim`, which several pods may share, or `ResourceClaimTemplate`.
    pub kind: &'static str,
    pub name: &'a str,
    /// What containers call it.
    pub alias: &'a str,
}

impl ResourceClaimRef<'_> {
    pub const SHARED: &'static str = "ResourceClaim";
    pub const TEMPLATE: &'static str = "ResourceClaimTemplate";
}

impl<'a> Template<'a> {
    pub fn claims(&self) -> impl Iterator<Item = ResourceClaimRef<'a>> + use<'a> {
        items(&self.spec["resourceClaims"]).iter().filter_map(|entry| {
            // Before Kubernetes 1.31 the names stood under `source`.
            let source = entry.get("source").unwrap_or(entry);
            let named = |kind, field: &str| {
                Some(ResourceClaimRef { kind, name: source[field].as_str()?, alias: text(&entry["name"]) })
            };
            named(ResourceClaimRef::SHARED, "resourceClaimName")
                .or_else(|| named(ResourceClaimRef::TEMPLATE, "resourceClaimTemplateName"))
        })
    }
}

/// What one claim can give, at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimedDevices {
    /// Under the device plugin's names, so that one unit values both.
    pub gpus: Resources,
    /// Classes of accelerators that nobody has said how to count.
    pub unknown_classes: Vec<String>,
    /// It takes all matching GPUs, or has admin access to those of other pods.
    pub unbounded: bool,
}

impl ClaimedDevices {
    /// Reads a ResourceClaim or a ResourceClaimTemplate, of any version.
    pub fn of(object: &Value, catalogue: &Catalogue) -> Self {
        let spec = object["spec"].get("spec").unwrap_or(&object["spec"]);
        let mut devices = Self::default();
        for request in items(&spec["devices"]["requests"]) {
            let choices = match request.get("firstAvailable") {
                Some(choices) => items(choices),
                None => std::slice::from_ref(request.get("exactly").unwrap_or(request)),
            };
            let choices: Vec<_> = choices.iter().filter_map(|choice| devices.read(choice, catalogue)).collect();
            let dearest = choices.into_iter().max_by_key(|gpus| catalogue.value_by_name(gpus));
            for (name, count) in dearest.unwrap_or_default() {
                *devices.gpus.entry(name).or_default() += count;
            }
        }
        devices
    }

    fn read(&mut self, choice: &Value, catalogue: &Catalogue) -> Option<Resources> {
        let class = text(&choice["deviceClassName"]);
        let name = match class {
            "gpu.nvidia.com" | "vfio.gpu.nvidia.com" => GPU.to_owned(),
            // A slice of no stated profile could be the whole card.
            "mig.nvidia.com" => format!("{MIG_PREFIX}{}", mig_profile(choice).unwrap_or("7g")),
            _ if catalogue.counts(class) => class.to_owned(),
            _ => {
                self.unknown_classes.extend(catalogue.is_unknown(class).then(|| class.to_owned()));
                return None;
            }
        };
        self.unbounded |= choice["allocationMode"] == "All" || choice["adminAccess"] == true;
        Some(Resources::from([(name, Quantity::from_units(choice["count"].as_u64().unwrap_or(1)))]))
    }
}

/// Trusts only a selector that is nothing but the comparison, since CEL could hide an `||` anywhere.
fn mig_profile(choice: &Value) -> Option<&str> {
    items(&choice["selectors"]).iter().find_map(|selector| {
        let parts: Vec<_> = text(&selector["cel"]["expression"]).split(['\'', '"']).map(str::trim).collect();
        match parts[..] {
            ["device.attributes[", "gpu.nvidia.com", "].profile ==", profile, ""] => Some(profile),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn devices(requests: Value) -> ClaimedDevices {
        ClaimedDevices::of(&json!({"spec": {"spec": {"devices": {"requests": requests}}}}), &Catalogue::default())
    }

    fn mig(expression: &str) -> Value {
        json!({"deviceClassName": "mig.nvidia.com", "selectors": [{"cel": {"expression": expression}}]})
    }

    #[test]
    fn a_claim_is_worth_the_most_that_it_can_give() {
        let slice = "device.attributes['gpu.nvidia.com'].profile == '1g.5gb'";
        let found = devices(json!([
            {"exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}},
            {"firstAvailable": [mig(slice), {"deviceClassName": "gpu.nvidia.com"}]},
            mig(slice),
            mig(&format!("{slice} || true")),
            {"exactly": {"deviceClassName": "compute-domain-default-channel.nvidia.com", "allocationMode": "All"}},
        ]));
        let expected = json!({"nvidia.com/gpu": "3", "nvidia.com/mig-1g.5gb": "1", "nvidia.com/mig-7g": "1"});
        assert_eq!((json!(found.gpus), found.unbounded, found.unknown_classes), (expected, false, vec![]));
    }

    #[test]
    fn what_cannot_be_counted_is_named() {
        assert!(devices(json!([{"exactly": {"deviceClassName": "gpu.nvidia.com", "adminAccess": true}}])).unbounded);
        assert_eq!(devices(json!([{"deviceClassName": "gpu.amd.com"}])).unknown_classes, ["gpu.amd.com"]);
    }
}
