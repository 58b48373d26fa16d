//! `taskpool once`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use clap::ValueHint;

use super::{Failure, Globals};
use crate::daemon::once::{self, Config, NamedLock, Start};
use crate::job::{Retry, Stopping};
use crate::schedule::{Zone, parse_duration, parse_period, parse_time};

/// A time that a script has only just worked out may have passed by the time it is read.
const JUST_PASSED: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool once --in 10m -- systemctl restart app
  taskpool once --lock backup --timeout 2h --retries 2 -- restic backup /srv")]
pub struct Args {
    /// Wait this long first
    #[arg(long = "in", value_name = "DURATION", value_parser = parse_duration, conflicts_with = "at")]
    delay: Option<Duration>,

    /// Wait until this date and time, or time of day, which is local unless it has an offset
    #[arg(long, value_name = "TIME")]
    at: Option<String>,

    /// Stop the command, and all that it started, when an attempt has taken this long
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    timeout: Option<Duration>,

    /// After a timeout's TERM, how long to wait before KILL [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    kill_after: Option<Duration>,

    /// How many more attempts to make after a failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,

    /// The wait before the first retry, which then doubles, up to an hour [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retry_delay: Option<Duration>,

    /// Do not run if another `taskpool once` of this user holds the lock of this name
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    lock: Option<String>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let start = match &args.at {
        Some(time) => start_at(time).map_err(|error| Failure::Usage(anyhow!("--at: {error}")))?,
        None => Start::In(args.delay.unwrap_or_default()),
    };
    let (stopping, retry) = (Stopping::default(), Retry::default());
    let delay = args.retry_delay.unwrap_or(retry.delay);
    let kill_after = args.kill_after.unwrap_or(stopping.kill_after);
    let lock = |name| Ok::<_, Failure>(NamedLock { folder: lock_folder(globals)?, name });
    let status = once::run(Config {
        words: args.command,
        start,
        stopping: Stopping { timeout: args.timeout, kill_after, ..stopping },
        retry: Retry {
            retries: args.retries,
            delay,
            max_delay: retry.max_delay.max(delay),
            ..retry
        },
        lock: args.lock.map(lock).transpose()?,
    })?;
    Ok(ExitCode::from(status))
}

fn start_at(text: &str) -> anyhow::Result<Start> {
    let (zone, now) = (Zone::system()?, chrono::Utc::now());
    let is_time_of_day = text.trim().split_once(':').is_some_and(|(hour, _)| hour.len() <= 2);
    let readings = if is_time_of_day {
        let days = zone.local(now - JUST_PASSED).date_naive().iter_days();
        days.take(2).map(|day| format!("{day} {}", text.trim())).collect()
    } else {
        vec![text.to_owned()]
    };
    for reading in readings {
        let time = parse_time(&reading, &zone)?;
        if time + JUST_PASSED > now {
            return Ok(Start::At(time));
        }
    }
    Err(anyhow!("{text} is in the past"))
}

fn lock_folder(globals: &Globals) -> anyhow::Result<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(".local/state/taskpool"));
    let root = globals.state_dir.clone().or_else(default);
    Ok(root.ok_or_else(|| anyhow!("--lock needs a home folder or --state-dir"))?.join("locks"))
}
