//! kubectl runs a program of this name for `kubectl sublet`. It hands over to the `sublet` beside it.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let sublet = env::current_exe().unwrap_or_default().with_file_name("sublet");
    let error = Command::new(&sublet).arg0("kubectl sublet").args(env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {} ({error}); put it beside kubectl-sublet", sublet.display());
    ExitCode::from(2)
}
