//! Keeping the first and the last part of an attempt's output, at the price of one copy.

use std::mem;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::inbox::Inbox;
use crate::history::{Excerpt, Piece};
use crate::job::{Attempt, Job, RunId, Stream};

/// What all recorders together may hold while the disk is behind. The rest is dropped and counted.
const UNSAVED_LIMIT: usize = 64 << 20;

/// Takes one attempt's output. Drop it when there is no more.
pub struct Recorder {
    inbox: Arc<Inbox>,
    job: Job,
    run: RunId,
    attempt: u32,
    log: Option<Arc<Log>>,
}

impl Recorder {
    pub(super) fn new(inbox: Arc<Inbox>, attempt: &Attempt) -> Self {
        Self {
            inbox,
            job: attempt.job.clone(),
            run: attempt.run,
            attempt: attempt.number,
            log: None,
        }
    }

    /// Takes whole lines. It never waits for the disk.
    pub fn write(&mut self, stream: Stream, lines: &[u8]) {
        if lines.is_empty() {
            return;
        }
        let log = self.log.get_or_insert_with(|| {
            let (job, run, attempt) = (self.job.clone(), self.run, self.attempt);
            Arc::new(Log { job, run, attempt, buffer: Mutex::default() })
        });
        let has_room = self.inbox.unsaved_output.load(Ordering::Relaxed) < UNSAVED_LIMIT;
        log.update(&self.inbox, |buffer| match has_room {
            true => buffer.excerpt.append(stream, lines, chrono::Utc::now()),
            false => buffer.pass_over(lines.len()),
        });
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some(log) = &self.log {
            log.update(&self.inbox, |buffer| {
                // The writer may have put a flood off, and has to hear that it is over.
                buffer.is_announced &= !buffer.is_flooding();
                buffer.is_complete = true;
            });
        }
    }
}

/// The output of one attempt, shared by its recorder and the writer.
pub(super) struct Log {
    pub job: Job,
    pub run: RunId,
    pub attempt: u32,
    buffer: Mutex<Buffer>,
}

/// What the writer takes from a [`Log`].
pub(super) struct Unsaved {
    pub log: Arc<Log>,
    pub pieces: Vec<Piece>,
    /// Output at these positions is no longer wanted.
    pub middle: std::ops::Range<u64>,
    pub dropped: u64,
}

impl Log {
    pub fn is_flooding(&self) -> bool {
        self.lock().is_flooding()
    }

    pub fn take(self: Arc<Self>, inbox: &Inbox) -> Unsaved {
        let mut buffer = self.lock();
        inbox.hold_output(buffer.excerpt.held(), 0);
        buffer.is_announced = false;
        let ((pieces, middle), dropped) = (buffer.excerpt.take(), mem::take(&mut buffer.dropped));
        drop(buffer);
        Unsaved { log: self, pieces, middle, dropped }
    }

    fn update(self: &Arc<Self>, inbox: &Inbox, change: impl FnOnce(&mut Buffer)) {
        let mut buffer = self.lock();
        let before = buffer.excerpt.held();
        change(&mut buffer);
        inbox.hold_output(before, buffer.excerpt.held());
        let has_news = buffer.excerpt.held() > 0 || buffer.dropped > 0;
        if has_news && !mem::replace(&mut buffer.is_announced, true) {
            drop(buffer);
            inbox.announce(Arc::clone(self));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Buffer {
    excerpt: Excerpt,
    dropped: u64,
    /// The writer knows that there is something to take.
    is_announced: bool,
    is_complete: bool,
}

impl Buffer {
    fn is_flooding(&self) -> bool {
        !self.is_complete && self.excerpt.is_flooding()
    }

    fn pass_over(&mut self, bytes: usize) {
        self.excerpt.pass_over(bytes);
        self.dropped += bytes as u64;
    }
}
