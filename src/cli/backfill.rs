//! `taskpool backfill`.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::screen::{BAD, DIM, GOOD, PLAIN, Screen, confirm};
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::control::repair::{BackfillPlan, BackfillRequest, RepairProgress};
use crate::job::RunId;
use crate::schedule::format_time;
use crate::sinks::console::counted;

const POLL: Duration = Duration::from_millis(200);
/// A wait outlasts a restart of the daemon that takes no longer than this.
const LONGEST_ABSENCE: Duration = Duration::from_secs(10);
const BAR_WIDTH: u64 = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool backfill extract --from 2027-01-01 --to 2027-01-31 --dry-run
  taskpool backfill extract --from '2027-01-04 08:00' --to '2027-01-04 12:00' --missing --wait")]
pub struct Args {
    /// The job's name
    job: String,

    /// The start of the range, in the job's zone unless it says
    #[arg(long, value_name = "TIME")]
    from: String,

    /// Its end, which is included; a date alone means the whole day
    #[arg(long, value_name = "TIME")]
    to: String,

    /// How many instants may run at once [default: 1]
    #[arg(long, value_name = "N")]
    parallel: Option<NonZeroU32>,

    /// Only instants that have no success in the history
    #[arg(long)]
    missing: bool,

    /// Do not run the jobs that come after it
    #[arg(long)]
    no_followers: bool,

    /// List the windows, and run nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,

    /// Wait for every run, followers' included; end with 0 only if all succeed
    #[arg(short, long)]
    wait: bool,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let Args { job, from, to, parallel, missing, no_followers, dry_run, wait: waits } = args;
    let request = BackfillRequest { job, from, to, parallel, missing, no_followers, dry_run };
    let target = Target::find(globals, Access::Act)?;
    let Response::Backfill(plan) = target.connect()?.ask(&Request::Backfill(request))? else {
        return Err(unexpected());
    };
    let instants = counted(plan.total, "instant");
    let then = match &plan.followers[..] {
        [] => String::new(),
        followers if followers.len() <= 8 => format!(", then {}", followers.join(", ")),
        followers => format!(", then {} followers", followers.len()),
    };
    let sentence = match plan.id {
        Some(id) => format!("{}: backfill {id} of {instants}{then}", plan.job),
        None if plan.total == 0 => format!("{}: there is no instant to run", plan.job),
        None => format!("{}: {instants} would run{then}", plan.job),
    };
    if !globals.json {
        list_windows(&plan)?;
    }
    confirm(globals, &plan, sentence)?;
    plan.id
        .filter(|_| waits)
        .map_or(Ok(ExitCode::SUCCESS), |id| wait(&target, globals, &plan.job, id))
}

fn list_windows(plan: &BackfillPlan) -> io::Result<()> {
    let mut screen = Screen::stdout();
    let dim = screen.style(DIM);
    for window in &plan.windows {
        let start = window.last_success_due.map_or_else(|| "the beginning".to_owned(), format_time);
        screen
            .line(PLAIN, format_args!("{}  {dim}from {start}{dim:#}", format_time(window.due)))?;
    }
    screen.flush()
}

/// Waits for a backfill, or for the followers of a rerun, and says how each job has done.
pub fn wait(target: &Target, globals: &Globals, job: &str, id: RunId) -> Result<ExitCode, Failure> {
    let (request, mut answered) = (Request::Progress { job: job.to_owned(), id }, Instant::now());
    let progress = loop {
        match target.connect().and_then(|daemon| Ok(daemon.ask(&request)?)) {
            Ok(Response::Progress(progress)) if progress.is_over => break Ok(progress),
            Ok(Response::Progress(progress)) => {
                answered = Instant::now();
                draw(&bar(&progress));
            }
            Ok(_) => break Err(unexpected()),
            Err(failure) if answered.elapsed() > LONGEST_ABSENCE => break Err(failure),
            Err(_) => {}
        }
        std::thread::sleep(POLL);
    };
    draw("");
    let (progress, mut screen) = (progress?, Screen::stdout());
    if globals.json && !progress.jobs.is_empty() {
        screen.json(&progress)?;
    }
    for it in progress.jobs.iter().filter(|_| !globals.json) {
        let (succeeded, total) = (it.counts.succeeded, it.counts.total);
        let style = if succeeded == total { GOOD } else { BAD };
        screen.line(style, format_args!("{}: {succeeded} of {total} succeeded", it.job))?;
    }
    // The status matters more than a reader that has left.
    _ = screen.flush();
    Ok(u8::from(progress.jobs.iter().any(|it| it.counts.failed > 0)).into())
}

/// That of the first job that is not done. A follower's total grows as its leader goes on.
fn bar(progress: &RepairProgress) -> String {
    let Some(it) = progress.jobs.iter().find(|it| !it.counts.is_over()) else {
        return String::new();
    };
    let (done, total) = (it.counts.succeeded + it.counts.failed, it.counts.total);
    let (filled, width) = ("█".repeat((done * BAR_WIDTH / total) as usize), BAR_WIDTH as usize);
    let failed =
        if it.counts.failed > 0 { format!(", {} failed", it.counts.failed) } else { String::new() };
    format!("{filled:░<width$} {done}/{total} {:.30}{failed}", it.job)
}

fn draw(line: &str) {
    if io::stderr().is_terminal() {
        // The wait goes on without its picture.
        _ = write!(io::stderr(), "{CLEAR_LINE}{line}");
    }
}
