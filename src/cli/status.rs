//! `taskpool status`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::screen::{BAD, BUSY, DIM, DOUBTFUL, GOOD, PLAIN, Screen, relative, span, tone};
use super::table::{self, Align, Cell};
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::control::{
    ClientError, JobReport, NodeState, NodeStatus, Refusal, RunPhase, StatusReport, WaitingFor,
};
use crate::job::Outcome;
use crate::schedule::{Time, format_duration};
use crate::sinks::console::counted;

/// How many outcomes are shown for each job.
const RECENT_OUTCOMES: usize = 10;
/// Moves to the top left and clears, with long lines cut off rather than wrapped.
const NEW_FRAME: &str = "\x1b[H\x1b[J\x1b[?7l";
const END_FRAME: &str = "\x1b[?7h";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool status --watch
  taskpool status --json | jq '.jobs[] | select(.last_outcome == \"failed\") | .name'")]
pub struct Args {
    /// Only this job
    job: Option<String>,

    /// Show it again every second, until the daemon ends
    #[arg(short, long)]
    watch: bool,
}

pub fn main(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let target = Target::find(globals, Access::Read)?;
    let mut screen = Screen::stdout();
    let mut reply = target.connect()?.ask(&Request::Status)?;
    loop {
        let Response::Status(mut report) = reply else { return Err(unexpected()) };
        args.job.iter().try_for_each(|name| keep_only(&mut report.jobs, name))?;
        match screen.window() {
            _ if globals.json => screen.json(&report)?,
            Some(window) if args.watch => {
                screen.write_all(NEW_FRAME.as_bytes())?;
                show(&mut screen, &report, window.ws_row.into())?;
                screen.write_all(END_FRAME.as_bytes())?;
            }
            _ => show(&mut screen, &report, usize::MAX)?,
        }
        screen.flush()?;
        if !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(Duration::from_secs(1));
        reply = match target.connect_if_up()?.map(|client| client.ask(&Request::Status)) {
            None | Some(Err(ClientError::Gone | ClientError::Refused(Refusal::ShuttingDown))) => {
                return Ok(ExitCode::SUCCESS);
            }
            Some(reply) => reply?,
        };
    }
}

fn keep_only(jobs: &mut Vec<JobReport>, name: &str) -> Result<(), Refusal> {
    if !jobs.iter().any(|job| job.name == name) {
        return Err(Refusal::unknown_job(name, jobs.iter().map(|job| job.name.as_str())));
    }
    jobs.retain(|job| job.name == name);
    Ok(())
}

fn show(screen: &mut Screen, report: &StatusReport, height: usize) -> io::Result<()> {
    let (pool, now) = (&report.pool, report.time);
    let state = screen.style(if report.state == "RUNNING" { GOOD } else { DOUBTFUL }.bold());
    let (jobs, up) = (counted(report.jobs.len() as u64, "job"), span(report.started, now));
    writeln!(screen, "{state}{}{state:#}  {jobs}, pid {}, up {up}", report.state, report.pid)?;
    let size = match pool.max_workers > pool.workers {
        true => format!("{}, up to {}", pool.workload, pool.max_workers),
        false => pool.workload.clone(),
    };
    writeln!(screen, "workers: {} ({size})", load(pool.busy, pool.workers, pool.waiting))?;
    for pool in &report.pools {
        let name = pool.name.as_deref().unwrap_or_default();
        writeln!(screen, "pool {name}: {}", load(pool.busy, pool.workers, pool.waiting))?;
    }
    for node in &report.nodes {
        show_node(screen, node, report)?;
    }
    for reason in &report.degraded {
        screen.line(BAD, format_args!("degraded: {reason}"))?;
    }
    if report.undelivered_alerts > 0 {
        let alerts = counted(report.undelivered_alerts, "undelivered alert");
        screen.line(DOUBTFUL, format_args!("still trying: {alerts}"))?;
    }
    if report.jobs.is_empty() {
        return Ok(());
    }
    writeln!(screen)?;

    let room = height
        .saturating_sub(report.pools.len() + report.nodes.len() + report.degraded.len() + 6)
        .saturating_sub(usize::from(report.undelivered_alerts > 0))
        .max(1);
    let rows: Vec<_> = report.jobs.iter().take(room).map(|job| row(job, now)).collect();
    let columns = [
        ("JOB", Align::Left),
        ("STATE", Align::Left),
        ("NEXT", Align::Left),
        ("RECENT", Align::Left),
        ("LAST", Align::Left),
        ("SUCCEEDED", Align::Left),
        ("TAKES", Align::Right),
        ("SCHEDULE", Align::Left),
    ];
    table::write_to_fit(screen, columns, &rows, &["SCHEDULE", "TAKES", "LAST", "SUCCEEDED"])?;
    match report.jobs.len() - rows.len() {
        0 => Ok(()),
        more => screen.line(DIM, format_args!("and {more} more")),
    }
}

fn show_node(screen: &mut Screen, node: &NodeStatus, report: &StatusReport) -> io::Result<()> {
    let mut facts = vec![node.state.to_string(), counted(report.runs_on(node), "run")];
    facts.extend(node.tags.iter().map(|tag| format!("tag {tag}")));
    if report.files_differ() {
        facts.push(format!("file {:.8}", node.file));
    }
    facts.extend(node.clock_error());
    let style = if node.state == NodeState::Lost { BAD } else { PLAIN };
    screen.line(style, format_args!("node {}: {}", node.name, facts.join(", ")))
}

fn load(busy: u32, workers: u32, waiting: u32) -> String {
    match waiting {
        0 => format!("{busy} of {workers} busy"),
        _ => format!("{busy} of {workers} busy, {waiting} waiting"),
    }
}

fn row(job: &JobReport, now: Time) -> [Cell; 8] {
    let when = |time: Option<Time>| time.map(|time| relative(time, now)).unwrap_or_default();
    let takes =
        job.mean_duration_ms.map(|mean| format_duration(Duration::from_millis(mean.max(1))));
    [
        Cell::styled(&job.name, if job.enabled { PLAIN } else { DIM }),
        state(job, now),
        Cell::styled(when(job.next_due), if job.paused { DIM } else { PLAIN }),
        recent_outcomes(&job.recent),
        job.last_outcome.map(|last| Cell::styled(last.to_string(), tone(last))).unwrap_or_default(),
        when(job.last_success_at).into(),
        takes.unwrap_or_default().into(),
        Cell::styled(&job.schedule, DIM),
    ]
}

fn state(job: &JobReport, now: Time) -> Cell {
    let activity = job.runs.first().map(|run| match (run.phase, run.started) {
        (RunPhase::Stopping, _) => Cell::styled("stopping", DOUBTFUL),
        (RunPhase::Lost, _) => Cell::styled("lost, holds its slot", BAD),
        (RunPhase::Retrying, _) => {
            Cell::styled(format!("awaits attempt {}", run.attempt), DOUBTFUL)
        }
        (RunPhase::Running, Some(since)) => {
            Cell::styled(format!("running {}", span(since, now)), BUSY)
        }
        _ => match &job.waiting_for {
            Some(nodes @ WaitingFor::Node { .. }) => waiting_for(nodes),
            _ => Cell::styled("waiting", DOUBTFUL),
        },
    });
    let activity = activity.map(|first| match job.runs.len() - 1 + job.queued as usize {
        0 => first,
        more => first.and(format!(" +{more}"), BUSY),
    });
    let activity = activity.or_else(|| job.waiting_for.as_ref().map(waiting_for));
    let activity = match job.backfills.first() {
        Some(it) => {
            let before = activity.map(|first| first.and(", ", PLAIN)).unwrap_or_default();
            Some(before.and(format!("backfill {}/{}", it.succeeded + it.failed, it.total), BUSY))
        }
        None => activity,
    };
    let pause = job.paused.then(|| match job.paused_until {
        Some(until) => format!("paused for {}", span(now, until)),
        None => "paused".to_owned(),
    });
    match (activity, pause) {
        (Some(activity), Some(pause)) => activity.and(", ", PLAIN).and(pause, DOUBTFUL),
        (Some(activity), None) => activity,
        (None, _) if !job.enabled => Cell::styled("disabled", DIM),
        (None, Some(pause)) => Cell::styled(pause, DOUBTFUL),
        (None, None) => Cell::styled("idle", DIM),
    }
}

fn waiting_for(wait: &WaitingFor) -> Cell {
    match wait {
        WaitingFor::LeaderFailed { leader } => {
            Cell::styled(format!("waits for {leader}, which failed"), BAD)
        }
        WaitingFor::LeaderBehind { leader, .. } | WaitingFor::LeaderRunning { leader, .. } => {
            Cell::styled(format!("waits for {leader}"), DIM)
        }
        WaitingFor::Node { nodes } => {
            Cell::styled(format!("waits for node {}", nodes.join(" or ")), BAD)
        }
    }
}

/// The latest outcomes, oldest first, in signs that differ without colour too.
fn recent_outcomes(recent: &[Outcome]) -> Cell {
    recent[recent.len().saturating_sub(RECENT_OUTCOMES)..].iter().fold(
        Cell::default(),
        |recent_outcomes, &outcome| {
            let sign = match outcome {
                Outcome::Success => "✓",
                Outcome::Failed | Outcome::Timeout => "✗",
                Outcome::Lost => "?",
                Outcome::Cancelled | Outcome::Interrupted => "-",
            };
            recent_outcomes.and(sign, tone(outcome))
        },
    )
}
