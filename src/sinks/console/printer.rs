//! One attempt's output on its way to the console.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Lane;
use super::{Console, Format, json};
use crate::job::{Attempt, Log, Stream};
use crate::schedule::Time;

/// Past this much output an attempt is `Heavy`, and the first to wait for a slow reader.
const LIGHT_BYTES: usize = 64 * 1024;

/// Even a raw line is cut at this length, so that memory stays bounded.
const MAX_RAW_LINE: usize = 8 * 1024 * 1024;

/// Prints the output of one attempt. The formatting is done on that attempt's worker.
pub struct Printer {
    console: Arc<Console>,
    formatted: Vec<u8>,
    /// For each stream, the pieces of a raw line whose end has not come.
    unfinished: [Vec<u8>; 2],
    printed: usize,
    /// The last `wait_for_room` timed out.
    was_refused: bool,
}

impl Printer {
    pub fn new(console: Arc<Console>) -> Self {
        let (formatted, unfinished) = Default::default();
        Self { console, formatted, unfinished, printed: 0, was_refused: false }
    }

    pub fn print(&mut self, attempt: &Attempt, time: Time, stream: Stream, lines: &[u8]) {
        self.formatted.clear();
        if self.console.passthrough || attempt.job.settings().log == Log::Raw {
            return self.print_raw(stream, lines);
        }
        match &self.console.format {
            Format::Text(text) => text.output(&mut self.formatted, attempt, time, stream, lines),
            Format::Json => json::output(&mut self.formatted, attempt, time, stream, lines),
        }
        self.push(stream);
    }

    /// Long lines arrive in pieces. They are joined again, since half a line of JSON is of no use.
    fn print_raw(&mut self, stream: Stream, lines: &[u8]) {
        let (ended, rest) = lines.split_at(memchr::memrchr(b'\n', lines).map_or(0, |at| at + 1));
        let unfinished = &mut self.unfinished[stream as usize];
        if !ended.is_empty() {
            self.formatted.append(&mut std::mem::take(unfinished));
            self.formatted.extend_from_slice(ended);
        }
        unfinished.extend_from_slice(rest);
        if unfinished.len() > MAX_RAW_LINE {
            self.formatted.append(&mut std::mem::take(unfinished));
            self.formatted.push(b'\n');
        }
        self.push(stream);
    }

    /// Prints the raw lines that have no newline, when the attempt is over.
    pub fn finish_lines(&mut self) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if !self.unfinished[stream as usize].is_empty() {
                self.formatted.clear();
                self.print_raw(stream, b"\n");
            }
        }
    }

    fn push(&mut self, stream: Stream) {
        if !self.formatted.is_empty() {
            self.printed = self.printed.saturating_add(self.formatted.len());
            self.console.queue(stream).push(self.lane(), &self.formatted, self.was_refused);
        }
    }

    /// Waits up to `timeout` for the reader, and says whether more may be printed now.
    pub fn wait_for_room(&mut self, stream: Stream, timeout: Duration) -> bool {
        self.was_refused = !self.console.queue(stream).wait_for_room(self.lane(), timeout);
        !self.was_refused
    }

    fn lane(&self) -> Lane {
        if self.printed > LIGHT_BYTES { Lane::Heavy } else { Lane::Light }
    }
}

/// What a run left in the background can end without a newline too.
impl Drop for Printer {
    fn drop(&mut self) {
        self.finish_lines();
    }
}
