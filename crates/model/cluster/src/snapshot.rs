use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use sublet_api::{Pools, SettingsSpec, TenantSpec};

use crate::calendar::Calendar;
use crate::departures::Departure;
use crate::ids::PodId;
use crate::objects::{Listers, Node, Pod, PodState};
use crate::time::Time;

/// The cluster's objects at one moment. It shares them with the caches that it was taken from.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub settings: Arc<SettingsSpec>,
    /// Each tenant has the spec that is in force.
    pub tenants: BTreeMap<String, Arc<TenantSpec>>,
    /// Since when each tenant whose pods still run has had no Tenant. One that is missing here was deleted just now.
    pub deleted_since: BTreeMap<String, Time>,
    pub pools: Arc<Pools>,
    pub calendar: Arc<Calendar>,
    /// Each tenant with a budget has used so many GPU-hours in this month, with its sub-tenants.
    pub hours_used: BTreeMap<String, f64>,
    pub nodes: Vec<Arc<Node>>,
    /// These are all pods, whoever made them, in the order of their namespaces and names. That breaks ties in line.
    pub pods: Vec<Arc<Pod>>,
    /// The planner adds these for one pass. Their ids follow those of the pods.
    pub stand_ins: Vec<Arc<Pod>>,
    pub listers: Listers,
    /// That one holds each request for a shareable card against the first card of its slice too, by mistake.
    pub has_the_scheduler_of_1_34: bool,
    /// Only the queue knows these.
    pub departures: Vec<Departure>,
    pub placeholders: Placeholders,
}

/// What has become of the queue's requests for nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placeholders {
    pub exist: bool,
    /// A placeholder pod is bound to each of these.
    pub nodes: BTreeSet<String>,
    /// The key is a request's name, and the value the last word on it.
    pub answers: BTreeMap<String, String>,
}

impl Snapshot {
    #[inline]
    pub fn pod(&self, id: PodId) -> &Pod {
        self.real_pod(id).unwrap_or_else(|| &self.stand_ins[usize::from(id) - self.pods.len()])
    }

    /// Returns `None` for a stand-in.
    #[inline]
    pub fn real_pod(&self, id: PodId) -> Option<&Pod> {
        self.pods.get(usize::from(id)).map(Arc::as_ref)
    }

    pub fn pods_with_ids(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        self.pods.iter().chain(&self.stand_ins).enumerate().map(|(position, pod)| (position.into(), pod.as_ref()))
    }

    pub fn pods_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (PodId, &'a Arc<Pod>)> {
        let first = self.pods.partition_point(|pod| *pod.namespace < *namespace);
        let pods = self.pods[first..].iter().take_while(move |pod| pod.namespace == namespace);
        (first..).map(PodId::from).zip(pods)
    }

    /// Whether a pod's Job has no `completions`, and has had its first success. It then makes no pod again, and reads
    /// Complete once the others are gone.
    pub fn is_of_a_finishing_job(&self, pod: &Pod) -> bool {
        let has_succeeded = |other: &Pod| other.owner == pod.owner && matches!(other.state, PodState::Succeeded(_));
        // The Job's status is a moment behind its pods.
        self.listers.job_of(pod).is_some_and(|job| {
            job.is_a_work_queue
                && (job.has_a_success || self.pods_in(&pod.namespace).any(|(_, other)| has_succeeded(other)))
        })
    }

    /// Moves `hours_used` on by a time in which these tenants hold so many GPUs. A new month begins at 0.
    pub fn spend_hours(&mut self, held: &[(String, f64)], time: Range<Time>) {
        let mut from = time.start;
        while from.next_month() <= time.end && from < time.end {
            from = from.next_month();
        }
        for (tenant, gpus) in held {
            if let Some(used) = self.hours_used.get_mut(tenant) {
                *used = if from == time.start { *used } else { 0.0 } + gpus * time.end.since(from) as f64 / 3_600_000.0;
            }
        }
    }

    /// No tenant's pod may take longer to stop.
    pub fn longest_grace_period(&self) -> u32 {
        self.tenants.values().map(|spec| spec.rules.grace_period_cap()).max().unwrap_or(0)
    }

    /// A tenant's name, and then those of its ancestors.
    pub fn lineage<'a>(&'a self, tenant: &'a str) -> Vec<&'a str> {
        sublet_api::lineage(tenant, |name| self.tenants.get(name).map(Arc::as_ref))
    }
}
