//! Does for the control plane what kubelets would, on every node with the label `SIMULATED`.
//! No container runs.

mod pod;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sublet_runtime::{Key, Raw, Watches, explain, refusal_code};
use sublet_workload::{Resources, quantities};
use tokio::time::{Instant, timeout_at};

use self::pod::{Phase, SimulatedPod, Step};

pub(crate) const SIMULATED: &str = "sandbox.sublet.dev/simulated";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const CONCURRENCY: usize = 16;
const RETRY: Duration = Duration::from_millis(500);

/// Removes the taint that every new node gets, which is the node lifecycle controller's job elsewhere.
pub(crate) async fn register(api: &Api<Node>, mut node: Node) -> kube::Result<()> {
    let Some(taints) = node.spec.as_mut().and_then(|spec| spec.taints.as_mut()) else { return Ok(()) };
    if taints.extract_if(.., |taint| taint.key == NOT_READY).count() > 0 {
        api.replace(&node.name_any(), &PostParams::default(), &node).await?;
    }
    Ok(())
}

/// Never returns.
pub(crate) async fn run(client: Client) {
    let (watches, api) = (Watches::default(), Api::<Node>::all(client.clone()));
    let simulated = || Config::default().labels(SIMULATED);
    let nodes = watches
        .cache(Raw::api::<Node>(&client), simulated(), |node| Some(quantities(&node.data["status"]["allocatable"])));
    let new_nodes = watches.cache(api.clone(), simulated(), |node: Node| {
        let is_down =
            node.status.iter().flat_map(|s| &s.conditions).flatten().any(|c| c.type_ == "Ready" && c.status != "True");
        let is_tainted = node.spec.as_ref()?.taints.as_ref()?.iter().any(|taint| taint.key == NOT_READY);
        (is_tainted && !is_down).then_some(node)
    });
    let bound = Config::default().fields("spec.nodeName!=");
    let pods = watches.cache(Raw::api::<Pod>(&client), bound, |pod| Some(SimulatedPod::new(&Raw::json(pod))));

    // A kubelet knows its own pods before the API server does.
    let mut known: BTreeMap<String, Phase> = BTreeMap::new();
    loop {
        let unregistered: Vec<_> = new_nodes.read().values().cloned().collect();
        for node in unregistered {
            register(&api, node).await.ok();
        }
        let (steps, mut wake) = decide(&pods.read(), &nodes.read(), &mut known);
        let mut outcomes = stream::iter(steps).map(|step| take(&client, step)).buffer_unordered(CONCURRENCY);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok((uid, phase)) => drop(known.insert(uid, phase)),
                Err(error) => tracing::warn!(error = explain(&error), "cannot update a pod"),
            }
            // The watch normally wakes us for the pod's next step. A failed write would not.
            wake = wake.min(Instant::now() + RETRY);
        }
        timeout_at(wake, watches.changed()).await.ok();
    }
}

fn decide(
    pods: &BTreeMap<Key, SimulatedPod>,
    nodes: &BTreeMap<Key, Resources>,
    known: &mut BTreeMap<String, Phase>,
) -> (Vec<(SimulatedPod, Step)>, Instant) {
    let (mut free, mut before) = (BTreeMap::new(), std::mem::take(known));
    let mut pods: Vec<_> = pods.values().map(|pod| (before.remove(&pod.uid).unwrap_or(Phase::Pending), pod)).collect();
    // Those that run have their room before the new ones ask.
    pods.sort_by_key(|(phase, _)| *phase == Phase::Pending);

    let (mut steps, mut wake) = (Vec::new(), Instant::now() + Duration::from_secs(3600));
    for (phase, pod) in pods {
        let Some(allocatable) = nodes.get(&(String::new(), pod.node.clone())) else { continue };
        let room = free.entry(&pod.node).or_insert_with(|| allocatable.clone());
        known.insert(pod.uid.clone(), phase);
        match pod.next_step(phase, room) {
            Some((at, step)) if at <= Instant::now() => steps.push((pod.clone(), step)),
            Some((at, _)) => wake = wake.min(at),
            None => {}
        }
    }
    (steps, wake)
}

async fn take(client: &Client, (pod, step): (SimulatedPod, Step)) -> kube::Result<(String, Phase)> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let (phase, status) = pod.after(&step);
    let written = match status {
        Some(status) => {
            let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": status}));
            api.patch_status(&pod.name, &PatchParams::default(), &patch).await.map(drop)
        }
        None if step == Step::Remove => {
            let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
            api.delete(&pod.name, &DeleteParams::default().grace_period(0).preconditions(same_pod)).await.map(drop)
        }
        None => Ok(()),
    };
    match written {
        Err(error) if !matches!(refusal_code(&error), Some(404 | 409)) => Err(error),
        _ => Ok((pod.uid, phase)),
    }
}
