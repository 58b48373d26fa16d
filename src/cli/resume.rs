//! `taskpool resume`.

use std::process::ExitCode;

use serde_json::json;

use super::screen::confirm;
use super::target::{ask, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  taskpool resume sync")]
pub struct Args {
    /// The job's name
    job: String,
}

pub fn main(Args { job }: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let Response::Resumed { was_paused } = ask(globals, &Request::Resume { job: job.clone() })?
    else {
        return Err(unexpected());
    };
    let sentence = format!("{job} {}", if was_paused { "is resumed" } else { "was not paused" });
    confirm(globals, &json!({ "job": job, "paused": false, "was_paused": was_paused }), sentence)
}
