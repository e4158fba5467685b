//! The supervisor's children. None of them outlives it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::Folder;

pub(crate) struct Processes {
    folder: Folder,
    children: Vec<(&'static str, Child, Command)>,
}

impl Processes {
    pub(crate) fn new(folder: &Folder) -> Self {
        Self { folder: folder.clone(), children: Vec::new() }
    }

    pub(crate) fn start(&mut self, name: &'static str, program: &Path, arguments: &str) -> Result<()> {
        self.start_with(name, program, arguments, [])
    }

    pub(crate) fn start_with(
        &mut self,
        name: &'static str,
        program: &Path,
        arguments: &str,
        variables: impl IntoIterator<Item = (&'static str, OsString)>,
    ) -> Result<()> {
        let mut command = command(program, File::create(self.folder.log(name))?)?;
        command.args(arguments.split_whitespace()).current_dir(self.folder.state("")).envs(variables);
        let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        self.children.push((name, child, command));
        Ok(())
    }

    /// Kills one, as a crash would, and starts it again.
    pub(crate) async fn restart(&mut self, name: &str) -> Result<()> {
        for (_, child, command) in self.children.iter_mut().filter(|(other, ..)| *other == name) {
            child.kill().await.ok();
            *child = command.spawn()?;
        }
        Ok(())
    }

    pub(crate) fn signal_all(&self, signal: Signal) {
        for pid in self.children.iter().filter_map(|(_, child, _)| Pid::from_raw(child.id()?.try_into().ok()?)) {
            kill_process(pid, signal).ok();
        }
    }

    /// Waits until one has given up by itself. A signal, or an end that it meant, does not count.
    pub(crate) async fn failure_of(&mut self, name: &str) {
        for (_, child, _) in self.children.iter_mut().filter(|(other, ..)| *other == name) {
            if child.wait().await.is_ok_and(|status| status.code().is_some_and(|code| code != 0)) {
                return tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        std::future::pending().await
    }

    /// Runs `work`, unless a child ends first.
    pub(crate) async fn meanwhile<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let exits = self.children.iter_mut().map(|(name, child, _)| Box::pin(async { (*name, child.wait().await) }));
        tokio::select! {
            done = work => done,
            ((name, status), ..) = select_all(exits) => Err(obituary(&self.folder, name, status?)),
        }
    }

    /// Kills without ceremony, the last started first: the cluster's data is thrown away in any case.
    pub(crate) async fn stop(&mut self) {
        while let Some((_, mut child, _)) = self.children.pop() {
            child.kill().await.ok();
        }
    }
}

/// It has to be spawned from the main thread.
pub(crate) fn command(program: &Path, log: File) -> Result<Command> {
    let mut command = Command::new(program);
    // The user's variables could point these programs at another cluster, or through a proxy.
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| ["GOGC", "PATH", "RUST_LOG"].iter().any(|kept| name == kept)));
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
    die_with_parent(&mut command);
    Ok(command)
}

fn obituary(folder: &Folder, name: &str, status: ExitStatus) -> anyhow::Error {
    let log = folder.log(name);
    let text = fs::read(&log).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let last = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("no output");
    anyhow!("{name} ended with {status} ({last}); see {}", log.display())
}

/// Covers the one case in which the supervisor cannot clean up: its own SIGKILL.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the signal has to be set between fork and exec")]
fn die_with_parent(command: &mut Command) {
    use rustix::process::set_parent_process_death_signal;
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}
