//! Acts on what the agents have found: a pod above its share of a card, or one that leaves its GPUs idle.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::Pass;
use crate::{Cause, Concern, Snapshot, State, Warning};

/// By the pod's index.
pub(super) type Warnings<'a> = BTreeMap<usize, Vec<&'a Warning>>;

/// An agent speaks only for the pods on its own node.
pub(super) fn warnings<'a>(snapshot: &Snapshot<'a>) -> Warnings<'a> {
    let mut found: HashMap<(&str, &str), Vec<&Warning>> = HashMap::new();
    for ((_, node), report) in snapshot.surroundings.reports {
        report.warnings.iter().for_each(|(uid, warning)| found.entry((node, uid)).or_default().push(warning));
    }
    let pods = snapshot.pods.iter().zip(0..).take(if found.is_empty() { 0 } else { usize::MAX });
    let of_pod = pods.filter_map(|(pod, index)| match &pod.state {
        State::Bound(node) if pod.ends.is_none() => Some((index, found.remove(&(node.as_str(), pod.uid.as_str()))?)),
        _ => None,
    });
    of_pod.collect()
}

impl<'a> Pass<'a> {
    pub(super) fn police(&mut self) {
        for run in 0..if self.warnings.is_empty() { 0 } else { self.runs.len() } {
            if self.runs[run].pods.iter().any(|pod| self.warnings.contains_key(pod))
                && self.may_be_evicted(run)
                && let Some((cause, message)) = self.overuse(run).or_else(|| self.idleness(run))
            {
                self.evict(run, cause, message, None);
            }
        }
    }

    fn warning(&self, pod: usize, concern: Concern) -> Option<&'a Warning> {
        self.warnings.get(&pod)?.iter().copied().find(|warning| warning.concern == concern)
    }

    /// By what the agent has seen, and not by our clock: one reading and then silence prove nothing.
    fn overuse(&self, run: usize) -> Option<(Cause, String)> {
        let grace = self.cluster.snapshot.settings.queue.gpu_memory_grace();
        let has_stayed =
            |pod: &&usize| self.warning(**pod, Concern::GpuMemoryExceeded).is_some_and(|over| over.lasted >= grace);
        let pod = self.cluster.pods[*self.runs[run].pods.iter().find(has_stayed)?];
        Some((
            Cause::OverGpuMemory,
            format!("Pod {} stayed above its share of a GPU's memory for {grace} s.", pod.name),
        ))
    }

    /// In a gang, one member may well wait while another works.
    fn idleness(&mut self, run: usize) -> Option<(Cause, String)> {
        let (run, cluster) = (&self.runs[run], &self.cluster);
        let (class, (_, spec)) = (run.class?, cluster.accounts.specs(run.leaf?).next()?);
        let seconds = spec.rules.max_idle_seconds.get(class)?;
        let holders = run.pods_to_go().filter(|&pod| cluster.shape(pod).uses_gpus());
        let idle: Option<Vec<_>> = holders.map(|pod| Some(self.warning(pod, Concern::GpuIdle)?.since)).collect();
        let message = format!("It has left its GPUs idle for {seconds} s, the longest that {class} work may.");
        self.is_due(idle?.into_iter().max()?.after(seconds)).then_some((Cause::Idle, message))
    }
}
