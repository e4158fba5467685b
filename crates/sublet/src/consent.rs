//! A command that ends work says which, before it does.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::Args;

use crate::{Answer, output};

#[derive(Args, Clone, Copy)]
pub(crate) struct Consent {
    /// Only list what it would end
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first, as it does on a terminal
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Lists the work, and says whether to go on. Scripts are not asked.
    pub(crate) fn to_end(self, subject: &str, work: Vec<String>) -> Result<bool> {
        if work.is_empty() {
            if self.dry_run {
                output::line(format!("{subject} would end nothing."))?;
            }
            return Ok(!self.dry_run);
        }
        output::line(format!("{subject} {}:", if self.dry_run { "would end" } else { "ends" }))?;
        for line in work {
            output::line(format!("  {}", line.replace(char::is_control, " ")))?;
        }
        if self.dry_run || self.yes || !io::stdin().is_terminal() {
            return Ok(!self.dry_run);
        }
        eprint!("Go on? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }

    /// The answer of a command that has not gone on.
    pub(crate) fn without_acting(self) -> Answer {
        self.dry_run.into()
    }
}
