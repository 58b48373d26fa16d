//! `taskpool pause`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::screen::confirm;
use super::target::{ask, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::schedule::{Zone, parse_period};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool pause sync
  taskpool pause sync --for 2h")]
pub struct Args {
    /// The job's name
    job: String,

    /// Resume by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_period)]
    duration: Option<Duration>,
}

pub fn main(Args { job, duration }: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let Response::Paused { until } = ask(globals, &Request::Pause { job: job.clone(), duration })?
    else {
        return Err(unexpected());
    };
    let sentence = match until {
        Some(until) => {
            format!("{job} is paused until {}", Zone::for_display().local(until).format("%F %T"))
        }
        None => format!("{job} is paused until it is resumed"),
    };
    confirm(globals, &json!({ "job": job, "paused": true, "until": until }), sentence)
}
