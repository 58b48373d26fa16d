//! Events and output as lines for people.

use std::fmt::{self, Display, Formatter};
use std::io::{Write, stderr, stdout};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use chrono::SecondsFormat;

use super::escapes;
use super::palette::{ACCENT, BAD, DIM, DOUBTFUL, GOOD};
use crate::event::{
    AlertKind, Event, EventKind, PoolSize, ResizeReason, run_state_name, workload_name,
};
use crate::job::{Attempt, Ending, Outcome, SkipReason, Stream};
use crate::schedule::{Time, Zone, format_duration};

pub struct TextFormat {
    zone: Zone,
    colours_stdout: bool,
    colours_stderr: bool,
}

impl TextFormat {
    pub fn new(zone: Zone) -> Self {
        Self {
            zone,
            colours_stdout: AutoStream::choice(&stdout()) != ColorChoice::Never,
            colours_stderr: AutoStream::choice(&stderr()) != ColorChoice::Never,
        }
    }

    pub fn plain(zone: Zone) -> Self {
        Self { zone, colours_stdout: false, colours_stderr: false }
    }

    pub fn event(&self, out: &mut Vec<u8>, event: &Event) {
        let (dim, tone) =
            (self.style(Stream::Stderr, DIM), self.style(Stream::Stderr, tone(&event.kind)));
        let time = self.stamp(event.time, SecondsFormat::Millis);
        let sentence = EventText { text: self, kind: &event.kind }.to_string();
        // It can quote a file's name, or what a hook or a server said.
        let sentence = sentence.replace(char::is_control, "\u{fffd}");
        // Memory takes every write.
        let _ = writeln!(out, "{dim}{time} taskpool:{dim:#} {tone}{sentence}{tone:#}");
    }

    pub fn output(
        &self,
        out: &mut Vec<u8>,
        attempt: &Attempt,
        time: Time,
        stream: Stream,
        lines: &[u8],
    ) {
        let (dim, name) = (self.style(stream, DIM), self.style(stream, ACCENT));
        let (time, job) = (self.stamp(time, SecondsFormat::Millis), attempt.job.name());
        let prefix = format!("{dim}{time}{dim:#} {name}[{job}]{name:#} ");
        let is_plain = escapes::is_plain(lines);
        for line in split_lines(lines) {
            if !is_plain {
                escapes::write_line(out, prefix.as_bytes(), line);
                continue;
            }
            out.extend_from_slice(prefix.as_bytes());
            out.extend_from_slice(line);
            out.push(b'\n');
        }
    }

    fn style(&self, stream: Stream, style: Style) -> Style {
        let is_coloured = match stream {
            Stream::Stdout => self.colours_stdout,
            Stream::Stderr => self.colours_stderr,
        };
        if is_coloured { style } else { Style::new() }
    }

    fn stamp(&self, time: Time, precision: SecondsFormat) -> String {
        self.zone.local(time).to_rfc3339_opts(precision, true)
    }
}

fn tone(kind: &EventKind) -> Style {
    match kind {
        EventKind::Finished { outcome: Outcome::Success, .. } | EventKind::Recovered { .. } => GOOD,
        EventKind::Finished { outcome, .. } if outcome.is_failure() => BAD,
        EventKind::ReloadFailed { .. } | EventKind::Degraded { .. } => BAD,
        EventKind::Finished { .. }
        | EventKind::Skipped { .. }
        | EventKind::Missed { .. }
        | EventKind::Delayed { .. }
        | EventKind::RetryDropped { .. }
        | EventKind::Dropped { .. }
        | EventKind::Note { .. } => DOUBTFUL,
        _ => Style::new(),
    }
}

struct EventText<'a> {
    text: &'a TextFormat,
    kind: &'a EventKind,
}

impl Display for EventText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let at = |time: &Time| self.text.stamp(*time, SecondsFormat::AutoSi);
        match self.kind {
            EventKind::Ready { jobs, size, listen } => {
                write!(f, "ready: {}, {}", counted(jobs.len() as u64, "job"), workers(size))?;
                listen.iter().try_for_each(|address| write!(f, ", listening on {address}"))
            }
            EventKind::Started { attempt, pid, late, .. } => {
                let (job, run) = (attempt.job.name(), run_name(attempt));
                write!(f, "{job} started ({run}, pid {pid}, {} late)", format_duration(*late))
            }
            EventKind::Finished { attempt, outcome, ending, retry_in } => {
                write!(
                    f,
                    "{} {} ({})",
                    attempt.job.name(),
                    ending_text(*outcome, ending),
                    run_name(attempt)
                )?;
                retry_in
                    .iter()
                    .try_for_each(|it| write!(f, "; retrying in {}", format_duration(*it)))
            }
            EventKind::Skipped { job, due, reason, .. } => {
                write!(f, "{} skipped for {}: {}", job.name(), at(due), why_skipped(*reason))
            }
            EventKind::Missed { job, reason, count, at_least, first, last } => {
                let (over, instants) =
                    (if *at_least { "at least " } else { "" }, counted(*count, "due instant"));
                write!(f, "{} missed {over}{instants} ({reason}): {}", job.name(), at(first))?;
                if first == last { Ok(()) } else { write!(f, " to {}", at(last)) }
            }
            EventKind::Delayed { attempt, held_by } => {
                let holders: Vec<&str> = held_by.iter().map(|job| job.name()).collect();
                let (job, run) = (attempt.job.name(), run_name(attempt));
                write!(
                    f,
                    "{job} is delayed ({run}): the workers are held by {}",
                    holders.join(", ")
                )
            }
            EventKind::RetryDropped { attempt, reason, .. } => {
                let (job, run) = (attempt.job.name(), run_name(attempt));
                write!(f, "{job} dropped its retry ({run}): {}", why_skipped(*reason))
            }
            EventKind::Dropped { what, count } => write!(f, "dropped {count} ({what})"),
            EventKind::Alert { job, alert, failures, .. } => {
                let (job, runs) = (job.name(), counted((*failures).into(), "failed run"));
                match alert {
                    AlertKind::Failure => write!(f, "alert: {job} has {runs} in a row"),
                    AlertKind::Recovery => write!(f, "alert: {job} has recovered after {runs}"),
                    AlertKind::Overdue => write!(f, "alert: {job} is overdue for a success"),
                }
            }
            EventKind::Paused { job, until } => {
                write!(f, "{} paused", job.name())?;
                until.iter().try_for_each(|until| write!(f, " until {}", at(until)))
            }
            EventKind::Resumed { job } => write!(f, "{} resumed", job.name()),
            EventKind::Reloaded { jobs, added, removed, changed } => {
                let jobs = counted(jobs.len() as u64, "job");
                write!(f, "reloaded: {jobs} ({added} added, {removed} removed, {changed} changed)")
            }
            EventKind::ReloadFailed { error } => {
                write!(
                    f,
                    "reload failed, so the old jobs go on: {}",
                    error.trim().replace('\n', "; ")
                )
            }
            EventKind::Resized { size, reason } => {
                let reason = match reason {
                    ResizeReason::Measured => "finished runs show another workload",
                    ResizeReason::Waiting => "runs were waiting",
                    ResizeReason::Idle => "the extra workers are idle",
                    ResizeReason::Reload => "the job file changed",
                };
                write!(f, "resized to {}: {reason}", workers(size))
            }
            EventKind::Degraded { part, reason } => write!(f, "degraded ({part}): {reason}"),
            EventKind::Recovered { part } => write!(f, "recovered ({part})"),
            EventKind::Note { message } => write!(f, "note: {message}"),
            EventKind::State { state } => f.write_str(run_state_name(*state)),
        }
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn workers(size: &PoolSize) -> String {
    let (workers, workload) =
        (counted(size.workers.into(), "worker"), workload_name(size.workload));
    if size.max_workers > size.workers {
        format!("{workers} ({workload}, up to {})", size.max_workers)
    } else {
        format!("{workers} ({workload})")
    }
}

fn run_name(attempt: &Attempt) -> String {
    match attempt.number {
        1 => format!("run {}", attempt.run),
        number => format!("run {}, attempt {number}", attempt.run),
    }
}

fn ending_text(outcome: Outcome, ending: &Ending) -> String {
    let took = format_duration(ending.duration);
    match (outcome, &ending.error, ending.signal, ending.exit_code) {
        (Outcome::Lost, ..) => "was lost: the daemon that had it died".to_owned(),
        (_, Some(error), ..) => format!("failed: {error}"),
        (Outcome::Success, ..) => format!("succeeded in {took}"),
        (Outcome::Timeout, ..) => format!("timed out after {took}"),
        (Outcome::Cancelled | Outcome::Interrupted, ..) => format!("was {outcome} after {took}"),
        (Outcome::Failed, _, Some(signal), _) => format!("failed by signal {signal} after {took}"),
        (Outcome::Failed, _, _, Some(code)) => format!("failed with exit code {code} after {took}"),
        (Outcome::Failed, ..) => format!("failed after {took}"),
    }
}

pub fn why_skipped(reason: SkipReason) -> &'static str {
    match reason {
        SkipReason::Overlap => "overlap with a run that is not over",
        SkipReason::MaxQueued => "max_queued is reached",
        SkipReason::MaxInstances => "max_instances is reached",
        SkipReason::Replaced => "a newer run replaced it",
        SkipReason::Merged => "a later run has its window too",
        SkipReason::Paused => "the job is paused",
        SkipReason::Cancelled => "it was cancelled",
        SkipReason::Expired => "it waited through more than a day of downtime",
        SkipReason::Shutdown => "taskpool is shutting down",
        SkipReason::Removed => "a reload removed, disabled or rescheduled the job",
        SkipReason::Unclaimed => "its claim could not be stored",
    }
}

/// The lines of `text`, without their newlines.
fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unfinished = (!text.is_empty() && !text.ends_with(b"\n")).then_some(text.len());
    let mut start = 0;
    memchr::memchr_iter(b'\n', text)
        .chain(unfinished)
        .map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}
