mod advise;
mod agent;
mod bypass;
mod cancel;
mod check;
mod completion;
mod console;
mod control_plane;
mod doctor;
mod fleet;
mod install;
mod jobs;
mod kubeconfig;
mod logs;
mod plan;
mod render;
mod restore;
mod run;
mod sandbox;
mod serve;
mod settle;
mod simulate;
mod snapshot;
mod status;
mod uninstall;
mod usage;
mod verify;
mod why;

use anyhow::Result;
use clap::Subcommand;
use sublet_runtime::Target;

use crate::Answer;

#[derive(Subcommand)]
pub(crate) enum Command {
    Run(Box<run::Run>),
    Jobs(jobs::Jobs),
    Logs(logs::Logs),
    Why(why::Why),
    Cancel(cancel::Cancel),
    Console(console::Console),
    Kubeconfig(kubeconfig::Kubeconfig),
    Snapshot(snapshot::Snapshot),
    Restore(restore::Restore),
    Install(install::Install),
    Serve(serve::Serve),
    Agent(agent::Agent),
    Uninstall(uninstall::Uninstall),
    Bypass(bypass::Bypass),
    Status(status::Status),
    Usage(usage::Usage),
    #[command(subcommand)]
    Fleet(fleet::Fleet),
    Doctor(doctor::Doctor),
    Settle(settle::Settle),
    Verify(verify::Verify),
    Render(render::Render),
    Plan(plan::Plan),
    Check(check::Check),
    Simulate(simulate::Simulate),
    Advise(advise::Advise),
    #[command(subcommand)]
    Sandbox(sandbox::Sandbox),
    Completion(completion::Completion),
    #[command(subcommand, hide = true)]
    ControlPlane(control_plane::ControlPlane),
}

impl Command {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        match self {
            Self::Run(command) => command.run(target).await,
            Self::Jobs(command) => command.run(target).await,
            Self::Logs(command) => command.run(target).await,
            Self::Cancel(command) => command.run(target).await,
            Self::Console(command) => command.run(target).await,
            Self::Completion(command) => command.run(),
            Self::Kubeconfig(command) => command.run(target).await,
            Self::Snapshot(command) => command.run(target).await,
            Self::Restore(command) => command.run(target).await,
            Self::ControlPlane(command) => command.run(target).await,
            Self::Install(command) => command.run(target).await,
            Self::Serve(command) => command.run(target).await,
            Self::Agent(command) => command.run(target).await,
            Self::Uninstall(command) => command.run(target).await,
            Self::Status(command) => command.run(target).await,
            Self::Usage(command) => command.run(target).await,
            Self::Fleet(command) => command.run(target).await,
            Self::Doctor(command) => command.run(target).await,
            Self::Settle(command) => command.run(target).await,
            Self::Verify(command) => command.run(target).await,
            Self::Why(command) => command.run(target).await,
            Self::Simulate(command) => command.run(),
            Self::Bypass(command) => command.run(target).await,
            Self::Check(command) => command.run(),
            Self::Render(command) => command.run(),
            Self::Plan(command) => command.run(target).await,
            Self::Advise(command) => command.run(),
            Self::Sandbox(command) => command.run().await,
        }
    }
}
