//! The bounded queue in front of stdout or stderr, and the thread that empties it.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::writer::{StdStream, StreamWriter};
use crate::event::EventKind;
use crate::sinks::Reporter;

/// A reader that takes nothing for this long has stalled, and nobody waits for it any more.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// The last part of that time counts from when it is first noticed, since it may have been this
/// process that was suspended and not the reader.
const STALL_CONFIRMATION: Duration = Duration::from_secs(1);

/// How much longer a flush waits after `hurry`. A healthy reader needs far less.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Small writes are delayed this long to batch them, and so that printing "started" does not
/// compete for the CPU with the job that is starting.
const BATCH_DELAY: Duration = Duration::from_millis(3);
const BATCH_BYTES: usize = 32 * 1024;

/// Extra room in each lane, for the output of runs that were stopped while waiting for room.
const RESERVE_BYTES: usize = 16 * 1024 * 1024;

/// Buffers shrink back to this size once a slow reader has caught up.
const KEPT_CAPACITY: usize = 1024 * 1024;

/// Lines keep their order, but each lane has its own limit, so heavy output blocks only itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// These cannot wait, so they are dropped as soon as their room is used up.
    Events,
    /// Output of an attempt that has printed little.
    Light,
    Heavy,
}

impl Lane {
    fn room(self) -> usize {
        match self {
            Self::Events => 32 * 1024 * 1024,
            Self::Light => 4 * 1024 * 1024,
            Self::Heavy => 512 * 1024,
        }
    }
}

pub struct ConsoleQueue {
    target: StdStream,
    report: Reporter,
    state: Mutex<QueueState>,
    has_work: Condvar,
    has_room: Condvar,
}

#[derive(Default)]
struct QueueState {
    pending: Vec<u8>,
    /// What is being written, and how much of that has been.
    batch: Option<(Arc<Vec<u8>>, usize)>,
    /// Bytes by lane in `pending`, and in `batch`.
    queued: [usize; 3],
    writing: [usize; 3],
    /// Set while there is something for the reader to take.
    reader_wait: Option<ReaderWait>,
    dropped_lines: u64,
    hurried_at: Option<Instant>,
    is_held: bool,
    is_closed: bool,
    is_flushing: bool,
    has_thread: bool,
}

/// The time since the reader last took something.
struct ReaderWait {
    began: Instant,
    noticed: Option<Instant>,
}

impl ReaderWait {
    fn from_now() -> Self {
        Self { began: Instant::now(), noticed: None }
    }
}

impl QueueState {
    fn backlog(&self, lane: Lane) -> usize {
        self.queued[lane as usize] + self.writing[lane as usize]
    }

    fn is_full(&self, lane: Lane) -> bool {
        self.backlog(lane) > lane.room()
    }

    fn is_stalled(&mut self) -> bool {
        self.reader_wait.as_mut().is_some_and(|reader_wait| {
            reader_wait.began.elapsed() >= STALL_TIMEOUT - STALL_CONFIRMATION
                && reader_wait.noticed.get_or_insert_with(Instant::now).elapsed()
                    >= STALL_CONFIRMATION
        })
    }

    /// Stops taking lines, and returns how many were never written.
    fn close(&mut self) -> u64 {
        let (dropped_lines, has_thread) = (self.dropped_lines, self.has_thread);
        let closed = Self { is_closed: true, dropped_lines, has_thread, ..Self::default() };
        let Self { pending, batch, .. } = std::mem::replace(self, closed);
        count_lines(&pending) + batch.map_or(0, |(batch, written)| count_lines(&batch[written..]))
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

impl ConsoleQueue {
    pub fn new(target: StdStream, report: Reporter) -> Arc<Self> {
        let (has_work, has_room) = (Condvar::new(), Condvar::new());
        Arc::new(Self { target, report, state: Mutex::default(), has_work, has_room })
    }

    /// Queues whole lines. It never waits: callers that can, ask [`Self::wait_for_room`] first,
    /// and say here if it `was_refused`.
    pub fn push(self: &Arc<Self>, lane: Lane, lines: &[u8], was_refused: bool) {
        let mut state = self.lock();
        if state.is_closed {
            return;
        }
        let is_over_reserve = was_refused && state.backlog(lane) > lane.room() + RESERVE_BYTES;
        if is_over_reserve || (state.is_full(lane) && (lane == Lane::Events || state.is_stalled()))
        {
            let is_first = state.dropped_lines == 0;
            state.dropped_lines += count_lines(lines);
            drop(state);
            if is_first {
                self.degrade("its reader is not keeping up, so lines are being dropped".to_owned());
            }
            return;
        }
        let before = state.pending.len();
        state.pending.extend_from_slice(lines);
        state.queued[lane as usize] += lines.len();
        state.reader_wait.get_or_insert_with(ReaderWait::from_now);
        self.ensure_thread(&mut state);
        let wakes = before == 0 || (before < BATCH_BYTES && state.pending.len() >= BATCH_BYTES);
        drop(state);
        if wakes {
            self.has_work.notify_one();
        }
    }

    pub fn wait_for_room(&self, lane: Lane, timeout: Duration) -> bool {
        let must_wait = |state: &mut QueueState| state.is_full(lane) && !state.is_stalled();
        let waited = self.has_room.wait_timeout_while(self.lock(), timeout, must_wait);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn set_held(&self, is_held: bool) {
        self.lock().is_held = is_held;
        self.has_work.notify_one();
    }

    pub fn hurry(&self) {
        let mut state = self.lock();
        if state.is_flushing {
            state.hurried_at.get_or_insert_with(Instant::now);
        }
    }

    pub fn begin_flushing(&self) {
        self.lock().is_flushing = true;
        self.has_work.notify_one();
    }

    /// Waits until all is written. If the reader is given up on, the rest counts as dropped.
    pub fn flush(self: &Arc<Self>) {
        let began = Instant::now();
        let mut state = self.lock();
        while state.reader_wait.is_some() {
            let is_overdue =
                state.hurried_at.is_some_and(|at| at.max(began).elapsed() >= FINAL_FLUSH_TIMEOUT);
            if is_overdue || state.is_stalled() {
                state.dropped_lines += state.close();
                return;
            }
            self.ensure_thread(&mut state);
            let waited = self.has_room.wait_timeout(state, Duration::from_millis(100));
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn take_drops(&self) -> Option<EventKind> {
        let count = std::mem::take(&mut self.lock().dropped_lines);
        (count > 0).then(|| EventKind::Dropped { what: self.target.lines(), count })
    }

    /// If no thread can be started, the lines stay queued and the next call tries again.
    fn ensure_thread(self: &Arc<Self>, state: &mut QueueState) {
        if !state.has_thread {
            let queue = Arc::clone(self);
            let thread = std::thread::Builder::new().name(self.target.name().into());
            state.has_thread = thread.spawn(move || queue.write_loop()).is_ok();
        }
    }

    fn write_loop(&self) {
        let (mut writer, mut spare) = (StreamWriter::new(self.target), Vec::new());
        loop {
            let batch = self.take_batch(spare);
            let written = writer.write_all(&batch, |bytes| self.note_progress(bytes));
            let mut state = self.lock();
            (state.batch, state.writing) = (None, [0; 3]);
            if written.is_err() {
                state.close();
            } else if state.pending.is_empty() {
                state.reader_wait = None;
            }
            let has_drops_to_report = state.dropped_lines > 0 && !state.is_flushing;
            drop(state);
            self.has_room.notify_all();
            if let Err(error) = written {
                return self.degrade(format!("nothing more is written to it: {error}"));
            }
            if has_drops_to_report && let Some(drops) = self.take_drops() {
                (self.report)(drops);
            }
            spare = Arc::into_inner(batch).unwrap_or_default();
        }
    }

    fn note_progress(&self, bytes: usize) {
        let state = &mut *self.lock();
        if let Some((_, written)) = &mut state.batch {
            *written += bytes;
            state.reader_wait = Some(ReaderWait::from_now());
        }
    }

    /// Waits for lines, and takes them all. `spare` is the buffer for those that follow.
    fn take_batch(&self, mut spare: Vec<u8>) -> Arc<Vec<u8>> {
        spare.clear();
        let mut state = self.lock();
        if state.pending.is_empty() {
            spare.shrink_to(KEPT_CAPACITY);
            state.pending.shrink_to(KEPT_CAPACITY);
        }
        let is_little = |it: &mut QueueState| it.pending.len() < BATCH_BYTES && !it.is_flushing;
        let is_held = |it: &mut QueueState| it.is_held && !it.is_flushing;
        let waited = self.has_work.wait_while(state, |state| state.pending.is_empty());
        let state = waited.unwrap_or_else(PoisonError::into_inner);
        let batched = self.has_work.wait_timeout_while(state, BATCH_DELAY, is_little);
        let state = batched.unwrap_or_else(PoisonError::into_inner).0;
        let released = self.has_work.wait_while(state, is_held);
        let mut state = released.unwrap_or_else(PoisonError::into_inner);

        let batch = Arc::new(std::mem::replace(&mut state.pending, spare));
        state.batch = Some((Arc::clone(&batch), 0));
        state.writing = std::mem::take(&mut state.queued);
        batch
    }

    fn degrade(&self, reason: String) {
        (self.report)(EventKind::Degraded { part: self.target.name(), reason });
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
