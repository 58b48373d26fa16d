//! The output of `run`: events and job output, as text or JSON, on stdout and stderr.

mod escapes;
mod json;
pub mod palette;
mod printer;
mod queue;
mod text;
mod writer;

use std::io::{stderr, stdout};
use std::os::fd::AsFd;
use std::sync::Arc;

use taskpool::RunState;

pub use self::printer::Printer;
use self::queue::{ConsoleQueue, Lane};
use self::text::TextFormat;
pub use self::text::{counted, why_skipped};
use self::writer::StdStream;
use super::Reporter;
use crate::event::{Event, EventKind};
use crate::job::{Outcome, Stream};
use crate::schedule::Zone;

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub json: bool,
    /// Leave out the events that say all is well.
    pub quiet: bool,
    /// Print every job's lines as `log = "raw"` does.
    pub passthrough: bool,
}

pub enum Format {
    Text(TextFormat),
    Json,
}

impl Format {
    /// With no colour.
    pub fn plain(json: bool, zone: Zone) -> Self {
        if json { Self::Json } else { Self::Text(TextFormat::plain(zone)) }
    }

    /// The event's line.
    pub fn event(&self, event: &Event) -> Vec<u8> {
        let mut line = Vec::with_capacity(256);
        match self {
            Self::Text(text) => text.event(&mut line, event),
            Self::Json => json::event(&mut line, event),
        }
        line
    }
}

pub struct Console {
    format: Format,
    quiet: bool,
    passthrough: bool,
    stdout: Arc<ConsoleQueue>,
    /// The same queue as `stdout` when both go to one place, so that lines keep their order.
    stderr: Arc<ConsoleQueue>,
}

impl Console {
    pub fn new(style: Style, zone: Zone, report: &Reporter) -> Self {
        let out = ConsoleQueue::new(StdStream::Stdout, Arc::clone(report));
        let is_one_place = style.json || writer::is_same_file(stdout().as_fd(), stderr().as_fd());
        let err = if is_one_place {
            Arc::clone(&out)
        } else {
            ConsoleQueue::new(StdStream::Stderr, Arc::clone(report))
        };
        let format = if style.json { Format::Json } else { Format::Text(TextFormat::new(zone)) };
        Self {
            format,
            quiet: style.quiet,
            passthrough: style.passthrough,
            stdout: out,
            stderr: err,
        }
    }

    pub fn event(&self, event: &Event) {
        if let EventKind::State { state: RunState::Tidying } = event.kind {
            self.queues().for_each(ConsoleQueue::begin_flushing);
        }
        if self.quiet && is_routine(&event.kind) {
            return;
        }
        self.stderr.push(Lane::Events, &self.format.event(event), false);
    }

    /// Does `work` with nothing new reaching the readers in the meantime.
    pub fn held_during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.queues().for_each(|queue| queue.set_held(true));
        let result = work();
        self.queues().for_each(|queue| queue.set_held(false));
        result
    }

    /// From TIDYING on, gives up on a reader that is holding it up.
    pub fn hurry(&self) {
        self.queues().for_each(ConsoleQueue::hurry);
    }

    /// Writes out what is queued, and gives a slow reader only a moment.
    pub fn flush_in_a_hurry(&self) {
        self.queues().for_each(ConsoleQueue::begin_flushing);
        self.hurry();
        self.flush();
    }

    /// Writes out what is queued, for as long as the readers make progress.
    pub fn flush(&self) {
        self.stdout.flush();
        self.stderr.flush();
    }

    /// Counts of lines that were dropped and have not been reported yet.
    pub fn unreported_drops(&self) -> impl Iterator<Item = EventKind> {
        self.queues().filter_map(ConsoleQueue::take_drops)
    }

    fn queues(&self) -> impl Iterator<Item = &ConsoleQueue> {
        [&*self.stdout, &*self.stderr].into_iter()
    }

    fn queue(&self, stream: Stream) -> &Arc<ConsoleQueue> {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }
}

fn is_routine(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::Ready { .. }
            | EventKind::Started { .. }
            | EventKind::Finished { outcome: Outcome::Success, .. }
            | EventKind::Resized { .. }
            | EventKind::State { .. }
    )
}
