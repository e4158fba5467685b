//! The part of a Tenant that is inherited: from its parent, or else from `Settings`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sublet_gpu::Quantity;

use crate::{Allow, Mesh, Network, SecondsByClass, WorkloadClass, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    /// `audit` reports what it would do, and refuses, changes and gates nothing. Default: `enforce`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<Mode>,
    /// Overrides `mode` for single walls. `external` leaves a wall to another tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub walls: Walls,
    /// The workload classes allowed. Default: all but `real-time`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4))]
    pub classes: Option<Vec<WorkloadClass>>,
    /// The class of a GPU pod that names none. Without it, such a pod is refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_class: Option<WorkloadClass>,
    /// Refuses a GPU pod without the annotation `sublet.dev/gpu-memory`. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub require_gpu_memory: Option<bool>,
    /// Longer grace periods are cut to this. Default: 600.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 604_800))]
    pub max_grace_period_seconds: Option<u32>,
    /// The longest that a GPU pod of each class may run, from its release. Default: no end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_run_seconds: SecondsByClass,
    /// Applies a new or lowered `maxRunSeconds` to guaranteed work that already runs. Default: false, and that work
    /// keeps the time that it started with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evict_over_max_run: Option<bool>,
    /// How long a GPU pod of each class may leave its GPUs idle, as the agent measures it. Default: no end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_idle_seconds: SecondsByClass,
    /// Keeps its interactive work from being evicted for its own higher classes. Default: false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protect_interactive: Option<bool>,
    /// Where images may come from, such as `nvcr.io` or `ghcr.io/acme`. Default: anywhere.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(min = 1)))]
    pub registries: Option<Vec<String>>,
    /// The runtime classes that pods may name. Default: any.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub runtime_classes: Option<Vec<String>>,
    /// What it is granted beyond the defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Allow,
    /// The Pod Security level that is enforced. Default: `baseline`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_security: Option<PodSecurity>,
    /// Limits on everything but GPUs and volumes. Unset ones are unlimited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quota: Quota,
    /// Bounds and defaults for one container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub containers: Containers,
    /// Traffic allowed besides its own, DNS, the API server and the platform's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    /// The service mesh whose mutual TLS and authorization are added to the network wall.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mesh: Option<Mesh>,
    /// The volumes that it may claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Storage,
    /// Labels and annotations for its namespaces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_metadata: NamespaceMetadata,
}

impl Rules {
    pub fn mode_of(&self, wall: Wall) -> WallMode {
        self.walls.get(wall).unwrap_or(self.mode.unwrap_or_default().into())
    }

    pub fn enforces(&self, wall: Wall) -> bool {
        self.mode_of(wall) == WallMode::Enforce
    }

    pub fn enforced_walls(&self) -> Vec<Wall> {
        Wall::ALL.into_iter().filter(|wall| self.enforces(*wall)).collect()
    }

    /// Whether the webhook may refuse or change anything, and so has to fail closed.
    pub fn enforces_admission(&self) -> bool {
        Wall::ALL.into_iter().any(|wall| wall != Wall::Access && self.enforces(wall))
    }

    pub fn grace_period_cap(&self) -> u32 {
        self.max_grace_period_seconds.unwrap_or(600)
    }

    /// Whether an image, or a narrower registry prefix, is within `registries`.
    pub fn has_registry(&self, full_name: &str) -> bool {
        let covers = |prefix: &String| {
            let rest = full_name.strip_prefix(prefix.trim_end_matches('/'));
            // After a bare host, a colon would start a port, and so another registry.
            let ends: &[char] = if prefix.trim_end_matches('/').contains('/') { &['/', ':', '@'] } else { &['/'] };
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(ends))
        };
        self.registries.as_ref().is_none_or(|registries| registries.iter().any(covers))
    }

    pub fn allowed_classes(&self) -> &[WorkloadClass] {
        self.classes.as_deref().unwrap_or(&WorkloadClass::ORDINARY)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wall {
    Access,
    Compute,
    Gpus,
    Network,
    PodSecurity,
    Storage,
}

impl Wall {
    pub const ALL: [Self; 6] =
        [Self::Access, Self::Compute, Self::Gpus, Self::Network, Self::PodSecurity, Self::Storage];

    /// Its field in `walls`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Access => "access",
            Self::Compute => "compute",
            Self::Gpus => "gpus",
            Self::Network => "network",
            Self::PodSecurity => "podSecurity",
            Self::Storage => "storage",
        }
    }
}

// Declared from loosest to strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WallMode {
    External,
    Audit,
    Enforce,
}

impl From<Mode> for WallMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Enforce => Self::Enforce,
            Mode::Audit => Self::Audit,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Walls {
    /// Members' roles, and the tenant's share of the API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Option<WallMode>,
    /// `quota`, `containers`, and the rules that keep pods from harming their neighbours.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compute: Option<WallMode>,
    /// Workload classes, hardware, the queue, and the ways to a GPU that was not asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Option<WallMode>,
    /// Network and mesh policies, Service types and bandwidth.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Option<WallMode>,
    /// Pod Security, registries and runtime classes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_security: Option<WallMode>,
    /// Storage classes, their budgets, and volumes that other tenants have used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Option<WallMode>,
}

impl Walls {
    pub fn get(&self, wall: Wall) -> Option<WallMode> {
        *self.clone().slot(wall)
    }

    pub fn slot(&mut self, wall: Wall) -> &mut Option<WallMode> {
        match wall {
            Wall::Access => &mut self.access,
            Wall::Compute => &mut self.compute,
            Wall::Gpus => &mut self.gpus,
            Wall::Network => &mut self.network,
            Wall::PodSecurity => &mut self.pod_security,
            Wall::Storage => &mut self.storage,
        }
    }
}

// Declared from loosest to strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum PodSecurity {
    #[default]
    Baseline,
    Restricted,
}

impl PodSecurity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Baseline, Self::Restricted].into_iter().find(|level| level.name() == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quota {
    /// CPU that its pods may request, over all its namespaces and sub-tenants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: Option<Quantity>,
    /// Memory that its pods may request, over all its namespaces and sub-tenants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Quantity>,
    /// Ephemeral storage that its pods may request, in each namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ephemeral_storage: Option<Quantity>,
    /// While this many of its pods wait in the queue, new work is refused. Default: 10000.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub waiting_pods: Option<u32>,
    /// The most objects of a resource in each namespace, such as `services: 20` or `jobs.batch: 500`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objects: BTreeMap<String, u64>,
}

impl Quota {
    pub fn backlog_cap(&self) -> u32 {
        self.waiting_pods.unwrap_or(10_000)
    }

    /// The part that is counted over the whole tenant.
    pub fn compute(&self) -> Compute {
        Compute { cpu: self.cpu, memory: self.memory }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Containers {
    /// The request of a container that states none. Under a quota, the default is 100m and 128Mi.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_request: Compute,
    /// The least that a container may request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min: Compute,
    /// The most that a container may request or use. It is the limit of one that states none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max: Compute,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compute {
    /// CPUs, such as `8` or `500m`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: Option<Quantity>,
    /// Memory, such as `64Gi`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Quantity>,
}

impl Compute {
    pub const RESOURCES: [&str; 2] = ["cpu", "memory"];

    pub fn get(&self, resource: &str) -> Option<Quantity> {
        self.amounts().find(|(name, _)| *name == resource).map(|(_, amount)| amount)
    }

    /// The amounts that are set, by resource name.
    pub fn amounts(&self) -> impl Iterator<Item = (&'static str, Quantity)> + use<> {
        let named = Self::RESOURCES.into_iter().zip([self.cpu, self.memory]);
        named.filter_map(|(name, amount)| Some((name, amount?)))
    }

    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    /// The storage classes allowed, by name. Default: all, without a limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub classes: Option<BTreeMap<String, StorageBudget>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StorageBudget {
    /// The most that each namespace may claim of this class. Default: no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceMetadata {
    /// Labels, such as `environment: production`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Annotations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}
