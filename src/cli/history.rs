//! `taskpool history`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use chrono::{TimeDelta, Utc};

use super::screen::{BUSY, DIM, DOUBTFUL, Screen, relative, span, tone};
use super::table::{self, Align, Cell};
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::ClientError;
use crate::control::protocol::{Request, Response};
use crate::history::{
    EntryFilter, EntryKind, History, HistoryEntry, HistoryQuery, PastAttempt, PastEnding,
};
use crate::job::{Cause, Outcome};
use crate::schedule::{Time, Zone, format_duration, parse_duration, parse_time};
use crate::sinks::console::{counted, why_skipped};

const TABLE_LIMIT: u32 = 30;
const JSON_LIMIT: u32 = 1000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool history backup
  taskpool history --failed --since 24h
  taskpool history --json --since 2027-03-01 --limit 5000")]
pub struct Args {
    /// Only this job's
    job: Option<String>,

    /// Only runs that failed, timed out or were lost
    #[arg(long)]
    failed: bool,

    /// Only what ended after this time, or within this long: "2027-03-01 08:00", 24h
    #[arg(long, value_name = "TIME")]
    since: Option<String>,

    /// At most this many entries [default: 30, or 1000 with --json]
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(HistoryQuery::MAX_LIMIT)))]
    limit: Option<u32>,

    /// With --json, also list skips, misses and runs that are not over, as the table does
    #[arg(long, conflicts_with = "failed")]
    all: bool,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let now = Utc::now();
    let since = args.since.map(|text| since(&text, now)).transpose();
    let query = HistoryQuery {
        job: args.job,
        since: since.map_err(|error| Failure::Usage(anyhow!("--since: {error}")))?,
        only: match (args.failed, globals.json && !args.all) {
            (true, _) => EntryFilter::Failed,
            (false, true) => EntryFilter::Finished,
            (false, false) => EntryFilter::All,
        },
        limit: args.limit.unwrap_or(if globals.json { JSON_LIMIT } else { TABLE_LIMIT }),
    };
    let target = Target::find(globals, Access::Read)?;
    let request = Request::History(query.clone());
    let entries = match target.connect_if_up()?.map(|daemon| daemon.ask(&request)) {
        // A daemon that was just killed can still seem to listen.
        None | Some(Err(ClientError::Gone)) => target.read()?.entries(&query)?,
        Some(reply) => match reply? {
            Response::History(entries) => entries,
            _ => return Err(unexpected()),
        },
    };

    let mut screen = Screen::stdout();
    if globals.json {
        screen.json(&entries)?;
    } else if entries.is_empty() {
        screen.line(DIM, if args.failed { "No failed runs." } else { "No runs." })?;
    } else {
        let zone = Zone::for_display();
        let rows: Vec<_> = entries.iter().map(|entry| row(entry, &zone, now)).collect();
        table::write_to_fit(&mut screen, COLUMNS, &rows, &["CPU", "ENDED"])?;
        if args.limit.is_none() && rows.len() == TABLE_LIMIT as usize {
            screen.line(DIM, format_args!("These are the latest {TABLE_LIMIT}; see --limit."))?;
        }
    }
    screen.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn since(text: &str, now: Time) -> anyhow::Result<Time> {
    // A date has dashes between its numbers, and no duration does.
    if text.trim().trim_start_matches('-').contains('-') {
        return Ok(parse_time(text, &Zone::system()?)?);
    }
    let length = text.trim().trim_start_matches('-').trim_end_matches("ago");
    let ago = parse_duration(length).map_err(|error| anyhow!("{error}, or a date: 2027-03-01"))?;
    let time = TimeDelta::from_std(ago).ok().and_then(|ago| now.checked_sub_signed(ago));
    Ok(time.unwrap_or(Time::UNIX_EPOCH).max(Time::UNIX_EPOCH))
}

const COLUMNS: [(&str, Align); 9] = [
    ("RUN", Align::Right),
    ("JOB", Align::Left),
    ("NODE", Align::Left),
    ("DUE", Align::Left),
    ("OUTCOME", Align::Left),
    ("ENDED", Align::Left),
    ("TOOK", Align::Right),
    ("CPU", Align::Right),
    ("NOTE", Align::Left),
];

fn row(entry: &HistoryEntry, zone: &Zone, now: Time) -> [Cell; 9] {
    let stamp = |time| zone.local(time).format("%F %T").to_string();
    let run = entry.kind.run();
    let mut notes = entry.kind.attempt().map(circumstances).unwrap_or_default();
    let (mut ended, mut took, mut cpu) = (relative(entry.time.min(now), now), None, None);
    let outcome = match &entry.kind {
        EntryKind::Waiting(_) => {
            ended.clear();
            Cell::styled("waiting", DOUBTFUL)
        }
        EntryKind::Running(attempt) => {
            ended.clear();
            took = attempt.started.map(|started| span(started, now));
            Cell::styled("running", BUSY)
        }
        EntryKind::Finished { end, .. } => {
            if end.outcome != Outcome::Lost {
                (took, cpu) = (Some(length(end.duration_ms)), Some(length(end.cpu_ms)));
            }
            notes.splice(..0, cause_of_failure(end));
            Cell::styled(end.outcome.to_string(), tone(end.outcome))
        }
        EntryKind::Skipped { reason, .. } => {
            notes.push(why_skipped(*reason).to_owned());
            Cell::styled("skipped", DOUBTFUL)
        }
        EntryKind::Missed { reason, count, at_least, first } => {
            let (over, instants) =
                (if *at_least { "at least " } else { "" }, counted(*count, "instant"));
            notes.push(match count {
                1 => reason.to_string(),
                _ => format!("{reason}: {over}{instants} from {}", stamp(*first)),
            });
            Cell::styled("missed", DOUBTFUL)
        }
    };
    [
        Cell::styled(run.map(|run| run.to_string()).unwrap_or_default(), DIM),
        entry.job.as_str().into(),
        entry.node.clone().unwrap_or_default().into(),
        stamp(entry.due).into(),
        outcome,
        ended.into(),
        took.unwrap_or_default().into(),
        Cell::styled(cpu.unwrap_or_default(), DIM),
        notes.join(", ").into(),
    ]
}

pub fn length(milliseconds: f64) -> String {
    format_duration(Duration::try_from_secs_f64(milliseconds / 1000.0).unwrap_or_default())
}

pub fn cause_of_failure(end: &PastEnding) -> Option<String> {
    match (&end.error, end.outcome, end.signal, end.exit_code) {
        (Some(error), ..) => Some(error.clone()),
        (_, Outcome::Lost, ..) => Some("its daemon died".to_owned()),
        (_, Outcome::Failed, Some(signal), _) => Some(format!("signal {signal}")),
        (_, Outcome::Failed | Outcome::Success, _, Some(code @ 1..)) => {
            Some(format!("exit {code}"))
        }
        _ => None,
    }
}

/// What sets an attempt apart from the first of a scheduled run.
fn circumstances(attempt: &PastAttempt) -> Vec<String> {
    let details = &attempt.details;
    let runs = Vec::from_iter(details.after.iter().map(ToString::to_string));
    let cause = match (attempt.cause, details.rerun_of.or(details.backfill)) {
        (Cause::Startup, _) => Some("at start-up".to_owned()),
        (Cause::CatchUp, _) => Some("caught up".to_owned()),
        (Cause::Trigger, _) => Some("triggered".to_owned()),
        (Cause::Rerun, Some(run)) => Some(format!("rerun of {run}")),
        (Cause::Backfill, Some(id)) => Some(format!("backfill {id}")),
        _ => (!runs.is_empty()).then(|| format!("after {}", runs.join(" + "))),
    };
    let retry = (attempt.number > 1).then(|| format!("attempt {}", attempt.number));
    let params = details.params.iter().map(|(name, value)| format!("{name}={value:?}"));
    retry.into_iter().chain(cause).chain(params).collect()
}
