//! What is replayed, and the ways of sharing that are compared.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Serialize;
use serde_json::json;
use sublet_api::names::DEFAULT_POOL;
use sublet_api::{GpuPool, GpuPoolSpec, GpuReservationSpec, Pools, SettingsSpec, TenantSpec, WorkloadClass};
use sublet_cluster::views::{Conflict, accept_reservation};
use sublet_cluster::{Calendar, Node, Reservation, Snapshot, Time, Window};
use sublet_gpu::resource::GPU;

/// Thousandths of a CPU, and MiB. A node with 0 has enough of it for any job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Compute {
    pub cpu: u64,
    pub memory: u64,
}

impl Compute {
    /// The part that so many of the GPUs bring with them.
    pub(crate) fn part(self, gpus: u32, of: u32) -> Self {
        let [cpu, memory] = [self.cpu, self.memory].map(|amount| amount * u64::from(gpus) / u64::from(of.max(1)));
        Self { cpu, memory }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub tenant: String,
    /// In milliseconds, from any start.
    pub submitted: i64,
    /// In milliseconds.
    pub duration: i64,
    pub gpus: u32,
    /// This is for all its pods together.
    pub compute: Compute,
    pub class: WorkloadClass,
    /// It runs only in this pool.
    pub pool: Option<String>,
    /// This is its declared run time in seconds. It is ended then.
    pub limit: Option<u32>,
    /// This is empty if it is unknown.
    pub user: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeShape {
    pub gpus: u32,
    pub compute: Compute,
    pub pool: String,
    /// Maintenance windows select by these.
    pub labels: BTreeMap<String, String>,
}

impl NodeShape {
    pub fn with_gpus(gpus: u32) -> Self {
        Self { gpus, compute: Compute::default(), pool: DEFAULT_POOL.into(), labels: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub jobs: Vec<Job>,
    pub nodes: Vec<NodeShape>,
    /// The spec in force of every tenant that a job names, and of their parents.
    pub tenants: BTreeMap<String, TenantSpec>,
    /// A pool that is missing here has the defaults. The selectors do not count, since each node names its pool.
    pub pools: BTreeMap<String, GpuPoolSpec>,
    pub settings: SettingsSpec,
    pub calendar: Calendar,
    /// How much of its work an evicted job has to do again.
    pub lost_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    Sublet,
    /// Each tenant's guarantee is also its limit.
    StaticQuotas,
    /// One line for all, with no budgets and no classes.
    FirstComeFirstServed,
    /// Each tenant is alone on the blocks of its guarantee.
    OwnCluster,
}

impl Policy {
    pub const ALL: [Self; 4] = [Self::Sublet, Self::StaticQuotas, Self::FirstComeFirstServed, Self::OwnCluster];

    pub fn title(self) -> &'static str {
        match self {
            Self::Sublet => "Sublet",
            Self::StaticQuotas => "Static quotas",
            Self::FirstComeFirstServed => "First come, first served",
            Self::OwnCluster => "Own cluster",
        }
    }

    /// The scenario in which the planner acts by this policy. All of them thus pack alike, and let
    /// small jobs pass a blocked one for equally long.
    pub(crate) fn disguise(self, scenario: &Scenario) -> Scenario {
        let mut scenario = scenario.clone();
        if self != Self::Sublet {
            scenario.calendar.reservations.clear();
        }
        match self {
            Self::Sublet | Self::OwnCluster => {}
            Self::StaticQuotas => {
                scenario.settings.queue.pause_evictions = true;
                for spec in scenario.tenants.values_mut() {
                    spec.gpus.limit = Some(spec.gpus.guaranteed_in_all());
                    for budget in spec.gpus.pools.values_mut() {
                        budget.limit = Some(budget.guaranteed);
                    }
                }
            }
            Self::FirstComeFirstServed => {
                scenario.settings.queue.pause_evictions = true;
                scenario.settings.default_pool = Default::default();
                scenario.pools.clear();
                scenario.tenants = [("all".into(), TenantSpec::default())].into();
                for job in &mut scenario.jobs {
                    job.tenant = "all".into();
                    job.class = WorkloadClass::Training;
                }
            }
        }
        for (name, spec) in &mut scenario.tenants {
            spec.namespaces = Some(vec![name.clone()]);
            // A budget is often tried while its tenant is still in audit.
            (spec.rules.mode, spec.rules.walls) = Default::default();
        }
        scenario
    }
}

impl Scenario {
    pub fn gpus(&self) -> u64 {
        self.nodes.iter().map(|node| u64::from(node.gpus)).sum()
    }

    /// From the first arrival to the last planned end.
    pub fn period(&self) -> Range<Time> {
        let first = self.jobs.iter().map(|job| job.submitted).min().unwrap_or(0);
        let last = self.jobs.iter().map(|job| job.submitted + job.duration).max().unwrap_or(0);
        Time(first)..Time(last.max(first + 1))
    }

    /// Judges a reservation as the queue would at the first arrival.
    pub fn reserve(&mut self, name: &str, spec: &GpuReservationSpec) -> Result<(), Conflict> {
        let accepted = accept_reservation(&self.snapshot(), name, spec, self.period().start)?;
        self.calendar.reservations.extend(Reservation::new(name, &accepted));
        Ok(())
    }

    pub fn nodes_in(&self, window: &Window) -> usize {
        self.snapshot().nodes.iter().filter(|node| window.selector.selects(&node.labels)).count()
    }

    /// Less what its sub-tenants are guaranteed.
    pub(crate) fn own_guarantee(&self, tenant: &str) -> u32 {
        let children = self.tenants.values().filter(|spec| spec.parent.as_deref() == Some(tenant));
        let all = self.tenants[tenant].gpus.guaranteed_in_all();
        children.fold(all, |left, child| left.saturating_sub(child.gpus.guaranteed_in_all()))
    }

    /// The GPUs of a job's largest pod. A job that is larger than any node is a gang of nearly equal pods.
    pub(crate) fn largest_pod(&self, pool: Option<&String>) -> u32 {
        let nodes = self.nodes.iter().filter(|node| pool.is_none_or(|pool| *pool == node.pool));
        nodes.map(|node| node.gpus).max().unwrap_or(1).max(1)
    }

    /// The cluster without its pods.
    pub(crate) fn snapshot(&self) -> Snapshot {
        const PLENTY: u64 = 1 << 30;
        let node = |(index, shape): (usize, &NodeShape)| {
            let name = format!("node-{index}");
            let mut metadata = json!({"name": name, "labels": shape.labels});
            metadata["labels"]["kubernetes.io/hostname"] = json!(name);
            metadata["labels"]["pool"] = json!(shape.pool);
            let [cpu, memory] = [shape.compute.cpu, shape.compute.memory].map(|it| if it == 0 { PLENTY } else { it });
            let allocatable =
                json!({GPU: shape.gpus, "pods": shape.gpus, "cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
            let node = json!({"metadata": metadata, "status": {"allocatable": allocatable}});
            Arc::new(Node::from_object(&node, &self.settings.catalogue))
        };
        let mut pools = BTreeMap::new();
        for name in self.nodes.iter().map(|node| &node.pool).filter(|name| *name != DEFAULT_POOL) {
            pools.entry(name).or_insert_with(|| {
                let match_labels = Some([("pool".to_owned(), name.clone())].into());
                let node_selector = LabelSelector { match_labels, match_expressions: None };
                let given = self.pools.get(name).cloned().unwrap_or_default();
                GpuPool::new(name, GpuPoolSpec { node_selector, elastic: None, ..given })
            });
        }
        let with_budgets = self.tenants.iter().filter(|(_, spec)| spec.gpus.hours_per_month.is_some());
        Snapshot {
            settings: Arc::new(self.settings.clone()),
            tenants: self.tenants.iter().map(|(name, spec)| (name.clone(), Arc::new(spec.clone()))).collect(),
            pools: Arc::new(Pools::new(pools.values())),
            calendar: Arc::new(self.calendar.clone()),
            hours_used: with_budgets.map(|(name, _)| (name.clone(), 0.0)).collect(),
            nodes: self.nodes.iter().enumerate().map(node).collect(),
            ..Snapshot::default()
        }
    }
}

pub(crate) fn work(job: &Job) -> f64 {
    job.duration as f64 * f64::from(job.gpus)
}

/// How many nodes of this size the trace would keep 70% busy, and at least enough for its largest job.
pub fn nodes_for(jobs: &[Job], gpus_per_node: u32) -> usize {
    let first = jobs.iter().map(|job| job.submitted).min().unwrap_or(0);
    let last = jobs.iter().map(|job| job.submitted + job.duration).max().unwrap_or(0);
    let busy = jobs.iter().map(work).sum::<f64>() / (last - first).max(1) as f64;
    let largest = jobs.iter().map(|job| job.gpus).max().unwrap_or(1);
    ((busy / 0.7).max(largest.into()) / f64::from(gpus_per_node)).ceil() as usize
}

/// These GPUs, divided by each tenant's part of the trace's GPU time.
pub fn guarantees_by_use<'a>(jobs: impl IntoIterator<Item = &'a Job>, gpus: u64) -> BTreeMap<String, u32> {
    let mut used: BTreeMap<&str, f64> = BTreeMap::new();
    jobs.into_iter().for_each(|job| *used.entry(&job.tenant).or_default() += work(job));
    let all: f64 = used.values().sum();
    used.into_iter().map(|(tenant, work)| (tenant.into(), (gpus as f64 * work / all) as u32)).collect()
}
