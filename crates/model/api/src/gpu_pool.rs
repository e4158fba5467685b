use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sublet_gpu::mig::{Layout, Partitioning};
use sublet_gpu::{Catalogue, Inventory, Labels, NodeHardware, Resources, Source};

use crate::autoscaling::{Autoscaling, Growth};
use crate::syntax::DNS_LABEL;
use crate::unreadable::salvaged;
use crate::{LastGood, MigOnDemand, NodeSelector, PoolPolicy, Unreadable, WorkloadClass, is_default, names};

/// A set of GPU nodes, and who may use them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "sublet.dev",
    version = "v1alpha1",
    kind = "GpuPool",
    doc = "A set of GPU nodes, and who may use them.",
    category = "sublet",
    status = "GpuPoolStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"GPUs","type":"number","jsonPath":".status.gpus"}"#,
    printcolumn = r#"{"name":"Tenants","type":"string","jsonPath":".spec.tenants"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(remote = "Self", rename_all = "camelCase")]
pub struct GpuPoolSpec {
    /// Selects its nodes, by `matchLabels` and `matchExpressions`.
    #[schemars(schema_with = "crate::node_selector::schema")]
    pub node_selector: LabelSelector,
    /// Dedicates the pool to these tenants and their sub-tenants. Default: shared by all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000), inner(pattern(DNS_LABEL), length(max = 63)))]
    pub tenants: Option<Vec<String>>,
    /// The workload classes that may run on it. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4))]
    pub classes: Option<Vec<WorkloadClass>>,
    /// Whether pods without GPUs `avoid` its nodes (the default) or are kept off them by `forbid`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_pods: Option<CpuPods>,
    /// An autoscaler adds nodes to it, for work that finds no room. `{}` says just that. Default: found from its nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub elastic: Option<Elastic>,
    /// Lets waiting work have idle nodes cut into MIG slices, through NVIDIA's mig-manager. `{}` turns it on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mig_on_demand: Option<MigOnDemand>,
    /// Lets its tenants reclaim the guaranteed work that others ran on its nodes before the pool took them.
    /// Default: false, and that work runs to its end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evict_running_work: bool,
    #[serde(flatten)]
    pub policy: PoolPolicy,
    /// Set where the stored spec has a field that this version cannot read.
    #[serde(skip)]
    pub unreadable: Option<Unreadable>,
}

salvaged!(GpuPoolSpec, |spec, unreadable| match unreadable {
    Some(unreadable) => spec.closed(unreadable),
    None => spec,
});

impl LastGood for GpuPoolSpec {
    fn unreadable(&mut self) -> &mut Option<Unreadable> {
        &mut self.unreadable
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CpuPods {
    Avoid,
    Forbid,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Elastic {
    /// The labels of the node that is added, such as `nvidia.com/gpu.product`, besides those in `nodeSelector.matchLabels`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// What that node offers, such as `{cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}`. Default: learnt from the pool's nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allocatable: Resources,
    /// Whether work beyond its tenant's guarantee has nodes added too. Default: only if `allocatable` is set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub borrowers_buy: Option<bool>,
    /// No node is asked for once the pool has so many. Default: no end.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 100_000))]
    pub max_nodes: Option<u32>,
}

impl GpuPoolSpec {
    /// Nothing starts on its nodes, and what runs there keeps its guarantee. Without a selector, that is all nodes.
    fn closed(self, unreadable: Unreadable) -> Self {
        Self {
            tenants: if unreadable.covers("tenants") { Some(Vec::new()) } else { self.tenants },
            classes: Some(Vec::new()),
            cpu_pods: Some(CpuPods::Forbid),
            elastic: None,
            mig_on_demand: None,
            unreadable: Some(unreadable),
            ..self
        }
    }

    fn declared_node(&self, catalogue: &Catalogue) -> Option<NodeHardware> {
        let Elastic { mut labels, allocatable, .. } = self.elastic.clone().filter(|it| !it.allocatable.is_empty())?;
        labels.extend(self.node_selector.match_labels.clone().unwrap_or_default());
        let labels = labels.into_iter().collect();
        let inventory = Inventory::new(&labels, &allocatable, catalogue);
        Some(NodeHardware { labels, allocatable, inventory, ..NodeHardware::default() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default)]
pub struct GpuPoolStatus {
    /// `Ready` is false while the pool is invalid or unreadable, or selects a node that another pool holds.
    /// `MigOnDemand` says which nodes are cut, and is false after a change has failed.
    pub conditions: Vec<Condition>,
    /// The GPU nodes in it.
    pub nodes: u32,
    /// The cards on them.
    pub gpus: f64,
}

salvaged!(GpuPoolStatus, |status, _| status);

impl GpuPoolStatus {
    pub const MIG_ON_DEMAND: &str = "MigOnDemand";
}

/// All pools of a cluster: which one a node is in, and who may use it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pools {
    all: Vec<(String, NodeSelector, GpuPoolSpec)>,
    autoscaling: Arc<Autoscaling>,
    /// Each learnt shape is in this pool.
    pools_of_shapes: Vec<String>,
}

impl Pools {
    pub fn new<'a>(pools: impl IntoIterator<Item = &'a GpuPool>) -> Self {
        let read = |pool: &GpuPool| {
            let name = pool.metadata.name.clone()?;
            match NodeSelector::new(&pool.spec.node_selector) {
                Ok(selector) => Some((name, selector, pool.spec.clone())),
                Err(error) => {
                    let spec = GpuPoolSpec { node_selector: LabelSelector::default(), ..pool.spec.clone() };
                    Some((name, NodeSelector::default(), spec.closed(Unreadable::new("nodeSelector", error))))
                }
            }
        };
        let mut pools: Vec<_> = pools.into_iter().filter_map(read).collect();
        // Dedicated pools first: a broad shared pool must not open their nodes to everyone.
        pools.sort_by_key(|(name, _, spec)| (spec.tenants.is_none(), name.clone()));
        Self { all: pools, ..Self::default() }
    }

    pub fn with_autoscaling(self, autoscaling: Arc<Autoscaling>) -> Self {
        let pools = autoscaling.shapes.iter().map(|shape| self.of_node(&shape.labels.iter().collect()).to_owned());
        Self { pools_of_shapes: pools.collect(), autoscaling, ..self }
    }

    pub fn autoscaling(&self) -> &Arc<Autoscaling> {
        &self.autoscaling
    }

    /// Every pool that selects a node. The first one holds it.
    pub fn selecting<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a str> {
        let matching = self.all.iter().filter(|(_, selector, _)| selector.selects(labels));
        matching.map(|(name, ..)| name.as_str())
    }

    pub fn of_node(&self, labels: &Labels) -> &str {
        self.selecting(labels).next().unwrap_or(names::DEFAULT_POOL)
    }

    /// Their names, the default pool included.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [names::DEFAULT_POOL].into_iter().chain(self.all.iter().map(|(name, ..)| name.as_str()))
    }

    /// Whether a pool is open to a tenant, given as its own name and those of its ancestors.
    pub fn is_open_to(&self, pool: &str, lineage: &[&str]) -> bool {
        let listed = |tenants: &Vec<String>| tenants.iter().any(|t| lineage.contains(&t.as_str()));
        match self.spec(pool) {
            Some(spec) => spec.tenants.as_ref().is_none_or(listed),
            None => pool == names::DEFAULT_POOL,
        }
    }

    pub fn runs(&self, pool: &str, class: WorkloadClass) -> bool {
        let classes = self.spec(pool).and_then(|spec| spec.classes.as_ref());
        classes.is_none_or(|classes| classes.contains(&class))
    }

    pub fn mig_on_demand(&self, pool: &str) -> Option<&MigOnDemand> {
        self.spec(pool).filter(|spec| spec.elastic.is_none())?.mig_on_demand.as_ref()
    }

    /// Returns `None` unless the pool is elastic.
    pub fn growth(&self, pool: &str) -> Option<Growth> {
        if let Some(elastic) = self.spec(pool).and_then(|spec| spec.elastic.as_ref()) {
            let is_declared = !elastic.allocatable.is_empty();
            let borrowers_buy = elastic.borrowers_buy.unwrap_or(is_declared);
            return Some(Growth { max_nodes: elastic.max_nodes, borrowers_buy, is_open_ended: !is_declared });
        }
        let mut shapes = self.autoscaling.shapes.iter().zip(&self.pools_of_shapes);
        let is_found = shapes.any(|(shape, its_pool)| shape.is_autoscaled && its_pool == pool)
            || self.autoscaling.untried_pools.contains(pool);
        is_found.then_some(Growth { max_nodes: None, borrowers_buy: false, is_open_ended: true })
    }

    /// The nodes that an autoscaler is known to add to a pool: those that were seen, and the one that is declared.
    pub fn shapes(&self, pool: &str, catalogue: &Catalogue) -> Vec<NodeHardware> {
        let spec = self.spec(pool).filter(|spec| spec.elastic.is_some());
        let mut nodes = Vec::new();
        for (shape, its_pool) in self.autoscaling.shapes.iter().zip(&self.pools_of_shapes) {
            if its_pool == pool && (shape.is_autoscaled || spec.is_some()) {
                nodes.push(shape.node(catalogue));
            }
        }
        if let Some(mut declared) = spec.and_then(|spec| spec.declared_node(catalogue)) {
            // A DRA driver will serve it if one serves the pool's others.
            if nodes.iter().any(|node| node.inventory.source() == Source::Dra) {
                declared.inventory = declared.inventory.served_by(Source::Dra);
            }
            nodes.push(declared);
        }
        nodes
    }

    /// Each layout that a node's pool lets it have, with what it would be then. One that would take it
    /// out of the pool, by changing a label that the pool selects by, is left out.
    pub fn layouts(
        &self,
        mig: &Partitioning,
        labels: &Labels,
        allocatable: &Resources,
        catalogue: &Catalogue,
    ) -> Vec<(Layout, NodeHardware)> {
        let pool = self.of_node(labels);
        let layouts = self.mig_on_demand(pool).map(|policy| mig.layouts(policy.layouts.as_ref())).unwrap_or_default();
        let predicted = layouts.into_iter().map(|layout| {
            let node = mig.predict(&layout, labels, allocatable, catalogue);
            (layout, node)
        });
        predicted.filter(|(_, node)| self.of_node(&node.labels) == pool).collect()
    }

    pub fn specs(&self) -> impl Iterator<Item = (&str, &GpuPoolSpec)> {
        self.all.iter().map(|(name, _, spec)| (name.as_str(), spec))
    }

    /// `None` for the default pool.
    pub fn spec(&self, pool: &str) -> Option<&GpuPoolSpec> {
        let find =
            |shared| self.all.binary_search_by_key(&(shared, pool), |(name, _, s)| (s.tenants.is_none(), name)).ok();
        self.all.get(find(false).or_else(|| find(true))?).map(|(.., spec)| spec)
    }
}

/// The names in the annotation `sublet.dev/pool`.
pub fn pool_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}
