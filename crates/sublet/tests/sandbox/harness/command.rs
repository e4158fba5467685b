use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::Value;

#[derive(Debug)]
#[must_use]
pub struct Outcome {
    #[expect(dead_code, reason = "read in failure messages")]
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// A success that has printed nothing yet.
    pub(super) fn of(command: &str) -> Self {
        Self { command: command.into(), code: Some(0), stdout: String::new(), stderr: String::new() }
    }

    pub fn result(self) -> Result<String, Self> {
        if self.code == Some(0) { Ok(self.stdout.trim().to_owned()) } else { Err(self) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.result().unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    pub fn failure(self, reason: &str) -> Result<Self, Self> {
        if self.code != Some(0) && self.stderr.contains(reason) { Ok(self) } else { Err(self) }
    }

    #[track_caller]
    pub fn fails(self, reason: &str) {
        let _ = self.failure(reason).unwrap_or_else(|outcome| panic!("expected {reason:?}: {outcome:#?}"));
    }

    /// A 403 for this reason.
    #[track_caller]
    pub fn forbidden(self, reason: &str) {
        assert!(self.stderr.contains("(Forbidden)") || self.stderr.contains("forbidden"), "not a 403: {self:#?}");
        self.fails(reason);
    }

    /// Exit status 2, and one line that gives this reason.
    #[track_caller]
    pub fn bad_input(self, reason: &str) {
        assert_eq!((self.code, self.stderr.lines().count(), self.stdout.as_str()), (Some(2), 1, ""), "{self:#?}");
        self.fails(reason);
    }
}

pub fn run(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    Outcome {
        command: format!("{:?}", command.get_args().collect::<Vec<_>>()),
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// The binary, cut off from the user's own kubeconfig.
pub fn sublet_command(arguments: &str) -> Command {
    isolated(Command::new(env!("CARGO_BIN_EXE_sublet")), arguments)
}

/// The same, which is ended at so much memory or three minutes of CPU.
pub fn capped_command(mebibytes: u32, arguments: &str) -> Command {
    let (mut shell, limits) = (Command::new("bash"), format!("ulimit -d {} -t 180", mebibytes << 10));
    // Each thread's stack counts as memory, so their number must not depend on the machine.
    shell
        .args(["-c", &format!(r#"{limits} && exec "$0" "$@""#), env!("CARGO_BIN_EXE_sublet")])
        .env("TOKIO_WORKER_THREADS", "2");
    isolated(shell, arguments)
}

fn isolated(mut command: Command, arguments: &str) -> Command {
    command.args(shlex::split(arguments).unwrap()).env("KUBECONFIG", "/nonexistent/kubeconfig");
    command.env_remove("KUBERNETES_SERVICE_HOST");
    command
}

pub fn sublet(arguments: &str, input: &str) -> Outcome {
    run(&mut sublet_command(arguments), input)
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// Within 1 GiB.
pub fn capped(arguments: &str, input: &str) -> Outcome {
    run(&mut capped_command(1024, arguments), input)
}
