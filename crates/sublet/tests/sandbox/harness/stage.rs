use std::path::Path;

use super::{Cluster, Edit, Serve, Team, Value, eventually, gpu_pod, json, list, node, settings};

/// A private cluster with two nodes of four GPUs and no minimum run time, and a `serve` that the test runs.
pub struct Stage {
    pub serve: Serve,
    pub cluster: Cluster,
    webhook_port: u16,
}

impl Stage {
    pub fn new(name: &str) -> Self {
        let cluster = Cluster::without_sublet(name);
        let kubeconfig = cluster.kubeconfig();
        Self::through(cluster, &kubeconfig)
    }

    pub fn through(cluster: Cluster, kubeconfig: &Path) -> Self {
        let (admin, webhook_port) = (cluster.admin(), Serve::prepare(&cluster));
        admin.run("delete nodes --all").ok();
        let settings = settings(json!({"defaultPool": {"minRunSeconds": 0}}));
        admin.create(&list([node("n0", "stage", 4), node("n1", "stage", 4), settings])).ok();
        Self { serve: Serve::monitored(&cluster, webhook_port, kubeconfig), cluster, webhook_port }
    }

    pub fn pod(name: &str, gpus: u32) -> Value {
        gpu_pod(name, gpus).on_nodes("stage")
    }

    /// Returns once the webhook answers for it.
    #[track_caller]
    pub fn team(&self, name: &str, spec: Value) -> Team {
        let team = Team::on(&self.cluster, name, spec);
        eventually(|| team.editor.dry_run(&super::pod("probe", json!({}))).result());
        team
    }

    /// A SIGKILL and a new start. Removing the Leases only spares the wait for them.
    pub fn restart(&mut self) {
        self.serve.kill();
        self.cluster.admin().run("delete leases operator queue -n sublet-system --ignore-not-found").ok();
        self.serve = Serve::monitored(&self.cluster, self.webhook_port, &self.cluster.kubeconfig());
        super::eventually_eq(|| self.serve.probe("/readyz").0, 200);
    }

    /// For after `sublet uninstall`.
    pub fn reinstall(&mut self) {
        self.serve.kill();
        self.cluster.sublet(&format!("install --url https://127.0.0.1:{}", self.webhook_port)).ok();
        self.restart();
    }

    pub fn ledger(&self) -> String {
        let map = self.cluster.admin().get("configmap ledger -n sublet-system");
        map["data"]["ledger.json"].as_str().unwrap().into()
    }

    /// What `sublet usage` has for a tenant, in GPU-seconds.
    pub fn billed(&self, tenant: &str) -> f64 {
        let report = self.cluster.sublet("usage -o json").json();
        let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["tenant"] == tenant);
        rows.map(|row| row["gpuHours"].as_f64().unwrap() * 3600.0).sum()
    }
}
