//! Acts on what the agents have found: a pod above its share of a card, or one that leaves its GPUs idle.

use std::collections::{BTreeMap, HashMap};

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

    fn overuse(&mut self, run: usize) -> Option<(Cause, String)> {
        let grace = self.cluster.snapshot.settings.queue.gpu_memory_grace();
        let over = |&pod: &usize| Some((self.warning(pod, Concern::GpuMemoryExceeded)?.since, self.cluster.pods[pod]));
        let (since, pod) = self.runs[run].pods.iter().filter_map(over).min_by_key(|(since, _)| *since)?;
        let message = format!("Pod {} stayed above its share of a GPU's memory for {grace} s.", pod.name);
        self.is_due(since.after(grace)).then_some((Cause::OverGpuMemory, message))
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
