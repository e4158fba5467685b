//! Enforces what the agents have found: a pod above its share of a card, or one that leaves its GPUs idle.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use sublet_api::{EvictionReason, GpuConcern};
use sublet_cluster::state::ClusterState;
use sublet_cluster::{GpuWarning, Pod, PodId, PodState, Snapshot};

use crate::timer::Timer;
use crate::workloads::Admitted;

pub(crate) struct GpuWarnings<'a>(BTreeMap<PodId, Vec<&'a GpuWarning>>);

impl<'a> GpuWarnings<'a> {
    /// An agent speaks only for the pods on its own node.
    pub(crate) fn new(snapshot: &'a Snapshot) -> Self {
        let mut reported: HashMap<(&str, &str), Vec<&GpuWarning>> = HashMap::new();
        for report in snapshot.listers.gpu_reports.iter() {
            for (uid, warning) in &report.value.warnings {
                reported.entry((&report.name, uid)).or_default().push(warning);
            }
        }
        let mut this = Self(BTreeMap::new());
        if reported.is_empty() {
            return this;
        }
        for (id, pod) in snapshot.pods_with_ids() {
            if let PodState::Bound(node) = &pod.state
                && pod.ends.is_none()
                && let Some(warnings) = reported.remove(&(node.as_str(), pod.uid.as_str()))
            {
                this.0.insert(id, warnings);
            }
        }
        this
    }

    pub(crate) fn with_pods(&self, snapshot: &'a Snapshot) -> Vec<(&'a Pod, &'a GpuWarning)> {
        self.0.iter().flat_map(|(&pod, all)| all.iter().map(move |&warning| (snapshot.pod(pod), warning))).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, pod: PodId, concern: GpuConcern) -> Option<&'a GpuWarning> {
        self.0.get(&pod)?.iter().copied().find(|warning| warning.concern == concern)
    }

    /// The reason and the message of a workload's eviction, if one is due.
    pub(super) fn offence(
        &self,
        state: &ClusterState,
        timer: &Timer,
        workload: &Admitted,
    ) -> Option<(EvictionReason, String)> {
        if !workload.pods.iter().any(|pod| self.0.contains_key(pod)) {
            return None;
        }
        self.overuse(state, workload).or_else(|| self.idleness(state, timer, workload))
    }

    /// This goes by what the agent has seen, and not by our clock: one reading and then silence prove nothing.
    fn overuse(&self, state: &ClusterState, workload: &Admitted) -> Option<(EvictionReason, String)> {
        let grace = state.snapshot.settings.queue.gpu_memory_grace();
        let has_stayed =
            |pod: &&PodId| self.find(**pod, GpuConcern::GpuMemoryExceeded).is_some_and(|it| it.lasted >= grace);
        let pod = state.pod(*workload.pods.iter().find(has_stayed)?);
        let message = format!("Pod {} stayed above its share of a GPU's memory for {grace} s.", pod.name);
        Some((EvictionReason::OverGpuMemory, message))
    }

    /// In a gang, one pod may well wait while another works, so all have to be idle.
    fn idleness(&self, state: &ClusterState, timer: &Timer, workload: &Admitted) -> Option<(EvictionReason, String)> {
        let class = workload.class?;
        let seconds = state.accounts.spec(workload.account?)?.rules.max_idle_seconds.get(class)?;
        let mut all_idle_since = None;
        for pod in workload.pods_to_go().filter(|&pod| state.demand(pod).uses_gpus()) {
            all_idle_since = all_idle_since.max(Some(self.find(pod, GpuConcern::GpuIdle)?.since));
        }
        let message = format!("It has left its GPUs idle for {seconds} s, the longest that {class} work may.");
        timer.poll(all_idle_since?.after(seconds)).is_ready().then_some((EvictionReason::Idle, message))
    }
}
