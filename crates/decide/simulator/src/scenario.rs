//! What is replayed, and the ways of sharing that are compared.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_api::{SettingsSpec, TenantSpec, WorkloadClass};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub tenant: String,
    /// In milliseconds, from any start.
    pub submitted: i64,
    /// In milliseconds.
    pub duration: i64,
    pub gpus: u32,
    pub class: WorkloadClass,
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub jobs: Vec<Job>,
    /// The GPUs of each node.
    pub nodes: Vec<u32>,
    /// The spec in force of every tenant that a job names, and of their parents.
    pub tenants: BTreeMap<String, TenantSpec>,
    pub settings: SettingsSpec,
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
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Sublet, Self::StaticQuotas, Self::FirstComeFirstServed];

    pub fn title(self) -> &'static str {
        match self {
            Self::Sublet => "Sublet",
            Self::StaticQuotas => "Static quotas",
            Self::FirstComeFirstServed => "First come, first served",
        }
    }

    /// The scenario in which the planner acts by this policy. All of them thus pack alike, and let
    /// small jobs pass a blocked one for equally long.
    pub(crate) fn disguise(self, scenario: &Scenario) -> Scenario {
        let mut scenario = scenario.clone();
        match self {
            Self::Sublet => {}
            Self::StaticQuotas => {
                scenario.settings.queue.pause_evictions = true;
                scenario.tenants.values_mut().for_each(|spec| spec.gpus.limit = Some(spec.gpus.guaranteed));
            }
            Self::FirstComeFirstServed => {
                scenario.settings.default_pool = Default::default();
                scenario.tenants = [("all".into(), TenantSpec::default())].into();
                scenario
                    .jobs
                    .iter_mut()
                    .for_each(|job| (job.tenant, job.class) = ("all".into(), WorkloadClass::Training));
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
        self.nodes.iter().copied().map(u64::from).sum()
    }

    /// Less what its sub-tenants are guaranteed.
    pub(crate) fn own_guarantee(&self, tenant: &str) -> u32 {
        let children = self.tenants.values().filter(|spec| spec.parent.as_deref() == Some(tenant));
        children.fold(self.tenants[tenant].gpus.guaranteed, |left, child| left.saturating_sub(child.gpus.guaranteed))
    }
}

fn work(job: &Job) -> f64 {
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
pub fn guarantees_by_use(jobs: &[Job], gpus: u64) -> BTreeMap<String, u32> {
    let mut used: BTreeMap<&str, f64> = BTreeMap::new();
    jobs.iter().for_each(|job| *used.entry(&job.tenant).or_default() += work(job));
    let all: f64 = used.values().sum();
    used.into_iter().map(|(tenant, work)| (tenant.into(), (gpus as f64 * work / all) as u32)).collect()
}
