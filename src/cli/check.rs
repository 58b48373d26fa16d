//! `taskpool check`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;

use super::next::ZonedInstant;
use super::screen::Screen;
use super::table::{self, Align, Cell};
use super::{Failure, Globals, JobFile};
use crate::job::{JobIndex, JobSet};
use crate::jobfile::{self, Diagnostic, Diagnostics, Loaded, Source};
use crate::schedule::{Schedule, Time, format_duration};
use crate::sinks::console::counted;

/// One very long schedule would otherwise widen every row.
const WIDEST_SCHEDULE: usize = 120;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool check jobs.toml
  sudo taskpool check --system
  crontab -l | taskpool check -")]
pub struct Args {
    #[command(flatten)]
    file: JobFile,

    /// Also apply the rules for running on several hosts
    #[arg(long)]
    cluster: bool,
}

#[derive(Default, Serialize)]
struct CheckResult<'a> {
    ok: bool,
    jobs: Vec<JobRow<'a>>,
    errors: &'a [Diagnostic],
    notes: &'a [Diagnostic],
    omitted: usize,
}

#[derive(Serialize)]
struct JobRow<'a> {
    name: &'a str,
    schedule: String,
    timezone: &'a str,
    enabled: bool,
    next_due: Option<ZonedInstant>,
    /// The next run, as the table puts it.
    #[serde(skip)]
    outlook: String,
}

pub fn main(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let source = Source { cluster: args.cluster, ..args.file.source(globals) };
    let (now, mut screen) = (chrono::Utc::now(), Screen::stdout());
    let Loaded { jobs, notes, file_count, .. } = match jobfile::check(&source, now) {
        Ok(loaded) => loaded,
        Err(error) if globals.json => {
            let Diagnostics { items, omitted } = error.into_diagnostics();
            // A closed stdout must not turn the status of an invalid file into 0.
            let _ = screen.json(&CheckResult { errors: &items, omitted, ..CheckResult::default() });
            return Ok(ExitCode::from(2));
        }
        Err(error) => return Err(error.into()),
    };
    let rows = jobs.indices().map(|job| row(&jobs, job, now));
    if globals.json {
        let Diagnostics { items, omitted } = notes;
        screen.json(&CheckResult {
            ok: true,
            jobs: rows.collect(),
            errors: &[],
            notes: &items,
            omitted,
        })?;
    } else {
        if !notes.items.is_empty() {
            writeln!(anstream::stderr(), "{}\n", notes.styled())?;
        }
        print_table(&mut screen, rows)?;
        let notes = counted((notes.items.len() + notes.omitted) as u64, "note");
        let jobs = counted(jobs.len() as u64, "job");
        match file_count {
            1 if !source.system => {
                writeln!(screen, "\n{} is valid: {jobs}, {notes}", source.name())?
            }
            count => {
                writeln!(screen, "\nValid: {}, {jobs}, {notes}", counted(count as u64, "file"))?
            }
        }
    }
    screen.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn row(jobs: &JobSet, job: JobIndex, now: Time) -> JobRow<'_> {
    let (schedule, settings) = (jobs.schedule(job), jobs.settings(job));
    let next = schedule
        .calendar()
        .filter(|_| settings.enabled)
        .and_then(|calendar| calendar.next_after(now));
    let next_due = next.map(|time| ZonedInstant(settings.zone.local(time)));
    let outlook = match (schedule, &next_due) {
        _ if !settings.enabled => "disabled".to_owned(),
        _ if settings.run_at_start => "at start-up".to_owned(),
        (_, Some(instant)) => instant.to_string(),
        (Schedule::Calendar(_), None) => "expired".to_owned(),
        (
            Schedule::FixedRate { initial_delay: delay, .. }
            | Schedule::FixedDelay { initial_delay: delay, .. }
            | Schedule::Startup { delay },
            None,
        ) => match delay.is_zero() {
            true => "at start-up".to_owned(),
            false => format!("{} after start-up", format_duration(*delay)),
        },
        (Schedule::After(_) | Schedule::Manual, None) => "-".to_owned(),
    };
    let (name, timezone) = (jobs.name(job), settings.zone.name());
    JobRow {
        name,
        schedule: schedule.describe(),
        timezone,
        enabled: settings.enabled,
        next_due,
        outlook,
    }
}

fn print_table<'a>(screen: &mut Screen, rows: impl Iterator<Item = JobRow<'a>>) -> io::Result<()> {
    let cells = |JobRow { name, mut schedule, timezone, outlook, .. }| -> [Cell; 4] {
        if schedule.len() > WIDEST_SCHEDULE {
            schedule.replace_range(schedule.floor_char_boundary(WIDEST_SCHEDULE).., "…");
        }
        [name.into(), schedule.into(), timezone.into(), outlook.into()]
    };
    let columns = ["JOB", "SCHEDULE", "ZONE", "NEXT RUN"].map(|title| (title, Align::Left));
    table::write_to_fit(screen, columns, &rows.map(cells).collect::<Vec<_>>(), &["ZONE"])
}
