use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use super::{Cluster, capped_command, eventually, sublet_command};

/// A `sublet serve` that the test itself runs. Dropping it is a SIGKILL.
pub struct Serve {
    pub port: u16,
    child: Child,
    log: PathBuf,
}

impl Serve {
    pub fn free_port() -> u16 {
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
    }

    pub fn install(cluster: &Cluster) -> Self {
        Self::start(cluster, Self::prepare(cluster))
    }

    /// Installs Sublet for a webhook at a free port, and returns that.
    pub fn prepare(cluster: &Cluster) -> u16 {
        let port = Self::free_port();
        cluster.sublet(&format!("install --url https://127.0.0.1:{port}")).ok();
        port
    }

    /// The webhook alone, within so much memory.
    pub fn capped_webhook(cluster: &Cluster, port: u16, mebibytes: u32) -> Self {
        let command = capped_command(mebibytes, &format!("serve --role webhook --listen 127.0.0.1:{port}"));
        Self::run(cluster, port, &cluster.kubeconfig(), command)
    }

    /// Starts a successor, and waits until that leads. Removing the Leases only spares the wait for them.
    pub fn taking_over(cluster: &Cluster, start: impl FnOnce() -> Self) -> Self {
        cluster.admin().run("delete leases operator queue -n sublet-system --ignore-not-found").ok();
        let successor = start();
        successor.sees_logged("took over the ledger");
        successor
    }

    pub fn start(cluster: &Cluster, port: u16) -> Self {
        Self::start_through(cluster, port, &cluster.kubeconfig())
    }

    pub fn start_through(cluster: &Cluster, port: u16, kubeconfig: &Path) -> Self {
        Self::spawn(cluster, port, kubeconfig, &format!("--listen 127.0.0.1:{port}"))
    }

    /// The webhook, if it is among them, listens at this port. Its own `port` is then that of its metrics.
    pub fn with_roles(cluster: &Cluster, webhook: u16, roles: &str) -> Self {
        let port = Self::free_port();
        let flags = format!("--role {roles} --listen 127.0.0.1:{webhook} --monitoring-listen 127.0.0.1:{port}");
        Self::spawn(cluster, port, &cluster.kubeconfig(), &flags)
    }

    /// All roles, with `port` as for `with_roles`.
    pub fn monitored(cluster: &Cluster, webhook: u16, kubeconfig: &Path) -> Self {
        let port = Self::free_port();
        Self::spawn(
            cluster,
            port,
            kubeconfig,
            &format!("--listen 127.0.0.1:{webhook} --monitoring-listen 127.0.0.1:{port}"),
        )
    }

    /// All roles, played by another binary.
    pub fn of_binary(cluster: &Cluster, port: u16, binary: &Path) -> Self {
        let mut command = Command::new(binary);
        command.args(["serve", "--listen", &format!("127.0.0.1:{port}")]);
        Self::run(cluster, port, &cluster.kubeconfig(), command)
    }

    /// The status and the text of `/healthz` or the like.
    pub fn probe(&self, path: &str) -> (u16, String) {
        super::http(self.port, &format!("GET {path}"), &[], "").unwrap()
    }

    /// Waits until health, `status`, `doctor` and the alert's metric all say so, with a fix.
    #[track_caller]
    pub fn sees_stuck(&self, cluster: &Cluster, code: &str, cause: &str) {
        let says = |text: &str| text.contains(&format!("[{code}]")) && text.contains(cause) && text.contains("Fix: ");
        eventually(|| {
            Some(self.probe("/healthz"))
                .filter(|(status, text)| *status == 503 && says(text))
                .ok_or(self.probe("/healthz"))
        });
        for command in ["status", "doctor"] {
            eventually(|| match cluster.sublet(command) {
                outcome if outcome.code == Some(1) && says(&outcome.stdout) => Ok(()),
                outcome => Err(outcome),
            });
        }
        assert!(self.metrics().contains(&format!("cause=\"{code}\"}} 1")), "{}", self.metrics());
        assert_eq!(self.probe("/livez").0, 200);
    }

    #[track_caller]
    pub fn sees_well(&self, cluster: &Cluster) {
        super::eventually_eq(|| self.probe("/healthz"), (200, "ok\n".to_owned()));
        eventually(|| cluster.sublet("status").result());
        assert!(!self.metrics().contains("sublet_stuck{"));
    }

    /// For one that `with_roles` has started.
    pub fn metrics(&self) -> String {
        super::http(self.port, "GET /metrics", &[], "").unwrap().1
    }

    /// The operator and the queue alone.
    pub fn leader(cluster: &Cluster, kubeconfig: &Path) -> Self {
        Self::spawn(cluster, 0, kubeconfig, "--role operator,queue")
    }

    fn spawn(cluster: &Cluster, port: u16, kubeconfig: &Path, flags: &str) -> Self {
        Self::run(cluster, port, kubeconfig, sublet_command(&format!("serve {flags}")))
    }

    fn run(cluster: &Cluster, port: u16, kubeconfig: &Path, mut command: Command) -> Self {
        let (file, log) =
            tempfile::NamedTempFile::with_prefix_in("serve-", cluster.dir.join("logs")).unwrap().keep().unwrap();
        let serve =
            Self { port, child: command.env("KUBECONFIG", kubeconfig).stderr::<File>(file).spawn().unwrap(), log };
        serve.sees_logged("serving");
        serve
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn sees_logged(&self, text: &str) {
        eventually(|| if self.log().contains(text) { Ok(()) } else { Err(self.log()) });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn peak_mebibytes(&self) -> f64 {
        peak_mebibytes(self.child.id())
    }

    /// Sends SIGTERM, and returns the exit status.
    pub fn stop(self) -> Option<i32> {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.exit_status()
    }

    pub fn exit_status(mut self) -> Option<i32> {
        eventually(|| self.exited().ok_or("serve is running")).code()
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn pause(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
    }

    pub fn resume(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        self.kill();
    }
}

/// In user mode and in the kernel, which counts both in hundredths. Linux only.
#[allow(dead_code, reason = "for the benchmarks")]
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// A process's peak resident memory. Linux only.
#[allow(dead_code, reason = "for the benchmarks")]
pub fn peak_mebibytes(process: u32) -> f64 {
    mebibytes(process, "VmHWM:")
}

/// A line of a process's status. Linux only.
pub fn mebibytes(process: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
