use std::collections::{BTreeMap, BTreeSet};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::DNS_LABEL;
use crate::fleet::ClusterBudget;
use crate::unreadable::salvaged;
use crate::virtual_cluster::VirtualClusterSpec;
use crate::{PodSecurity, Rules, TenantStatus, Unreadable, Wall, is_default, names};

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
    pub members: Vec<Member>,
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
    pub withheld_members: Vec<Member>,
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

/// One user, group or service account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.user), has(self.group), has(self.serviceAccount)].exists_one(x, x)",
    "message": crate::validate::ONE_SUBJECT,
}]))]
pub struct Member {
    /// A user name, as the API server sees it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 512))]
    pub user: Option<String>,
    /// A group name, as the API server sees it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 512))]
    pub group: Option<String>,
    /// A service account, as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern(crate::crd::NAMESPACED_NAME), length(max = 317))]
    pub service_account: Option<String>,
    /// Default: `editor`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject<'a> {
    User(&'a str),
    Group(&'a str),
    ServiceAccount { namespace: &'a str, name: &'a str },
}

impl Subject<'_> {
    /// Stays the same in every release, since stored digests are made of it.
    pub(crate) fn path(self) -> String {
        match self {
            Self::User(name) => format!("user/{name}"),
            Self::Group(name) => format!("group/{name}"),
            Self::ServiceAccount { namespace, name } => format!("account/{namespace}/{name}"),
        }
    }
}

impl Member {
    /// `None` unless the member names exactly one.
    pub fn subject(&self) -> Option<Subject<'_>> {
        match (&self.user, &self.group, &self.service_account) {
            (Some(user), None, None) => Some(Subject::User(user)),
            (None, Some(group), None) => Some(Subject::Group(group)),
            (None, None, Some(account)) => {
                let (namespace, name) = account.split_once('/')?;
                Some(Subject::ServiceAccount { namespace, name })
            }
            _ => None,
        }
    }
}

// Declared from the most rights to the fewest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Owner,
    #[default]
    Editor,
    Viewer,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Owner, Self::Editor, Self::Viewer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Editor => "editor",
            Self::Viewer => "viewer",
        }
    }

    /// The name of its ClusterRole, and of the RoleBindings to that.
    pub fn cluster_role(self) -> String {
        format!("sublet-{}", self.name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit",
    "message": crate::validate::GUARANTEE_ABOVE_LIMIT,
}]))]
pub struct GpuBudget {
    /// GPUs guaranteed in the default pool: the GPU nodes that no GpuPool selects. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub guaranteed: u32,
    /// A hard cap over all pools, sub-tenants included. Default: none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub limit: Option<u32>,
    /// The most GPUs that it may hold on one node. Default: no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub max_per_node: Option<u32>,
    /// Its share of idle GPUs, against its siblings' weights. With 0 it gets only what nobody else wants. Default: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 100_000_000))]
    pub weight: Option<u32>,
    /// The most of `guaranteed` that others may borrow. The rest stays idle for it. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub lending_limit: Option<u32>,
    /// Evicts running work that is above a lowered `limit`. Default: false, and it runs to its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evict_over_limit: bool,
    /// What happens to a workload that does not fit under `limit`: `queue` (the default) lets it wait, `refuse` answers 403.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_full: Option<WhenFull>,
    /// Its budget in each named GpuPool.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 100))]
    pub pools: BTreeMap<String, PoolBudget>,
}

impl GpuBudget {
    /// Each guarantee above 0 with its pool, the default one included.
    pub fn guarantees(&self) -> impl Iterator<Item = (&str, u32)> {
        let named = self.pools.iter().map(|(pool, budget)| (pool.as_str(), budget.guaranteed));
        [(names::DEFAULT_POOL, self.guaranteed)].into_iter().chain(named).filter(|(_, n)| *n > 0)
    }

    pub fn guaranteed_in(&self, pool: &str) -> u32 {
        self.guarantees().find(|(name, _)| *name == pool).map_or(0, |(_, count)| count)
    }

    /// The part of its guarantee in a pool that it never lends.
    pub fn kept_in(&self, pool: &str) -> u32 {
        let own = self.lending_limit.filter(|_| pool == names::DEFAULT_POOL);
        let lent = own.or_else(|| self.pools.get(pool)?.lending_limit);
        lent.map_or(0, |lent| self.guaranteed_in(pool).saturating_sub(lent))
    }

    /// Whether a hub may use a pool, if this is its share. One that it does not name is closed.
    pub fn shares(&self, pool: &str) -> bool {
        self.pools.get(pool).map_or(pool == names::DEFAULT_POOL, |budget| budget.limit != Some(0))
    }

    pub fn guaranteed_in_all(&self) -> u32 {
        self.guarantees().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.guaranteed) || !has(self.limit) || self.guaranteed <= self.limit",
    "message": crate::validate::GUARANTEE_ABOVE_LIMIT,
}]))]
pub struct PoolBudget {
    /// GPUs guaranteed in this pool. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub guaranteed: u32,
    /// A hard cap in this pool. Default: none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub limit: Option<u32>,
    /// The most of this guarantee that others may borrow. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1_000_000))]
    pub lending_limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenFull {
    Queue,
    Refuse,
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
