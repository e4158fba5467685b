//! Whether the kubelet has got a pod going.

use serde_json::Value;
use sublet_gpu::resource::looks_like_accelerator;
use sublet_workload::{items, text};

use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Start {
    /// No container has run, and none has a fault.
    #[default]
    Pending,
    /// Its GPUs do no work, and the kubelet says why.
    Stuck { words: Box<str>, has_crashed: bool },
    /// It need not be ready. A pod that crashes again and again is here between two crashes.
    Started { crashed_at: Option<Time> },
}

impl Start {
    pub fn of(pod: &Value) -> Self {
        let status = &pod["status"];
        let has_gpus = |container: &&Value| {
            let mut limits = container["resources"]["limits"].as_object().into_iter().flatten();
            limits.any(|(name, _)| looks_like_accelerator(name)) || container["resources"]["claims"].is_array()
        };
        // A sidecar's trouble is no reason to stop the work beside it.
        let names: Vec<_> = items(&pod["spec"]["containers"]).iter().filter(has_gpus).map(|it| &it["name"]).collect();
        let is_working = |it: &&Value| names.is_empty() || names.contains(&&it["name"]);
        let working = || items(&status["containerStatuses"]).iter().filter(is_working);
        let all = || items(&status["initContainerStatuses"]).iter().chain(working());
        let has_run = |it: &Value| it["state"]["running"].is_object() || it["state"]["terminated"].is_object();

        let is_a_fault = |it: &&Value| {
            !matches!(text(&it["state"]["waiting"]["reason"]), "" | "ContainerCreating" | "PodInitializing")
        };
        if let Some(container) = all().find(is_a_fault).filter(|_| !working().any(has_run)) {
            let [reason, message] = ["reason", "message"].map(|field| text(&container["state"]["waiting"][field]));
            let words = if message.is_empty() { reason.into() } else { format!("{reason}: {message}") };
            return Self::Stuck { words: sublet_api::clip(&words).into(), has_crashed: reason == "CrashLoopBackOff" };
        }
        if status["phase"] == "Running" || all().any(has_run) {
            let crashes = all().filter_map(|it| Time::read(&it["lastState"]["terminated"]["finishedAt"]));
            return Self::Started { crashed_at: crashes.max() };
        }
        Self::Pending
    }
}
