//! `taskpool watermark`.

use std::process::ExitCode;

use anyhow::anyhow;
use serde_json::json;

use super::screen::confirm;
use super::target::{ask, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::schedule::format_time;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool watermark extract
  taskpool watermark extract --set '2027-01-01 00:00'")]
pub struct Args {
    /// The job's name
    job: String,

    /// Have the job's next window start at this time, which is in the job's zone unless it says
    #[arg(long, value_name = "TIME")]
    set: Option<String>,
}

pub fn main(Args { job, set }: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let Response::Watermark(time) = ask(globals, &Request::Watermark { job: job.clone(), set })?
    else {
        return Err(unexpected());
    };
    // The bare time, so that a script can pass it on.
    match time.map(format_time) {
        None if !globals.json => Err(anyhow!("`{job}` has no watermark yet").into()),
        text => {
            confirm(globals, &json!({ "job": job, "watermark": time }), text.unwrap_or_default())
        }
    }
}
