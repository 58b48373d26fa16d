//! `taskpool completions`.

use std::io::Write;
use std::process::ExitCode;

use clap_complete::Shell;

use super::Failure;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool completions bash > ~/.local/share/bash-completion/completions/taskpool")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn main(args: &Args, mut program: clap::Command) -> Result<ExitCode, Failure> {
    // Through memory, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "taskpool", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
