//! `taskpool logs`.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use chrono::{SecondsFormat, Utc};
use serde_json::json;

use super::history::{cause_of_failure, length};
use super::screen::{DIM, DOUBTFUL, PLAIN, Screen, relative, tone};
use super::target::{Access, Target, unexpected};
use super::{Failure, Globals};
use crate::control::protocol::{Request, Response};
use crate::control::{Client, ClientError};
use crate::history::{EntryKind, HistoryEntry, LogChunk, LogItem, LogQuery, read_logs};
use crate::job::{RunId, Stream};
use crate::schedule::Zone;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  taskpool logs backup
  taskpool logs backup --run 1042 --timestamps
  taskpool logs health --follow")]
pub struct Args {
    /// The job's name
    job: String,

    /// The run with this id, as `history` shows it
    #[arg(long, value_name = "ID")]
    run: Option<u64>,

    /// Go on with new output: to the end of --run, or else through the job's later runs
    #[arg(short = 'F', long)]
    follow: bool,

    /// Begin each line with its time
    #[arg(short, long)]
    timestamps: bool,
}

pub fn main(args: Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let query = LogQuery { job: args.job, run: args.run.map(RunId), follow: args.follow };
    let target = Target::find(globals, Access::Read)?;
    let mut printer = LogPrinter::new(&query.job, globals, args.timestamps.then(Zone::for_display));
    if let Some(daemon) = target.connect_if_up()?
        && printer.read_from(daemon, query.clone())?
    {
        return Ok(ExitCode::SUCCESS);
    }
    // With no daemon, nothing more will come.
    let (query, mut printed) = (LogQuery { follow: false, ..query }, Ok(()));
    read_logs(&target.read()?, &query, || false, &mut |items| {
        printed = printer.print(&items);
        if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    printed?;
    Ok(ExitCode::SUCCESS)
}

pub struct LogPrinter {
    screen: Screen,
    job: String,
    is_json: bool,
    /// Set if lines are to show their times.
    zone: Option<Zone>,
    /// Whose line has not been ended.
    open_line: Option<(RunId, u32, Stream)>,
    /// Whether to say how each attempt ended.
    pub shows_ends: bool,
}

impl LogPrinter {
    pub fn new(job: &str, globals: &Globals, zone: Option<Zone>) -> Self {
        let (screen, job, is_json) = (Screen::stdout(), job.to_owned(), globals.json);
        // A pipe or a file gets what the job wrote, and no more.
        let shows_ends = is_json || io::stdout().is_terminal();
        Self { screen, job, is_json, zone, open_line: None, shows_ends }
    }

    /// Returns whether the daemon answered at all: one that was just killed can seem to listen.
    pub fn read_from(&mut self, daemon: Client, query: LogQuery) -> Result<bool, Failure> {
        let mut replies = daemon.follow(&Request::Logs(query))?;
        let mut next = match replies.next() {
            Err(ClientError::Gone) => return Ok(false),
            first => first?,
        };
        while let Some(reply) = next {
            let Response::Logs(items) = reply else { return Err(unexpected()) };
            self.print(&items)?;
            next = replies.next()?;
        }
        Ok(true)
    }

    fn print(&mut self, items: &[LogItem]) -> io::Result<()> {
        for item in items {
            match (item, self.is_json) {
                (LogItem::Output(chunk), false) => self.text(chunk)?,
                (LogItem::Output(chunk), true) => self.json(chunk)?,
                (LogItem::Omitted { bytes, .. }, false) => {
                    self.end_line()?;
                    self.screen.line(DIM, format_args!("[… {bytes} bytes omitted …]"))?;
                }
                (LogItem::Omitted { run, attempt, bytes }, true) => self.screen.json(&json!({
                    "event": "omitted", "job": self.job, "run": run, "attempt": attempt,
                    "bytes": bytes,
                }))?,
                (LogItem::Ended(_), _) if !self.shows_ends => {}
                (LogItem::Ended(entry), false) => self.end(entry)?,
                (LogItem::Ended(entry), true) => self.screen.json(entry)?,
            }
        }
        self.screen.flush()
    }

    fn text(&mut self, chunk: &LogChunk) -> io::Result<()> {
        let source = Some((chunk.run, chunk.attempt, chunk.stream));
        if self.open_line != source {
            self.end_line()?;
        }
        let dim = self.screen.style(DIM);
        let stamp = self.zone.as_ref().map(|zone| {
            let time = zone.local(chunk.time).to_rfc3339_opts(SecondsFormat::Millis, true);
            format!("{dim}{time}{dim:#} ")
        });
        let style =
            self.screen.style(if chunk.stream == Stream::Stderr { DOUBTFUL } else { PLAIN });
        for line in chunk.text.as_bytes().split_inclusive(|&byte| byte == b'\n') {
            let stamp = stamp.as_deref().filter(|_| self.open_line.is_none());
            write!(self.screen, "{}{style}", stamp.unwrap_or_default())?;
            self.screen.write_all(line)?;
            write!(self.screen, "{style:#}")?;
            self.open_line = source.filter(|_| !line.ends_with(b"\n"));
        }
        Ok(())
    }

    /// Lines have the fields of the `output` event.
    fn json(&mut self, chunk: &LogChunk) -> io::Result<()> {
        let LogChunk { run, attempt, time, stream, text } = chunk;
        String::from_utf8_lossy(text.as_bytes()).split_terminator('\n').try_for_each(|line| {
            self.screen.json(&json!({
                "time": time, "event": "output", "job": self.job, "run": run, "attempt": attempt,
                "stream": stream, "line": line,
            }))
        })
    }

    fn end(&mut self, entry: &HistoryEntry) -> io::Result<()> {
        self.end_line()?;
        let when = relative(entry.time, Utc::now());
        match &entry.kind {
            EntryKind::Finished { attempt, end } => {
                let retry = (attempt.number > 1).then(|| format!(", attempt {}", attempt.number));
                let cause = cause_of_failure(end).map(|cause| format!(" ({cause})"));
                let [retry, cause] = [retry, cause].map(Option::unwrap_or_default);
                let (run, outcome, took) = (attempt.run, end.outcome, length(end.duration_ms));
                let summary = format!("── run {run}{retry}: {outcome}{cause}, took {took}, {when}");
                self.screen.line(tone(outcome).dimmed(), summary)
            }
            EntryKind::Skipped { reason, run: Some(run) } => {
                self.screen.line(DIM, format_args!("── run {run}: skipped ({reason}), {when}"))
            }
            _ => Ok(()),
        }
    }

    /// Keeps one stream's unfinished line from being glued to something else.
    pub fn end_line(&mut self) -> io::Result<()> {
        if self.open_line.take().is_some() { writeln!(self.screen) } else { Ok(()) }
    }
}
