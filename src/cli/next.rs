//! `taskpool next`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use chrono::{DateTime, FixedOffset, SecondsFormat};
use serde::{Serialize, Serializer};

use super::globals::load_jobs;
use super::{Failure, Globals, JobFile};
use crate::job::{JobIndex, JobSet};
use crate::jobfile::Source;
use crate::schedule::{Calendar, Schedule, Time, Zone, parse_time};

#[derive(clap::Args)]
#[command(
    mut_arg("path", |path| path
        .value_name("EXPR|FILE")
        .help("A cron expression in quotes, or a job file or crontab [default: jobs.toml]")),
    mut_arg("trust_file", |flag| flag.hide(true)),
    after_help =  "\
Examples:
  taskpool next '30 2 * * mon-fri' --timezone Europe/Berlin
  taskpool next jobs.toml --after '2030-01-01 00:00' --count 1"
)]
pub struct Args {
    #[command(flatten)]
    file: JobFile,

    /// The zone of the expression, of --after and of the output [default: the system's, and each
    /// job's own for its instants]
    #[arg(long, value_name = "ZONE", value_parser = Zone::named)]
    timezone: Option<Zone>,

    /// Start from this date and time [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,

    /// How many instants to show [default: 5 of an expression, 3 of each job]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
}

/// A due instant in some zone: RFC 3339 in JSON, and with its weekday in text.
pub(super) struct ZonedInstant(pub DateTime<FixedOffset>);

impl fmt::Display for ZonedInstant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.format("%a %F %T%.f %:z").fmt(f)
    }
}

impl Serialize for ZonedInstant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

#[derive(Serialize)]
struct JobInstant<'a> {
    job: &'a str,
    due: ZonedInstant,
}

impl fmt::Display for JobInstant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}  {}", self.due, self.job)
    }
}

pub fn main(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let zone = args
        .timezone
        .clone()
        .map_or_else(Zone::system, Ok)
        .map_err(|error| Failure::Usage(error.into()))?;
    let after = args.after.as_ref().map(|text| parse_time(text, &zone)).transpose();
    let after = after
        .context("invalid value for --after")
        .map_err(Failure::Usage)?
        .unwrap_or_else(chrono::Utc::now);

    if let Some(expression) = args.file.path.as_deref().and_then(as_expression) {
        let calendar = Calendar::cron(expression, zone.clone()).map_err(|error| {
            let part = expression.get(error.span).filter(|it| !it.is_empty()).unwrap_or(expression);
            Failure::Usage(anyhow!("{}, at `{part}`: {}", error.fault, error.advice))
        })?;
        if !globals.json {
            let expired = if calendar.has_expired(after) { ", which has expired" } else { "" };
            let words = Schedule::Calendar(calendar.clone().into()).describe();
            writeln!(io::stderr(), "{words} ({}){expired}", zone.name())?;
            if expression.contains('~') {
                writeln!(io::stderr(), "note: each job has a value of its own for `~`")?;
            }
        }
        let instants = calendar.instants_after(after).take(args.count.unwrap_or(5) as usize);
        return print(instants.map(|time| ZonedInstant(zone.local(time))), globals);
    }

    if let Some(word) = args.file.path.as_deref().filter(|path| is_stray_word(path)) {
        return Err(Failure::Usage(anyhow!(
            "`{}` is neither a file nor an expression, such as '30 2 * * *', @daily or '@every 5m'",
            word.display()
        )));
    }

    // No job is run, so the file's permissions need no check.
    let jobs = load_jobs(&Source { trust_file: true, ..args.file.source(globals) }, after)?;
    let mut instants = merged(&jobs, after, args.count.unwrap_or(3)).peekable();
    if instants.peek().is_none() && !globals.json {
        writeln!(
            io::stderr(),
            "no job is due at a time on the clock; `taskpool check` lists their schedules"
        )?;
    }
    let label = |(time, job)| {
        let zone = args.timezone.as_ref().unwrap_or(&jobs.settings(job).zone);
        JobInstant { job: jobs.name(job), due: ZonedInstant(zone.local(time)) }
    };
    print(instants.map(label), globals)
}

/// The argument as an expression, if it looks like one and names no file.
fn as_expression(argument: &Path) -> Option<&str> {
    let looks_like_one =
        |text: &&str| text.contains([' ', '\t', '*']) || text.starts_with('@') || text.is_empty();
    argument.to_str().filter(looks_like_one).filter(|_| !argument.exists())
}

/// Such as `daily` or `5m`, which were hardly meant as files.
fn is_stray_word(argument: &Path) -> bool {
    argument.to_str().is_some_and(|text| text.chars().all(char::is_alphanumeric))
        && !argument.exists()
}

/// The next `count` instants of each enabled job, by time and then in the file's order.
fn merged(jobs: &JobSet, after: Time, count: u32) -> impl Iterator<Item = (Time, JobIndex)> {
    let next = |job, after, left: u32| {
        let time = jobs.schedule(job).calendar()?.next_after(after)?;
        Some(Reverse((time, job, left.checked_sub(1)?)))
    };
    let enabled = jobs.indices().filter(|&job| jobs.settings(job).enabled);
    let mut coming: BinaryHeap<_> = enabled.filter_map(|job| next(job, after, count)).collect();
    std::iter::from_fn(move || {
        let Reverse((time, job, left)) = coming.pop()?;
        coming.extend(next(job, time, left));
        Some((time, job))
    })
}

fn print(
    mut items: impl Iterator<Item: Serialize + fmt::Display>,
    globals: &Globals,
) -> Result<ExitCode, Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    if globals.json {
        serde_json::Serializer::new(&mut out).collect_seq(items)?;
        writeln!(out)?;
    } else {
        items.try_for_each(|item| writeln!(out, "{item}"))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
