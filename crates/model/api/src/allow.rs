use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// What an admin grants a tenant beyond the defaults. Each gives something away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allow {
    /// The capability IPC_LOCK, for RDMA. Pods can then pin memory, up to their limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipc_lock: Option<bool>,
    /// The capabilities SYS_RAWIO and NET_RAW, which KServe's multi-node presets add. Pods can then forge packets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub raw_io: Option<bool>,
    /// GKE's device annotation on pods with GPUs, for GPUDirect. Such pods can reach any device of their node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_direct: Option<bool>,
    /// The host's network and ports. Such pods are outside the network wall.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: Option<bool>,
    /// Host paths, and those below them. Whatever is there is shared with the node and its other pods.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub host_paths: Option<Vec<String>>,
    /// Other schedulers, by name. The queue still gates and pins their GPU pods.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub schedulers: Option<Vec<String>>,
    /// Services of type NodePort, which take a port on every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_ports: Option<bool>,
    /// Services of type LoadBalancer, which may cost money and face the internet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load_balancers: Option<bool>,
    /// Services with external IPs, which can intercept other tenants' traffic to those addresses.
    #[serde(default, rename = "externalIPs", skip_serializing_if = "is_default")]
    pub external_ips: Option<bool>,
    /// Pods that leave the tenant's mesh, and with it mutual TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mesh_opt_out: Option<bool>,
}

impl Allow {
    /// Each yes-or-no grant with its field's name.
    pub fn switches(&mut self) -> [(&'static str, &mut Option<bool>); 8] {
        [
            ("ipcLock", &mut self.ipc_lock),
            ("rawIo", &mut self.raw_io),
            ("gpuDirect", &mut self.gpu_direct),
            ("hostNetwork", &mut self.host_network),
            ("nodePorts", &mut self.node_ports),
            ("loadBalancers", &mut self.load_balancers),
            ("externalIPs", &mut self.external_ips),
            ("meshOptOut", &mut self.mesh_opt_out),
        ]
    }

    pub fn has_host_path(&self, path: &str) -> bool {
        self.host_paths.iter().flatten().any(|granted| is_under(path, granted))
    }

    /// Whether it grants something that Kubernetes' own Pod Security admission would refuse.
    pub fn exceeds_pod_security(&self) -> bool {
        [self.ipc_lock, self.raw_io, self.host_network].contains(&Some(true))
            || self.host_paths.iter().flatten().next().is_some()
    }
}

/// Whether a path is a folder or lies below it, once `.` and `..` are resolved. `/var/run` is `/run`.
pub fn is_under(path: &str, folder: &str) -> bool {
    fn steps(path: &str) -> Vec<&str> {
        let mut steps = Vec::new();
        for step in path.split('/') {
            match step {
                "" | "." => {}
                ".." => drop(steps.pop()),
                "run" if steps == ["var"] => steps = vec!["run"],
                step => steps.push(step),
            }
        }
        steps
    }
    steps(path).starts_with(&steps(folder))
}
