//! `taskpool simulate`.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use chrono::SubsecRound;
use serde::Serialize;

use super::globals::load_jobs;
use super::screen::Screen;
use super::{Failure, Globals, JobFile, forecast, target};
use crate::control::Refusal;
use crate::event::{Event, PoolSize};
use crate::job::JobSet;
use crate::schedule::{Time, Zone, parse_duration, parse_period, parse_time};
use crate::simulate::{self, Behaviour, Forecast, Scenario};
use crate::sinks::console::Format;
use crate::sys;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool simulate --workers 3 --for 7d --duration backup=2h
  taskpool simulate --from 2027-03-28 --for 6h --timezone Europe/Berlin --events
  taskpool simulate --from 2027-06-01 --outage '2027-06-01 01:00..2027-06-01 05:00' --svg day.svg")]
pub struct Args {
    #[command(flatten)]
    file: JobFile,

    /// When the daemon starts [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// How much time to simulate
    #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = parse_period)]
    length: Duration,

    /// How long a job's runs take; `*=DURATION` sets it for all that are not named
    #[arg(long, value_name = "JOB=DURATION")]
    duration: Vec<String>,

    /// A time when the daemon is down
    #[arg(long, value_name = "TIME..TIME")]
    outage: Vec<String>,

    /// The zone that times are read and shown in [default: the system's]
    #[arg(long, value_name = "ZONE", value_parser = Zone::named)]
    timezone: Option<Zone>,

    /// Also draw the timeline into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Print the events that `run` would print, in place of the summary
    #[arg(long)]
    events: bool,
}

pub fn main(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let usage = Failure::Usage;
    let zone =
        args.timezone.clone().map_or_else(Zone::system, Ok).map_err(|it| usage(it.into()))?;
    let from = args.from.as_ref().map(|time| parse_time(time, &zone).context("--from"));
    let from = from.transpose().map_err(usage)?.unwrap_or(chrono::Utc::now().trunc_subsecs(0));
    let source = args.file.source(globals);
    let jobs = load_jobs(&source, from)?;

    let given = given_durations(&args.duration, &jobs).context("--duration").map_err(usage)?;
    let usages = target::usages(globals, &source.path, &jobs);
    let outages = args.outage.iter().map(|text| outage(text, &zone).context("--outage"));
    let scenario = Scenario {
        behaviours: (given.into_iter().zip(usages))
            .map(|(given, usage)| Behaviour { given, usage })
            .collect(),
        jobs,
        span: from..from + args.length,
        outages: outages.collect::<Result<_, _>>().map_err(usage)?,
        sizing: globals.sizing()?,
        jitter_seed: sys::host_name(),
    };

    let Range { start, end } = scenario.span;
    for (text, outage) in args.outage.iter().zip(&scenario.outages) {
        if outage.end < start || outage.start > end {
            let advice = "is outside the time simulated; see --from and --for";
            writeln!(io::stderr(), "note: the outage {text} {advice}")?;
        }
    }

    let mut screen = Screen::stdout();
    let forecast = if args.events {
        print_events(&mut screen, &scenario, globals.json, &zone)?
    } else {
        scenario.forecast(None)
    };
    if let Some(path) = &args.svg {
        let picture = simulate::svg(&forecast.tally.timeline, &scenario.jobs, &zone);
        std::fs::write(path, picture)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    match (args.events, globals.json) {
        (true, _) => {}
        (false, true) => screen.json(&Summary::of(&scenario, &forecast))?,
        (false, false) => forecast::print(&mut screen, &scenario, &forecast, &zone)?,
    }
    screen.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn print_events(
    screen: &mut Screen,
    scenario: &Scenario,
    json: bool,
    zone: &Zone,
) -> io::Result<Forecast> {
    let format = Format::plain(json, zone.clone());
    let mut written = Ok(());
    let forecast = scenario.forecast(Some(&mut |event: &Event| {
        if written.is_ok() {
            written = screen.write_all(&format.event(event));
        }
    }));
    written.map(|()| forecast)
}

/// By job index.
fn given_durations(flags: &[String], jobs: &JobSet) -> anyhow::Result<Vec<Option<Duration>>> {
    let (mut named, mut for_the_rest) = (vec![None; jobs.len()], None);
    for flag in flags {
        // From the right, since a job's name may hold `=`.
        let (name, duration) =
            flag.rsplit_once('=').context("write JOB=DURATION, such as backup=2h")?;
        let duration = Some(parse_duration(duration)?);
        match jobs.index_of(name) {
            Some(job) => named[job.as_usize()] = duration,
            None if name == "*" => for_the_rest = duration,
            None => bail!(Refusal::not_in(jobs, name)),
        }
    }
    Ok(named.into_iter().map(|duration| duration.or(for_the_rest)).collect())
}

fn outage(text: &str, zone: &Zone) -> anyhow::Result<Range<Time>> {
    let (start, end) = text.split_once("..").ok_or_else(|| anyhow!("write TIME..TIME"))?;
    let outage = parse_time(start.trim(), zone)?..parse_time(end.trim(), zone)?;
    ensure!(outage.start <= outage.end, "{text} ends before it begins");
    Ok(outage)
}

#[derive(Serialize)]
struct Summary<'a> {
    from: Time,
    to: Time,
    #[serde(flatten)]
    size: Option<PoolSize>,
    workers_needed: u32,
    peak_concurrency: u32,
    jobs: Vec<JobSummary<'a>>,
}

#[derive(Serialize)]
struct JobSummary<'a> {
    name: &'a str,
    duration_ms: u128,
    duration_source: &'static str,
    runs: u64,
    skipped: u64,
    missed: u64,
    timeouts: u64,
    stopped: u64,
    max_wait_ms: u128,
    peak_concurrency: u32,
}

impl<'a> Summary<'a> {
    fn of(scenario: &'a Scenario, forecast: &Forecast) -> Self {
        let jobs = scenario.jobs.indices().zip(&scenario.behaviours).zip(&forecast.tally.jobs);
        let jobs = jobs.map(|((job, behaviour), tally)| JobSummary {
            name: scenario.jobs.name(job),
            duration_ms: behaviour.duration().as_millis(),
            duration_source: behaviour.source(),
            runs: tally.runs,
            skipped: tally.skipped,
            missed: tally.missed,
            timeouts: tally.timeouts,
            stopped: tally.stopped,
            max_wait_ms: tally.max_wait.as_millis(),
            peak_concurrency: tally.concurrency.peak,
        });
        Self {
            from: scenario.span.start,
            to: scenario.span.end,
            size: forecast.tally.size,
            workers_needed: forecast.workers_needed,
            peak_concurrency: forecast.tally.all_pools.peak,
            jobs: jobs.collect(),
        }
    }
}
