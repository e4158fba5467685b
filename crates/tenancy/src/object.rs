//! A rendered object, and the kinds that there are of them.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Map, Value, json};
use sublet_api::names::label;
use sublet_api::virtual_cluster;

/// One table feeds rendering, the operator's watches and pruning, so no kind can be left out of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    /// Whether it comes from another project's CRD, which a cluster may lack.
    custom: bool,
}

macro_rules! kinds {
    ($($constant:ident = $name:literal, $group:literal, $version:literal, $plural:literal, $custom:literal;)*) => {
        impl Kind {
            $(pub const $constant: Self = Self {
                name: $name, group: $group, version: $version, plural: $plural, custom: $custom,
            };)*
            pub const ALL: &[Self] = &[$(Self::$constant),*];
        }
    };
}

kinds! {
    NAMESPACE = "Namespace", "", "v1", "namespaces", false;
    RESOURCE_QUOTA = "ResourceQuota", "", "v1", "resourcequotas", false;
    SECRET = "Secret", "", "v1", "secrets", false;
    CONFIG_MAP = "ConfigMap", "", "v1", "configmaps", false;
    NETWORK_POLICY = "NetworkPolicy", "networking.k8s.io", "v1", "networkpolicies", false;
    ROLE_BINDING = "RoleBinding", "rbac.authorization.k8s.io", "v1", "rolebindings", false;
    CLUSTER_ROLE = "ClusterRole", "rbac.authorization.k8s.io", "v1", "clusterroles", false;
    CLUSTER_ROLE_BINDING = "ClusterRoleBinding", "rbac.authorization.k8s.io", "v1", "clusterrolebindings", false;
    FLOW_SCHEMA = "FlowSchema", "flowcontrol.apiserver.k8s.io", "v1", "flowschemas", false;
    ROLE = "Role", "rbac.authorization.k8s.io", "v1", "roles", false;
    SERVICE_ACCOUNT = "ServiceAccount", "", "v1", "serviceaccounts", false;
    SERVICE = "Service", "", "v1", "services", false;
    STATEFUL_SET = "StatefulSet", "apps", "v1", "statefulsets", false;
    CILIUM_POLICY = "CiliumNetworkPolicy", "cilium.io", "v2", "ciliumnetworkpolicies", true;
    ISTIO_AUTHENTICATION = "PeerAuthentication", "security.istio.io", "v1", "peerauthentications", true;
    ISTIO_AUTHORIZATION = "AuthorizationPolicy", "security.istio.io", "v1", "authorizationpolicies", true;
    LINKERD_SERVER = "Server", "policy.linkerd.io", "v1beta3", "servers", true;
    LINKERD_IDENTITIES = "MeshTLSAuthentication", "policy.linkerd.io", "v1alpha1", "meshtlsauthentications", true;
    LINKERD_NETWORKS = "NetworkAuthentication", "policy.linkerd.io", "v1alpha1", "networkauthentications", true;
    LINKERD_AUTHORIZATION = "AuthorizationPolicy", "policy.linkerd.io", "v1alpha1", "authorizationpolicies", true;
}

impl Kind {
    /// The kinds that can be marked to propagate.
    pub const COPIED: [Self; 2] = [Self::SECRET, Self::CONFIG_MAP];

    /// The one namespace in which we keep objects of this kind, if there is only one.
    pub fn only_namespace(self) -> Option<&'static str> {
        let of_control_planes = [Self::ROLE, Self::SERVICE_ACCOUNT, Self::SERVICE, Self::STATEFUL_SET];
        of_control_planes.contains(&self).then_some(virtual_cluster::NAMESPACE)
    }

    pub fn api_version(self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The name of the CRD that it needs, if any.
    pub fn crd(self) -> Option<String> {
        self.custom.then(|| format!("{}.{}", self.plural, self.group))
    }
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
            Kind::ROLE_BINDING if self.name.starts_with(crate::render::SCC_BINDING) => Stage::Wall,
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
        object["apiVersion"] = json!(self.id.kind.api_version());
        object["kind"] = json!(self.id.kind.name);
        object["metadata"] = metadata;
        object
    }
}
