use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use super::{Kubectl, Outcome, Value, corpus, run, sublet_command};

pub struct Cluster {
    pub dir: PathBuf,
}

impl Cluster {
    /// Ends when the test process does.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::private("shared"));
        &SHARED
    }

    pub fn private(name: &str) -> Self {
        Self::start(name, "")
    }

    pub fn without_sublet(name: &str) -> Self {
        Self::start(name, "--without-sublet")
    }

    pub fn with_real_node(name: &str) -> Self {
        Self::start(name, "--real-node")
    }

    /// Its logs stay in this folder after the test.
    pub fn folder(name: &str) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("sandbox-{}-{name}", std::process::id()))
    }

    pub fn up_command(dir: &Path, flags: &str) -> Command {
        let mut command = sublet_command(&format!("sandbox up {flags} --owner {} --dir", std::process::id()));
        command.arg(dir);
        command
    }

    pub fn start(name: &str, flags: &str) -> Self {
        let dir = Self::folder(name);
        run(&mut Self::up_command(&dir, flags), "").ok();
        Self { dir }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub fn admin(&self) -> Kubectl {
        Kubectl::new(&self.dir)
    }

    pub fn sublet_command(&self, arguments: &str) -> Command {
        let mut command = sublet_command(arguments);
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    pub fn sublet(&self, arguments: &str) -> Outcome {
        run(&mut self.sublet_command(arguments), "")
    }

    pub fn plan(&self, flags: &str, objects: &Value) -> Outcome {
        run(&mut self.sublet_command(&format!("plan -f - {flags}")), &objects.to_string())
    }

    pub fn log(&self, program: &str) -> String {
        std::fs::read_to_string(self.dir.join(format!("logs/{program}.log"))).unwrap()
    }

    /// Returns when the new one is ready.
    pub fn restart_api_server(&self) {
        let started = || {
            let metrics = self.admin().run("get --raw /metrics").result().ok()?;
            metrics.lines().find(|line| line.starts_with("process_start_time_seconds")).map(String::from)
        };
        let (before, supervisor) =
            (started().unwrap(), std::fs::read_to_string(self.dir.join("sandbox.lock")).unwrap());
        kill_process(Pid::from_raw(supervisor.parse().unwrap()).unwrap(), Signal::USR1).unwrap();
        super::eventually(|| started().filter(|now| *now != before).ok_or("no new API server"));
        super::eventually(|| self.admin().run("get --raw /readyz").result());
    }

    /// Installs the outside CRDs whose file names start with `prefix`.
    pub fn install_crds(&self, prefix: &str) {
        for entry in corpus("crds").read_dir().unwrap().map(Result::unwrap) {
            if entry.file_name().to_str().unwrap().starts_with(prefix) {
                let crd = run(Command::new("gzip").arg("-dc").arg(entry.path()), "").ok();
                let name = self.admin().with_input("apply --server-side -o name -f -", &crd).ok();
                super::eventually(|| self.admin().run(&format!("wait --for=condition=Established {name}")).result());
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = run(sublet_command("sandbox down --dir").arg(&self.dir), "");
    }
}
