//! The `sublet` binary: the wiring, and one file for each command that parses, calls and prints.

mod allowances;
mod args;
mod commands;
mod config;
mod consent;
mod listen;
mod output;

use std::process::ExitCode;

use clap::Parser;

/// Makes a Kubernetes GPU cluster safe and fair to share
#[derive(Parser)]
#[command(version, after_help = "Commands exit with 0 for yes, 1 for no and 2 for bad input.")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    cluster: args::Cluster,
}

/// A command's answer. An error instead is bad input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
    /// That of a job, or one of the command's own.
    Status(u8),
}

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { command, cluster } = Cli::parse();
    let answer = command.run(&cluster.into()).await;
    output::end_log();
    match answer {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Ok(Answer::Status(status)) => ExitCode::from(status),
        // The reader has seen enough, as `head` does.
        Err(error) if output::is_closed(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
