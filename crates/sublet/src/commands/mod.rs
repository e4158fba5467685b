mod advise;
mod agent;
mod bypass;
mod check;
mod doctor;
mod install;
mod plan;
mod render;
mod sandbox;
mod serve;
mod simulate;
mod status;
mod uninstall;
mod verify;
mod why;

use anyhow::Result;
use clap::Subcommand;
use sublet_runtime::Target;

use crate::Answer;

#[derive(Subcommand)]
pub(crate) enum Command {
    Install(install::Install),
    Serve(serve::Serve),
    Agent(agent::Agent),
    Uninstall(uninstall::Uninstall),
    Bypass(bypass::Bypass),
    Status(status::Status),
    Doctor(doctor::Doctor),
    Verify(verify::Verify),
    Why(why::Why),
    Render(render::Render),
    Plan(plan::Plan),
    Check(check::Check),
    Simulate(simulate::Simulate),
    Advise(advise::Advise),
    #[command(subcommand)]
    Sandbox(sandbox::Sandbox),
}

impl Command {
    pub(crate) async fn run(self, target: &Target) -> Result<Answer> {
        match self {
            Self::Install(command) => command.run(target).await,
            Self::Serve(command) => command.run(target).await,
            Self::Agent(command) => command.run(target).await,
            Self::Uninstall(command) => command.run(target).await,
            Self::Status(command) => command.run(target).await,
            Self::Doctor(command) => command.run(target).await,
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
