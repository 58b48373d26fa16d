//! `taskpool cancel`.

use std::process::ExitCode;

use serde_json::json;

use super::screen::confirm;
use super::target::{ask, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool cancel backup")]
pub struct Args {
    /// The job's name
    job: String,
}

pub fn main(Args { job }: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let Response::Cancelled { runs } = ask(globals, &Request::Cancel { job: job.clone() })? else {
        return Err(unexpected());
    };
    let sentence = match &runs[..] {
        [] => format!("{job} has no run to cancel"),
        [run] => format!("{job}: cancelling run {run}"),
        runs => format!("{job}: cancelling {} runs", runs.len()),
    };
    confirm(globals, &json!({ "job": job, "runs": runs }), sentence)
}
