//! Virtual clusters on simulated nodes. Tests that stop nothing share one, each in a namespace of its own.

mod access;
mod queue;
mod recovery;
mod syncing;

use std::sync::LazyLock;

use crate::harness::*;

/// The webhooks leave a virtual cluster's own controllers alone, so its admin can get past them.
const AS_A_CONTROLLER: &str = "--as system:kube-controller-manager --as-group system:masters";

fn shared() -> &'static Guest {
    static SHARED: LazyLock<Guest> = LazyLock::new(|| {
        let class = |name| json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}, "provisioner": "example.com/disk", "parameters": {"secret": "x"}});
        Cluster::shared().admin().create(&list(["virtual-fast", "virtual-other"].map(class))).ok();
        let spec = json!({"storage": {"classes": {"virtual-fast": {"limit": "10Gi"}}}, "quota": {"cpu": 50, "objects": {"services": 2}}, "containers": {"defaultRequest": {"cpu": "10m"}}});
        Guest::on(Cluster::shared(), "virtual", spec)
    });
    &SHARED
}

fn plain(name: &str) -> Value {
    pod(name, json!({}))
}

fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

#[track_caller]
fn sees_running(kubectl: &Kubectl, count: usize) -> Vec<String> {
    eventually(|| {
        let mut pods = kubectl.list("pods --field-selector status.phase=Running");
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let names: Vec<_> = pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect();
        if names.len() == count { Ok(names) } else { Err(kubectl.run("get pods").stdout) }
    })
}

#[track_caller]
fn sees_event(kubectl: &Kubectl, name: &str, reason: &str) -> Value {
    eventually(|| {
        kubectl
            .list(&format!("events --field-selector involvedObject.name={name},reason={reason}"))
            .pop()
            .ok_or("no Event")
    })
}
