//! Where the daemon's threads leave work for the writer, and learn how far it has got.
//!
//! No lock here is ever held during I/O.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::pending::{PendingWrites, RunTracker};
use crate::event::AlertChange;
use crate::history::OnSaved;
use crate::job::RunId;
use crate::scheduler::Record;

/// How long work is gathered before it is saved. It leaves the writer more than half of the 100 ms
/// within which a record is promised to be in the log.
const BATCH_DELAY: Duration = Duration::from_millis(40);

/// How long after a deletion in the folder the writer looks, so that `rm -r` can finish first.
const DELETION_DELAY: Duration = Duration::from_millis(500);

/// The longest that [`SaveWatch::wait`] blocks.
const WATCH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct WriteQueue {
    state: Mutex<QueueState>,
    has_work: Condvar,
    has_progressed: Condvar,
}

#[derive(Default)]
struct QueueState {
    runs: RunTracker,
    batch: Batch,
    /// When the writer is to take `batch`; `None` while there is nothing to save.
    due: Option<Instant>,
    /// How many batches the writer has taken, and how many it has finished.
    taken: u64,
    done: u64,
    /// The writer has left output unsaved until somebody wants it.
    has_deferred_output: bool,
    watchers: usize,
    write_error: Option<String>,
    is_closed: bool,
}

/// What the writer saves in one transaction.
#[derive(Default)]
pub(super) struct Batch {
    pub writes: PendingWrites,
    pub claims: Vec<RunId>,
    pub after_save: Vec<OnSaved>,
    pub next_run: u64,
    /// Somebody is waiting to read the result.
    pub is_awaited: bool,
    pub must_sync: bool,
    pub is_last: bool,
}

impl WriteQueue {
    pub fn start_from(&self, runs: RunTracker) {
        self.lock().runs = runs;
    }

    pub fn record<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
        alerts: impl IntoIterator<Item = AlertChange>,
    ) {
        let state = &mut *self.lock();
        records.into_iter().for_each(|record| state.runs.fold(record, &mut state.batch.writes));
        alerts.into_iter().for_each(|change| state.batch.writes.alerts.push(change));
        if state.batch.writes.job_set.is_some() {
            // Until it is saved, a crash would make new jobs new once more.
            self.wake_writer(state, Duration::ZERO);
        } else if !state.batch.writes.is_empty() {
            self.wake_writer(state, BATCH_DELAY);
        }
    }

    pub fn claim(&self, run: RunId) {
        let state = &mut *self.lock();
        state.batch.claims.push(run);
        self.wake_writer(state, Duration::ZERO);
    }

    pub fn after_save(&self, action: OnSaved) {
        let state = &mut *self.lock();
        state.batch.after_save.push(action);
        self.wake_writer(state, BATCH_DELAY);
    }

    pub fn note_output(&self) {
        self.wake_writer(&mut self.lock(), BATCH_DELAY);
    }

    pub fn note_deletion(&self) {
        self.wake_writer(&mut self.lock(), DELETION_DELAY);
    }

    /// Has all that was recorded so far synced, even by a writer that is leaving a failing disk alone.
    pub fn sync(&self, timeout: Duration) -> Result<(), String> {
        let mut state = self.lock();
        let batch = state.taken + 1;
        state.batch.must_sync = true;
        self.wake_writer(&mut state, Duration::ZERO);
        self.await_saved(state, timeout, |state| state.done >= batch)
    }

    /// Waits until the writer has dealt with all that it was given so far.
    pub fn flush(&self, timeout: Duration) {
        let mut state = self.lock();
        // The batch in hand may be about to defer output, too.
        let has_work = state.due.is_some() || state.has_deferred_output || state.done < state.taken;
        let batch = state.taken + u64::from(has_work);
        if has_work {
            state.batch.is_awaited = true;
            self.wake_writer(&mut state, Duration::ZERO);
        }
        drop(self.wait(state, timeout, |state| state.done >= batch));
    }

    pub fn close(&self, timeout: Duration) -> Result<(), String> {
        let mut state = self.lock();
        state.batch.is_last = true;
        self.wake_writer(&mut state, Duration::ZERO);
        self.await_saved(state, timeout, |_| false)
    }

    pub fn write_error(&self) -> Option<String> {
        self.lock().write_error.clone()
    }

    /// For the writer: sleeps until a batch is due, or until `latest`.
    pub fn take(&self, latest: Option<Instant>) -> Batch {
        let mut state = self.lock();
        loop {
            let wake = state.due.into_iter().chain(latest).min();
            state = match wake.map(|wake| wake.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => break,
                Some(left) => {
                    self.has_work
                        .wait_timeout(state, left)
                        .unwrap_or_else(PoisonError::into_inner)
                        .0
                }
                None => self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        state.due = None;
        state.taken += 1;
        let batch = mem::take(&mut state.batch);
        let is_awaited = batch.is_awaited || state.watchers > 0;
        Batch { next_run: state.runs.next_run, is_awaited, ..batch }
    }

    /// For the writer: it has dealt with the batch. Returns whether more has come since.
    pub fn finish(&self, write_error: Option<&str>, has_deferred_output: bool) -> bool {
        let mut state = self.lock();
        state.has_deferred_output = has_deferred_output;
        state.done = state.taken;
        state.write_error = write_error.map(str::to_owned);
        self.has_progressed.notify_all();
        state.due.is_some()
    }

    /// For the writer: it has released the folder.
    pub fn mark_closed(&self) {
        self.lock().is_closed = true;
        self.has_progressed.notify_all();
    }

    /// Has the batch taken within `delay`. Most calls find that it will be, and wake nobody.
    fn wake_writer(&self, state: &mut QueueState, delay: Duration) {
        let due = Instant::now() + delay;
        if state.due.is_none_or(|planned| due < planned) {
            state.due = Some(due);
            self.has_work.notify_one();
        }
    }

    fn await_saved(
        &self,
        state: MutexGuard<'_, QueueState>,
        timeout: Duration,
        is_there: impl Fn(&QueueState) -> bool,
    ) -> Result<(), String> {
        let state = self.wait(state, timeout, &is_there);
        if !state.is_closed && !is_there(&state) {
            return Err("the disk does not answer".to_owned());
        }
        state.write_error.clone().map_or(Ok(()), Err)
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, QueueState>,
        timeout: Duration,
        is_there: impl Fn(&QueueState) -> bool,
    ) -> MutexGuard<'a, QueueState> {
        let waiting = |state: &mut QueueState| !state.is_closed && !is_there(state);
        let woken = self.has_progressed.wait_timeout_while(state, timeout, waiting);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Follows the writer's progress.
pub struct SaveWatch {
    queue: Arc<WriteQueue>,
    seen: u64,
}

impl SaveWatch {
    pub(super) fn new(queue: Arc<WriteQueue>) -> Self {
        let mut state = queue.lock();
        state.watchers += 1;
        let seen = state.done;
        drop(state);
        Self { queue, seen }
    }

    /// Waits, for a second at most, until something was saved since the last call. Returns whether
    /// the store is still open.
    pub fn wait(&mut self) -> bool {
        let state = self.queue.wait(self.queue.lock(), WATCH_TIMEOUT, |it| it.done > self.seen);
        self.seen = state.done;
        !state.is_closed
    }
}

impl Drop for SaveWatch {
    fn drop(&mut self) {
        self.queue.lock().watchers -= 1;
    }
}
