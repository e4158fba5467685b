use std::fmt;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sublet_gpu::Quantity;

use crate::is_default;
use crate::syntax::DNS_LABEL;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// Who may connect to the tenant's pods.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub ingress: Option<Vec<Peer>>,
    /// Where the tenant's pods may connect to.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub egress: Option<Vec<Peer>>,
    /// Lets its pods connect to public addresses: never to private or link-local ones. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub internet: Option<bool>,
    /// Caps each pod's traffic, where the CNI has a bandwidth plugin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bandwidth: Bandwidth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bandwidth {
    /// Bits a second, such as `10G`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress: Option<Quantity>,
    /// Bits a second, such as `10G`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress: Option<Quantity>,
}

/// One namespace, tenant or address range.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.__namespace__), has(self.tenant), has(self.cidr)].exists_one(x, x)",
    "message": crate::syntax::ONE_PEER,
}, {
    "rule": "!has(self.cidr) || isCIDR(self.cidr)",
    "message": crate::syntax::NOT_A_CIDR,
}]))]
pub struct Peer {
    /// All pods of this namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub namespace: Option<String>,
    /// All pods of this tenant, which has to allow the other end.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub tenant: Option<String>,
    /// An address range, such as `10.20.0.0/16`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 49))]
    pub cidr: Option<String>,
    /// Only these ports, over TCP and UDP. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(range(min = 1)))]
    pub ports: Vec<u16>,
}

impl Peer {
    pub fn range(&self) -> Option<IpNet> {
        self.cidr.as_ref()?.parse().ok().map(|range: IpNet| range.trunc())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.tenant) {
            (Some(namespace), _) => write!(f, "namespace {namespace}"),
            (_, Some(tenant)) => write!(f, "tenant {tenant}"),
            _ => f.write_str(self.cidr.as_deref().unwrap_or_default()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mesh {
    Istio,
    Linkerd,
}
