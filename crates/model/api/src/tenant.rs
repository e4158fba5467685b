use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fleet::{ClusterStatus, Offer};
use crate::gpu_budget::ClusterBudget;
use crate::syntax::{DNS_LABEL, any_object};
use crate::unreadable::salvaged;
use crate::virtual_cluster::VirtualClusterSpec;
use crate::{Audit, GpuBudget, PodSecurity, Rules, TenantMember, Unreadable, Usage, Wall, WhenFull, is_default, names};

/// A team: its members, its namespaces, its GPU budget and the walls around it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "Tenant",
    doc = "A team: its members, its namespaces, its GPU budget and the walls around it.",
    category = "sublet",
    status = "TenantStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Guaranteed","type":"integer","jsonPath":".spec.gpus.guaranteed"}"#,
    printcolumn = r#"{"name":"Limit","type":"integer","jsonPath":".status.inForce.gpus.limit"}"#,
    printcolumn = r#"{"name":"Used","type":"number","jsonPath":".status.usage.gpus"}"#,
    printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.usage.waitingPods"}"#,
    printcolumn = r#"{"name":"Borrowed","type":"number","jsonPath":".status.usage.borrowed"}"#,
    printcolumn = r#"{"name":"Lent","type":"number","jsonPath":".status.usage.lent"}"#,
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".spec.parent"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct TenantSpec {
    /// A tenant whose members this one adds to, and whose budget and rules it can only narrow.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub parent: Option<String>,
    /// Who may use the tenant.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub members: Vec<TenantMember>,
    /// The namespaces that it owns, new or existing. Default: `tenant-NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 250), inner(pattern(DNS_LABEL), length(max = 63)))]
    pub namespaces: Option<Vec<String>>,
    /// Other tenants whose namespaces and virtual cluster it may take over once they have let go, even if they are deleted or have other members.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4500), inner(pattern(DNS_LABEL), length(max = 63)))]
    pub takes_over_from: Vec<String>,
    /// Its GPU budget. A card counts 1, and a slice its fraction of the card.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: GpuBudget,
    /// The member clusters in which it has the same namespaces and walls, each with its budget there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub clusters: Vec<ClusterBudget>,
    /// Set on a member cluster: the Tenant that says what a hub may use. That names itself, and the hub's are below it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(DNS_LABEL), length(max = 56))]
    pub share: Option<String>,
    /// Keeps all its waiting work waiting, and that of its sub-tenants. What runs goes on. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: bool,
    /// How it is kept apart. `virtualCluster` adds an API server of its own, and `cluster` gives it its `clusters` for itself. Default: `namespace`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolation: Option<Isolation>,
    /// For `isolation: virtualCluster`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub virtual_cluster: VirtualClusterSpec,
    #[serde(flatten)]
    pub rules: Rules,
    /// Only in a spec in force.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub derived: Derived,
    /// Set where the stored spec has a field that this version cannot read.
    #[serde(skip)]
    pub unreadable: Option<Unreadable>,
}

salvaged!(TenantSpec, |spec, unreadable| TenantSpec { unreadable, ..spec });

/// What the operator has worked out about a tenant, for the other roles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Derived {
    /// Namespaces that it no longer lists, and that nobody else has got yet. Their walls stand and their work counts,
    /// but its members have no access.
    #[serde(skip_serializing_if = "is_default")]
    pub closed_namespaces: BTreeSet<String>,
    /// Adopted namespaces that stay at the Pod Security level `restricted`.
    #[serde(skip_serializing_if = "is_default")]
    pub restricted_namespaces: BTreeSet<String>,
    /// Members of its last good ancestors that its written ones do not have.
    #[serde(skip_serializing_if = "is_default")]
    pub withheld_members: Vec<TenantMember>,
    /// For a tenant with `clusters`: the tenants that its namespaces came from.
    #[serde(skip_serializing_if = "is_default")]
    pub former_holders: BTreeSet<String>,
    /// Which of `podSecurity`, `ingress`, `egress` and `internet` it has from a parent or the defaults.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: BTreeSet<String>,
    /// The name of its virtual cluster, where that is not its own, as after a rename.
    #[serde(skip_serializing_if = "is_default")]
    pub virtual_cluster: Option<String>,
}

impl TenantSpec {
    /// What the control plane and the host namespaces of a tenant of this name are named after.
    pub fn virtual_cluster_of<'a>(&'a self, tenant: &'a str) -> &'a str {
        self.derived.virtual_cluster.as_deref().unwrap_or(tenant)
    }

    pub fn pod_security_in(&self, namespace: &str) -> PodSecurity {
        if self.derived.restricted_namespaces.contains(namespace) {
            return PodSecurity::Restricted;
        }
        self.rules.pod_security.unwrap_or_default()
    }

    /// The namespaces that a tenant of this name asks for.
    pub fn namespaces_of(&self, tenant: &str) -> Vec<String> {
        self.namespaces.clone().unwrap_or_else(|| vec![names::default_namespace(tenant)])
    }

    /// For a tenant of this name that a hub has made, the share that it is in.
    pub fn within_share(&self, tenant: &str) -> Option<&str> {
        self.share.as_deref().filter(|share| *share != tenant)
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterBudget> {
        self.clusters.iter().find(|cluster| cluster.name == name)
    }

    /// Its limit, if work that does not fit under that is refused.
    pub fn refuses_above(&self) -> Option<u32> {
        self.gpus.limit.filter(|_| self.gpus.when_full == Some(WhenFull::Refuse) && self.rules.enforces(Wall::Gpus))
    }

    pub fn has_virtual_cluster(&self) -> bool {
        self.isolation == Some(Isolation::VirtualCluster)
    }
}

impl Tenant {
    /// The last spec that the operator accepted, with all that it inherits filled in.
    pub fn in_force(&self) -> Option<&TenantSpec> {
        self.status.as_ref()?.in_force.as_ref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct TenantStatus {
    /// `Ready` says whether the spec is in force. `Narrowed` lists what the parent cuts back,
    /// `Propagated` is false where a copy from the parent is blocked, `Bypassed` shows the switch, and `InDoubt` says that
    /// its virtual cluster does not know all of its work on the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions speak of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// The last good spec, with inherited rules filled in. Admission and the queue follow this.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub in_force: Option<TenantSpec>,
    /// What the tenant holds and waits for, a few seconds late at most.
    #[serde(default)]
    pub usage: Usage,
    /// The requests that walls in `audit` would have refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audit: Audit,
    /// How it stands in each of its `clusters`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<ClusterStatus>,
    /// For a hub's share: the hardware and the room in it, and how the hub's tenants stand.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub offer: Option<Offer>,
}

// Each part of a status is written again by its role. A part of a spec could be wider than the whole.
salvaged!(TenantStatus, |status, _| TenantStatus {
    in_force: status.in_force.filter(|spec| spec.unreadable.is_none()),
    ..status
});

impl TenantStatus {
    pub const READY: &str = "Ready";
    pub const NARROWED: &str = "Narrowed";
    pub const BYPASSED: &str = "Bypassed";
    pub const PROPAGATED: &str = "Propagated";
    pub const IN_DOUBT: &str = "InDoubt";
    pub const GUARANTEE_SHORT: &str = "GuaranteeShort";

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Isolation {
    Namespace,
    VirtualCluster,
    Cluster,
}

impl Isolation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespace => "namespace",
            Self::VirtualCluster => "virtualCluster",
            Self::Cluster => "cluster",
        }
    }
}

/// A tenant's name, then those of its ancestors. Ends at a missing one, and before a repeat.
pub fn lineage<'a>(tenant: &'a str, spec_of: impl Fn(&str) -> Option<&'a TenantSpec>) -> Vec<&'a str> {
    let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
    let mut next = Some(tenant);
    while let Some(name) = next.filter(|name| seen.insert(*name))
        && let Some(spec) = spec_of(name)
    {
        names.push(name);
        next = spec.parent.as_deref();
    }
    names
}
