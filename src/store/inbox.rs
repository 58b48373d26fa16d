//! Where the daemon's threads leave work for the writer, and learn how far it has got.
//!
//! No lock here is ever held during I/O.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::alarm::Alarm;
use super::changes::{Changes, Folding};
use super::recorder::Log;
use crate::event::Record;
use crate::job::RunId;

/// How long work is gathered before it is saved. It leaves the writer more than half of the 100 ms
/// within which a record is promised to be in the log.
const GATHER: Duration = Duration::from_millis(40);

pub(super) struct Inbox {
    state: Mutex<State>,
    /// Set only under the lock, so that a later time never replaces an earlier one by a race.
    alarm: Alarm,
    has_progressed: Condvar,
    /// Output that recorders hold and the writer has not taken.
    pub unsaved_output: AtomicUsize,
}

#[derive(Default)]
struct State {
    folding: Folding,
    work: Work,
    /// When the writer is to take `work`; `None` while there is none.
    due: Option<Instant>,
    /// How many times the writer has taken its work, and how many times it has been through it.
    taken: u64,
    done: u64,
    /// The writer holds output that it saves only when it is wanted.
    has_put_off: bool,
    watchers: usize,
    trouble: Option<String>,
    is_closed: bool,
}

#[derive(Default)]
pub(super) struct Work {
    pub changes: Changes,
    pub claims: Vec<RunId>,
    /// Those with news.
    pub logs: Vec<Arc<Log>>,
    pub next_run: u64,
    /// Somebody is waiting to read the result.
    pub is_awaited: bool,
    pub is_last: bool,
}

impl Inbox {
    pub fn new() -> std::io::Result<Self> {
        let (state, has_progressed, unsaved_output) = Default::default();
        Ok(Self { state, alarm: Alarm::new()?, has_progressed, unsaved_output })
    }

    pub fn prime(&self, folding: Folding) {
        self.lock().folding = folding;
    }

    pub fn record<'a>(&self, records: impl IntoIterator<Item = &'a Record>) {
        let mut guard = self.lock();
        let state = &mut *guard;
        records.into_iter().for_each(|record| state.folding.fold(record, &mut state.work.changes));
        if state.work.changes.roster.is_some() {
            // Until it is saved, a crash would make new jobs new once more.
            self.call_writer(guard, Duration::ZERO);
        } else if !state.work.changes.is_empty() {
            self.call_writer(guard, GATHER);
        }
    }

    pub fn claim(&self, run: RunId) {
        let mut state = self.lock();
        state.work.claims.push(run);
        self.call_writer(state, Duration::ZERO);
    }

    pub fn announce(&self, log: Arc<Log>) {
        let mut state = self.lock();
        if !state.is_closed {
            state.work.logs.push(log);
            self.call_writer(state, GATHER);
        }
    }

    /// Waits until the writer has been through all that it was given so far.
    pub fn settle(&self, patience: Duration) {
        let mut state = self.lock();
        let has_work = state.due.is_some() || state.has_put_off;
        let round = state.taken + u64::from(has_work);
        if has_work {
            state.work.is_awaited = true;
            self.call_writer(state, Duration::ZERO);
            state = self.lock();
        }
        drop(self.wait(state, patience, |state| state.done >= round));
    }

    pub fn close(&self, patience: Duration) {
        let mut state = self.lock();
        state.work.is_last = true;
        self.call_writer(state, Duration::ZERO);
        drop(self.wait(self.lock(), patience, |_| false));
    }

    pub fn trouble(&self) -> Option<String> {
        self.lock().trouble.clone()
    }

    /// For the writer: sleeps until work is due, or until `latest`.
    pub fn take(&self, latest: Option<Instant>) -> Work {
        let mut state = self.lock();
        loop {
            let wake = state.due.into_iter().chain(latest).min();
            if wake.is_some_and(|wake| wake <= Instant::now()) {
                break;
            }
            self.alarm.set(wake);
            drop(state);
            self.alarm.sleep();
            state = self.lock();
        }
        state.due = None;
        state.taken += 1;
        let work = mem::take(&mut state.work);
        let is_awaited = work.is_awaited || state.watchers > 0;
        Work { next_run: state.folding.next_run, is_awaited, ..work }
    }

    /// For the writer: it is through with what it took. Returns whether more has come since.
    pub fn finish(&self, trouble: Option<&str>, has_put_off: bool) -> bool {
        let mut state = self.lock();
        state.has_put_off = has_put_off;
        state.done = state.taken;
        state.trouble = trouble.map(str::to_owned);
        self.has_progressed.notify_all();
        state.due.is_some()
    }

    /// For the writer: it has let go of the folder.
    pub fn leave(&self) {
        self.lock().is_closed = true;
        self.has_progressed.notify_all();
    }

    /// Has the writer come within `delay`. Most calls find that it is coming anyway, and wake nobody.
    fn call_writer(&self, mut state: MutexGuard<'_, State>, delay: Duration) {
        if state.due.is_none() || delay.is_zero() {
            state.due = Some(Instant::now() + delay);
            self.alarm.set(state.due);
        }
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        patience: Duration,
        is_there: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waiting = |state: &mut State| !state.is_closed && !is_there(state);
        let woken = self.has_progressed.wait_timeout_while(state, patience, waiting);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn hold_output(&self, before: usize, after: usize) {
        self.unsaved_output.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
    }
}

/// Follows the writer's progress.
pub struct Watch {
    inbox: Arc<Inbox>,
    seen: u64,
}

impl Watch {
    pub(super) fn new(inbox: Arc<Inbox>) -> Self {
        let mut state = inbox.lock();
        state.watchers += 1;
        let seen = state.done;
        drop(state);
        Self { inbox, seen }
    }

    /// Waits, for `patience` at most, until something was saved since the last call. Returns
    /// whether the store is still open.
    pub fn wait(&mut self, patience: Duration) -> bool {
        let state = self.inbox.wait(self.inbox.lock(), patience, |state| state.done > self.seen);
        self.seen = state.done;
        !state.is_closed
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.inbox.lock().watchers -= 1;
    }
}
