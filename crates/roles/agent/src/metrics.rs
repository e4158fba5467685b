//! Each pod's use of this node's GPUs, as of the last reading.

use std::collections::BTreeMap;

use sublet_api::{GpuNodeSpec, GpuUser};
use sublet_runtime::metrics::Gauges;

static IS_UP: Gauges<0> = Gauges::new("sublet_agent_up", [], "1 while the agent has a full report.");
static MEMORY: Gauges<2> =
    Gauges::new("sublet_pod_gpu_memory_bytes", ["namespace", "pod"], "GPU memory that the pod's processes hold.");
static UTILIZATION: Gauges<2> = Gauges::new(
    "sublet_pod_gpu_utilization_ratio",
    ["namespace", "pod"],
    "The mean utilization of the pod's cards, from 0 to 1.",
);
static IDLE: Gauges<2> =
    Gauges::new("sublet_pod_gpu_idle", ["namespace", "pod"], "1 while the pod is reported as idle.");

pub(crate) fn show(report: &GpuNodeSpec) {
    fn labels(user: &GpuUser) -> [&str; 2] {
        [&user.namespace, &user.name]
    }
    IS_UP.replace([([], report.problem.is_none().into())]);
    MEMORY.replace(report.users().map(|(_, user)| (labels(user), user.used_memory.units() as f64)));
    let mut holders = BTreeMap::<_, (bool, Vec<u32>)>::new();
    for (device, user) in report.users().filter(|(_, user)| user.slots > 0) {
        let (is_idle, percents) = holders.entry(labels(user)).or_default();
        *is_idle = user.idle_since.is_some();
        // On a shared card, the work that is seen is then a neighbour's.
        percents.extend(if *is_idle { Some(0) } else { device.utilization });
    }
    IDLE.replace(holders.iter().map(|(pod, (is_idle, _))| (*pod, (*is_idle).into())));
    let measured = holders.iter().filter(|(_, (_, percents))| !percents.is_empty());
    UTILIZATION
        .replace(measured.map(|(pod, (_, all))| (*pod, f64::from(all.iter().sum::<u32>()) / all.len() as f64 / 100.0)));
}
