//! A rendered object, and the kinds that there are of them.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value, json};
use sublet_api::names::label;
use sublet_api::{Kind, virtual_cluster};

/// One list feeds the operator's rights, its watches and its pruning, so no kind can be left out of one.
pub const MANAGED_KINDS: [Kind; 20] = [
    Kind::NAMESPACE,
    Kind::RESOURCE_QUOTA,
    Kind::SECRET,
    Kind::CONFIG_MAP,
    Kind::NETWORK_POLICY,
    Kind::ROLE_BINDING,
    Kind::CLUSTER_ROLE,
    Kind::CLUSTER_ROLE_BINDING,
    Kind::FLOW_SCHEMA,
    Kind::ROLE,
    Kind::SERVICE_ACCOUNT,
    Kind::SERVICE,
    Kind::STATEFUL_SET,
    Kind::CILIUM_POLICY,
    Kind::ISTIO_AUTHENTICATION,
    Kind::ISTIO_AUTHORIZATION,
    Kind::LINKERD_SERVER,
    Kind::LINKERD_IDENTITIES,
    Kind::LINKERD_NETWORKS,
    Kind::LINKERD_AUTHORIZATION,
];

/// These kinds can be marked to propagate.
pub const PROPAGATED_KINDS: [Kind; 2] = [Kind::SECRET, Kind::CONFIG_MAP];

/// The name of each binding to one of OpenShift's security context constraints starts with this.
pub(crate) const SCC_BINDING: &str = "sublet-scc-";

/// The one namespace in which we keep objects of a kind, if there is only one.
pub fn only_namespace(kind: Kind) -> Option<&'static str> {
    let of_control_planes = [Kind::ROLE, Kind::SERVICE_ACCOUNT, Kind::SERVICE, Kind::STATEFUL_SET];
    of_control_planes.contains(&kind).then_some(virtual_cluster::NAMESPACE)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    /// Empty for an object without one.
    pub namespace: String,
    pub name: String,
}

/// The order of applying: walls go up before members get access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Namespace,
    Wall,
    /// Withdrawn when the Tenant is deleted. The other stages stay.
    Access,
    /// Gives way to an object of the same name that a member made.
    Copy,
}

impl Id {
    /// The namespace that it is in, or that it is.
    pub fn home(&self) -> &String {
        if self.kind == Kind::NAMESPACE { &self.name } else { &self.namespace }
    }

    /// Whether others add to its body. Such an object is compared by a digest in its annotations instead.
    pub fn is_filled_in(&self) -> bool {
        self.namespace == virtual_cluster::NAMESPACE
            && [Kind::CONFIG_MAP, Kind::SERVICE, Kind::SERVICE_ACCOUNT, Kind::STATEFUL_SET].contains(&self.kind)
    }

    pub fn stage(&self) -> Stage {
        match self.kind {
            Kind::NAMESPACE => Stage::Namespace,
            // It stays with the volume, since running pods know its address.
            Kind::SERVICE => Stage::Wall,
            Kind::CONFIG_MAP if self.is_filled_in() && self.name.ends_with(virtual_cluster::JOB_RECORDS) => Stage::Wall,
            _ if self.namespace == virtual_cluster::NAMESPACE => Stage::Access,
            Kind::SECRET | Kind::CONFIG_MAP => Stage::Copy,
            Kind::ROLE_BINDING if self.name.starts_with(SCC_BINDING) => Stage::Wall,
            Kind::ROLE_BINDING | Kind::CLUSTER_ROLE | Kind::CLUSTER_ROLE_BINDING => Stage::Access,
            // It names the members, and is no wall of a namespace.
            Kind::FLOW_SCHEMA => Stage::Access,
            _ => Stage::Wall,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.name, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.name, self.name),
        }
    }
}

/// Written in the API server's canonical form, defaults included, so that a live object that has
/// not drifted equals its rendered one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub id: Id,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Everything beside `apiVersion`, `kind`, `metadata` and `status`.
    pub body: Map<String, Value>,
}

impl Object {
    pub(crate) fn new(kind: Kind, namespace: &str, name: impl Into<String>, body: Value) -> Self {
        Self {
            id: Id { kind, namespace: namespace.into(), name: name.into() },
            labels: BTreeMap::from([(label::MANAGED.into(), "true".into())]),
            annotations: BTreeMap::new(),
            body: if let Value::Object(body) = body { body } else { Map::new() },
        }
    }

    /// The tenant that it is kept for. A pool's role has none.
    pub fn tenant(&self) -> Option<&str> {
        self.labels.get(label::TENANT).map(String::as_str)
    }

    pub fn to_json(&self) -> Value {
        let mut metadata = json!({"name": self.id.name});
        if !self.id.namespace.is_empty() {
            metadata["namespace"] = json!(self.id.namespace);
        }
        for (field, map) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            if !map.is_empty() {
                metadata[field] = json!(map);
            }
        }
        let mut object = Value::Object(self.body.clone());
        object["apiVersion"] = json!(self.id.kind.api_version);
        object["kind"] = json!(self.id.kind.name);
        object["metadata"] = metadata;
        object
    }
}
