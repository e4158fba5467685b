//! A member as a Node of the hub, with the Lease that says that it is alive.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::DeleteParams;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use sublet_api::fleet::{self, Health};
use sublet_api::{Kind, MemberCluster, names};
use sublet_gpu::resource::GPU;
use sublet_runtime::{RawApi, explain};
use sublet_workload::VirtualNode;
use tokio::time::Instant;

use crate::MANAGER;

/// As a kubelet's.
const RENEWAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u32 = 40;
/// It is not watched, so whatever has become of it is put right this often.
const REPAIR: Duration = Duration::from_secs(60);

pub(crate) fn stands_for(node: &Value, member: &str) -> bool {
    let labels = &node["metadata"]["labels"];
    labels[names::label::CLUSTER] == member && labels[sublet_gpu::VIRTUAL_NODE.0] == sublet_gpu::VIRTUAL_NODE.1
}

#[derive(Default)]
pub(crate) struct Upkeep {
    /// What was last written, which is null for no node, and when.
    written: Option<(Value, Instant)>,
    uid: Value,
    renewed: Option<Instant>,
}

impl Upkeep {
    pub(crate) async fn run(&mut self, hub: &Client, cluster: &MemberCluster, kubelet: Option<SocketAddr>) {
        if let Err(error) = self.try_to(hub, cluster, kubelet).await {
            tracing::warn!(cluster = cluster.name_any(), error = explain(&error), "cannot keep the virtual node");
        }
    }

    async fn try_to(&mut self, hub: &Client, cluster: &MemberCluster, kubelet: Option<SocketAddr>) -> kube::Result<()> {
        let (member, name) = (cluster.name_any(), fleet::virtual_node(&cluster.name_any()));
        let wanted = if cluster.spec.virtual_node { node(cluster, kubelet) } else { Value::Null };
        // While it is down, its taints are the node controller's.
        let is_alive = cluster.spec.virtual_node && cluster.health() == Health::Ready;
        if self.written.as_ref().is_none_or(|(last, at)| *last != wanted || is_alive && at.elapsed() > REPAIR) {
            let nodes = RawApi::new(hub, Kind::NODE, "");
            self.uid = Value::Null;
            match nodes.get_opt(&name).await? {
                Some(other) if !stands_for(&other, &member) => {
                    if cluster.spec.virtual_node {
                        tracing::warn!(node = name, "another node has a virtual node's name");
                    }
                }
                Some(_) if wanted.is_null() => nodes.delete(&name, &DeleteParams::default()).await?,
                None if wanted.is_null() => {}
                before => {
                    // A new node gets the taint not-ready, which a second write removes.
                    for _ in 0..if before.is_none() && is_alive { 2 } else { 1 } {
                        self.uid = nodes.apply(MANAGER, &name, &wanted).await?["metadata"]["uid"].take();
                    }
                    nodes.status().apply(MANAGER, &name, &wanted).await?;
                }
            }
            self.written = Some((wanted, Instant::now()));
        }
        if is_alive && self.uid.is_string() && self.renewed.is_none_or(|at| at.elapsed() > RENEWAL) {
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": self.uid});
            let spec = json!({"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": MicroTime(Timestamp::now())});
            let metadata = json!({"name": name, "ownerReferences": [owner]});
            let lease = json!({"apiVersion": Kind::LEASE.api_version, "kind": Kind::LEASE.name, "metadata": metadata, "spec": spec});
            RawApi::new(hub, Kind::LEASE, "kube-node-lease").apply(MANAGER, &name, &lease).await?;
            self.renewed = Some(Instant::now());
        }
        Ok(())
    }
}

/// It has no owner, since its pods would be deleted with a MemberCluster that is only lost.
/// It allots no pods, so no scheduler ever goes by its sums. A pod is bound to it once its copy has a real node.
fn node(cluster: &MemberCluster, kubelet: Option<SocketAddr>) -> Value {
    let (VirtualNode { cluster: member, mut labels, .. }, status) =
        (VirtualNode::new(cluster, []), cluster.status.clone().unwrap_or_default());
    if let [model] = Vec::from_iter(status.cards.keys())[..] {
        labels.extend(sublet_api::is_label_value(model).then(|| (format!("{GPU}.product"), model.clone())));
    }
    let cards = status.cards.values().sum::<f64>().min(status.limit.map_or(f64::MAX, f64::from)).floor();
    let room = json!({GPU: cards.to_string(), "pods": "0"});
    let ready = cluster.ready().map(|ready| {
        let (since, status) = (&ready.last_transition_time, if ready.status == "True" { "True" } else { "Unknown" });
        json!({"type": "Ready", "status": status, "reason": ready.reason, "message": ready.message, "lastTransitionTime": since})
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": fleet::virtual_node(&member), "labels": labels},
        "spec": {"taints": [{"key": fleet::TAINT, "value": member, "effect": "NoSchedule"}], "unschedulable": cluster.spec.drain},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": Vec::from_iter(ready),
            "addresses": Vec::from_iter(kubelet.map(|address| json!({"type": "InternalIP", "address": address.ip()}))),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.map_or(0, |address| address.port())}},
        },
    })
}
