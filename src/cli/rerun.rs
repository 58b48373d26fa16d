//! `taskpool rerun`.

use std::process::ExitCode;

use super::screen::confirm;
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals, backfill, trigger};
use crate::control::protocol::{Request, Response};
use crate::job::RunId;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool history --failed
  taskpool rerun 412 --wait")]
pub struct Args {
    /// The run's number, as `history` shows it
    run: u64,

    /// Wait for the run, and for followers that do its instant again; end with 0 only if all succeed
    #[arg(short, long)]
    wait: bool,
}

pub fn main(&Args { run, wait }: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let target = Target::find(globals, Access::Act)?;
    let mut replies = target.connect()?.follow(&Request::Rerun { run: RunId(run), wait })?;
    let Some(Response::Triggered(again)) = replies.next()? else { return Err(unexpected()) };
    if !wait {
        let sentence = format_args!("{} run {run} is run again as run {}", again.job, again.run);
        return confirm(globals, &again, sentence);
    }
    let Some(Response::Ended(end)) = replies.next()? else { return Err(unexpected()) };
    match trigger::report_outcome(globals, &again.job, &end)? {
        ExitCode::SUCCESS => backfill::wait(&target, globals, &again.job, again.run),
        failure => Ok(failure),
    }
}
