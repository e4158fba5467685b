use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::DNS_LABEL;
use crate::{Peer, Rules, is_default};

/// What holds for every tenant.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "Settings",
    doc = "What holds for every tenant. Optional; there is at most one, named `default`.",
    plural = "settings",
    category = "sublet",
    derive = "PartialEq"
)]
#[serde(rename_all = "camelCase")]
pub struct SettingsSpec {
    /// Namespaces of operators, ingress and monitoring. They may reach every tenant and be reached
    /// by it, and no tenant may own them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200), inner(pattern(DNS_LABEL), length(max = 63)))]
    pub platform_namespaces: Vec<String>,
    /// More traffic that every tenant is allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: PlatformNetwork,
    /// Default: `openshift` where its security context constraints exist, otherwise `kubernetes`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub platform: Option<Platform>,
    /// The namespace of the service mesh's control plane. Default: `istio-system` or `linkerd`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub mesh_namespace: Option<String>,
    /// Values for the fields that a tenant without a parent leaves unset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tenant_defaults: Rules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlatformNetwork {
    /// Who may connect to every tenant's pods, such as a load balancer's range.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub ingress: Vec<Peer>,
    /// Where every tenant's pods may connect to, such as the cloud's identity endpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub egress: Vec<Peer>,
    /// Public ranges that are yours, such as IPv6 pod networks. `internet` leaves them out too.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200), inner(length(max = 49)))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.all(range, isCIDR(range))",
        "message": crate::validate::NOT_A_CIDR,
    }]))]
    pub private_cidrs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Kubernetes,
    OpenShift,
}
