use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{Answer, Cli, output};

/// Print a shell's completions, as in `source <(sublet completion bash)`
#[derive(Args)]
pub(crate) struct Completion {
    shell: Shell,
}

impl Completion {
    pub(crate) fn run(self) -> Result<Answer> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "sublet", &mut script);
        output::line(String::from_utf8(script)?).map(|()| Answer::Yes)
    }
}
