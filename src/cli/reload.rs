//! `taskpool reload`.

use std::process::ExitCode;

use super::screen::confirm;
use super::target::{ask, unexpected};
use super::{Failure, Globals};
use crate::control::Reloaded;
use crate::control::protocol::{Request, Response};
use crate::sinks::console::counted;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool reload -f /etc/taskpool/jobs.toml")]
pub struct Args {}

pub fn main(globals: &Globals) -> Result<ExitCode, Failure> {
    let Response::Reloaded(reloaded) = ask(globals, &Request::Reload)? else {
        return Err(unexpected());
    };
    let Reloaded { jobs, added, removed, changed } = reloaded;
    let jobs = counted(jobs as u64, "job");
    let sentence =
        format!("reloaded: {jobs} ({added} added, {removed} removed, {changed} changed)");
    confirm(globals, &reloaded, sentence)
}
