//! Events about pods, and for all members of a tenant.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use sublet_api::{GpuConcern, TenantSpec, WorkloadClass};
use sublet_cluster::{Owner, Pod};
use sublet_planner::Plan;
use sublet_runtime::{WarningEvent, explain, refusal_code};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::caches::QueueSnapshot;
use crate::in_time;

const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The pod, or with `owner` that.
pub(crate) fn subject(pod: &Pod, owner: Option<&Owner>) -> ObjectReference {
    let itself = Owner { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), uid: pod.uid.clone() };
    let Owner { api_version, kind, name, uid } = owner.cloned().unwrap_or(itself);
    ObjectReference {
        api_version: Some(api_version),
        kind: Some(kind),
        namespace: Some(pod.namespace.clone()),
        name: Some(name),
        uid: Some(uid),
        ..Default::default()
    }
}

/// Writes an Event on each of a tenant's namespaces, since members can read none elsewhere. Its status says the same,
/// so a few tries will do.
pub(crate) async fn announce(client: &Client, tenant: &TenantSpec, id: &str, reason: &str, message: &str) {
    const TRIES: usize = 3;
    for namespace in tenant.namespaces.iter().flatten() {
        let subject = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Namespace".into()),
            namespace: Some(namespace.clone()),
            name: Some(namespace.clone()),
            ..Default::default()
        };
        let event =
            WarningEvent { name: format!("{id}.{reason}"), subject, reason: reason.into(), message: message.into() };
        for _ in 0..TRIES {
            match in_time(event.clone().make(client.clone())).await {
                Err(error) if !matches!(refusal_code(&error), Some(403 | 404)) => {
                    tracing::warn!(namespace, reason, error = explain(&error), "cannot write an Event");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
                _ => break,
            }
        }
    }
}

/// For a pod that starts on a node with a class that it is meant to keep away from.
pub(crate) fn shared_node(pod: &Pod, rival: WorkloadClass) -> WarningEvent {
    let message = format!(
        "It shares its node with {rival} work, since its tenant's guarantee cannot be kept otherwise. \
         A pool with mixRealTimeAndTraining: false forbids that."
    );
    WarningEvent {
        name: format!("{}.ClassesMixed", pod.uid),
        subject: subject(pod, None),
        reason: "ClassesMixed".into(),
        message,
    }
}

/// Tells of what the agents have found, at a limited rate and off the path of releases.
pub(crate) struct Warnings {
    latest: watch::Sender<BTreeMap<String, WarningEvent>>,
    _task: AbortOnDropHandle<()>,
}

impl Warnings {
    pub(crate) fn start(client: &Client) -> Self {
        let (latest, lists) = watch::channel(BTreeMap::new());
        Self { latest, _task: AbortOnDropHandle::new(tokio::spawn(tell(client.clone(), lists))) }
    }

    pub(crate) fn post(&self, plan: &Plan, snapshot: &QueueSnapshot) {
        let all = plan.warnings.iter().map(|(pod, warning)| {
            let (reason, mut message) = (warning.concern.code(), warning.message.clone());
            if warning.concern == GpuConcern::GpuMemoryExceeded {
                let grace = snapshot.cluster.settings.queue.gpu_memory_grace();
                message += &format!(" After {grace} s it may be evicted. Use less, or ask for more gpu-memory.");
            }
            let name = format!("{}.{reason}.{}", pod.uid, warning.since.0);
            (name.clone(), WarningEvent { name, subject: subject(pod, None), reason, message })
        });
        self.latest.send_replace(all.collect());
    }
}

async fn tell(client: Client, mut lists: watch::Receiver<BTreeMap<String, WarningEvent>>) {
    let mut told = BTreeSet::new();
    while lists.changed().await.is_ok() {
        let mut untold: Vec<_> = {
            let current = lists.borrow_and_update();
            told.retain(|name| current.contains_key(name));
            current.values().filter(|one| !told.contains(&one.name)).cloned().collect()
        };
        // An eviction may follow soon on any but these, and they can be many.
        untold.sort_by_key(|one| one.reason == GpuConcern::GpuIdle.code());
        for warning_event in untold {
            let name = warning_event.name.clone();
            match in_time(warning_event.make(client.clone())).await {
                Ok(()) => _ = told.insert(name),
                Err(error) => {
                    tracing::warn!(error = explain(&error), "cannot write the Event of a warning");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
