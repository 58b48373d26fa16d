//! One attempt at a job, on its worker: start the process and send its output where it belongs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::workers::{AttemptContext, AttemptRunner};
use crate::cluster::Cluster;
use crate::event::EventKind;
use crate::history::Recorder;
use crate::job::{Attempt, Ending, Log, Stream};
use crate::process::{
    Attach, BackgroundOutput, CredentialMask, LaunchRequest, Launcher, OutputSink, Program,
};
use crate::schedule::Time;
use crate::scheduler::Input;
use crate::sinks::console::{Console, Printer};
use crate::store::Store;

/// How long a worker waits for a slow reader before it looks for signal requests again.
const READER_TIMEOUT: Duration = Duration::from_millis(20);

/// How much of the end of the output goes to alerts.
const TAIL_BYTES: usize = 64 * 1024;

/// How much of the end of the output `log = "failures"` holds back.
const WITHHELD_BYTES: usize = 1024 * 1024;

pub struct JobRunner {
    launcher: Launcher,
    background: BackgroundOutput,
    console: Arc<Console>,
    store: Option<Store>,
    cluster: Option<Cluster>,
}

impl JobRunner {
    pub fn new(console: Arc<Console>, store: Option<Store>, cluster: Option<Cluster>) -> Self {
        Self {
            launcher: Launcher::new(),
            background: BackgroundOutput::default(),
            console,
            store,
            cluster,
        }
    }
}

impl AttemptRunner for JobRunner {
    fn run(&self, attempt: &Attempt, context: &AttemptContext) -> (Ending, bool) {
        let settings = attempt.job.settings();
        let request = LaunchRequest {
            program: Program::Command(attempt.job.command()),
            settings: &settings.launch,
            variables: &LaunchRequest::variables_of(attempt),
            attach: Attach::Captured {
                stdin: settings.launch.stdin.as_deref().unwrap_or("").as_bytes(),
            },
        };
        // Read before the start, since the run may replace its own `env_file`.
        let mask =
            settings.alerts.as_ref().map(|_| self.launcher.credential_mask(&settings.launch));
        let running = match self.launcher.start(&request, &context.control) {
            Ok(running) => running,
            Err(error) => return (error.into_ending(), false),
        };
        context.started(&running);

        let mut output = RunOutput {
            context,
            writers: OutputWriters {
                attempt: attempt.clone(),
                printer: Printer::new(Arc::clone(&self.console)),
                recorders: [
                    self.store.as_ref().and_then(|store| store.recorder(attempt)),
                    self.cluster.as_ref().and_then(|cluster| cluster.recorder(attempt)),
                ],
            },
            tail: settings.alerts.is_some().then(|| Tail::new(TAIL_BYTES)),
            withheld: (settings.log == Log::Failures).then(|| Tail::new(WITHHELD_BYTES)),
            held_up: Duration::ZERO,
        };
        let mut exit = running.supervise(&mut output);
        let RunOutput { mut writers, tail, withheld, .. } = output;
        exit.ending.tail = tail.zip(mask).map(|(tail, mask)| tail.into_text(&mask));
        let succeeded = exit.ending.exit_code.is_some_and(|code| settings.is_success(code));
        if let Some(withheld) = withheld.filter(|_| !succeeded || exit.was_stopped) {
            writers.print_withheld(withheld, || exit.was_stopped || context.control.has_requests());
        }
        if exit.capture.is_open() {
            context.await_announcement();
            if self.background.adopt(exit.capture, Box::new(writers)).is_err() {
                context
                    .inbox
                    .report(EventKind::Dropped { what: "background output pipes", count: 1 });
            }
        }
        (exit.ending, exit.was_stopped)
    }
}

/// Where output goes for as long as any comes, also from the background after the run is over.
struct OutputWriters {
    attempt: Attempt,
    printer: Printer,
    /// For this host's store, and for the cluster's database.
    recorders: [Option<Recorder>; 2],
}

impl OutputWriters {
    fn is_printed_live(&self) -> bool {
        self.attempt.job.settings().log == Log::All
    }

    fn print_withheld(&mut self, withheld: Tail, is_stopping: impl Fn() -> bool) {
        for (time, stream, lines) in withheld.chunks {
            while !self.printer.wait_for_room(stream, Duration::ZERO) && !is_stopping() {
                self.printer.wait_for_room(stream, READER_TIMEOUT);
            }
            self.printer.print(&self.attempt, time, stream, &lines);
        }
    }
}

impl OutputSink for OutputWriters {
    fn write(&mut self, stream: Stream, lines: &[u8]) {
        self.recorders.iter_mut().flatten().for_each(|recorder| recorder.write(stream, lines));
        if self.is_printed_live() {
            self.printer.print(&self.attempt, Utc::now(), stream, lines);
        }
    }

    fn has_room(&mut self, stream: Stream) -> bool {
        !self.is_printed_live() || self.printer.wait_for_room(stream, READER_TIMEOUT)
    }
}

/// Where output goes while the attempt lasts.
struct RunOutput<'a> {
    context: &'a AttemptContext,
    writers: OutputWriters,
    tail: Option<Tail>,
    withheld: Option<Tail>,
    /// Time spent waiting for the reader that the policy has not heard of yet.
    held_up: Duration,
}

impl OutputSink for RunOutput<'_> {
    fn write(&mut self, stream: Stream, lines: &[u8]) {
        self.context.await_announcement();
        self.writers.write(stream, lines);
        self.tail.iter_mut().chain(&mut self.withheld).for_each(|tail| tail.push(stream, lines));
    }

    fn has_room(&mut self, stream: Stream) -> bool {
        let began = Instant::now();
        let has_room = self.writers.has_room(stream);
        self.held_up += began.elapsed();
        if self.held_up >= READER_TIMEOUT {
            let (run, by) = (self.writers.attempt.run, std::mem::take(&mut self.held_up));
            self.context.inbox.input(Input::HeldUp { run, by });
        }
        has_room
    }
}

/// The latest output, in the chunks of whole lines that it came in.
struct Tail {
    chunks: VecDeque<(Time, Stream, Vec<u8>)>,
    bytes: usize,
    limit: usize,
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self { chunks: VecDeque::new(), bytes: 0, limit }
    }

    /// Keeps the fewest chunks that hold `limit` bytes.
    fn push(&mut self, stream: Stream, lines: &[u8]) {
        self.bytes += lines.len();
        self.chunks.push_back((Utc::now(), stream, lines.to_vec()));
        while let Some((.., oldest)) =
            self.chunks.pop_front_if(|it| self.bytes - it.2.len() >= self.limit)
        {
            self.bytes -= oldest.len();
        }
    }

    fn into_text(self, mask: &CredentialMask) -> Arc<[u8]> {
        let text: Vec<u8> = self.chunks.into_iter().flat_map(|(.., lines)| lines).collect();
        let text = mask.apply(&text);
        let excess = text.len().saturating_sub(self.limit);
        let line_start =
            memchr::memchr(b'\n', &text[excess..text.len().saturating_sub(1).max(excess)]);
        let start = line_start.filter(|_| excess > 0).map_or(excess, |at| excess + at + 1);
        text[start..].into()
    }
}
