//! `taskpool trigger`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::logs::LogPrinter;
use super::screen::confirm;
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::control::{ClientError, Refusal, RunEnd, Triggered};
use crate::daemon::once::exit_status;
use crate::history::LogQuery;
use crate::job::Outcome;
use crate::schedule::format_duration;
use crate::sinks::console::why_skipped;

/// `EX_TEMPFAIL`: it did not run, and may another time.
const SKIPPED: u8 = 75;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool trigger backup
  taskpool trigger migrate --wait && deploy
  taskpool trigger report --param CUSTOMER=acme")]
pub struct Args {
    /// The job's name
    job: String,

    /// Give one of the job's `params` another value; it may be repeated
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, String)>,

    /// Wait for the run, retries included, and end with its status: 124 for a timeout, 75 if skipped
    #[arg(short, long)]
    wait: bool,

    /// Wait, and print its output meanwhile
    #[arg(short = 'F', long)]
    follow: bool,
}

fn parse_param(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let (job, wait) = (args.job, args.wait || args.follow);
    let target = Target::find(globals, Access::Act)?;
    let request = match args.params.is_empty() {
        true => Request::Trigger { job: job.clone(), wait },
        false => Request::TriggerWith {
            job: job.clone(),
            params: args.params.into_iter().collect(),
            wait,
        },
    };
    let mut replies = target.connect()?.follow(&request)?;
    let triggered = match replies.next() {
        Ok(Some(Response::Triggered(triggered))) => triggered,
        Err(ClientError::Refused(Refusal::Skipped { reason, .. })) => {
            return report_outcome(globals, &job, &RunEnd::Skipped { reason });
        }
        Err(error) => return Err(error.into()),
        Ok(_) => return Err(unexpected()),
    };
    let Triggered { run, .. } = triggered;
    if !wait {
        return confirm(globals, &triggered, format_args!("{job} triggered as run {run}"));
    }
    // The outcome is in the socket's buffer even if the daemon has ended meanwhile.
    if args.follow
        && let Some(daemon) = target.connect_if_up()?
    {
        let mut printer = LogPrinter::new(&job, globals, None);
        printer.shows_ends = false;
        match printer.read_from(daemon, LogQuery { job: job.clone(), run: Some(run), follow: true })
        {
            Ok(_) => printer.end_line()?,
            Err(Failure::ReaderLeft) => {}
            Err(failure) => return Err(failure),
        }
    }
    match replies.next()? {
        Some(Response::Ended(end)) => report_outcome(globals, &job, &end),
        _ => Err(unexpected()),
    }
}

pub fn report_outcome(globals: &Globals, job: &str, end: &RunEnd) -> Result<ExitCode, Failure> {
    let (sentence, status) = match end {
        RunEnd::Skipped { reason } => {
            (format!("{job} was skipped: {}", why_skipped(*reason)), SKIPPED)
        }
        &RunEnd::Finished { run, outcome, exit_code, duration_ms, ref error, .. } => {
            let took = format_duration(Duration::from_millis(duration_ms.max(1)));
            let code = exit_code.filter(|&code| code != 0).map(|code| format!("exit {code}"));
            let cause = error.clone().or(code).map(|it| format!(" ({it})")).unwrap_or_default();
            // A job that exits with 0 when it is stopped has still not done its work.
            let at_least = u8::from(outcome != Outcome::Success);
            let status = exit_status(outcome, exit_code).max(at_least);
            (format!("{job} run {run}: {outcome}{cause}, took {took}"), status)
        }
    };
    let mut object = json!(end);
    object["job"] = job.into();
    match confirm(globals, &object, sentence) {
        Ok(_) | Err(Failure::ReaderLeft) => Ok(status.into()),
        Err(failure) => Err(failure),
    }
}
