use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use sublet_api::virtual_cluster::{control_plane_pod, host_namespace};

use super::{Cluster, Edit, Kubectl, Outcome, Team, Value};

/// A tenant with a virtual cluster.
pub struct Guest {
    pub team: Team,
    /// In the virtual cluster, with the kubeconfig that the tenant's editor got.
    pub admin: Kubectl,
    pub kubeconfig: PathBuf,
    /// The name that the virtual cluster was made under.
    name: String,
}

impl Guest {
    #[track_caller]
    pub fn on(cluster: &Cluster, name: &str, spec: Value) -> Self {
        Self::of(Team::on(cluster, name, spec.set("/isolation", "virtualCluster")), "")
    }

    /// `flags` are for `sublet kubeconfig`.
    #[track_caller]
    pub fn of(team: Team, flags: &str) -> Self {
        let kubeconfig = team.admin.dir.join(format!("state/{}.virtual.kubeconfig", team.name));
        let admin = Kubectl::new(&team.admin.dir).with(&format!("--kubeconfig '{}'", kubeconfig.display()));
        let this = Self { name: team.name.clone(), team, admin, kubeconfig };
        this.log_in(flags);
        this.admin.run("get serviceaccount default").ok();
        this
    }

    #[track_caller]
    pub fn log_in(&self, flags: &str) {
        fs::write(&self.kubeconfig, self.team.sublet(&format!("kubeconfig {} {flags}", self.team.name)).ok()).unwrap();
    }

    /// For when its Tenant has been renamed. Its members stay the same.
    #[track_caller]
    pub fn renamed(mut self, name: &str) -> Self {
        self.team.name = name.into();
        self.log_in("");
        self
    }

    /// Replaces the one that `restore` uses.
    pub fn snapshot(&self) -> Outcome {
        let file = self.path("saved.snapshot");
        fs::remove_file(&file).ok();
        self.team.sublet(&format!("snapshot {} -f {file:?}", self.team.name))
    }

    pub fn restore(&self, flags: &str) -> Outcome {
        self.team.sublet(&format!("restore {} -f {:?} {flags}", self.team.name, self.path("saved.snapshot")))
    }

    /// Makes a namespace. Returns the virtual admin in it, and the host's admin in its host namespace.
    #[track_caller]
    pub fn namespace(&self, name: &str) -> (Kubectl, Kubectl) {
        self.admin.run(&format!("create namespace {name}")).ok();
        let inside = self.admin.with(&format!("-n {name}"));
        inside.sees("serviceaccount default", "/kind", "ServiceAccount");
        (inside, self.host(name))
    }

    pub fn host(&self, namespace: &str) -> Kubectl {
        self.team.admin.with(&format!("-n {}", host_namespace(&self.name, namespace)))
    }

    /// In the folder where the sandbox runs its control plane.
    pub fn path(&self, name: &str) -> PathBuf {
        self.team.admin.dir.join("state/virtual").join(control_plane_pod(&self.name)).join(name)
    }

    pub fn process(&self, container: &str) -> i32 {
        fs::read_to_string(self.path(&format!("{container}.pid"))).unwrap().parse().unwrap()
    }

    /// The sandbox starts a container again when it has ended.
    pub fn signal(&self, container: &str, signal: Signal) {
        kill_process(Pid::from_raw(self.process(container)).unwrap(), signal).unwrap();
    }

    pub fn metrics(&self) -> String {
        let arguments = fs::read_to_string(format!("/proc/{}/cmdline", self.process("syncer"))).unwrap();
        let address = arguments.split('\0').find_map(|word| word.strip_prefix("--monitoring-listen=")).unwrap();
        self.team.admin.run(&format!("--kubeconfig /dev/null --server http://{address} get --raw /metrics")).ok()
    }
}

/// Ends its control plane.
impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.team.admin.run(&format!("delete tenant {}", self.team.name));
    }
}
