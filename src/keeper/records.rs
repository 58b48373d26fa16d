//! What a keeper holds of its attempts until a daemon has saved them, and sends as it happens.

use std::io::{IoSlice, Write};
use std::os::unix::net::UnixStream;

use chrono::Utc;

use super::frame;
use super::protocol::{Ended, FromKeeper, Started, VERSION};
use crate::history::{Chunk, Excerpt};
use crate::job::Stream;
use crate::process::OutputSink;

/// While the daemon's disk fails nothing is released. Past this, the output of ended attempts is let go.
const MAX_HELD_BYTES: usize = 16 << 20;

/// Freeing more than this is worth asking the allocator to return it.
const LARGE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Records {
    /// With no socket in the state folder no later daemon could ask, so nothing is kept.
    is_findable: bool,
    /// Oldest first. Only the last can still change.
    attempts: Vec<AttemptRecord>,
    held_bytes: usize,
    /// Where the latest attempt's output has got to; `None` if it is discarded.
    position: Option<u64>,
    daemon: Option<UnixStream>,
    /// What the socket had no room for. A frozen daemon must not block the keeper.
    unsent: Vec<u8>,
}

struct AttemptRecord {
    started: Started,
    /// The same parts of the output as the history keeps.
    output: Excerpt,
    printed: u64,
    ended: Option<Ended>,
    is_outcome_saved: bool,
}

impl Records {
    pub fn new(is_findable: bool) -> Self {
        Self { is_findable, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub fn daemon(&self) -> Option<&UnixStream> {
        self.daemon.as_ref()
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Sends everything to a daemon that has just come. `socket` does not block.
    pub fn connect(&mut self, socket: UnixStream) {
        (self.unsent, self.daemon) = (self.replay(), Some(socket));
        self.flush();
    }

    pub fn disconnect(&mut self) {
        (self.unsent, self.daemon) = (Vec::new(), None);
    }

    /// All records, as a daemon gets them from a socket or a spool file.
    pub fn replay(&self) -> Vec<u8> {
        let mut frames =
            frame::encode(&FromKeeper::Hello { version: VERSION, is_findable: self.is_findable });
        for attempt in &self.attempts {
            frames.extend(frame::encode(&FromKeeper::Started(attempt.started.clone())));
            frames.extend(frame::encode(&FromKeeper::Printed { position: attempt.printed }));
            for chunk in attempt.output.pieces().map(Chunk::from) {
                frames.extend(frame::output_header(chunk));
                frames.extend(chunk.text);
            }
            frames.extend(
                attempt
                    .ended
                    .clone()
                    .into_iter()
                    .flat_map(|ended| frame::encode(&FromKeeper::Ended(ended))),
            );
            if attempt.is_outcome_saved {
                frames.extend(frame::encode(&FromKeeper::OutcomeSaved));
            }
        }
        frames.extend(frame::encode(&FromKeeper::UpToDate));
        frames
    }

    pub fn note_started(&mut self, started: Started) {
        self.send_message(&FromKeeper::Started(started.clone()));
        self.position = started.label.is_some().then_some(0);
        if self.held_bytes > MAX_HELD_BYTES {
            self.attempts.iter_mut().for_each(|attempt| attempt.output = Excerpt::default());
            self.held_bytes = 0;
        }
        if self.is_findable && started.label.is_some() {
            let output = Excerpt::default();
            self.attempts.push(AttemptRecord {
                started,
                output,
                printed: 0,
                ended: None,
                is_outcome_saved: false,
            });
        }
    }

    pub fn note_printed(&mut self, position: u64) {
        self.open_record().into_iter().for_each(|attempt| attempt.printed = position);
    }

    pub fn note_ended(&mut self, ended: Ended) {
        self.send_message(&FromKeeper::Ended(ended.clone()));
        if let Some(attempt) = self.open_record() {
            attempt.ended = Some(ended);
            self.held_bytes += attempt.output.held();
        }
    }

    pub fn note_output_closed(&mut self) {
        self.send_message(&FromKeeper::OutputClosed);
        let ended = self.open_record().and_then(|attempt| attempt.ended.as_mut());
        ended.into_iter().for_each(|ended| ended.is_output_open = false);
    }

    pub fn note_outcome_saved(&mut self, id: u64) {
        let attempt = self.attempts.iter_mut().rfind(|attempt| attempt.started.id == id);
        attempt.into_iter().for_each(|attempt| attempt.is_outcome_saved = true);
    }

    pub fn release(&mut self, id: u64) {
        if let Ok(at) = self.attempts.binary_search_by_key(&id, |attempt| attempt.started.id) {
            let freed = self.attempts.remove(at).output.held();
            self.held_bytes = self.held_bytes.saturating_sub(freed);
            if freed > LARGE_BYTES {
                crate::sys::memory::release_unused();
            }
        }
    }

    /// Sends what the socket has room for.
    pub fn flush(&mut self) {
        let sent = self.try_send(&[IoSlice::new(&self.unsent)]);
        self.unsent.drain(..sent.min(self.unsent.len()));
    }

    fn open_record(&mut self) -> Option<&mut AttemptRecord> {
        let is_open =
            |it: &&mut AttemptRecord| it.ended.as_ref().is_none_or(|it| it.is_output_open);
        self.attempts.last_mut().filter(is_open)
    }

    fn send_message(&mut self, message: &FromKeeper) {
        self.send([&frame::encode(message), &[]]);
    }

    fn send(&mut self, parts: [&[u8]; 2]) {
        let mut sent = if self.has_unsent() { 0 } else { self.try_send(&parts.map(IoSlice::new)) };
        for part in parts {
            self.unsent.extend_from_slice(part.get(sent..).unwrap_or_default());
            sent = sent.saturating_sub(part.len());
        }
    }

    /// How many bytes need not be sent again. With no daemon, that is all of them.
    fn try_send(&self, parts: &[IoSlice]) -> usize {
        match self.daemon.as_ref().map(|mut daemon| daemon.write_vectored(parts)) {
            Some(Ok(sent)) => sent,
            Some(Err(error)) if error.kind() == std::io::ErrorKind::WouldBlock => 0,
            // The socket stays until it is read to its end: the daemon's last requests still count.
            Some(Err(_)) | None => usize::MAX,
        }
    }
}

impl OutputSink for Records {
    fn write(&mut self, stream: Stream, text: &[u8]) {
        let Some(position) = self.position else { return };
        let chunk = Chunk { position, time: Utc::now(), stream, text };
        self.position = Some(chunk.end());
        self.send([&frame::output_header(chunk), text]);
        if let Some(attempt) = self.open_record() {
            attempt.output.append(chunk);
        }
    }
}
